"""One attempt of an activity: staying alive, and knowing whether it may write.

Every heartbeat carries a mark, and no write starts until the server has accepted one. So a later
attempt that is handed no mark knows that nothing was written, and an attempt that the server has
given up on can start no write.
"""

import asyncio
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError

T = TypeVar("T")

_MARK = "begun"


def may_have_begun() -> bool:
    """Whether an earlier attempt got as far as its work."""
    return bool(activity.info().heartbeat_details)


async def may_write() -> bool:
    """Ask the server itself: `activity.heartbeat` is throttled, and gives no answer."""
    handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
    try:
        # An answer that is slower than this would be too old to act on.
        async with asyncio.timeout(_interval()):
            await handle.heartbeat(_MARK)
    except (AsyncActivityCancelledError, RPCError, TimeoutError) as error:
        activity.logger.info("A write is held back: %r", error)
        return False
    return True


async def heartbeating(work: Coroutine[Any, Any, T], *, writing: bool = False) -> T:
    """A cancellation or a shutdown lets `writing` work end, so that its outcome is known."""
    task = asyncio.create_task(work)
    try:
        while not task.done():
            activity.heartbeat(_MARK)
            try:
                await asyncio.wait([task], timeout=_interval() / 2)
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                if not writing or not why or why.not_found or why.timed_out:
                    raise
        return task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task])


def _interval() -> float:
    return (activity.info().heartbeat_timeout or timedelta(seconds=20)).total_seconds() / 2
