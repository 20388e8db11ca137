"""Run the same workloads on pydantic-monty."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from pydantic_monty import AsyncMonty

from .workloads import FUNCTIONS, Workload


@asynccontextmanager
async def monty(**options: Any) -> AsyncIterator[Callable[[Workload], Awaitable[object]]]:
    """A warm pool, and a new session for each program, as Monty's README shows."""
    functions = {func.__name__: func for func in FUNCTIONS}

    async def run(workload: Workload) -> object:
        # Monty calls bare functions, and its value is the last expression.
        code = workload.program.replace("actions.", "").replace("return ", "")
        code = f"import asyncio\n{code}" if "asyncio" in code else code
        async with pool.checkout(limits={"max_suspensions": 100_000}) as session:
            return await session.feed_run(code, external_lookup=functions)

    async with AsyncMonty(**options) as pool:
        yield run
