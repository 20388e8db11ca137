"""What a caller can say about a program or a run. All of it goes into Temporal's history."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

import msgspec

from actlet import Message, StagedCall

Intents = Sequence[Mapping[str, Any] | StagedCall]
Seconds = Annotated[float, msgspec.Meta(ge=0.1, le=365 * 86_400)]


class Options(TypedDict, total=False):
    scope: Collection[str] | None
    owner: str | None
    request_id: str | None
    context_key: str | None
    """Given, with `owner`, to the worker's context factory. It is stored, so it is no secret."""
    activity_queue: str | None
    """By default, the workflow's own task queue."""
    heartbeat_timeout: float
    activity_timeout: float
    max_attempts: int
    max_payload_bytes: int


class TaskOptions(Options, total=False):
    planning_protocol: str | None
    max_rounds: int | None
    instructions: str | None
    messages: Iterable[Message | Mapping[str, Any]] | None
    output_schema: Mapping[str, Any] | None


class Settings(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options that hold for every activity of a program or a run."""

    owner: str | None = None
    context_key: str | None = None
    activity_queue: str | None = None
    heartbeat_timeout: Seconds = 20.0
    activity_timeout: Seconds = 3600.0
    max_attempts: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 10
    max_payload_bytes: Annotated[int, msgspec.Meta(ge=64 * 1024)] = 1792 * 1024
    """Temporal's limit is 2 MiB. The rest is left for a codec and for the enclosing message."""


class ProgramRequest(Settings, kw_only=True):
    program: str
    inputs: dict[str, Any] | None = None
    scope: list[str] | None = None
    request_id: str | None = None


class TaskRequest(Settings, kw_only=True):
    task: str | list[dict[str, Any]]
    scope: list[str] | None = None
    request_id: str | None = None
    planning_protocol: str | None = None
    max_rounds: int | None = None
    instructions: str | None = None
    messages: list[dict[str, Any]] | None = None
    output_schema: dict[str, Any] | None = None


class Reply(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The arguments of `Runtime.resume`."""

    owner: str | None = None
    approve: list[str] | str | None = None
    deny: list[str] | str | None = None
    answer: Any = None
    outcome: dict[str, Any] | str | None = None


class Checkpoint(msgspec.Struct, omit_defaults=True):
    """A run between steps."""

    settings: Settings
    state: msgspec.Raw
    execution: str = ""
    """The workflow's run id as it was at first. A reset gives the workflow another."""
    repeated: bool = False
    """The workflow was retried or reset, so an earlier execution may have made any write."""
    asked: list[str] = []
    """The writes for which the host has been asked about that."""
