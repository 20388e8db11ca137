"""What a planner can decide, and the history of a run's decisions."""

from typing import Any

import msgspec

from .errors import ActletError
from .models import Message
from .records import Observation, Result


class _Decision(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, tag_field="kind"):
    message: Message | None = None
    """The model's reply that this was read from, kept so that a planner can replay it."""
    planning_observation: Observation = {}


class Program(_Decision, frozen=True, tag="program"):
    """Run the body of an async function in the sandbox."""

    source: str


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One direct call. `id` is the planner's label for it; call ids come from the host."""

    action: str
    arguments: dict[str, Any] = {}
    id: str = ""


class Calls(_Decision, frozen=True, tag="calls"):
    """Call Actions directly, in view of the model and the host."""

    steps: list[Step]


class Question(_Decision, frozen=True, tag="question"):
    """Pause the run to ask its user."""

    text: str


class Answer(_Decision, frozen=True, tag="answer"):
    """End the run. With an output type, `output` is a JSON value or the text of one."""

    output: Any


Decision = Program | Calls | Question | Answer


class InvalidReply(ActletError):
    """Raise this in a planner if the model's reply cannot be used.

    Nothing runs, the round is spent, and the next one finds `feedback` in its history.
    """

    def __init__(self, feedback: str, message: Message | None = None) -> None:
        super().__init__(feedback)
        self.feedback = feedback
        self.message = message


class Turn(msgspec.Struct, omit_defaults=True):
    """One finished round. Show a model `feedback`, never `result`, which is unbounded."""

    decision: Decision | None
    """None if the planner raised InvalidReply."""
    message: Message | None = None
    result: Result | None = None
    feedback: str = ""
    """About the round as a whole. Empty if `step_feedback` says it all."""
    step_feedback: list[str] = []
    """For Calls that ran: one text for each step, in order."""
