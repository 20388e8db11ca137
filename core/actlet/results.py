"""The results that one turn's steps can refer to: each other's, then those in the buffer."""

from typing import Any

import msgspec

from .buffer import Buffer
from .decisions import Turn
from .errors import InvalidValue
from .jsonvalue import clip, decode
from .limits import Limits
from .references import Path, follow, substitute
from .steps import StepState


class Results:
    def __init__(self, turn: Turn, buffer: Buffer, limits: Limits) -> None:
        self._turn = turn
        self._buffer = buffer
        self._limits = limits
        # A sub-goal chooses its labels unaware of the plan around it.
        self._prefix = "{}.{}/".format(*turn.parent) if turn.parent else ""
        self._decoded: dict[str, Any] = {}
        self._copied = 0
        self._own = {step.label: step for step in turn.steps}

    def key(self, label: str) -> str | None:
        """The buffer key that a label from an earlier round stands for."""
        return next((k for k in (self._prefix + label, label) if k in self._buffer.values), None)

    def read(self, source: Path) -> Any:
        label = str(source[0])
        if label not in self._decoded:
            if label in self._own:
                value = self._turn.value(self._own[label])
            elif (key := self.key(label)) is not None:
                value = self._buffer.values[key]
            else:
                raise InvalidValue(f"No step or earlier result is named {clip(label, 100)!r}.")
            self._decoded[label] = decode(value)
        return follow(self._decoded[label], source)

    def fill(self, template: Any) -> bytes:
        """`template` as JSON, with its references replaced. What they bring in is never reread."""
        limits, start = self._limits, self._copied

        def copy(source: Path, _: Path) -> msgspec.Raw:
            part = msgspec.json.encode(self.read(source))
            self._copied += len(part)
            for limit, used in (
                ("max_argument_bytes", self._copied - start),
                ("max_transfer_bytes", self._copied),
            ):
                if used > getattr(limits, limit):
                    raise InvalidValue(
                        f"Its references bring in more than {limit} ({getattr(limits, limit):,})."
                    )
            return msgspec.Raw(part)

        return msgspec.json.encode(substitute(template, copy))

    def store(self, step: StepState) -> dict[str, msgspec.Raw]:
        """Keep a step's result for later rounds, and return what was stored."""
        key, value = self._prefix + step.label, self._turn.value(step)
        try:
            self._buffer.store(key, value)
        except InvalidValue as error:  # this turn's steps can still use it
            self._buffer.delete(key)
            step.reason = f"Its result was not kept. {error}"
            return {}
        return {key: self._buffer.values[key]}
