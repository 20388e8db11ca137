"""actlet as a pydantic-ai toolset, and pydantic-ai tools as Actions."""

import inspect
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

import msgspec
from pydantic import ValidationError
from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
)
from pydantic_core import SchemaValidator, core_schema

from actlet import Action, ActionError, ActionOptions, Buffer, ConfigurationError, Runtime
from actlet_prompting import ProgramTool

from .declarations import OPEN_CONTRACT, Declarations, refusal

Scope = Collection[str | Action] | None

_ANYTHING = SchemaValidator(core_schema.any_schema())
_agent_run: ContextVar[RunContext[Any] | None] = ContextVar("agent_run", default=None)


@dataclass
class ActletToolset(AbstractToolset[Any]):
    """Gives an agent `run_program`. A run's `deps` is the `context` of its programs."""

    runtime: Runtime
    _: KW_ONLY
    scope: Scope | Callable[[RunContext[Any]], Scope] = None
    _buffer: Buffer | None = field(default=None, repr=False)

    @property
    def id(self) -> str:
        return "actlet"

    async def for_run(self, ctx: RunContext[Any]) -> "ActletToolset":
        return replace(self, _buffer=Buffer(self.runtime.limits))

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tool = await self._tool(ctx).definition()
        definition = ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
        )
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=definition,
                max_retries=ctx.max_retries,
                args_validator=_ANYTHING,
            )
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        token = _agent_run.set(ctx)
        try:
            outcome = await self._tool(ctx)(tool_args)
        finally:
            _agent_run.reset(token)
        if outcome.is_error:
            raise ToolFailed(outcome.text)  # ModelRetry would end the run at the second repair
        return outcome.text

    def _tool(self, ctx: RunContext[Any]) -> ProgramTool:
        scope = self.scope(ctx) if callable(self.scope) else self.scope
        return ProgramTool(self.runtime, context=ctx.deps, scope=scope, buffer=self._buffer)


def as_actions(
    tools: FunctionToolset[Any] | Iterable[Tool[Any] | Callable[..., Any]],
    *,
    read_only: Collection[str] = (),
    parallel: Collection[str] = (),
) -> list[Action]:
    """Raises ConfigurationError for a tool whose guards an Action cannot keep."""
    timeout = None
    if type(tools) is FunctionToolset:
        timeout, tools = tools.timeout, tools.tools.values()
    if isinstance(tools, AbstractToolset):
        raise ConfigurationError(
            f"A {type(tools).__name__} may guard its tools in ways that Actions would not. "
            "Pass a plain FunctionToolset, or a list of tools."
        )
    made = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools]
    declared = Declarations([tool.name for tool in made], read_only, parallel)
    return [_action(t, declared.options(t.name) | {"timeout": t.timeout or timeout}) for t in made]


def _action(tool: Tool[Any], options: ActionOptions) -> Action:
    if tool.prepare:
        raise ConfigurationError(
            f"The tool {tool.name!r} has `prepare`, which may hide or change it at each step. "
            "Leave it on the agent, or choose Actions for each run with ActletToolset(scope=...)."
        )
    if tool.ui_visibility not in (None, "public"):
        raise ConfigurationError(
            f"The tool {tool.name!r} has `ui_visibility`, but a program could show its result. "
            "Leave it on the agent."
        )
    schema = tool.function_schema

    async def call(**arguments: Any) -> Any:
        ctx = _context_for(tool)
        try:
            loaded = schema.validator.validate_json(
                msgspec.json.encode(arguments), context=ctx and ctx.validation_context
            )
        except ValidationError as error:
            raise refusal(error) from error
        try:
            if check := schema.adapt_args_validator(tool.args_validator):
                if inspect.isawaitable(checking := check(ctx, **loaded)):
                    await checking
            value = await schema.call(loaded, cast(RunContext[Any], ctx))
        except (ModelRetry, ToolFailed) as error:
            raise ActionError(error.message) from error
        except (ApprovalRequired, CallDeferred) as error:
            raise ActionError("The call needs approval or is deferred, so it stopped.") from error
        if isinstance(value, ToolReturn) and value.content:
            raise ActionError("It ran, but returned content that only its own agent can show.")
        return value.return_value if isinstance(value, ToolReturn) else value

    if tool.sequential:
        options["concurrency_mode"] = "exclusive"
    options["description"] = tool.description or ""
    options["parameters"] = schema.json_schema
    options["returns"] = schema.return_schema or OPEN_CONTRACT
    options["approval_required"] = tool.requires_approval
    return Action(tool.name, call, **options)


def _context_for(tool: Tool[Any]) -> RunContext[Any] | None:
    if not (tool.takes_ctx or tool.args_validator):
        return None
    if (ctx := _agent_run.get()) is None:
        raise ActionError("It needs a RunContext, so it works only through an ActletToolset.")
    # Approval of the program is not approval of the calls in it.
    return replace(ctx, tool_name=tool.name, tool_call_approved=False, tool_call_metadata=None)
