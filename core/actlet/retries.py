"""Try a replay-safe Action again after a transient fault."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from .actions import Action
from .calls import Call, Refusal
from .errors import ActionError
from .jsonvalue import decode

Attempt = Callable[[Call, Action, dict[str, Any], float], Awaitable[Any]]


async def with_retries(attempt: Attempt, call: Call, action: Action, timeout: float) -> Any:
    import tenacity

    retry = action.retry
    assert retry is not None

    def is_transient(error: BaseException) -> bool:
        if call.settled:
            return False
        if isinstance(error, ActionError):
            return error.transient
        return isinstance(error, (Refusal, *retry.on))

    async def once() -> Any:
        arguments = action.binder.load(
            decode(call.record.arguments_json)
        )  # the last may be altered
        # The dispatcher's deadline ends a call for good, so it must come after this one and the
        # pause. A thread cannot be stopped, so a sync Action's timeout is final.
        try:
            async with asyncio.timeout(timeout if action.is_async else None) as limit:
                return await attempt(call, action, arguments, 1.0 if action.is_async else 0.0)
        except TimeoutError:
            if limit.expired():
                raise Refusal("timeout", f"No result within {timeout:g} s.") from None
            raise
        finally:
            call.deadline += retry.max_delay

    return await tenacity.AsyncRetrying(
        stop=tenacity.stop_after_attempt(retry.attempts),
        wait=tenacity.wait_random_exponential(
            multiplier=retry.initial_delay, min=retry.initial_delay / 2, max=retry.max_delay
        ),
        retry=tenacity.retry_if_exception(is_transient),
        reraise=True,
    )(once)
