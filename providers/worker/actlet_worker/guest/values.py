"""Lossless JSON in the worker: what JSON would change is refused, with its path and the fix."""

import json.encoder
import json.scanner
from math import isfinite
from typing import Any

_MAX_INT = 10**4300
_MIN_INT = -_MAX_INT
_FIXES = {
    "set": "use sorted(x) or list(x)",
    "frozenset": "use sorted(x) or list(x)",
    "bytes": "use x.decode() or x.hex()",
    "bytearray": "use x.decode() or x.hex()",
    "Decimal": "use str(x) or float(x)",
    "Fraction": "use str(x) or float(x)",
    "date": "use x.isoformat()",
    "datetime": "use x.isoformat()",
    "time": "use x.isoformat()",
    "timedelta": "use x.total_seconds()",
    "type": "use x.__name__",
    "coroutine": "it is missing an `await`",
    "ActionCall": "it is missing an `await`",
    "Buffer": "use dict(buffer)",
    "UUID": "use str(x)",
    "_Staged": "staging gives no value",
}
_FIXES_BY_ATTRIBUTE = (
    ("__dataclass_fields__", "use dataclasses.asdict(x)"),
    ("__traceback__", "use str(x)"),
    ("__members__", "use x.value"),
    ("tolist", "use x.tolist()"),
    ("keys", "use dict(x)"),
    ("__iter__", "use list(x)"),
)

_scan = json.scanner.make_scanner(json.JSONDecoder())  # type: ignore[arg-type]
_write = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
max_depth = 100


class NotJSON(TypeError):
    pass


def decode(data: bytes | bytearray) -> Any:
    return _scan(data.decode().lstrip(), 0)[0]


def encode(value: object, name: str) -> bytes:
    """`name` is what to call the value in an error."""
    if fault := _fault(value, max_depth):
        problem, *path = fault
        where = "".join(f"[{key!r}]" for key in path[::-1][:12])
        raise NotJSON(f"{name}{where[:200]} {problem}.")
    return "".join(_write(value, 0)).encode()


def _fault(value: Any, room: int) -> list[Any] | None:
    """The first problem, followed by its path from the inside out."""
    members: Any
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                return [f"has the key {key!r:.40}, but JSON keys are strings; use str(key)"]
            if not key.isascii() and (fault := _fault(key, room)):
                return fault
        members = value.items()
    elif isinstance(value, (list, tuple)):
        members = enumerate(value)
    else:
        problem = _scalar_problem(value)
        return [problem] if problem else None
    if not room:
        return [f"contains itself, or is nested deeper than max_depth ({max_depth})"]
    for key, member in members:
        kind = type(member)
        if (kind is int and _MIN_INT < member < _MAX_INT) or (kind is str and member.isascii()):
            continue
        if fault := _fault(member, room - 1):
            fault.append(key)
            return fault
    return None


def _scalar_problem(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float):
        return None if isfinite(value) else f"is {value}, which JSON cannot hold; use None"
    if isinstance(value, int):
        return None if _MIN_INT < value < _MAX_INT else "has more than 4,300 digits; use hex(x)"
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return "holds a lone surrogate; use x.encode(errors='replace').decode()"
        return None
    kind = type(value)
    fix = next((fix for sign, fix in _FIXES_BY_ATTRIBUTE if hasattr(kind, sign)), None)
    return refusal(kind.__name__, fix)


def refusal(type_name: str, fix: str | None) -> str:
    fix = _FIXES.get(type_name, fix) or "use dicts, lists, strings, numbers, booleans and None"
    return f"is of type {type_name}, which JSON cannot hold; {fix}"
