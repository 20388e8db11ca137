"""Read an Action's description, parameters and return type from its function."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import msgspec

from .contract import Contract
from .errors import ConfigurationError, InvalidValue
from .jsonvalue import decode, encode
from .typeschema import Schema, describe_beside

MISSING: Any = inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class CallContext:
    """Annotate a parameter with this and the host fills it. It is in no schema."""

    context: Any
    """The host object given to `run` or `execute`."""
    idempotency_key: str
    """The same whenever this step of this request is tried."""
    run_id: str
    call_id: str
    owner: str | None = None


class Signature:
    """A function's parameters as a caller sees them. Annotations are resolved on demand."""

    def __init__(self, func: Callable[..., Any], local_names: dict[str, Any]) -> None:
        target, bound = func, set[str]()
        while isinstance(target, partial):
            bound |= target.keywords.keys()  # the host chose these; a model may not replace them
            target = target.func
        self.is_async = any(map(inspect.iscoroutinefunction, (target, type(target).__call__)))
        self.doc = inspect.getdoc(target) or ""
        target = inspect.unwrap(target if inspect.isroutine(target) else type(target).__call__)
        self._globals = getattr(target, "__globals__", {})
        self._locals = {k: v for k, v in local_names.items() if k not in self._globals}
        signature = inspect.signature(func)
        self._returns = signature.return_annotation
        every = [p for p in signature.parameters.values() if p.name not in bound]
        self.context_names = tuple(p.name for p in every if self._is_context(p.annotation))
        self.reserved = frozenset({*bound, *self.context_names})
        self.parameters = [p for p in every if p.name not in self.context_names]
        self.takes_extras = any(p.kind is p.VAR_KEYWORD for p in every)
        if any(p.kind is p.POSITIONAL_ONLY for p in every):
            raise ConfigurationError("arguments are passed by name, so none can be positional-only")

    def return_type(self) -> Any:
        return self._resolve(self._returns)

    def documentation(self) -> tuple[str, dict[str, str]]:
        """The docstring's description, and what it says of each parameter."""
        if "\n" not in self.doc:
            return self.doc, {}
        import docstring_parser

        parsed = docstring_parser.parse(self.doc)
        notes = {p.arg_name: p.description for p in parsed.params if p.description}
        parts = [(parsed.description or "").strip()]
        for meta in parsed.meta:
            if meta.description and not isinstance(meta, docstring_parser.DocstringParam):
                label = " ".join([meta.args[0].capitalize(), *meta.args[1:]])
                parts.append(f"{label}: {meta.description}")
        return "\n".join(filter(None, parts)), notes

    def contract(self, notes: dict[str, str]) -> Contract:
        """The contract of the arguments. Its `load` gives each one its annotated type."""
        schema: Schema = {"type": "object", "properties": {}, "additionalProperties": False}
        definitions: Schema = {}
        converters: dict[str, tuple[Any, Callable[[Any], Any]]] = {}
        defaults: dict[str, Any] = {}
        for parameter in self.parameters:
            name, default = parameter.name, parameter.default
            if parameter.kind is parameter.VAR_POSITIONAL:
                continue
            annotation = self._resolve(parameter.annotation)
            annotation = Any if annotation is MISSING else annotation
            if type(default).__name__ == "FieldInfo":  # `limit: int = pydantic.Field(10, le=50)`
                annotation = Annotated[annotation, default]
                if default.is_required():
                    default = MISSING
                else:
                    defaults[name] = partial(default.get_default, call_default_factory=True)
            member, convert = _describe_parameter(name, annotation, definitions)
            converters[name] = annotation, convert
            if parameter.kind is parameter.VAR_KEYWORD:
                schema["additionalProperties"] = member or True
                converters["**"] = converters.pop(name)
                continue
            if name in notes:
                member.setdefault("description", notes[name])
            if default is MISSING:
                schema.setdefault("required", []).append(name)
            else:
                with suppress(InvalidValue):
                    member["default"] = decode(encode(default)[0])
            schema["properties"][name] = member
        if definitions:
            schema["$defs"] = definitions

        def load(arguments: dict[str, Any]) -> dict[str, Any]:
            for name, value in arguments.items():
                annotation, convert = converters.get(name) or converters["**"]
                if type(value) is not annotation:
                    try:
                        arguments[name] = convert(value)
                    except msgspec.ValidationError as error:
                        raise msgspec.ValidationError(f"$.{name}: {error}") from error
            if defaults:
                return {name: make() for name, make in defaults.items()} | arguments
            return arguments

        return Contract(schema, incoming=True, convert=load)

    def _resolve(self, annotation: Any) -> Any:
        if annotation is MISSING:
            return MISSING
        holder = type("holder", (), {"__annotations__": {"it": annotation}})
        try:
            hints = typing.get_type_hints(holder, self._globals, self._locals, include_extras=True)
        except NameError as error:
            raise ConfigurationError(
                f"the annotation {annotation!r} cannot be resolved ({error}); "
                "define or import that type at module level"
            ) from error
        return hints["it"]

    def _is_context(self, annotation: Any) -> bool:
        try:
            annotation = self._resolve(annotation)
        except ConfigurationError:
            return "CallContext" in str(annotation)  # imported for type checkers only
        return annotation is CallContext or CallContext in get_args(annotation)


def _describe_parameter(
    name: str, annotation: Any, definitions: Schema
) -> tuple[Schema, Callable[[Any], Any]]:
    try:
        schema, convert = describe_beside(definitions, annotation, "validation", f"{name}_")
    except (TypeError, NameError) as error:
        raise ConfigurationError(f"parameter {name!r}: {error}") from error
    if get_origin(annotation) is Annotated:
        for note in get_args(annotation)[1:]:
            if isinstance(note, str):
                schema.setdefault("description", note)
    return schema, convert
