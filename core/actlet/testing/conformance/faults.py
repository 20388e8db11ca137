"""However a program goes wrong, it ends in a clear error, its evidence stays, and the next runs."""

import asyncio
import time
from dataclasses import replace

import pytest

from ...limits import KIB, MIB, Limits
from .rig import PATIENCE, Fails, Rig, Rigs, Runs, each

_TIGHT = Limits(
    max_memory_bytes=96 * MIB,
    max_subcalls=50,
    max_argument_bytes=64 * KIB,
    max_return_bytes=512 * KIB,
    max_result_bytes=1 * MIB,
    max_transfer_bytes=4 * MIB,
    max_buffer_bytes=1 * MIB,
    max_elements=10_000,
)
_HURRIED = Limits(program_timeout=3)

_NESTED = "x = []\nfor i in range({}):\n    x = [x]\n"
_JUNK = """\
import os
open_ends = []
for fd in range(3, 64):
    try:
        os.write(fd, {})
        open_ends.append(fd)
    except OSError:
        pass
return open_ends"""

_FAULTS = {
    "one huge string": Fails("return len('x' * 10**11)", "memory", None, ("memory",)),
    "growing list": Fails("x = []\nwhile True:\n    x.append('x' * 10**6 + str(len(x)))", "memory"),
    "doubling": Fails("x = 'x'\nwhile True:\n    x += x", "memory"),
    "many small objects": Fails("x = []\nwhile True:\n    x.append([len(x)] * 20)", "memory"),
    "endless recursion": Fails("def f():\n    f()\nf()", "exception", None, ("Recursion",)),
    "endless async recursion": Fails(
        "async def f():\n    await f()\nawait f()", "exception", None, ("Recursion",)
    ),
    "SystemExit": Fails("raise SystemExit", "exit", None, ("return",)),
    "sys.exit": Fails("import sys\nsys.exit()", "exit exception", None, ("exit",)),
    "exit": Fails("exit(0)", "exit exception", None, ("exit",)),
    "sys.exit in a task": Fails(
        "import sys\nasync def f():\n    sys.exit(2)\nawait asyncio.gather(f())",
        "exit exception",
        None,
        ("exit",),
    ),
    "os._exit": Fails("import os\nos._exit(0)", "crash exception", None, ("exit",)),
    "KeyboardInterrupt": Fails("raise KeyboardInterrupt", "exception", None, ("Keyboard",)),
    "segmentation fault": Fails("import ctypes\nctypes.string_at(0)", "crash", needs="full_stdlib"),
    "huge error message": Fails("raise ValueError('é' * 10**6)", "exception", None, ("éé",)),
    "output flood": Fails(
        "while True:\n    print('x' * 10000)", "limit", None, ("max_transfer_bytes",)
    ),
    "call flood": Fails("while True:\n    await add(1, 1)", "limit", None, ("max_subcalls",)),
    "call flood that ignores errors": Fails(
        "while True:\n    try:\n        await add(1, 1)\n    except BaseException:\n        pass",
        "limit",
        None,
        ("max_subcalls",),
    ),
    "gathered flood": Fails(
        "await asyncio.gather(*[add(i, 1) for i in range(5000)])", "limit", None, ("max_subcalls",)
    ),
    "staging flood": Fails("while True:\n    stage.refund(1)", "limit", None, ("max_subcalls",)),
    "result flood": Fails(
        "while True:\n    await get_text('x', 10**6)", "limit", None, ("max_transfer_bytes",)
    ),
    "huge result": Fails("await get_text('x', 2 * 10**6)", "action", None, ("max_result_bytes",)),
    "huge argument": Fails("await echo('x' * 10**5)", "limit", None, ("max_argument_bytes",)),
    "huge return": Fails("return 'x' * 10**6", "limit", None, ("max_return_bytes",)),
    "wide return": Fails("return [[]] * 20000", "limit", None, ("max_elements",)),
    "deep return": Fails(f"{_NESTED.format(200)}x", "limit not_json", None, ("max_depth",)),
    "very deep argument": Fails(
        f"{_NESTED.format(50_000)}await echo(x)", "limit not_json", None, ("max_depth",)
    ),
    "full buffer": Fails(
        "for i in range(5):\n    buffer[str(i)] = 'x' * 400000", "limit", None, ("max_buffer_",)
    ),
}
_GARBAGE = {
    "zeros": "bytes(4096)",
    "ones": "b'\\xff' * 4096",
    "text": "b'Traceback (most recent call last):\\n' * 100",
    "noise": "bytes(n * 151 % 251 for n in range(4096))",
}
_ENDLESS = (
    "while True:\n    pass",
    "while True:\n    try:\n        while True:\n            pass\n"
    "    except BaseException:\n        pass",
    "import time\ntime.sleep(600)",
    "await asyncio.sleep(600)",
    "await actions.hold('a')",
    "return 7 ** 10**9 > 0",
)
_HOSTILE_SOURCES = {
    "brackets": "return " + "(" * 30_000 + ")" * 30_000,
    "operators": "return " + "-" * 60_000 + "1",
    "sum": "return " + "1+" * 30_000 + "1",
    "attributes": "return inputs" + ".a" * 30_000,
    "calls": "return inputs" + "()" * 30_000,
    "lambdas": "return " + "lambda:" * 9000 + "1",
    "elif": "if inputs: pass\n" + "elif inputs: pass\n" * 3500,
    "digits": "return " + "9" * 60_000,
    "names": "\n".join(f"missing{n}" for n in range(5000)),
    "too long": "x = 1\n" * 20_000,
}


class FaultTests:
    @each(_FAULTS)
    async def test_fault_is_contained(self, rigs: Rigs, case: Fails) -> None:
        rig = await rigs.get(_TIGHT)
        program = f"print('before')\nawait actions.count()\n{case.program}"
        result = await rig.check(replace(case, program=program))
        assert (result.calls[0].result, result.logs[:7]) == (3, "before\n")
        assert len(result.calls) <= _TIGHT.max_subcalls
        assert len(result.logs.encode()) <= _TIGHT.max_log_bytes
        await rig.check_next_program_runs()

    async def test_memory_below_the_limit_can_be_used(self, rigs: Rigs) -> None:
        rig = await rigs.get(_TIGHT)
        await rig.check(Runs("return len('x' * (32 * 2**20))", 32 * MIB))

    async def test_a_memory_bomb_spares_its_neighbour(self, rigs: Rigs) -> None:
        rig = await rigs.get(_TIGHT)
        neighbour = asyncio.create_task(rig.value("x = 'x' * 10**7\nawait hold('a')\nlen(x)"))
        await rig.until("+a")
        await rig.check(_FAULTS["growing list"])
        rig.note("release a")
        assert await neighbour == 10**7

    @each(_GARBAGE)
    async def test_garbage_from_a_worker_is_contained(self, rig: Rig, case: str) -> None:
        rig.need("full_stdlib")
        result = await rig.execute(f"await actions.count()\n{_JUNK.format(case)}")
        if result.error:
            assert result.error.kind in ("protocol", "crash", "limit")
        else:
            assert result.value == []  # this worker has no channel that a program can write to
        assert result.calls[0].result == 3
        await rig.check_next_program_runs()

    @each(_HOSTILE_SOURCES)
    async def test_hostile_source_is_contained(self, rig: Rig, case: str) -> None:
        result = await rig.execute(case)
        # How much nesting a parser takes is its own affair, but it must not get it wrong.
        if result.error is None:
            assert result.value in (1, 30_001)
        else:
            assert result.error.kind in "syntax preflight limit exception crash no_result".split()
        await rig.check_next_program_runs()

    async def test_endless_programs_end_at_the_time_limit(self, rigs: Rigs) -> None:
        rig = await rigs.get(_HURRIED)
        # All at once, to wait only once. None spins until all have made their call.
        start = f"print('before')\nawait actions.meet('x', 'g', {len(_ENDLESS)})\n"
        began = time.monotonic()
        results = await asyncio.gather(*(rig.execute(start + program) for program in _ENDLESS))
        assert time.monotonic() - began < _HURRIED.program_timeout + 10
        for program, result in zip(_ENDLESS, results, strict=True):
            # A guest may see in advance that a power cannot fit in memory.
            kinds = ("timeout", "memory") if "**" in program else ("timeout",)
            assert result.error and result.error.kind in kinds, program
            assert (result.calls[0].status, result.logs) == ("ok", "before\n"), program
        assert "cancelled a" in rig.trace
        await rig.check_next_program_runs()

    @each({"waiting": "await task", "spinning": "while True:\n    pass"})
    async def test_cancelling_a_program_cancels_its_calls(self, rig: Rig, case: str) -> None:
        start = "task = asyncio.create_task(actions.hold('a'))\nawait actions.after('+a')\n"
        running = asyncio.create_task(rig.execute(f"{start}await meet('b', 'g', 1)\n{case}"))
        await rig.until("-b")
        await asyncio.sleep(0.05)
        running.cancel()
        await asyncio.wait([running], timeout=PATIENCE)
        assert running.cancelled()
        assert "cancelled a" in rig.trace
        await rig.check_next_program_runs()

    async def test_cancelling_at_any_moment_leaves_the_provider_whole(self, rig: Rig) -> None:
        for turns in range(12):
            running = asyncio.create_task(rig.execute("await actions.hold('a')"))
            for _ in range(turns):
                await asyncio.sleep(0.0002 * (turns > 5))
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
        await rig.check_next_program_runs()

    async def test_closing_the_runtime_ends_its_programs(self, rigs: Rigs) -> None:
        rig = rigs.new(Limits())
        async with rig.runtime:
            running = asyncio.create_task(rig.execute("await alone('a')\nwhile True:\n    pass"))
            await rig.until("-a")
        result = await asyncio.wait_for(running, PATIENCE)
        assert result.error and result.error.kind in ("crash", "cancelled")
        assert result.calls[0].ok
