"""An Action's parameters as a tool's schema. A server refuses a whole request for one bad schema.

What is shown may be looser than the contract, since the dispatcher checks the contract itself.
"""

import re
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = {*_BRANCHES, "$ref", "const", "enum", "not"}  # OpenAI's rule; Anthropic's is less
_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule, for the top level
_DEFINITIONS = ("$defs", "definitions")
_DATA = {"const", "default", "enum", "examples"}
_TABLES = {*_DEFINITIONS, "dependencies", "dependentSchemas", "patternProperties", "properties"}


def tool_schema(parameters: Schema) -> tuple[Schema, bool]:
    """The schema to show, and whether it still says all that `parameters` does."""
    exact = _NOT_AT_THE_TOP.isdisjoint(parameters) and all(
        map(_KEY.fullmatch, parameters.get("properties", ()))
    )
    schema = {"properties": {}, **(parameters if exact else _flat(parameters)), "type": "object"}
    return _mend(schema, keep_paths=exact), exact


def _flat(root: Schema) -> Schema:
    """One object with the members of every branch, as far as their names are allowed."""
    forms: dict[str, list[Any]] = {}
    for part in _parts(root):
        for name, member in part.get("properties", {}).items():
            if _KEY.fullmatch(name) and member not in forms.setdefault(name, []):
                forms[name].append(member)
    return {
        **{key: root[key] for key in _DEFINITIONS if key in root},
        "properties": {n: f[0] if len(f) == 1 else {"anyOf": f} for n, f in forms.items()},
        "required": [name for name in root.get("required", ()) if name in forms],
        "additionalProperties": True,
    }


def _parts(root: Schema) -> Iterator[Schema]:
    named = {f"#/{key}/{n}": part for key in _DEFINITIONS for n, part in root.get(key, {}).items()}
    parts: list[Any] = [root]
    for part in parts:
        if isinstance(part, dict):
            yield part
            parts += (branch for key in _BRANCHES for branch in part.get(key, ()))
            parts.append(named.pop(part.get("$ref", ""), None))


def _mend(schema: Any, *, keep_paths: bool) -> Any:
    if isinstance(schema, list):
        return [_mend(part, keep_paths=keep_paths) for part in schema]
    if not isinstance(schema, dict):
        return schema
    mended: Schema = {}
    for key, value in schema.items():
        if key in _TABLES and isinstance(value, dict):
            mended[key] = {name: _mend(part, keep_paths=keep_paths) for name, part in value.items()}
        elif key != "$ref" or keep_paths or str(value).startswith(("#/$defs/", "#/definitions/")):
            mended[key] = value if key in _DATA else _mend(value, keep_paths=keep_paths)
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]):
        mended.setdefault("items", {})  # OpenAI's rule
    return mended
