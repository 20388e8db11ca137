"""The command line's journal: where it is, and `actlet prune`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import time
from typing import Annotated

from cyclopts import Parameter, validators
from platformdirs import user_state_path

from actlet import Journal
from actlet_journal import open_journal

from .options import JsonFlag
from .terminal import count, print_json, print_text

JournalOption = Annotated[
    Path | None,
    Parameter(
        name="--journal",
        env_var="ACTLET_JOURNAL",
        help="The SQLite file that records runs; by default, one in your state directory.",
    ),
]


def journal_path(given: Path | None) -> Path:
    return given or user_state_path("actlet", appauthor=False) / "journal.db"


@asynccontextmanager
async def opened(given: Path | None) -> AsyncIterator[Journal]:
    """For a command that needs the journal and no runtime."""
    journal = open_journal(str(journal_path(given)))
    try:
        yield journal
    finally:
        await journal.close()


async def prune(
    *,
    days: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 30,
    unfinished: bool = False,
    journal: JournalOption = None,
    json: JsonFlag = False,
) -> None:
    """Delete old runs from the journal.

    Args:
        days: Keep the runs that changed within this many days.
        unfinished: Delete paused and interrupted runs too. They can then never be resumed.
    """
    async with opened(journal) as found:
        deleted = await found.prune(time() - days * 86_400, unfinished=unfinished)
    if json:
        print_json({"deleted": deleted})
    else:
        print_text(f"Deleted {count(deleted, 'run')}.")
