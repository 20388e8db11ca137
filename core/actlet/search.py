"""Rank Actions against a query, with SQLite's full-text search."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio.to_thread

from .actions import Action

if TYPE_CHECKING:
    import sqlite3


class SearchIndex:
    """Built at the first search. All the work is done in a thread."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self._actions = actions
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    async def search(self, query: str, limit: int) -> list[Action]:
        return await anyio.to_thread.run_sync(self._search, query, limit)

    def _search(self, query: str, limit: int) -> list[Action]:
        import sqlite3

        with self._lock:
            if self._database is None:
                self._database = db = sqlite3.connect(":memory:", check_same_thread=False)
                db.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize=porter)")
                rows = [(f"{a.name} {a.description}",) for a in self._actions]
                db.executemany("INSERT INTO t VALUES (?)", rows)
            terms = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", query)[:100])
            found = self._database.execute(
                "SELECT rowid FROM t WHERE t MATCH ? ORDER BY rank LIMIT ?", (terms or '""', limit)
            )
            return [self._actions[row - 1] for (row,) in found]
