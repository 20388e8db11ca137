"""The activities: the only part of the plugin that touches a runtime."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from actlet import ConfigurationError, RunState, Runtime, StagedCall, StepState

from .attempts import Attempt
from .fitting import fit_result, fit_state
from .options import Checkpoint, ProgramRequest, Settings, TaskRequest
from .wire import as_failure, pack, refusing, unpack, wrap

PROGRAM, START, STEP = "actlet.program", "actlet.start", "actlet.step"

ContextFactory = Callable[[str | None, str | None], Awaitable[Any]]
"""Makes the host's `context` from `owner` and `context_key`, once for each activity."""

_REPEATED = (
    "It may or may not have taken effect: the workflow was retried or reset, and an earlier "
    "execution may have made this call, perhaps under another idempotency key."
)


class Activities:
    def __init__(self, runtime: Runtime, context: ContextFactory | None) -> None:
        self._runtime = runtime
        self._factory = context

    @activity.defn(name=PROGRAM)
    async def program(self, given: RawValue) -> RawValue:
        with _reporting():
            return await Attempt().run(self._program(given))

    @activity.defn(name=START)
    async def start(self, given: RawValue) -> RawValue:
        with _reporting(), refusing():
            request = unpack(given, TaskRequest)
            task = request.task
            state = self._runtime.new_state(
                task if isinstance(task, str) else [*map(_intent, task)],
                scope=request.scope,
                owner=request.owner,
                request_id=request.request_id,
                planning_protocol=request.planning_protocol,
                max_rounds=request.max_rounds,
                instructions=request.instructions,
                messages=request.messages,
                output_type=request.output_schema,
            )
            settings = Settings(**{n: getattr(request, n) for n in Settings.__struct_fields__})
            return pack(Checkpoint(settings, msgspec.Raw(state.to_json())), settings, "The task")

    @activity.defn(name=STEP)
    async def step(self, given: RawValue) -> RawValue:
        with _reporting():
            checkpoint = unpack(given, Checkpoint)
            state = RunState.from_json(bytes(checkpoint.state))
            attempt = Attempt()
            work = self._step(checkpoint, state, attempt)
            return await attempt.run(work, writing=bool(announced(state)))

    async def _program(self, given: RawValue) -> RawValue:
        with refusing():
            request = unpack(given, ProgramRequest)
        context = await self._context(request)
        with refusing():
            result = await self._runtime.execute(
                request.program,
                inputs=request.inputs,
                context=context,
                scope=request.scope,
                owner=request.owner,
                request_id=request.request_id,
            )
        return wrap(fit_result(result, request))

    async def _step(self, checkpoint: Checkpoint, state: RunState, attempt: Attempt) -> RawValue:
        writes = announced(state)
        suspect = _suspect(checkpoint, writes)
        state = await self._runtime.step(
            state,
            context=await self._context(checkpoint.settings),
            interrupted=suspect or attempt.may_have_written,
            may_write=attempt.may_write,
        )
        for step in map(state.step_at, writes if suspect else ()):
            step.pending = step.pending and replace(step.pending, message=_REPEATED)
        checkpoint.state = msgspec.Raw(fit_state(state, checkpoint.settings))
        return pack(checkpoint)

    async def _context(self, settings: Settings) -> Any:
        if self._factory:
            return await self._factory(settings.owner, settings.context_key)
        if settings.context_key is not None:
            raise ConfigurationError("context_key needs ActletPlugin(runtime, context=factory).")
        return None


def announced(state: RunState) -> dict[tuple[int, int], StepState]:
    """The calls that the next step will make and that must not be repeated, by place."""
    return {
        (turn.number, index): step
        for turn, index, step in state.open_steps()
        if step.status == "running" and step.sent is not None
    }


def _suspect(checkpoint: Checkpoint, writes: dict[tuple[int, int], StepState]) -> bool:
    """Whether to ask if an earlier execution made these writes. It notes that it has asked."""
    execution = activity.info().workflow_run_id
    checkpoint.repeated |= checkpoint.execution != execution
    names = {f"{execution}/{turn}/{index}" for turn, index in writes}
    if not checkpoint.repeated or names <= set(checkpoint.asked):
        return False
    checkpoint.asked = sorted(names.union(checkpoint.asked))
    return True


def _intent(given: dict[str, Any]) -> Any:
    return StagedCall(**given) if given.keys() == {"action", "arguments"} else given


@contextmanager
def _reporting() -> Iterator[None]:
    """Another attempt may find a worker that is in better order."""
    try:
        yield
    except ApplicationError:
        raise
    except Exception as error:
        activity.logger.exception("The activity failed.")
        raise as_failure(error, final=False) from None
