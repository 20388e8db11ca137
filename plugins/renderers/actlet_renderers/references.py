"""Follow `$ref` within one schema."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_REBASING = frozenset(
    "$id $anchor $dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef".split()
)


def references(value: Any) -> Iterator[str]:
    """Every reference in `value`. A keyword that changes how they resolve gives "" instead.

    Data that looks like a reference counts too, which errs towards printing a schema as it is.
    """
    stack = [value]
    while stack:
        part = stack.pop()
        if isinstance(part, list):
            stack += part
        elif isinstance(part, dict):
            stack += part.values()
            if isinstance(reference := part.get("$ref"), str):
                yield reference
            if not _REBASING.isdisjoint(part):
                yield ""


def follow(root: dict[str, Any], reference: str) -> Any:
    """What a JSON Pointer names, or None for any other reference."""
    start, *steps = unquote(reference).split("/")
    found: Any = root
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, ValueError, TypeError):
        return None
    return found if start == "#" else None
