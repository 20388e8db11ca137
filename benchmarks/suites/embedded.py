"""The `monty` provider beside `local`, both through `Runtime.execute`."""

import time
from functools import partial

from actlet import Runtime

from .. import workloads
from ..harness import interleave, machine, table

PROVIDERS = ("monty", "local")


async def main(arguments: list[str]) -> None:
    print(f"Medians in ms on {machine()}\n")
    rows: list[list[object]] = [["start and first program, once"]]
    for provider in PROVIDERS:
        async with Runtime(workloads.ACTIONS, provider=provider) as runtime:
            started = time.perf_counter()
            assert await workloads.RETURN_ONE.on(runtime) == 1
            rows[0].append((time.perf_counter() - started) * 1000)
    for workload in (
        workloads.RETURN_ONE,
        workloads.TYPICAL,
        workloads.IN_TURN,
        workloads.GATHERED,
        workloads.grouping(10_000),
    ):
        async with (
            Runtime(workloads.ACTIONS, provider="monty") as monty,
            Runtime(workloads.ACTIONS, provider="local") as local,
        ):
            contenders = {
                "monty": partial(workload.on, monty),
                "local": partial(workload.on, local),
            }
            medians = await interleave(contenders, workload.samples, workload.expected)
        rows.append([workload.name, *medians.values()])
    table(["Workload", *PROVIDERS], rows)
