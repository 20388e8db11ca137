"""Turn a Python type into a JSON Schema, and JSON back into that type."""

import dataclasses
import enum
import types
import typing
from collections import abc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import inspect as kinds

from .jsonvalue import TEXT_KEYS

Schema = dict[str, Any]
Mode = Literal["validation", "serialization"]

_PYDANTIC_MODULES = ("pydantic", "annotated_types")
_EXAMPLES = {kinds.DateTimeType: "2030-01-31T09:30:00", kinds.TimeType: "09:30:00"}


def describe(annotation: Any, mode: Mode, prefix: str = "") -> tuple[Schema, Callable[[Any], Any]]:
    """Return the schema of a type and a function from its JSON form to an instance.

    `prefix` goes before each name under `$defs`. Raises TypeError if the type has no JSON form.
    """
    template = f"#/$defs/{prefix}{{}}"
    try:
        if any(map(_is_pydantic, _parts(annotation))):
            raise TypeError  # msgspec would ignore pydantic's constraints
        schema = msgspec.json.schema(annotation, ref_template=template.format("{name}"))
        _show_times(kinds.type_info(annotation), schema, schema.get("$defs", {}), set())
        # Lax, so that 2.0 is an int as JSON Schema says. The schema has refused "2" by then.
        convert: Callable[[Any], Any] = partial(msgspec.convert, type=annotation, strict=False)
    except TypeError:
        if mode == "serialization" and get_origin(annotation) in (typing.Union, types.UnionType):
            return _describe_either(get_args(annotation)), lambda value: value
        schema, convert = _describe_with_pydantic(annotation, mode, template.format("{model}"))
    if "$defs" in schema:
        schema["$defs"] = {prefix + name: value for name, value in schema["$defs"].items()}
    if mode == "validation":
        # Converting drops unknown fields, and a misspelt filter must not vanish.
        for part in (schema, *schema.get("$defs", {}).values()):
            if "properties" in part:
                part.setdefault("additionalProperties", False)
    return schema, convert


def describe_beside(
    definitions: Schema, annotation: Any, mode: Mode, prefix: str
) -> tuple[Schema, Callable[[Any], Any]]:
    """`describe`, moving `$defs` into `definitions`. `prefix` is used only if a name clashes."""
    schema, convert = describe(annotation, mode)
    if any(definitions.get(key, new) != new for key, new in schema.get("$defs", {}).items()):
        schema, convert = describe(annotation, mode, prefix)
    definitions.update(schema.pop("$defs", {}))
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
    return key is Any or (isinstance(key, type) and issubclass(key, TEXT_KEYS))


def _describe_either(options: tuple[Any, ...]) -> Schema:
    """msgspec refuses a union that it could not decode, but a result is only encoded."""
    schemas, definitions = [], Schema()
    for number, option in enumerate(options):
        schemas.append(describe_beside(definitions, option, "serialization", f"{number}_")[0])
    return {"anyOf": schemas} | ({"$defs": definitions} if definitions else {})


def _show_times(kind: Any, schema: Any, definitions: Schema, seen: set[str]) -> None:
    """msgspec calls a time that may be naive a plain string, since no format allows one."""
    parts: list[tuple[Any, Any]] = []
    if isinstance(kind, kinds.Metadata):
        parts = [(kind.type, schema)]
    elif isinstance(kind, kinds.UnionType):
        parts = [(option, member) for option in kind.types for member in schema.get("anyOf", ())]
    elif isinstance(kind, kinds.CollectionType):
        parts = [(kind.item_type, schema.get("items"))]
    elif isinstance(kind, kinds.DictType):
        parts = [(kind.value_type, schema.get("additionalProperties"))]
    elif type(kind) in _EXAMPLES and schema.get("type") == "string" and "format" not in schema:
        schema.setdefault("examples", [_EXAMPLES[type(kind)]])
    elif hasattr(kind, "fields"):
        name = schema.get("$ref", "").rpartition("/")[2]
        definition = definitions.get(name, {})
        if name not in seen and definition.get("title", "").startswith(kind.cls.__name__):
            seen.add(name)
            members = definition.get("properties", {})
            parts = [(field.type, members.get(field.encode_name)) for field in kind.fields]
    for inner, part in parts:
        if isinstance(part, dict):
            _show_times(inner, part, definitions, seen)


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
