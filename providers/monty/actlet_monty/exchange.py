"""The host's side of one program: turn what the prelude asks for into calls on its job."""

import asyncio
import binascii
import inspect
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_monty import AsyncMontySession, MontyError, MontyRuntimeError, MontySyntaxError

from actlet import Job, ProgramFailed
from actlet_worker.guest import lossless
from actlet_worker.guest.bridge import ActionError
from actlet_worker.guest.failures import describe
from actlet_worker.guest.values import NotJSON

from . import prelude
from .translators import Translators

_PRELUDE = inspect.getsource(lossless) + inspect.getsource(prelude).replace(
    f"from {lossless.__name__} import why_not_json", ""
)
# Monty finds a host function by its name. No program knows this one, so none gets past the
# prelude's checks on size.
_HOST = f"host_{secrets.token_hex(8)}_"
_SET_UP = f"""\
def __set_up__():
    private = {{}}
    exec(__given__[0], private)
    host = {_HOST}call, {_HOST}stage, {_HOST}store, {_HOST}finish, {_HOST}fail, {_HOST}note
    return private["set_up"](host, *__given__[1:])
import asyncio
(
    actions, stage, inputs, buffer, ActionError, exit, quit, getattr, hasattr,
    __actions__, __stage__, __on__, __gather__, __iter__, __finish__, __note__, __failed__,
) = __set_up__()
__set_up__ = __given__ = None
"""
_PROGRAM_FILE = "<python-input-1>"  # Monty's name for a session's second feed
_LIMITS = ("max_depth", "max_argument_bytes", "max_return_bytes")


class Exchange:
    def __init__(self, job: Job, translators: Translators) -> None:
        self._job = job
        self._translators = translators
        self._code = ""
        self._failed_at: dict[str, int | None] = {}
        self._noted_line = 0
        self._refusal: str | None = None
        self._host: dict[str, Callable[..., Any]] = {
            f"{_HOST}call": self._call,
            f"{_HOST}stage": self._guarded(self._stage),
            f"{_HOST}store": self._guarded(self._store),
            f"{_HOST}finish": self._guarded(self._finish),
            f"{_HOST}fail": self._guarded(self._fail),
            f"{_HOST}note": self._note,
        }
        self._print = self._guarded(lambda stream, text: job.log(text.encode()))
        self.outcome: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()

    def end(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)

    async def prepare(self) -> None:
        self._code, outline = await self._translators.translate(self._job.source)
        self._job.preflight(outline)

    async def run(self, session: AsyncMontySession) -> None:
        job = self._job
        saved = {k: bytes(v) for k, v in job.buffer.items()} if "buffer" in job.source else {}
        limits = {name: getattr(job.limits, name) for name in _LIMITS}
        job.wrapper_bytes = len(_PRELUDE) + len(_SET_UP)
        try:
            await self._feed(session, _SET_UP, __given__=[_PRELUDE, job.inputs, saved, limits])
            await self._feed(session, self._code)
        except (MontyRuntimeError, MontySyntaxError) as error:
            if self.outcome.done():
                return
            if not isinstance(error.exception(), MemoryError):  # which may have ended the worker
                with suppress(MontyError):  # the first fault is the one to report
                    await self._feed(session, "__failed__()\npass")
            raise await self._explain(error) from None
        self.end(ProgramFailed("protocol", "The program ended without reporting."))

    async def _feed(self, session: AsyncMontySession, code: str, **inputs: Any) -> None:
        await session.feed_run(
            code, inputs=inputs, external_lookup=self._host, print_callback=self._print
        )

    async def _explain(self, error: MontyRuntimeError | MontySyntaxError) -> ProgramFailed:
        cause, frames = error.exception(), error.traceback()
        text = str(cause)
        if isinstance(cause, binascii.Incomplete):
            cause = ActionError(text)
        elif text == self._refusal:
            cause = NotJSON(text)
        kind, message, _ = describe(cause)
        if isinstance(error, MontySyntaxError) or "monty syntax parser" in text:
            kind, message = "syntax", f"SyntaxError: {text}"
        line = self._failed_at.get(text) if kind == "action" else None
        own = [frame for frame in frames if frame.filename == _PROGRAM_FILE]
        if own and not line:
            line = await self._translators.locate(self._job.source, own[-1].line, own[-1].column)
        return ProgramFailed(kind, message, (self._noted_line or None) if line == 0 else line)

    def _guarded(self, function: Callable[..., None]) -> Callable[..., None]:
        """An error in `function` ends the program, and nothing that it asks after that counts."""

        def guarded(*arguments: Any) -> None:
            if not self.outcome.done():
                try:
                    function(*arguments)
                except Exception as error:
                    self.end(error)

        return guarded

    async def _call(self, name: str, positional: str, keywords: str, line: int) -> Any:
        """The result's JSON, or the parts of an error."""
        try:
            if self.outcome.done():
                return b"null"
            record = await self._job.call(name, keywords.encode(), positional.encode())
        except Exception as error:
            self.end(error)
            return b"null"
        if record.ok:
            return bytes(record.result_json)
        parts = record.action, record.status, record.error or ""
        text = str(ActionError(*parts))
        self._failed_at[text] = line or None
        return [text, *parts]

    def _stage(self, name: str, positional: str, keywords: str, line: int) -> None:
        self._job.stage(name, keywords.encode(), positional.encode(), line or None)

    def _store(self, key: str, value: str) -> None:
        self._job.store(key, value.encode() or None)

    def _finish(self, value: str) -> None:
        self.outcome.set_result(value.encode() or None)

    def _note(self, line: int, refusal: str | None) -> None:
        self._noted_line, self._refusal = line, refusal

    def _fail(self, kind: str, message: str, line: int) -> None:
        raise ProgramFailed(kind, message, line or None)
