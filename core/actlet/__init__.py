"""actlet: a runtime for programmatic tool calling.

These names, with `actlet.events` and `actlet.testing`, are all that users and plugins need.
"""

from . import events
from .actions import PROGRAM_RECORD, Action, ActionOptions, Retry, action
from .binding import is_python_name
from .buffer import Buffer
from .calls import Call
from .capacity import Load
from .catalog import Catalog, View
from .decisions import Answer, Calls, Decision, InvalidReply, Program, Question, Turn
from .discovery import describe, discovery_actions
from .eligibility import Exclusion
from .endings import abandon
from .errors import (
    ActionError,
    ActletError,
    ConfigurationError,
    InvalidValue,
    JournalError,
    ModelError,
    Overloaded,
    RunConflict,
    SandboxUnavailable,
    StaleDecision,
    UnknownRun,
)
from .events import Event, LateObserver, Observer
from .hooks import Plugins, hookimpl
from .inspection import Plan
from .intents import read_intents
from .job import Job
from .journal import Journal, JournalStatus, RunSummary
from .jsonvalue import Json, canonical, clip, to_json
from .limits import Limits
from .memory import MemoryJournal
from .models import Message, Model, ModelReply, ModelRequest, Tool, ToolCall, Usage
from .pauses import Outcome, Replies, apply_replies
from .planning import Planner, Round
from .preflight import Outline
from .probing import Canary, probe, run_trusted
from .provider import (
    REQUIRED_CAPABILITIES,
    Feature,
    Isolation,
    ProgramFailed,
    Provider,
    ProviderRefused,
    SandboxReport,
)
from .records import CallRecord, Failure, Result, StagedCall
from .rendering import Renderer
from .runtime import Runtime
from .session import Policy
from .signature import CallContext
from .state import ModelRecord, Run, RunState
from .steps import Pending, Step, StepState

__all__ = [
    "PROGRAM_RECORD",
    "REQUIRED_CAPABILITIES",
    "Action",
    "ActionError",
    "ActionOptions",
    "ActletError",
    "Answer",
    "Buffer",
    "Call",
    "CallContext",
    "CallRecord",
    "Calls",
    "Canary",
    "Catalog",
    "ConfigurationError",
    "Decision",
    "Event",
    "Exclusion",
    "Failure",
    "Feature",
    "InvalidReply",
    "InvalidValue",
    "Isolation",
    "Job",
    "Journal",
    "JournalError",
    "JournalStatus",
    "Json",
    "LateObserver",
    "Limits",
    "Load",
    "MemoryJournal",
    "Message",
    "Model",
    "ModelError",
    "ModelRecord",
    "ModelReply",
    "ModelRequest",
    "Observer",
    "Outcome",
    "Outline",
    "Overloaded",
    "Pending",
    "Plan",
    "Planner",
    "Plugins",
    "Policy",
    "Program",
    "ProgramFailed",
    "Provider",
    "ProviderRefused",
    "Question",
    "Renderer",
    "Replies",
    "Result",
    "Retry",
    "Round",
    "Run",
    "RunConflict",
    "RunState",
    "RunSummary",
    "Runtime",
    "SandboxReport",
    "SandboxUnavailable",
    "StagedCall",
    "StaleDecision",
    "Step",
    "StepState",
    "Tool",
    "ToolCall",
    "Turn",
    "UnknownRun",
    "Usage",
    "View",
    "abandon",
    "action",
    "apply_replies",
    "canonical",
    "clip",
    "describe",
    "discovery_actions",
    "events",
    "hookimpl",
    "is_python_name",
    "probe",
    "read_intents",
    "run_trusted",
    "to_json",
]
