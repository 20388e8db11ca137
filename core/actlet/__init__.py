"""actlet: a runtime for programmatic tool calling.

These names, with `actlet.events` and `actlet.testing`, are all that users and plugins need.
"""

from . import events
from .actions import PROGRAM_RECORD, Action, ActionOptions, Retry, action
from .binding import is_python_name
from .buffer import Buffer
from .calls import Call
from .catalog import Catalog, View
from .decisions import Answer, Calls, Decision, InvalidReply, Program, Question, Step, Turn
from .discovery import describe, discovery_actions
from .eligibility import Exclusion
from .errors import (
    ActionError,
    ActletError,
    ConfigurationError,
    InvalidValue,
    ModelError,
    Overloaded,
    SandboxUnavailable,
    StaleDecision,
)
from .events import Event, Observer
from .hooks import Plugins, hookimpl
from .job import Job
from .jsonvalue import Json, canonical, clip
from .limits import Limits
from .models import Message, Model, ModelReply, ModelRequest, Tool, ToolCall, Usage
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
from .rounds import Plan
from .runtime import Runtime
from .session import Policy
from .signature import CallContext
from .state import Run, RunState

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
    "Json",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Observer",
    "Outline",
    "Overloaded",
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
    "Result",
    "Retry",
    "Round",
    "Run",
    "RunState",
    "Runtime",
    "SandboxReport",
    "SandboxUnavailable",
    "StagedCall",
    "StaleDecision",
    "Step",
    "Tool",
    "ToolCall",
    "Turn",
    "Usage",
    "View",
    "action",
    "canonical",
    "clip",
    "describe",
    "discovery_actions",
    "events",
    "hookimpl",
    "is_python_name",
    "probe",
    "run_trusted",
]
