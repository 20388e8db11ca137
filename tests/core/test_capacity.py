"""The bound on runs, and draining."""

import asyncio

import pytest

from actlet import Limits, Overloaded, Runtime, action
from support import READ, eventually

HOLD = [{"intent_type": "tool_call", "id": "a", "tool_name": "hold"}]


def holding(**limits):
    release = asyncio.Event()

    @action(**READ)
    async def hold() -> bool:
        return await release.wait()

    @action(**READ)
    async def nest() -> bool:
        await release.wait()
        return (await runtime.execute_intents(HOLD)).output["a"]

    runtime = Runtime([hold, nest], limits=Limits(**limits))
    return runtime, release


async def start(runtime, number):
    tasks = [asyncio.create_task(runtime.execute_intents(HOLD)) for _ in range(number)]
    await eventually(lambda: runtime.load.runs + runtime.load.queued_runs == number)
    return tasks


async def test_runs_queue_to_a_bound_and_a_cancelled_one_leaves_the_queue():
    runtime, release = holding(max_runs=1, max_queued_runs=2)
    async with runtime:
        *kept, last = await start(runtime, 3)
        with pytest.raises(Overloaded, match=r"1 runs are running and 2 are queued \(max_runs"):
            await runtime.execute_intents(HOLD)
        last.cancel()
        await eventually(lambda: runtime.load.queued_runs == 1)
        release.set()
        assert [run.status for run in await asyncio.gather(*kept)] == ["completed"] * 2
        assert (runtime.load.runs, runtime.load.refused) == (0, 1)
        assert len(await runtime.journal.runs()) == 2


async def test_a_wait_for_a_place_has_a_deadline():
    runtime, _ = holding(max_runs=1, queue_timeout=0.05)
    async with runtime:
        [first] = await start(runtime, 1)
        with pytest.raises(Overloaded, match="queue_timeout"):
            await runtime.execute_intents(HOLD)
    await first


async def test_draining_refuses_new_work_and_finishes_running_queued_and_nested_work():
    runtime, release = holding(max_runs=1)
    async with runtime:
        outer = asyncio.create_task(runtime.execute_intents([HOLD[0] | {"tool_name": "nest"}]))
        queued = asyncio.create_task(runtime.execute_intents(HOLD))
        program = asyncio.create_task(runtime.execute("return await actions.hold()"))
        await eventually(lambda: runtime.load.programs)
        draining = asyncio.create_task(runtime.drain(30))
        await asyncio.sleep(0)
        for refused in (runtime.execute_intents(HOLD), runtime.execute("return 1")):
            with pytest.raises(Overloaded, match="shutting down"):
                await refused
        assert not draining.done()
        release.set()
        assert await draining
    assert outer.result().output == queued.result().output == {"a": True}
    assert program.result().value is True


async def test_past_the_deadline_closing_cancels_what_runs_and_refuses_what_waits():
    runtime, _ = holding(max_runs=1)
    async with runtime:
        running, *queued = await start(runtime, 3)
        assert not await runtime.drain(0.05)
    assert (await running).error.kind == "cancelled"
    for task in queued:
        with pytest.raises(Overloaded, match="shutting down"):
            await task
