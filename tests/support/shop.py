"""Actions that succeed, fail, recover and need approval, for tests that look at evidence."""

import asyncio
from collections import Counter

from actlet import ActionError, Message, ModelReply, Retry, Runtime, Usage, action
from actlet.testing import ScriptedModel
from support import READ

SECRET = "card-4111"
RETRY = Retry(attempts=3, initial_delay=0.002, max_delay=0.004)


def shop():
    tries = Counter()

    @action(**READ)
    async def look_up(key: str) -> str:
        await asyncio.sleep(0.002)
        return f"{key}:{'x' * 1000}"

    @action(**READ, retry=RETRY)
    async def flaky(failures: int) -> int:
        tries[failures] += 1
        if tries[failures] <= failures:
            raise ActionError(f"busy {tries[failures]}", transient=True)
        return failures

    @action(**READ)
    async def broken(key: str) -> str:
        raise KeyError(key)

    @action(**READ)
    async def refuse(message: str) -> str:
        raise ActionError(message)

    @action(approval_required=True)
    async def pay(cents: int) -> int:
        return cents

    return [look_up, flaky, broken, refuse, pay]


def scripted(*replies, protocol="programmatic", extra=(), **options):
    """A runtime for the shop whose model gives `replies`."""
    model = ScriptedModel(replies)
    return Runtime([*shop(), *extra], model=model, planning_protocol=protocol, **options)


def counted(reply, *tokens):
    """`reply` from a server that reports input, output and cached tokens."""
    message = Message("assistant", reply) if isinstance(reply, str) else reply
    return ModelReply(message, Usage(1, *tokens))
