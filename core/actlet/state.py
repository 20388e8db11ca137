"""A run between rounds, as plain data; and a run as its caller sees it."""

from typing import Any, Literal

import msgspec

from .decisions import Turn
from .models import Message, Usage
from .records import CallRecord, Failure

RunStatus = Literal["running", "completed", "paused", "failed"]


class RunState(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that the next round needs, apart from the host's `context`, which is never stored."""

    id: str
    request_id: str
    owner: str | None = None
    task: str
    protocol: str
    max_rounds: int
    instructions: str = ""
    messages: list[Message] = []
    """The conversation before the task."""
    scope: frozenset[str] | None = None
    output_schema: dict[str, Any] | None = None
    status: RunStatus = "running"
    history: list[Turn] = []
    planner_state: dict[str, Any] = {}
    buffer: dict[str, msgspec.Raw] = {}
    usage: Usage = Usage()
    output: Any = None
    error: Failure | None = None

    @property
    def calls(self) -> list[CallRecord]:
        return [call for turn in self.history if turn.result for call in turn.result.calls]


class Run(msgspec.Struct, kw_only=True, frozen=True):
    id: str
    request_id: str
    status: RunStatus
    output: Any
    error: Failure | None
    calls: list[CallRecord]
    """Every call to an Action, from programs or direct."""
    usage: Usage
    history: list[Turn]
