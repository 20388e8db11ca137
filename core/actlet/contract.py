"""A contract: a JSON Schema, its validator, and the Python type that it came from, if any."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from . import typeschema
from .errors import ConfigurationError, InvalidValue
from .jsonvalue import clip, decode, encode, path_text

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

_BACKTRACK_LIMIT = 100_000


class Contract:
    """Values from a model are `incoming`: formats are asserted, and errors may quote them.

    Errors about other values name only the path, since those values must stay on the host.
    """

    def __init__(
        self,
        schema: dict[str, Any],
        *,
        incoming: bool,
        convert: Callable[[Any], Any] | None = None,
        lossy: str | None = None,
    ) -> None:
        self.schema = schema
        self.incoming = incoming
        self.lossy = lossy
        self._convert = convert

    @classmethod
    def of(cls, source: Any, *, incoming: bool) -> Contract:
        """Build from a JSON Schema or a type. Raises ConfigurationError if it cannot be used."""
        try:
            if not isinstance(source, Mapping | bool):
                schema, convert = typeschema.describe(
                    source, "validation" if incoming else "serialization"
                )
                lossy = typeschema.lossy_part(source)
                return cls(schema, incoming=incoming, convert=convert, lossy=lossy)
            if isinstance(source, bool):
                source = {} if source else {"not": {}}
            contract = cls(decode(encode(source)[0]), incoming=incoming)
        except (TypeError, NameError, InvalidValue) as error:
            raise ConfigurationError(str(error)) from error
        _ = contract.validator  # a bad schema is refused now, not at the first call
        return contract

    @cached_property
    def validator(self) -> Validator:
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(
                self.schema,
                validate_formats=self.incoming,
                offline=True,
                mask=None if self.incoming else "the value",
                pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT),
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0]
            raise ConfigurationError(
                f"the JSON Schema is not valid, or has a $ref outside itself: {reason}"
            ) from error

    def check(self, value: Any) -> None:
        """Raise InvalidValue, naming the path, unless plain `value` fits."""
        if not self.validator.is_valid(value):
            raise InvalidValue("; ".join(map(explain, islice(self.errors(value), 3))))

    def check_encoded(self, data: bytes, plain: Any) -> None:
        """`check`, for what `encode` returned. It decodes `data` only if it must."""
        try:
            if self.validator.is_valid(plain):
                return
        except ValueError:
            pass  # `plain` holds something that the validator cannot read, such as a UUID
        self.check(decode(data))

    def errors(self, value: Any) -> Iterator[ValidationError]:
        """The errors in `value`; only the first for a large one, as all are built at once."""
        if len(msgspec.json.encode(value)) < 4096:
            yield from self.validator.iter_errors(value)
            return
        import jsonschema_rs

        try:
            self.validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            yield error

    def load(self, value: Any) -> Any:
        """Check plain `value`, and return it as the contract's type."""
        if not self.validator.is_valid(value):
            self.check(value)
        try:
            return self._convert(value) if self._convert else value
        except msgspec.ValidationError as error:
            raise InvalidValue(clip(str(error), 400)) from error


def is_open(schema: Any) -> bool:
    """Whether a contract leaves keys or types of its value unsaid."""
    if not isinstance(schema, dict):
        return schema is not False
    parts = [p for k in ("properties", "$defs", "definitions") for p in schema.get(k, {}).values()]
    parts += [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    kind = schema.get("type", "")
    if "array" in kind and "prefixItems" not in schema:
        parts.append(schema.get("items", True))
    if "object" in kind and not schema.get("properties"):
        parts.append(schema.get("additionalProperties", True))
    said = kind or parts or schema.keys() & {"$ref", "enum", "const"}
    return not said or any(map(is_open, parts))


def explain(error: ValidationError) -> str:
    message = error.message
    if len(message) > 400:  # it opens with the value and ends with the rule
        message = f"{message[:100]} [...] {message[-280:]}"
    return f"{path_text(error.instance_path)}: {message}"
