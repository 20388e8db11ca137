"""Run the direct calls of one decision."""

import asyncio

from .catalog import Lease
from .decisions import Calls
from .dispatcher import Dispatcher
from .errors import InvalidValue
from .jsonvalue import check_size, encode
from .records import CallRecord, Failure, Result
from .session import Session


async def run_calls(
    session: Session, lease: Lease, calls: Calls, *, decision_id: str, result: Result
) -> None:
    limits = session.host.limits
    try:
        if len(calls.steps) > limits.max_subcalls:
            raise InvalidValue(f"There are more than max_subcalls ({limits.max_subcalls:,}) calls.")
        arguments = [encode(step.arguments)[0] for step in calls.steps]
        for encoded in arguments:
            check_size(encoded, "A call's JSON", "max_argument_bytes", limits)
    except InvalidValue as error:
        result.error = Failure("invalid_plan", f"Nothing was run. {error}")
        return
    dispatcher = Dispatcher(session, lease, "model", decision_id)
    result.calls = dispatcher.records
    settled: asyncio.Queue[CallRecord] = asyncio.Queue()
    try:
        for step, encoded in zip(calls.steps, arguments, strict=True):
            dispatcher.submit(step.action, encoded, settled.put_nowait)
        for _ in calls.steps:
            await settled.get()
    finally:
        await dispatcher.close()
    result.value = [record.result for record in result.calls]
    if failed := [record for record in result.calls if not record.ok]:
        result.error = Failure("action", f"{failed[0].action}: {failed[0].error}")
