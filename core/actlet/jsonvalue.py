"""Lossless JSON on the host: encode what Actions return, and bound what workers send."""

import dataclasses
import datetime
import decimal
import enum
import gc
import math
import re
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import PurePath
from typing import Any

import msgspec
import orjson

from .errors import InvalidValue
from .limits import Limits

Json = bytes | msgspec.Raw
"""One encoded JSON value."""

NULL = msgspec.Raw(b"null")
decode = msgspec.json.Decoder().decode
decode_whole = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
).decode
"""`decode`, reading 2.0 as 2: to JSON Schema they are one number."""

TEXT_KEYS = (str, uuid.UUID, datetime.date, decimal.Decimal)
"""Types whose JSON form is a string, so that they can be keys."""

_BINARY = (bytes, bytearray, memoryview)
_SCALARS = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, PurePath)
_PLAIN_ONLY = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_MAX_DEPTH = 200
_MAX_INT = 10**4300  # CPython refuses to print or parse more digits
_NULL = re.compile(b"null")  # twice as fast as `in`
# In MessagePack every NaN and infinity starts like this. Other bytes rarely do.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def encode(value: object, *, lossy: bool = False, limit: int | None = None) -> tuple[bytes, Any]:
    """Return `value` as JSON, and as the Python value, nearly plain, that it was written from.

    The fast encoders change some values silently, so anything that they find suspect goes to
    `_checked`, which alone decides. `lossy` lets sets, bytes and non-string keys take a JSON form.
    Raises InvalidValue, also if the JSON is over `limit`, the value of `max_result_bytes`.
    """
    if limit is None:
        return _encode(value, lossy)
    try:
        # Sized first: orjson reserves many times a string's length, and crashes if that fails.
        size = len(msgspec.json.encode(value))
    except (TypeError, ValueError, OverflowError, RecursionError):
        size = 0
    if size <= limit:
        data, plain = _encode(value, lossy)
        if (size := len(data)) <= limit:
            return data, plain
    raise InvalidValue(f"it is {size:,} bytes; max_result_bytes is {limit:,}.")


def _encode(value: object, lossy: bool) -> tuple[bytes, Any]:
    try:
        try:
            plain, data = value, orjson.dumps(value, option=_PLAIN_ONLY)
        except TypeError:
            orjson.dumps(value, default=_screen, option=orjson.OPT_PASSTHROUGH_SUBCLASS)
            plain = msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_json_form)
            data = orjson.dumps(plain)
        if not (_NULL.search(data) and _NOT_FINITE.search(_pack(value))):
            return bytes(memoryview(data)), plain  # a copy: orjson's own takes 4 KiB at least
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    value = _checked(value, [], lossy)
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_json_form)
        return msgspec.json.encode(plain), plain
    except (TypeError, ValueError) as error:
        raise InvalidValue(f"$ cannot be written as JSON ({type(error).__name__}).") from error


def to_json(value: object) -> bytes:
    """`value` as JSON, with nothing changed. Raises InvalidValue, naming the path."""
    return encode(value)[0]


def encode_typed(value: object, dump: Callable[..., Any], limit: int) -> tuple[bytes, Any]:
    """`encode` by the declared type's pydantic serialiser: a subclass's own fields stay out."""
    if isinstance(value, Iterator):  # reading it could block the event loop, or never end
        return encode(value, limit=limit)
    data, plain = encode(dump(value, mode="json"), limit=limit)
    if b"null" in data and _may_hold_nan(kept := dump(value, mode="python")):
        _checked(kept, [], lossy=True, in_model=True)
    return data, plain


def decode_bulk(data: Json, then: Callable[[Any], Any] | None = None) -> Any:
    """`decode`, and `then` on the result, for what a worker chose and may have made large.

    Making 100,000 containers sets off full garbage collections, which hold the event loop many
    times longer than the decoding does. So the collector waits until they are all made.
    """
    pause = len(data) > 16_384 and gc.isenabled()
    if pause:
        gc.disable()
    try:
        return then(decode(data)) if then else decode(data)
    finally:
        if pause:
            gc.enable()


def canonical(value: object) -> bytes:
    """Key-sorted JSON of a plain value: equal values give equal bytes in every process."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # an integer past 64 bits
        return msgspec.json.encode(value, order="sorted")


def check_size(data: Json, what: str, limit_name: str, limits: Limits) -> int:
    """Refuse untrusted JSON that is too long, wide or deep, without decoding it.

    Returns how many elements it has at most.
    """
    size, limit = len(data), getattr(limits, limit_name)
    if size > limit:
        raise InvalidValue(f"{what} is {size:,} bytes; {limit_name} is {limit:,}.")
    if size <= limits.max_depth and size <= limits.max_elements:
        return size // 2
    marks = bytes(data).replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    brackets = marks.translate(_DEPTH_STEPS, b",")
    containers = len(brackets) // 2
    if len(marks) - containers > limits.max_elements:
        raise InvalidValue(f"{what} has more than max_elements ({limits.max_elements:,}) elements.")
    if containers > limits.max_depth:
        inner = brackets.replace(b"\x01\xff", b"")  # without the leaves: one level less, and short
        if max(accumulate(memoryview(inner).cast("b")), default=0) >= limits.max_depth:
            raise InvalidValue(f"{what} is nested deeper than max_depth ({limits.max_depth}).")
    return len(marks) - containers


def at_pointer(document: Any, pointer: str) -> Any:
    """The part that a pointer such as `#/$defs/Row` names, or None."""
    try:
        for step in pointer.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return document


def path_text(path: Iterable[object]) -> str:
    """Write a path as `$.rows[3].total`."""
    parts = (f".{p}" if isinstance(p, str) and p.isidentifier() else f"[{p!r}]" for p in path)
    return clip("$" + "".join(parts), 200)


def clip(text: str, size: int) -> str:
    """Return valid text of at most `size` bytes, marked if it was cut."""
    data = text[: size + 1].encode(errors="backslashreplace")
    if len(data) <= size:
        return data.decode()
    return data[: max(size - 5, 0)].decode(errors="ignore") + "[...]"[:size]


def _screen(value: Any) -> Any:
    """msgspec would make a list of a set, and forget how an OrderedDict was reordered."""
    if isinstance(value, (set, frozenset, OrderedDict)):
        raise TypeError
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if isinstance(value, (list, tuple, deque)):
        return list(value)
    return dict(value) if isinstance(value, Mapping) else _attrs_fields(value)


def _attrs_fields(value: Any) -> dict[str, Any] | None:
    fields = getattr(type(value), "__attrs_attrs__", None)
    return None if fields is None else {field.name: getattr(value, field.name) for field in fields}


def _is_numpy(value: Any) -> bool:
    """Only kinds that `tolist` keeps: it would turn a time into a count of nanoseconds."""
    return (
        type(value).__module__ == "numpy"
        and hasattr(value, "dtype")
        and value.dtype.kind in "biufU"
    )


def _may_hold_nan(value: Any) -> bool:
    try:
        return bool(_NOT_FINITE.search(_pack(value)))
    except (TypeError, ValueError, OverflowError):
        return True


def _is_plain(value: Any) -> bool:
    try:
        return b"null" not in orjson.dumps(value, option=_PLAIN_ONLY) or not _may_hold_nan(value)
    except TypeError:
        return False


def _json_form(value: Any, mode: str = "json") -> Any:
    if hasattr(value, "__pydantic_serializer__"):
        return value.__pydantic_serializer__.to_python(value, mode=mode, by_alias=True)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, datetime.date | datetime.time):  # a subclass, such as pandas' Timestamp
        return value.isoformat()
    if isinstance(value, deque):
        return list(value)
    if _is_numpy(value):
        return value.tolist()
    raise TypeError(type(value).__name__)


# pydantic's JSON mode can hide a NaN as None; its Python mode keeps it.
_pack = msgspec.msgpack.Encoder(enc_hook=lambda value: _json_form(value, "python")).encode


def _checked(value: Any, path: list[object], lossy: bool, in_model: bool = False) -> Any:
    """`value`, with its mappings as plain dicts. Raises InvalidValue."""

    def refuse(problem: str) -> InvalidValue:
        return InvalidValue(f"{path_text(path)} {problem}.")

    def each(members: Iterable[tuple[object, object]]) -> dict[object, Any]:
        return {
            key: item if _is_plain(item) else _checked(item, [*path, key], lossy, in_model)
            for key, item in members
        }

    if len(path) > _MAX_DEPTH:
        raise refuse(f"contains itself or is nested deeper than {_MAX_DEPTH} levels")
    if isinstance(value, enum.Enum):
        _checked(value.value, path, lossy)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise refuse(f"is {value}, which JSON cannot hold; use None or a string")
    elif isinstance(value, int):
        if abs(value) >= _MAX_INT:
            raise refuse("has more than 4,300 digits; use a string")
    elif isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise refuse("holds a lone surrogate, which is not valid text")
    elif isinstance(value, Mapping):
        for key in value:
            if isinstance(key, enum.Enum):
                key = key.value
            if isinstance(key, str):
                _checked(key, path, lossy)
            elif not (lossy or isinstance(key, TEXT_KEYS)):
                raise refuse(f"has a key of type {type(key).__name__}; JSON keys are strings")
        return each(value.items())
    elif isinstance(value, list | tuple | deque) or (lossy and isinstance(value, set | frozenset)):
        return [*each(enumerate(value)).values()]
    elif hasattr(value, "__pydantic_serializer__"):
        _checked(_json_form(value, "python"), path, lossy=True, in_model=True)
    elif isinstance(value, msgspec.Struct):
        each(msgspec.structs.asdict(value).items())
    elif dataclasses.is_dataclass(value):
        each((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif (fields := _attrs_fields(value)) is not None:
        each(fields.items())
    elif _is_numpy(value):
        return _checked(value.tolist(), path, lossy)
    elif not (
        value is None
        or value is msgspec.UNSET
        or in_model  # the model's own serialiser gives it a JSON form
        or isinstance(value, _SCALARS + _BINARY if lossy else _SCALARS)
    ):
        raise refuse(f"is of type {type(value).__name__}, which JSON cannot hold")
    return value
