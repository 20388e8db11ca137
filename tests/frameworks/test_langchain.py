"""LangChain's own agent, a LangGraph graph, on its fake chat model, which replies from a script."""

import json
from datetime import date
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel
from typing_extensions import TypedDict

from actlet import ConfigurationError, Runtime
from actlet_frameworks.langchain import as_actions, as_tool


class Order(TypedDict):
    owner: str
    day: date


@tool
def order(day: date, config: RunnableConfig) -> Order:
    """Find an order."""
    return {"owner": config["configurable"]["user"], "day": day.replace(day=2)}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


async def told(runtime, *programs, **options):
    calls = [
        AIMessage("", tool_calls=[{"name": "run_program", "args": {"program": p}, "id": f"c{n}"}])
        for n, p in enumerate(programs)
    ]
    agent = create_agent(Scripted(messages=iter([*calls, "done"])), [await as_tool(runtime)])
    state = await agent.ainvoke({"messages": "go"}, **options)
    assert state["messages"][-1].content == "done"
    return [m for m in state["messages"] if isinstance(m, ToolMessage)]


def readable(*tools):
    return as_actions(tools, read_only=[t.name for t in tools])


async def test_the_agent_repairs_and_runs_a_program_with_its_config():
    async def policy(call, context):
        return "allow" if context["configurable"]["user"] == "ann" else "deny"

    programs = ("return await actions.ordr()", "return await actions.order(day='2030-01-01')")
    async with Runtime(readable(order), policy=policy) as runtime:
        shown = await as_tool(runtime)
        assert [*shown.args] == ["program"] and "owner" in shown.description
        bad, good = await told(runtime, *programs, config={"configurable": {"user": "ann"}})
        _, denied = await told(runtime, *programs, config={"configurable": {"user": "bo"}})
    assert (bad.status, good.status, denied.status) == ("error", "success", "error")
    assert json.loads(good.content) == {"value": {"owner": "ann", "day": "2030-01-02"}}


async def test_an_interrupt_or_a_command_is_a_failed_call():
    passed = []

    @tool
    async def asks():
        """Ask first."""
        passed.append(interrupt("May I?"))

    @tool
    def steers() -> Command:
        """Change the state."""
        return Command(update={"paid": True})

    async with Runtime(readable(asks, steers)) as runtime:
        first, second = await told(
            runtime, "return await actions.asks()", "return await actions.steers()"
        )
    assert "GraphInterrupt" in first.content and passed == []
    assert "not carried out" in second.content


@pytest.mark.parametrize(
    ("handler", "shown"),
    [(False, "ToolException"), (True, "raw"), ("tidy", "tidy"), (lambda e: f"<{e}>", "<raw>")],
)
async def test_a_handled_error_is_still_an_error_in_its_authors_words(handler, shown):
    def fails() -> str:
        """Fail."""
        raise ToolException("raw")

    made = StructuredTool.from_function(fails, handle_tool_error=handler)
    async with Runtime(readable(made)) as runtime:
        [call] = (await runtime.execute("return await actions.fails()")).calls
    assert (call.status, call.error) == ("failed", shown)


async def test_each_kind_of_tool():
    def even(n):
        if n % 2:
            raise ValueError("must be even")
        return n

    class Half(BaseTool):
        name: str = "half"
        description: str = "Halve."

        def _run(self, n: Annotated[int, AfterValidator(even)]):
            return n // 2

    class Even(BaseModel):
        n: Annotated[int, AfterValidator(even)]

    @tool(response_format="content_and_artifact")
    def pair() -> tuple[str, str]:
        """Give an artifact."""
        return "shown", "s3cret"

    echo = StructuredTool(name="echo", args_schema={"type": "object"}, func=lambda **given: given)
    tools = (Half(args_schema=Even), pair, echo, Tool("upper", str.upper, "Shout."))
    lookalike = {"type": "tool_call", "args": {"x": 1}, "id": "1"}
    async with Runtime(readable(*tools)) as runtime:
        result = await runtime.execute(
            "return [await actions.half(4), await actions.pair(), await actions.upper('a'),"
            " await actions.echo(**inputs)]",
            inputs=lookalike,
        )
        assert result.value == [2, "shown", "A", lookalike]
        assert "must be even" in (await runtime.execute("await actions.half(3)")).error.message
        assert "'m'" in (await runtime.execute("await actions.half(n=2, m=1)")).error.message


def test_a_tool_is_a_write_until_declared():
    [made] = as_actions([order])
    assert (made.side_effect_level, made.replay_safe, made.exclusive) == ("write", False, True)


class Shown(BaseModel):
    n: int


@pytest.mark.parametrize("schema", [None, Shown, Shown.model_json_schema()])
@pytest.mark.parametrize(
    "kind", [Annotated[str, InjectedToolArg], Annotated[dict, InjectedState], ToolRuntime]
)
def test_injected_arguments_are_refused(kind, schema):
    def lookup(n: int, user: kind):
        """Look up."""

    with pytest.raises(ConfigurationError, match=r"\['user'\] from its graph"):
        as_actions([StructuredTool.from_function(lookup, args_schema=schema)])
