"""Start an activity from workflow code."""

import asyncio
from datetime import timedelta
from weakref import WeakKeyDictionary

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from .options import Settings

_BATCH_BYTES = 2 * 1024 * 1024
"""All that one workflow task schedules goes in one message, which Temporal limits to 4 MB."""

_batches: WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[int, int]] = WeakKeyDictionary()
"""By workflow, since each is an event loop: its latest task, and the bytes scheduled in that."""


async def schedule(
    name: str, given: RawValue, settings: Settings
) -> workflow.ActivityHandle[RawValue]:
    while not _add_to_batch(len(given.payload.data)):
        await workflow.sleep(0.001, summary="actlet: wait for room in a workflow task")
    return workflow.start_activity(
        name,
        given,
        result_type=RawValue,
        task_queue=settings.activity_queue,
        start_to_close_timeout=timedelta(seconds=settings.activity_timeout),
        heartbeat_timeout=timedelta(seconds=settings.heartbeat_timeout),
        retry_policy=RetryPolicy(maximum_attempts=settings.max_attempts),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )


def _add_to_batch(size: int) -> bool:
    loop, now = asyncio.get_running_loop(), workflow.info().get_current_history_length()
    task, used = _batches.get(loop, (now, 0))
    used = used if task == now else 0
    if used and used + size > _BATCH_BYTES:
        return False
    _batches[loop] = now, used + size
    return True
