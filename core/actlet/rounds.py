"""A round: one step from a serialisable run state to the next."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from .catalog import Lease
from .contract import Contract
from .decisions import Answer, Calls, Decision, InvalidReply, Program, Turn
from .errors import ActletError, InvalidValue, ModelError, StaleDecision
from .events import PlanReady, RoundFinished, RoundStarted, RunFinished, RunStarted, logger
from .feedback import call_feedback, program_feedback
from .graph import run_calls
from .jsonvalue import clip, decode, encode
from .models import Model
from .planning import Planner, Round
from .programs import run_program
from .records import Failure, Result
from .session import Session
from .state import Run, RunState

_FENCED = re.compile(r"\s*```(?:json)?[ \t\r]*\n(.*)```\s*", re.DOTALL)


@dataclass
class Rounds:
    """Advances one run. Between calls of `step`, `state` alone says where the run stands."""

    state: RunState
    session: Session
    model: Model | None
    planners: Mapping[str, Planner]
    output: Contract | None

    def __enter__(self) -> "Rounds":
        self.session.emit(RunStarted, self.state.task, self.state.protocol)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.state.status == "running":
            if error is None or isinstance(error, asyncio.CancelledError):
                self._fail("cancelled", "The run was cancelled or left before it ended.")
            else:
                self._fail(
                    "error", str(error) if isinstance(error, ActletError) else repr(type(error))
                )
        if self.session.emit.listeners:
            self.session.emit(RunFinished, self.snapshot())

    async def finish(self) -> Run:
        while self.state.status == "running":
            await self.step()
        return self.snapshot()

    async def step(self) -> None:
        with self.session.lease() as lease:
            decision = await self.decide(lease)
            if decision is not None:
                with suppress(StaleDecision):  # the history now says so, and the model plans again
                    await self.execute(decision, lease)

    async def decide(self, lease: Lease) -> Decision | None:
        """Ask the planner. None means that the round is spent or the run has failed."""
        state, emit = self.state, self.session.emit
        round = Round(state, self.session, lease.view, self.model, self.planners)
        emit(RoundStarted, round.number)
        try:
            decision = await round.delegate(state.protocol)
            if not isinstance(decision, Decision):
                raise TypeError(f"A planner returns a decision, not {type(decision).__name__}.")
            state.planner_state = decode(encode(round.state)[0])
        except InvalidReply as invalid:
            self._end_round(Turn(None, invalid.message, feedback=self._clip(invalid.feedback)))
        except ModelError as error:
            self._fail("model", str(error))
        except InvalidValue as error:
            self._fail("planner", f"The planner's state is not JSON: {error}")
        except ActletError:
            raise
        except Exception as error:
            logger.exception("The planner %r failed.", state.protocol)
            self._fail("planner", f"{type(error).__name__}: {error}")
        else:
            emit(PlanReady, round.number, decision)
            return decision
        return None

    async def execute(self, decision: Decision, lease: Lease) -> Result:
        state, session = self.state, self.session
        result = Result()
        turn = Turn(decision, decision.message, result)
        decision_id = f"{state.id}.{len(state.history) + 1}"
        budget = session.host.limits.max_model_result_bytes
        try:
            if isinstance(decision, Program):
                lease.claim()
                await run_program(
                    session, lease, decision.source, decision_id=decision_id, result=result
                )
                turn.feedback = program_feedback(result, lease.view, session.buffer, budget)
            elif isinstance(decision, Calls):
                lease.claim()
                await run_calls(session, lease, decision, decision_id=decision_id, result=result)
                share = budget // max(len(result.calls), 1)
                turn.step_feedback = [call_feedback(c, session.buffer, share) for c in result.calls]
                if result.error and not result.calls:
                    turn.feedback = self._clip(result.error.message)
            elif isinstance(decision, Answer):
                self._answer(decision.output, turn, result)
            else:
                state.status, state.output = "paused", decision.text
        except StaleDecision as stale:
            result.error, turn.feedback = Failure("stale", str(stale)), str(stale)
            raise
        finally:
            self._end_round(turn)
        return result

    def snapshot(self) -> Run:
        state = self.state
        output = state.output
        if self.output and state.status == "completed":
            output = self.output.load(output)
        return Run(
            id=state.id,
            request_id=state.request_id,
            status=state.status,
            output=output,
            error=state.error,
            calls=state.calls,
            usage=state.usage,
            history=[*state.history],
        )

    def _answer(self, output: Any, turn: Turn, result: Result) -> None:
        try:
            output = decode(encode(output)[0])
            if self.output:
                output = _read_output(output, self.output)
        except InvalidValue as error:
            turn.feedback = self._clip(f"The answer must be JSON that fits the schema. {error}")
            result.error = Failure("invalid_output", turn.feedback)
        else:
            self.state.status = "completed"
            self.state.output = result.value = output

    def _end_round(self, turn: Turn) -> None:
        state = self.state
        state.history.append(turn)
        if self.session.emit.listeners:
            self.session.emit(RoundFinished, len(state.history), turn, self.session.buffer.sizes())
        cancelled = turn.result and turn.result.error and turn.result.error.kind == "cancelled"
        if state.status == "running" and len(state.history) >= state.max_rounds and not cancelled:
            last = f" The last round: {clip(turn.feedback, 300)}" if turn.feedback else ""
            self._fail("max_rounds", f"No answer within max_rounds ({state.max_rounds}).{last}")

    def _fail(self, kind: str, message: str) -> None:
        self.state.status, self.state.error = "failed", Failure(kind, clip(message, 4000))

    def _clip(self, text: str) -> str:
        return clip(text, self.session.host.limits.max_model_result_bytes)


class Plan:
    """A decision that has not run. It holds a lease until the `async with` block ends."""

    def __init__(self, rounds: Rounds, decision: Decision, lease: Lease) -> None:
        self.decision = decision
        self._rounds = rounds
        self._lease = lease
        self._used = False

    async def execute(self) -> Result:
        """Run this decision and no more. Raises StaleDecision if it may no longer run."""
        if self._used or self._lease not in self._lease.catalog.leases:
            raise StaleDecision("This decision has already run or been released; plan again.")
        self._used = True
        return await self._rounds.execute(self.decision, self._lease)

    async def finish(self) -> Run:
        """Run this decision unless it has run, then the remaining rounds without inspection."""
        if not self._used and self._rounds.state.status == "running":
            with suppress(StaleDecision):
                await self.execute()
        return await self._rounds.finish()


def _read_output(output: Any, contract: Contract) -> Any:
    """Return the plain value that fits: `output` read as JSON text, or else as it is."""
    if isinstance(output, str):
        fenced = _FENCED.fullmatch(output)
        with suppress(msgspec.DecodeError, RecursionError):
            parsed = decode(fenced[1] if fenced else output)
            if contract.validator.is_valid(parsed) or not contract.validator.is_valid(output):
                output = parsed
    contract.load(output)
    return output
