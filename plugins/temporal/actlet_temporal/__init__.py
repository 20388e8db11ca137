"""actlet programs and rounds as Temporal activities."""

from .client import TaskHandle, start_task
from .durable import DurableRun, execute_program
from .plugin import ActletPlugin
from .workflow import TaskWorkflow

__all__ = [
    "ActletPlugin",
    "DurableRun",
    "TaskHandle",
    "TaskWorkflow",
    "execute_program",
    "start_task",
]
