"""actlet as a LangChain tool, and LangChain tools as Actions."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, get_type_hints

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from actlet import Action, ActionError, ActionOptions, ConfigurationError, Runtime
from actlet_prompting import ProgramTool

from .declarations import OPEN_CONTRACT, Declarations, refusal


async def as_tool(runtime: Runtime, *, scope: Collection[str | Action] | None = None) -> BaseTool:
    """`run_program`, described for the catalog as it is now. `context` is the RunnableConfig.

    One tool serves every conversation, so its programs share no buffer.
    """

    async def run_program(program: str, config: RunnableConfig) -> str:
        outcome = await ProgramTool(runtime, context=config, scope=scope)({"program": program})
        if outcome.is_error:
            raise ToolException(outcome.text)
        return outcome.text

    tool = await ProgramTool(runtime, scope=scope).definition()
    return StructuredTool.from_function(
        coroutine=run_program, name=tool.name, description=tool.description, handle_tool_error=True
    )


def as_actions(
    tools: Iterable[BaseTool], *, read_only: Collection[str] = (), parallel: Collection[str] = ()
) -> list[Action]:
    """Raises ConfigurationError for a tool whose guards an Action cannot keep."""
    tools = [*tools]
    for tool in tools:
        if not isinstance(tool, BaseTool):
            raise ConfigurationError(f"{tool!r} is not a LangChain tool; use @actlet.action.")
    declared = Declarations([tool.name for tool in tools], read_only, parallel)
    return [_action(tool, declared.options(tool.name)) for tool in tools]


def _action(tool: BaseTool, options: ActionOptions) -> Action:
    if injected := _injected(tool):
        raise ConfigurationError(
            f"The tool {tool.name!r} takes {sorted(injected)} from its graph, which an Action "
            "cannot. Leave it on the agent, or have it read a RunnableConfig parameter."
        )
    # Left on, these would turn an error into what looks like a result.
    bare = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    async def call(**arguments: Any) -> Any:
        # Without an id, the value comes back as it is, not as the text of a message.
        request = ToolCall(type="tool_call", name=tool.name, args=arguments, id=None)
        try:
            return _value_of(await bare.ainvoke(request))
        except ToolException as error:
            if not tool.handle_tool_error:
                raise
            raise _handled(tool.handle_tool_error, error) or ActionError(str(error)) from error
        except ValidationError as error:
            raise _handled(tool.handle_validation_error, error) or refusal(error) from error

    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    options["description"] = tool.description
    # A pydantic model would drop a misspelt argument without a word.
    closed = {} if isinstance(tool.args_schema, dict) else {"additionalProperties": False}
    options["parameters"] = closed | schema
    with suppress(ConfigurationError, NameError):
        if returns := _return_type(tool):
            return Action(tool.name, call, **options | {"returns": returns})
    return Action(tool.name, call, **options | {"returns": OPEN_CONTRACT})


def _injected(tool: BaseTool) -> set[str]:
    """The arguments that LangChain keeps from a model and fills itself."""
    hidden = set(tool._injected_args_keys)
    if not isinstance(shown := tool.tool_call_schema, dict):
        every = get_all_basemodel_annotations(tool.get_input_schema())
        hidden |= every.keys() - get_all_basemodel_annotations(shown).keys()
        hidden |= every.keys() & {"runtime"}  # LangGraph fills this one by its name alone
    return hidden


def _return_type(tool: BaseTool) -> Any:
    func = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
    if not hasattr(func, "__annotations__") or tool.response_format != "content":
        return None
    return get_type_hints(func, include_extras=True).get("return")


def _handled(handler: Any, error: Exception) -> ActionError | None:
    """The words that the tool's author chose for an error, if any."""
    if isinstance(handler, bool | None):
        return None
    return ActionError(str(handler(error) if callable(handler) else handler))


def _value_of(output: Any) -> Any:
    if isinstance(output, ToolMessage):
        if output.status == "error":
            raise ActionError(output.text)
        return output.content
    first = output[0] if isinstance(output, list) and output else output
    if isinstance(first, ToolOutputMixin):
        raise ActionError("It returned a command for its graph, which was not carried out.")
    return output
