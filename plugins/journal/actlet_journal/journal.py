"""The journal's operations. One thread does them all, in order, and off the event loop."""

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from actlet import ConfigurationError, Journal, JournalError, JournalStatus, RunSummary, canonical

from .database import connect, transaction
from .presence import Presence

T = TypeVar("T")
Changes = Mapping[str, bytes | None]


class SqliteJournal(Journal):
    def __init__(self, path: str) -> None:
        if path in ("", ":memory:"):
            raise ConfigurationError("journal= takes a file's path; leave it out to use memory.")
        self.path = Path(path).expanduser().resolve()
        self._thread = ThreadPoolExecutor(1, "actlet-journal")
        self._presence = Presence(self.path)
        self._db: sqlite3.Connection | None = None
        self._closed = False

    async def create(self, summary: RunSummary, parts: Changes, holder: str) -> str:
        request = canonical([summary.owner, summary.request_id]).decode()

        def create(db: sqlite3.Connection) -> str:
            with transaction(db):
                if row := db.execute("SELECT id FROM runs WHERE request = ?", [request]).fetchone():
                    return str(row[0])
                mark = self._presence.enter(holder)
                db.execute(
                    "INSERT INTO runs VALUES (?, ?, ?, '', ?, 0, ?, '')",
                    [summary.id, request, summary.owner, summary.created_at, mark],
                )
                self._write(db, summary, parts, holder)
                return summary.id

        return await self._do(create)

    async def claim(self, run_id: str, owner: str | None, holder: str) -> bool:
        def claim(db: sqlite3.Connection) -> bool:
            with transaction(db):
                query = "SELECT holder FROM runs WHERE id = ? AND owner IS ?"
                row = db.execute(query, [run_id, owner]).fetchone()
                if row is None or self._presence.is_live(row[0]):
                    return False
                mark = self._presence.enter(holder)
                db.execute("UPDATE runs SET holder = ? WHERE id = ?", [mark, run_id])
                return True

        return await self._do(claim, absent=False)

    async def save(self, summary: RunSummary, parts: Changes, holder: str) -> None:
        def save(db: sqlite3.Connection) -> None:
            with transaction(db):
                self._write(db, summary, parts, holder)

        await self._do(save)

    async def release(self, run_id: str, holder: str) -> None:
        def release() -> None:
            self._presence.exit(holder)
            if self._db:
                self._db.execute(
                    "UPDATE runs SET holder = NULL WHERE id = ? AND holder = ?",
                    [run_id, self._presence.mark(holder)],
                )

        with suppress(JournalError):  # then the hold ends with this journal, at the latest
            await self._in_thread(release)

    async def load(self, run_id: str) -> Mapping[str, bytes]:
        def load(db: sqlite3.Connection) -> dict[str, bytes]:
            query = "SELECT name, checksum, CAST(json AS BLOB) FROM parts WHERE run = ?"
            rows = db.execute(query, [run_id]).fetchall()
            if any(zlib.crc32(data) != checksum for _, checksum, data in rows):
                raise sqlite3.DatabaseError(f"the run {run_id} is corrupt")
            return {name: data for name, _, data in rows}

        return await self._do(load, absent={})

    async def runs(
        self, *, limit: int = 50, owner: str | None = None, status: JournalStatus | None = None
    ) -> list[RunSummary]:
        def runs(db: sqlite3.Connection) -> list[RunSummary]:
            query = """SELECT summary, holder FROM runs
                WHERE (:owner IS NULL OR owner = :owner) AND (:status IS NULL OR status = :status)
                ORDER BY created_at DESC"""
            stored = "running" if status == "interrupted" else status
            with closing(db.execute(query, {"owner": owner, "status": stored})) as rows:
                every = (self._summary(*row) for row in rows)
                return [*islice((s for s in every if status in (None, s.status)), limit)]

        return await self._do(runs, absent=[])

    async def prune(self, before: float, *, unfinished: bool = False) -> int:
        def prune(db: sqlite3.Connection) -> int:
            query = """SELECT id, holder FROM runs
                WHERE updated_at < ? AND (? OR status IN ('completed', 'failed'))"""
            with transaction(db):
                rows = db.execute(query, [before, unfinished]).fetchall()
                old = [[id] for id, holder in rows if not self._presence.is_live(holder)]
                db.executemany("DELETE FROM runs WHERE id = ?", old)
                self._presence.sweep()
            db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
            return len(old)

        return await self._do(prune, absent=0)

    async def close(self) -> None:
        def close() -> None:
            self._presence.close()
            if self._db:
                self._db.close()

        if not self._closed:
            closed = self._thread.submit(close)
            self._closed = True
            self._thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closed))

    def _summary(self, stored: str, holder: str | None) -> RunSummary:
        summary = msgspec.json.decode(stored, type=RunSummary)
        if summary.status == "running" and not self._presence.is_live(holder):
            return replace(summary, status="interrupted")
        return summary

    def _write(
        self, db: sqlite3.Connection, summary: RunSummary, parts: Changes, holder: str
    ) -> None:
        encoded, mark = msgspec.json.encode(summary).decode(), self._presence.mark(holder)
        if not db.execute(
            "UPDATE runs SET status = ?, updated_at = ?, summary = ? WHERE id = ? AND holder = ?",
            [summary.status, summary.updated_at, encoded, summary.id, mark],
        ).rowcount:
            raise JournalError(f"The run {summary.id} is no longer held by this process.")
        db.executemany(
            "INSERT OR REPLACE INTO parts VALUES (?, ?, ?, CAST(? AS TEXT))",
            ((summary.id, name, zlib.crc32(data), data) for name, data in parts.items() if data),
        )
        db.executemany(
            "DELETE FROM parts WHERE run = ? AND name = ?",
            ((summary.id, name) for name, data in parts.items() if data is None),
        )

    async def _do(self, work: Callable[[sqlite3.Connection], T], absent: T | None = None) -> T:
        """If there is no file yet, answer `absent` where that is given, and create nothing."""

        def connected() -> T:
            if self._db is None:
                if absent is not None and not self.path.exists():
                    return absent
                self._db = connect(self.path)
            return work(self._db)

        return await self._in_thread(connected)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        if self._closed:
            raise JournalError(f"The journal {self.path} is closed.")
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except (sqlite3.Error, OSError, ValueError) as error:
            raise JournalError(f"The journal {self.path} cannot be used: {error}.") from error
