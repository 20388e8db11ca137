"""Start the ready workflow and answer it, in the words of `Runtime.run` and `Runtime.resume`."""

import asyncio
from typing import Unpack

import msgspec
from temporalio.client import Client, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.service import RPCError, RPCStatusCode

from actlet import Replies, RunConflict, RunState, UnknownRun

from .options import Intents, Reply, TaskOptions, TaskRequest
from .wire import as_refusal, build, pack
from .workflow import CROWDED, RUN_FAILED, TASK

_POLL_SECONDS = 0.5


class TaskHandle:
    """A task's workflow, by its id. It raises UnknownRun unless `owner` is the run's."""

    def __init__(self, client: Client, id: str, *, owner: str | None = None) -> None:
        self.workflow = client.get_workflow_handle(id, result_type=RawValue)
        """Temporal's own handle, to cancel the workflow or read its history."""
        self._owner = owner

    async def wait(self) -> RunState:
        """The run once it has paused, completed or failed."""
        while True:
            try:
                status = await self.workflow.execute_update("wait", result_type=str)
            except (RPCError, WorkflowUpdateFailedError) as error:
                if _is_closed(error):
                    return await self.result()
                if not _is_crowded(error):
                    raise
                await asyncio.sleep(_POLL_SECONDS)
                continue
            if status in ("completed", "failed"):
                return await self.result()
            if status == "paused" and (state := await self.state()) and state.status != "running":
                return state

    async def resume(self, **replies: Unpack[Replies]) -> RunState:
        """`reply`, then `wait`."""
        await self.reply(**replies)
        return await self.wait()

    async def reply(self, **replies: Unpack[Replies]) -> None:
        """Return once the replies are in the history. Raises as `Runtime.resume` does."""
        given = pack(build(Reply, {**replies, "owner": self._owner}))
        try:
            await self.workflow.execute_update("reply", given)
        except (RPCError, WorkflowUpdateFailedError) as error:
            if _is_closed(error):
                await self.result()
                raise RunConflict("The run has ended.") from None
            raise as_refusal(error.__cause__) or error from None

    async def state(self) -> RunState | None:
        """The run as of its last step, or None before its first. It needs a worker."""
        try:
            data = (await self.workflow.query("state", result_type=RawValue)).payload.data
        except RPCError as error:
            raise self._unknown() if _is_closed(error) else error from None
        return None if data == b"null" else self._read(data)

    async def result(self) -> RunState:
        """The run once it has completed or failed, however long it pauses before that."""
        try:
            return self._read((await self.workflow.result()).payload.data)
        except RPCError as error:
            raise self._unknown() if _is_closed(error) else error from None
        except WorkflowFailureError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError) and cause.type == RUN_FAILED:
                return self._read(msgspec.json.encode(cause.details[0]))
            if isinstance(cause, CancelledError) and (state := await self.state()):
                return state
            if refusal := as_refusal(cause) or as_refusal(cause.__cause__):
                raise refusal from None
            raise

    def _read(self, data: bytes) -> RunState:
        if (state := RunState.from_json(data)).owner != self._owner:
            raise self._unknown()
        return state

    def _unknown(self) -> UnknownRun:
        return UnknownRun(f"Temporal has no task {self.workflow.id!r} for this owner.")


async def start_task(
    client: Client, task: str | Intents, *, id: str, task_queue: str, **options: Unpack[TaskOptions]
) -> TaskHandle:
    """Raises WorkflowAlreadyStartedError if `id` has been used, so that no task runs twice."""
    request = build(TaskRequest, {"task": task, **options})
    await client.start_workflow(
        TASK,
        pack(request, request, "The task"),
        id=id,
        task_queue=task_queue,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
    )
    return TaskHandle(client, id, owner=request.owner)


def _is_closed(error: RPCError | WorkflowUpdateFailedError) -> bool:
    """Whether the workflow has ended, or never was."""
    if isinstance(error, RPCError):
        return error.status == RPCStatusCode.NOT_FOUND
    return getattr(error.cause, "type", None) == "AcceptedUpdateCompletedWorkflow"


def _is_crowded(error: RPCError | WorkflowUpdateFailedError) -> bool:
    if isinstance(error, RPCError):
        return error.status == RPCStatusCode.RESOURCE_EXHAUSTED
    return getattr(error.cause, "type", None) == CROWDED
