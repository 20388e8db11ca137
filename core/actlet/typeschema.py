"""Turn a Python type into a JSON Schema, and JSON back into that type."""

import dataclasses
import datetime
import decimal
import enum
import typing
import uuid
from collections import abc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

Schema = dict[str, Any]
Mode = Literal["validation", "serialization"]

_PYDANTIC_MODULES = ("pydantic", "annotated_types")
_TEXT_KEYS = (str, uuid.UUID, datetime.date, decimal.Decimal)


def describe(annotation: Any, mode: Mode, prefix: str = "") -> tuple[Schema, Callable[[Any], Any]]:
    """Return the schema of a type and a function from its JSON form to an instance.

    `prefix` goes before each name under `$defs`. Raises TypeError if the type has no JSON form.
    """
    template = f"#/$defs/{prefix}{{}}"
    try:
        if any(map(_is_pydantic, _parts(annotation))):
            raise TypeError  # msgspec would ignore pydantic's constraints
        schema = msgspec.json.schema(annotation, ref_template=template.format("{name}"))
        # Lax, so that 2.0 is an int as JSON Schema says. The schema has refused "2" by then.
        convert: Callable[[Any], Any] = partial(msgspec.convert, type=annotation, strict=False)
    except TypeError:
        schema, convert = _describe_with_pydantic(annotation, mode, template.format("{model}"))
    if "$defs" in schema:
        schema["$defs"] = {prefix + name: value for name, value in schema["$defs"].items()}
    if mode == "validation":
        # Converting drops unknown fields, and a misspelt filter must not vanish.
        for part in (schema, *schema.get("$defs", {}).values()):
            if "properties" in part:
                part.setdefault("additionalProperties", False)
    return schema, convert


def lossy_part(annotation: Any) -> str | None:
    """Name a part of the type that would not come back from JSON as it went in."""
    for part in _parts(annotation):
        kind = get_origin(part) or part
        if not isinstance(kind, type):
            continue
        if issubclass(kind, bytes | bytearray | memoryview | abc.Set):
            return kind.__name__
        if issubclass(kind, abc.Mapping) and get_args(part) and not _is_text(get_args(part)[0]):
            return "a mapping with non-string keys"
    return None


def _is_text(key: Any) -> bool:
    key = getattr(key, "__supertype__", key)
    if get_origin(key) is Annotated:
        return _is_text(get_args(key)[0])
    if get_args(key):
        return all(isinstance(arg, str) or _is_text(arg) for arg in get_args(key))
    if isinstance(key, enum.EnumType):
        return all(isinstance(member.value, str) for member in key)  # type: ignore[var-annotated]
    return key is Any or (isinstance(key, type) and issubclass(key, _TEXT_KEYS))


def _describe_with_pydantic(
    annotation: Any, mode: Mode, template: str
) -> tuple[Schema, Callable[[Any], Any]]:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(annotation)
        schema = adapter.json_schema(mode=mode, ref_template=template)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise TypeError(f"{annotation!r} has no JSON form: {error.message}") from error

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            problems = (f"{e['msg']} at {list(e['loc'])}" for e in error.errors()[:3])
            raise msgspec.ValidationError("; ".join(problems)) from error

    return schema, convert


def _is_pydantic(part: Any) -> bool:
    module = getattr(part, "__module__", None) or ""
    return hasattr(part, "__pydantic_validator__") or module.startswith(_PYDANTIC_MODULES)


def _parts(annotation: Any) -> Iterator[Any]:
    """Every type and piece of `Annotated` metadata inside a type."""
    seen: dict[int, Any] = {}
    stack = [annotation]
    while stack:
        part = stack.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        yield part
        stack += get_args(part)
        kind = get_origin(part) or part
        if type(kind).__name__ == "TypeAliasType":
            stack.append(kind.__value__)
        elif not isinstance(kind, type):
            continue
        elif hasattr(kind, "__pydantic_fields__"):
            stack += (field.annotation for field in kind.__pydantic_fields__.values())
        elif dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct | dict | tuple):
            stack += typing.get_type_hints(kind, include_extras=True).values()
