"""Run each program in a Monty process of its own."""

import asyncio
import math
from contextlib import AsyncExitStack

import anyio
from pydantic_monty import AsyncMonty, MontyCrashedError

from actlet import Job, Limits, ProgramFailed

from .exchange import Exchange
from .translators import Translators

_GRACE_SECONDS = 1.0


class Pool:
    def __init__(self, limits: Limits, warm: int) -> None:
        self._limits = limits
        self._warm = warm
        self._translators = Translators()
        self._stack = AsyncExitStack()
        self._running: dict[asyncio.Task[None], Exchange] = {}

    async def start(self) -> None:
        limits = self._limits
        monty = AsyncMonty(
            min_processes=0,
            pre_warm=self._warm,
            # The core admits programs. One that an Action starts must never wait for a worker.
            max_processes=limits.max_programs * limits.max_subcalls + self._warm,
            max_checkouts_per_worker=1,
        )
        self._monty = await self._stack.enter_async_context(monty)

    async def run(self, job: Job) -> bytes | None:
        # In a task of its own, since cancelling that is the one way to stop a program from
        # inside one of its calls: Monty would let it catch an exception.
        exchange = Exchange(job, self._translators)
        task = asyncio.create_task(self._serve(job, exchange))
        self._running[task] = exchange
        try:
            return await exchange.outcome
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):
                try:
                    await asyncio.wait([task])
                finally:
                    del self._running[task]

    async def close(self) -> None:
        for task, exchange in self._running.items():
            exchange.end(ProgramFailed("cancelled", "The runtime was closed."))
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)
        await self._stack.aclose()
        self._translators.close()

    async def _serve(self, job: Job, exchange: Exchange) -> None:
        try:
            await exchange.prepare()
            async with self._monty.checkout(
                limits={
                    "max_memory": job.limits.max_memory_bytes,
                    # The core keeps the clock. This one stops a worker whose host has died.
                    "max_feed_duration_secs": job.limits.program_timeout + _GRACE_SECONDS,
                    "max_suspensions": 2**31,
                },
                os_policy={"sleep_system_max": math.inf},
                print_flush_interval=0.001,  # not 0: a callback for each line would hog the loop
                assert_message_annotations=False,
            ) as session:
                await exchange.run(session)
        except MontyCrashedError as error:
            exchange.end(ProgramFailed("crash", f"The worker crashed ({error})."))
        except Exception as error:
            exchange.end(error)
