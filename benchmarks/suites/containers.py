"""The docker and gvisor providers beside Monty and Agently, on the engine of scripts/test-engine.

Arguments choose among the parts: cold, monty, throughput, agently, agently-gvisor.
"""

import asyncio
import json
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from actlet import Limits, Runtime
from actlet_docker import DockerProvider
from actlet_gvisor import GVisorProvider

from ..harness import interleave, table
from ..peers import monty
from ..workloads import (
    ACTIONS,
    GATHERED,
    IN_TURN,
    RETURN_ONE,
    SLOW_CALLS,
    TYPICAL,
    Workload,
    grouping,
)

IMAGE = "actlet-test:python"
PROVIDERS: dict[str, Any] = {
    "docker": DockerProvider,
    "docker, attach": partial(DockerProvider, transport="attach"),
    "gvisor": GVisorProvider,
}
Runner = Callable[[Workload], Awaitable[object]]


async def main(arguments: list[str]) -> None:
    if not os.environ.get("ACTLET_TEST_ENGINE"):
        sys.exit("First: export ACTLET_TEST_ENGINE=$(scripts/test-engine up)")
    parts = {
        "cold": cold,
        "monty": beside_monty,
        "throughput": throughput,
        "agently": partial(beside_agently, "docker"),
        "agently-gvisor": partial(beside_agently, "gvisor"),
    }
    for name in arguments or parts:
        await parts[name]()


def runtime(name: str, limits: Limits | None = None, **options: Any) -> Runtime:
    provider = PROVIDERS[name](host=os.environ["ACTLET_TEST_ENGINE"], image=IMAGE, **options)
    return Runtime(ACTIONS, provider=provider, limits=limits)


@asynccontextmanager
async def everyone(limits: Limits) -> AsyncIterator[dict[str, Runner]]:
    async with AsyncExitStack() as stack:
        runners: dict[str, Runner] = {"Monty": await stack.enter_async_context(monty())}
        for name in PROVIDERS:
            started = await stack.enter_async_context(runtime(name, limits))
            runners[name] = partial(Workload.on, runtime=started)
        yield runners


async def cold() -> None:
    async def once(name: str) -> object:
        async with runtime(name) as started:
            return await TYPICAL.on(started)

    medians = await interleave({n: partial(once, n) for n in PROVIDERS}, 5, TYPICAL.expected)
    rows = [["start, probe, the typical program, and close", *medians.values()]]
    alone = []
    for name in PROVIDERS:
        async with runtime(name, container_per_program=True, warm=1) as started:
            contender = {name: partial(TYPICAL.on, started)}
            alone += (await interleave(contender, 3, TYPICAL.expected, pause=1.5)).values()
    rows.append(["the typical program in a warm container of its own", *alone])
    table(["Median ms", *PROVIDERS], rows)


async def beside_monty() -> None:
    rows = []
    for workload in (RETURN_ONE, TYPICAL, IN_TURN, GATHERED, SLOW_CALLS, grouping(10_000)):
        async with everyone(workload.limits) as runners:
            contenders = {name: partial(run, workload) for name, run in runners.items()}
            medians = await interleave(contenders, workload.samples // 3, workload.expected, 0.05)
        rows.append([workload.name, *medians.values()])
    table(["Median ms", "Monty", *PROVIDERS], rows)


async def throughput(seconds: float = 3) -> None:
    async def client(run: Runner, until: float) -> int:
        done = 0
        while time.perf_counter() < until:
            assert await run(TYPICAL) == TYPICAL.expected
            done += 1
        return done

    rates = []
    async with everyone(Limits()) as runners:
        for run in runners.values():
            await run(TYPICAL)
            began = time.perf_counter()
            counts = await asyncio.gather(*(client(run, began + seconds) for _ in range(16)))
            rates.append(sum(counts) / (time.perf_counter() - began))
    table(["A second", "Monty", *PROVIDERS], [["typical programs, 16 at once", *rates]])


async def beside_agently(provider: str) -> None:
    """Agently's time includes one request to a scripted model on loopback, which it needs."""
    peer = await asyncio.create_subprocess_exec(
        *(find_uv_bin(), "run", "--quiet", "--script"),
        *(Path(__file__).parents[1] / "agently_peer.py", provider, IMAGE),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "DOCKER_HOST": os.environ["ACTLET_TEST_ENGINE"]},
    )
    assert peer.stdin and peer.stdout
    program = "import asyncio\n" + re.sub(r"\(id=(.*?)\)", r'({"id": \1})', TYPICAL.program)

    async def agently() -> object:
        peer.stdin.write(json.dumps(program).encode() + b"\n")
        return json.loads(await peer.stdout.readline())

    try:
        async with AsyncExitStack() as stack:
            contenders = {"Agently": agently}
            for name in PROVIDERS:
                if name.startswith(provider):
                    started = await stack.enter_async_context(runtime(name))
                    contenders[name] = partial(TYPICAL.on, started)
            medians = await interleave(contenders, 9, TYPICAL.expected, pause=0.1)
    finally:
        peer.stdin.close()
        await peer.wait()
    rows = [[name, ms, medians["Agently"] / ms] for name, ms in medians.items()]
    table([f"The typical program under {provider}", "Median ms", "Times Agently's speed"], rows)
