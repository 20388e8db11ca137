"""Describe what ended a program in terms that let a model repair it."""

import mmap

from .bridge import ActionError
from .source import FILENAME
from .values import NotJSON

# Untouched address space, given up to report a MemoryError. A second one, raised while the first
# is being handled, can send CPython round its unwinding loop for ever.
_RESERVE = mmap.mmap(-1, 4 * 2**20, mmap.MAP_PRIVATE, 0)

_HINTS = (
    ("the JSON object must be str", "Action results are already decoded; drop json.loads."),
    ("'coroutine' object", "An `await` is missing."),
    ("'ActionCall'", "An `await` is missing."),
    ("cannot be called from a running event loop", "Use `await` instead."),
    ("Operation not permitted", "A program has no files, network or processes; use Actions."),
    ("can't start new thread", "A program has no threads; use asyncio.gather."),
)


def describe(error: BaseException) -> tuple[str, str, int | None]:
    """The kind, the message, and the program's own line."""
    if isinstance(error, MemoryError):
        _RESERVE.close()
    while type(error).__name__.endswith("ExceptionGroup"):
        error = error.exceptions[0]  # type: ignore[attr-defined]
    line, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == FILENAME:
            line = trace.tb_lineno
        trace = trace.tb_next
    if isinstance(error, MemoryError):
        return "memory", "The program ran out of memory (max_memory_bytes).", line
    if isinstance(error, SystemExit):
        return "exit", "The program called exit; use `return` to end it with a value.", line
    try:
        text = str(error)[:3000].encode(errors="backslashreplace").decode()
    except Exception:
        text = ""
    if isinstance(error, ActionError):
        return "action", text, error.line or line
    if isinstance(error, NotJSON):
        return "not_json", text, line
    hint = "".join(f" ({hint})" for sign, hint in _HINTS if sign in text)
    return "exception", f"{type(error).__name__}{': ' if text else ''}{text}{hint}", line
