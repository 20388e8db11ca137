"""What a runtime's runs share and must take turns at: programs, threads and capped Actions.

An Action that re-enters the runtime may be holding the very slot that its nested work needs.
So nested work borrows its caller's slots instead of queueing behind them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .actions import Action
from .errors import Overloaded
from .limits import Limits

if TYPE_CHECKING:
    from .calls import Call

current_call: ContextVar[Call | None] = ContextVar("actlet_current_call", default=None)


def enclosing_calls() -> tuple[Call, ...]:
    """The calls, innermost first, whose functions are running the current code."""
    call = current_call.get()
    return () if call is None else tuple(c for c in (call, *call.enclosing) if c.lane is not None)


def _guarded(func: Callable[[], Any]) -> Any:
    try:
        return func()
    except StopIteration as error:  # a future cannot carry it, and would never settle
        raise RuntimeError("The function raised StopIteration.") from error


class Capacity:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._gates: WeakKeyDictionary[Action, asyncio.Semaphore] = WeakKeyDictionary()
        self._programs = asyncio.Semaphore(limits.max_programs)
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self.lanes: set[asyncio.Task[None]] = set()
        """Every task that runs calls, also those that outlive their run."""
        self.programs_running = 0
        self.programs_queued = 0

    def gate(self, call: Call, action: Action, size: int) -> asyncio.Semaphore:
        """The semaphore that keeps `action` within its `max_concurrency`."""
        for outer in call.enclosing:
            if outer.action is action and outer.lane is not None:
                outer.lent = outer.lent or asyncio.Semaphore(1)
                return outer.lent
        gate = self._gates.get(action)
        if gate is None:
            gate = self._gates[action] = asyncio.Semaphore(size)
        return gate

    def in_thread(self, call: Call, func: Callable[[], Any]) -> asyncio.Future[Any]:
        depth = len(call.enclosing)  # each depth has its own threads
        if depth not in self._threads:
            self._threads[depth] = ThreadPoolExecutor(self._limits.max_threads, "actlet-action")
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads[depth], copy_context().run, _guarded, func)

    def close(self) -> None:
        """Cancel every call. A thread in an Action goes on, and Python waits for it at exit."""
        for lane in [*self.lanes]:
            lane.cancel()
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    async def admit_program(self, nested: bool) -> None:
        """Wait for a place to run a program; pair with `release_program`."""
        limits = self._limits
        if not nested and self._programs.locked():
            if self.programs_queued >= limits.max_queued_programs:
                raise Overloaded(
                    f"{self.programs_running} programs are running and {self.programs_queued} "
                    "are queued (max_programs, max_queued_programs); try again later."
                )
            self.programs_queued += 1
            try:
                async with asyncio.timeout(limits.program_timeout):
                    await self._programs.acquire()
            except TimeoutError:
                raise Overloaded(
                    f"No worker came free in {limits.program_timeout:g} s; try again later."
                ) from None
            finally:
                self.programs_queued -= 1
        elif not nested:
            await self._programs.acquire()
        self.programs_running += 1

    def release_program(self, nested: bool) -> None:
        self.programs_running -= 1
        if not nested:
            self._programs.release()
