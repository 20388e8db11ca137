"""Put actlet on a Temporal worker."""

from dataclasses import replace

from temporalio.plugin import SimplePlugin
from temporalio.worker import WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from actlet import Runtime

from .activities import Activities, ContextFactory
from .workflow import TaskWorkflow


class ActletPlugin(SimplePlugin):
    """Registers the ready workflow and, given a runtime, the activities.

    Leave the runtime out for a Replayer, or for a worker that only runs workflows. The runtime
    stays the caller's: close it after the worker.
    """

    def __init__(
        self, runtime: Runtime | None = None, *, context: ContextFactory | None = None
    ) -> None:
        made = Activities(runtime, context) if runtime else None
        super().__init__(
            "actlet",
            activities=[made.program, made.start, made.step] if made else None,
            workflows=[TaskWorkflow],
            workflow_runner=_pass_through,
        )


def _pass_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """The sandbox would import actlet afresh for each workflow, and its extensions cannot be."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    modules = ("actlet", "actlet_temporal", "msgspec")
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))
