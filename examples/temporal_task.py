"""Run a whole task on Temporal, and answer what it asks. temporal_worker.py does the work.

    python examples/temporal_task.py [--address HOST:PORT] [--id ID]

Leave at a prompt and come back with the same --id, or restart the workers: the run is still there.
"""

import argparse
import asyncio
import json
import uuid
from contextlib import suppress

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from actlet import Pending, Replies
from actlet_temporal import TaskHandle, start_task


def ask(item: Pending) -> Replies:
    if item.kind == "question":
        return {"answer": {item.id: input(f"{item.message!r} ")}}
    call = f"{item.action} {json.dumps(item.arguments)}"
    if item.kind == "outcome":
        return {"outcome": {item.id: input(f"{call}: succeeded, failed or retry? ")}}
    return {"approve": item.id} if input(f"Allow {call}? [y/N] ") == "y" else {"deny": item.id}


async def main(address: str, id: str) -> None:
    client = await Client.connect(address)
    with suppress(WorkflowAlreadyStartedError):
        await start_task(
            client, "Refund the most overdue order.", id=id, task_queue="shop", owner="acme"
        )
    print(f"Task {id}")
    task = TaskHandle(client, id, owner="acme")
    run = await task.wait()
    while run.pending:
        run = await task.resume(**ask(run.pending[0]))
    print(run.error or run.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--address", default="localhost:7233")
    parser.add_argument("--id", default=f"refund-{uuid.uuid4().hex[:8]}")
    asyncio.run(main(**vars(parser.parse_args())))
