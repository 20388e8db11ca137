"""How Monty falls short of CPython. A test tries each claim on the installed Monty."""

from actlet import Feature

ABSENT: tuple[Feature, ...] = ("full_language", "full_asyncio", "full_stdlib")

MODULES = """asyncio base64 binascii bisect collections colorsys copy csv dataclasses datetime
decimal fnmatch functools hashlib itertools json keyword math os pathlib posixpath random re stat
statistics sys time tomllib typing unicodedata""".split()

# The rest are of no use without files, or too rare to be worth their place in every prompt.
_UNMENTIONED = "binascii colorsys fnmatch keyword os pathlib posixpath stat sys tomllib".split()
OFFER = f"The modules are: {', '.join(m for m in MODULES if m not in _UNMENTIONED)}."

SUBSET = (
    "This is a Python subset: no `yield`, `del`, `async with`, `async for`, `super`, method "
    "decorators, subclasses of built-in types, TypedDict, `__len__` or `__bool__`. Generator "
    f"expressions, zip and enumerate make lists. {OFFER} Many are partial: asyncio has "
    "gather, create_task, wait and sleep; collections has Counter, defaultdict, deque and "
    "namedtuple."
)
