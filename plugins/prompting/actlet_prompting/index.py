"""A short map of a catalog that is too large to define in a prompt."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from actlet import Action

T = TypeVar("T")

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_VERBS = frozenset(
    "add calc calculate check compute create delete fetch find get is list read remove search "
    "set update write".split()
)


def size(value: object) -> int:
    """The bytes that `value` takes in a request."""
    return len(msgspec.json.encode(value))


def index(actions: Sequence[Action], budget: int) -> str:
    """Every name if all fit in `budget` bytes; otherwise the largest groups that do."""
    names = [action.name for action in actions]
    if len(fitting(names, budget)) == len(names):
        return f"Their names: {', '.join(names)}"
    counts = Counter(map(_group, names)).most_common()
    shown = fitting((f"{group} ({count})" for group, count in counts), budget)
    if rest := sum(count for _, count in counts[len(shown) :]):
        shown.append(f"others ({rest})")
    return f"Their groups: {', '.join(shown)}"


def fitting(texts: Iterable[T], budget: int) -> list[T]:
    """The leading `texts` that fit in `budget` bytes, with a separator after each."""
    taken = []
    for text in texts:
        budget -= size(text)
        if budget < 0:
            break
        taken.append(text)
    return taken


def _group(name: str) -> str:
    """The namespace of a name or, if it has none, its first word that is not a common verb."""
    head, *rest = re.split(r"[./:]|__", name, maxsplit=1)
    if head and rest:
        return head
    words: list[str] = [word.lower() for word in _WORDS.findall(name)] or [name]
    return next((word for word in words if word not in _VERBS), words[0])
