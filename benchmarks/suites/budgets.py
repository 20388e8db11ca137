"""Start-up, memory, preflight, and the longest that the host's event loop is held."""

import asyncio
import gc
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from actlet import Limits, Runtime, action

from ..harness import interleave, table
from ..workloads import ACTIONS, GATHERED, IN_TURN, READ, RETURN_ONE, TYPICAL, Workload, grouping

FIRST_RESULT = """\
import time
started = time.perf_counter()
import asyncio, actlet
@actlet.action(side_effect_level="read", replay_safe=True)
async def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b
async def main():
    async with actlet.Runtime([add]) as runtime:
        assert (await runtime.execute("return await actions.add(2, 3)")).value == 5
        print(time.perf_counter() - started)
asyncio.run(main())
"""
HEAVY = {
    "return 99,000 empty lists": "return [[] for _ in range(99_000)]",
    "return 49,000 small objects": "return [{'a': [i]} for i in range(49_000)]",
    "return 1 MB of strings full of brackets": "return ['[\",{'] * 120_000",
    "20 calls with 99,000 empty lists each": (
        "x = [[]] * 99_000\nawait asyncio.gather(*[actions.take(x) for _ in range(20)])\nreturn 1"
    ),
    "20 calls with 99,000 wrong items each": (
        "x = [1] * 99_000\n"
        "await asyncio.gather(*[actions.take(x) for _ in range(20)], return_exceptions=True)\n"
        "return 1"
    ),
    "1,000 calls to unknown names, 2,000 Actions": (
        "calls = [actions[f'othr_{i}']() for i in range(1000)]\n"
        "return len(await asyncio.gather(*calls, return_exceptions=True))"
    ),
    "store 30 MB in the buffer": "for i in range(100): buffer[str(i)] = [[]] * 99_000",
    "print 60,000 lines": "for _ in range(60_000): print()",
    "a 64 KB program": "".join(f"await actions.get_customer(id={i})\n" for i in range(990))
    + "x = [1, 2]\n" * 2700
    + "return 1",
}


async def take(rows: list[list[int]]) -> int:
    return len(rows)


async def main(arguments: list[str]) -> None:
    for part in (start_up, preflight, event_loop, memory):
        if not arguments or part.__name__ in arguments:
            await part()


async def start_up() -> None:
    def python(code: str) -> tuple[float, bytes]:
        started = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-E", "-c", code])
        return time.perf_counter() - started, output

    pairs = [(python("pass")[0], float(python(FIRST_RESULT)[1])) for _ in range(15)]
    bare, first = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
    header = ["`python -c pass`, ms", "`import actlet` to the first result, ms", "Ratio"]
    table(header, [[bare, first, first / bare]])


async def preflight() -> None:
    """A refused program costs what `return 1` does, plus its parsing and checking."""
    body = TYPICAL.program.replace("return total", "print(total)\n") * 9
    async with Runtime(ACTIONS) as runtime:

        async def refused() -> object:
            result = await runtime.execute(body + "await actions.get_customer(id='7')")
            return int(result.error.kind == "preflight" and not result.calls)

        ms = await interleave({"a": lambda: RETURN_ONE.on(runtime), "b": refused}, 50, 1)
    table(["`return 1`, ms", f"A {len(body):,}-byte program refused, ms"], [[*ms.values()]])


async def event_loop() -> None:
    filler = [action(ACTIONS[0].func, name=f"other_{n}", **READ) for n in range(1996)]
    usual = (TYPICAL, IN_TURN, GATHERED, grouping(10_000))
    heavy = [Workload(name, program, None) for name, program in HEAVY.items()]
    rows = []
    async with Runtime([*ACTIONS, action(take, **READ), *filler], limits=Limits()) as runtime:
        await runtime.sandbox()
        for workload in (*usual, *heavy):
            gc.collect()
            longest, result = await _longest_hold(runtime.execute(workload.program))
            assert result.ok, result.error
            rows.append([workload.name, longest * 1000])
            del result
    table(["Workload", "Longest hold of the event loop, ms"], rows)


async def _longest_hold(work):
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.thread_time()  # so that a worker's use of the core does not count
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
    return longest, task.result()


async def memory() -> None:
    host, sizes = psutil.Process(), []
    async with Runtime(ACTIONS) as runtime:
        for count in (2000, 9000, 9000):
            for _ in range(count // 8):
                await asyncio.gather(*(TYPICAL.on(runtime) for _ in range(8)))
            sizes.append(host.memory_info().rss / 1e6)
        await asyncio.sleep(0.2)
        workers = host.children()[0].children()
        private = max(map(_private_megabytes, workers))
    header = ["Idle worker, private MB", "Host MB after 2,000", "11,000", "20,000 programs"]
    table(header, [[private, *sizes]])


def _private_megabytes(process: psutil.Process) -> float:
    """Workers are not dumpable, so this needs root."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1000
