"""Real processes that die, run out of disk, or race."""

import json
import subprocess
import sys

import pytest

from actlet import Outcome, RunConflict, Runtime
from support import crashes
from support.crashes import REQUEST, WRITES, effects, shop
from support.intents import ids

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork")
SCRIPT = [sys.executable, "-P", crashes.__file__]


async def recover(folder):
    """Do what a careful operator would, and return how many writes were in doubt."""
    before, doubts = effects(folder), 0
    async with shop(folder, policy=crashes.ask_before_charging) as runtime:
        if found := await runtime.journal.runs():
            assert found[0].status in ("interrupted", "paused", "completed")
            recorded = await runtime.journal.read(found[0].id)
            run = await runtime.resume(found[0].id, owner="ada")
        else:
            assert before == []
            recorded, run = None, await runtime.run("Order.", **REQUEST)
        while run.status == "paused":
            assert run.pending
            outcomes, approvals = {}, [p.id for p in run.pending if p.kind == "approval"]
            for item in (p for p in run.pending if p.kind == "outcome"):
                name, n = item.arguments["name"], item.arguments["n"]
                done = f"{name} {n}" in effects(folder)
                outcomes[item.id] = Outcome("succeeded", n * 10) if done else "retry"
            doubts += len(outcomes)
            run = await runtime.resume(run.id, approve=approvals, outcome=outcomes, owner="ada")
        assert (await runtime.run("Order.", **REQUEST)) == run
    assert effects(folder) == WRITES, folder
    assert json.loads(run.output) == {"email": 700, "pack": 700}
    finished = {call.id: call for call in (recorded.calls if recorded else ()) if call.ok}
    assert finished.items() <= {call.id: call for call in run.calls}.items()
    if before:  # the read came before any write, so its result was recorded with the first
        assert (folder / "reads").read_text() == "."
    assert doubts <= 2, "only the writes that were under way are in doubt"
    return doubts


async def test_kill_at_every_boundary_repeats_no_write_and_loses_no_result(tmp_path):
    subprocess.run([*SCRIPT, "crash", tmp_path], check=True)
    folders = [*tmp_path.iterdir()]
    assert len(folders) > 30
    assert {len(effects(folder)) for folder in folders} >= {0, 1, 2, 4}
    assert {await recover(folder) for folder in folders} >= {0, 1}


async def test_a_disk_that_fills_at_any_point_stops_the_run_before_its_next_write(tmp_path):
    subprocess.run([*SCRIPT, "fill", tmp_path], check=True)
    failed = [folder for folder in tmp_path.iterdir() if (folder / "error").exists()]
    assert len(failed) == len([*tmp_path.iterdir()]) - 1
    assert {len(effects(folder)) for folder in failed} >= {0, 1, 2}
    for folder in failed:
        assert f"{folder / 'journal.db'} cannot be used: disk" in (folder / "error").read_text()
        await recover(folder)


async def test_processes_that_resume_at_once_make_each_write_once(tmp_path):
    async with shop(tmp_path, approval=True) as runtime:
        run = await runtime.run("Order.", **REQUEST)
        command = [*SCRIPT, "resume", tmp_path, run.id, *ids(run)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        racers = [subprocess.Popen(command, **pipes) for _ in range(3)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 3
        for racer in racers:
            racer.stdin.write("go\n")
        said = sorted(racer.communicate()[0].strip() for racer in racers)
    assert (said, effects(tmp_path)) == (["conflict", "conflict", "paused"], ["reserve 7"])


HOLDER = """
import asyncio, sys, actlet
async def work():
    print("in", flush=True)
    await asyncio.sleep(60)
intent = {"intent_type": "tool_call", "tool_name": "work"}
asyncio.run(actlet.Runtime([work], journal=sys.argv[1]).execute_intents([intent]))
"""


async def test_a_run_cannot_be_taken_until_its_process_dies(tmp_path):
    path = tmp_path / "journal.db"
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            async with Runtime(journal=path) as runtime:
                [summary] = await runtime.journal.runs(status="running")
                with pytest.raises(RunConflict, match="elsewhere"):
                    await runtime.resume(summary.id)
                assert await runtime.journal.prune(float("inf"), unfinished=True) == 0
                holder.kill()
                holder.wait()
                assert len(await runtime.journal.runs(status="interrupted")) == 1
                run = await runtime.resume(summary.id)
        finally:
            holder.kill()
    assert [(item.kind, item.action) for item in run.pending] == [("outcome", "work")]
    assert [*(tmp_path / "journal.db-holders").iterdir()] == []
