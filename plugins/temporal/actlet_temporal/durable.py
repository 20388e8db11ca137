"""What workflow code calls: a program as one activity, and a run as one activity for each step."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, CancelledError

from actlet import (
    Failure,
    Outcome,
    Replies,
    Result,
    RunConflict,
    RunState,
    abandon,
    apply_replies,
    clip,
)

from .activities import PROGRAM, START, STEP, announced
from .options import (
    Checkpoint,
    Intents,
    Options,
    ProgramRequest,
    Reply,
    Settings,
    TaskOptions,
    TaskRequest,
)
from .scheduling import schedule
from .wire import build, pack, refusing, unpack

# Temporal terminates a workflow at 50 MiB or 51,200 events.
_MAX_HISTORY_BYTES = 40 * 1024 * 1024
_MAX_HISTORY_EVENTS = 45_000

_CANCELLED = Failure("cancelled", "The workflow cancelled the run.")
_HISTORY_FULL = Failure(
    "limit",
    "The workflow's history is nearly at Temporal's limit. Continue as new between steps, "
    "or run the task as a child workflow.",
)
_IN_DOUBT = "It may or may not have taken effect: its activity gave no result."


async def execute_program(
    program: str, *, inputs: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Result:
    """`Runtime.execute` as an activity. A program only reads, so it is safe to try again."""
    with refusing():
        request = build(ProgramRequest, {"program": program, "inputs": inputs, **options})
        given = pack(request, request, "The program with its inputs")
    return unpack(await _call(PROGRAM, given, request), Result)


class DurableRun:
    """A run whose state lives in the workflow that holds it. Make one with `start` or `restore`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._lock = asyncio.Lock()
        """A step's result replaces the state, so a reply waits until the step has ended."""
        self._take(checkpoint)

    @classmethod
    async def start(cls, task: str | Intents, **options: Unpack[TaskOptions]) -> DurableRun:
        """Make the first state for a task or for intents. Nothing runs until it is stepped."""
        with refusing():
            request = build(TaskRequest, {"task": task, **options})
            given = pack(request, request, "The task")
        return cls.restore(await _call(START, given, request))

    @classmethod
    def restore(cls, saved: RawValue) -> DurableRun:
        with refusing():
            return cls(unpack(saved, Checkpoint))

    def save(self) -> RawValue:
        """The run as an argument for `continue_as_new`. Take it between steps."""
        return pack(self._with(self.state))

    @property
    def ended(self) -> bool:
        return self.state.status in ("completed", "failed")

    async def finish(self, *, until: Callable[[], bool] = lambda: False) -> RunState:
        """Step, and wait for replies, until the run ends or `until` holds between two steps."""
        try:
            while not (self.ended or until()):
                await self.step()
                await workflow.wait_condition(lambda: self.state.status != "paused" or until())
        except asyncio.CancelledError:
            self._abandon(_CANCELLED)
            raise
        return self.state

    async def step(self) -> RunState:
        """Take a step if the run is `running`. If its activity fails for good, so does the run."""
        async with self._lock:
            if self.state.status == "running":
                info = workflow.info()
                if (
                    info.get_current_history_size() > _MAX_HISTORY_BYTES
                    or info.get_current_history_length() > _MAX_HISTORY_EVENTS
                ):
                    self._abandon(_HISTORY_FULL)
                else:
                    await self._step(info)
        return self.state

    def check(self, **replies: Unpack[Replies]) -> None:
        """Raise what `reply` would, and change nothing. Call it in an update's validator."""
        self._replied(replies)

    async def reply(self, **replies: Unpack[Replies]) -> None:
        """Apply all of `replies`, or raise ApplicationError and apply none."""
        async with self._lock:
            self.state = self._replied(replies)

    async def _step(self, info: workflow.Info) -> None:
        self._checkpoint.execution = info.original_execution_run_id
        self._checkpoint.repeated |= info.attempt > 1
        handle = await schedule(STEP, self.save(), self._checkpoint.settings)
        cancelled = await _outlast(handle)
        try:
            self._take(unpack(handle.result(), Checkpoint))
        except (ActivityError, asyncio.CancelledError) as error:
            for step in announced(self.state).values():
                step.status, step.reason = "failed", _IN_DOUBT
            cause = error.__cause__
            if cause and not isinstance(cause, CancelledError):
                self._abandon(Failure("activity", clip(f"A step failed: {cause}", 4000)))
            else:
                self._abandon(_CANCELLED)
        if cancelled:
            self._abandon(_CANCELLED)
            raise asyncio.CancelledError

    def _replied(self, replies: Replies) -> RunState:
        with refusing():
            given = msgspec.structs.asdict(build(Reply, replies))
            del given["owner"]
            if isinstance(outcome := given["outcome"], dict) and "status" in outcome:
                given["outcome"] = build(Outcome, outcome)  # a lone one, since no id is that word
            if self.ended:
                raise RunConflict("The run has ended.")
            state = RunState.from_json(self.state.to_json())
            apply_replies(state, **given)
            pack(self._with(state), self._checkpoint.settings, "With this reply, the run's state")
        return state

    def _take(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.state = RunState.from_json(bytes(checkpoint.state))

    def _with(self, state: RunState) -> Checkpoint:
        return replace(self._checkpoint, state=msgspec.Raw(state.to_json()))

    def _abandon(self, failure: Failure) -> None:
        if not self.ended:
            abandon(self.state, failure, workflow.time())


async def _call(name: str, given: RawValue, settings: Settings) -> RawValue:
    handle = await schedule(name, given, settings)
    if await _outlast(handle):
        raise asyncio.CancelledError
    return handle.result()


async def _outlast(handle: workflow.ActivityHandle[RawValue]) -> bool:
    """Wait until an activity has ended, and say whether the caller was cancelled meanwhile."""
    cancelled = False
    handle.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    while not handle.done():
        try:
            await workflow.wait([handle])
        except asyncio.CancelledError:
            if not cancelled:
                handle.cancel()
            cancelled = True
    return cancelled
