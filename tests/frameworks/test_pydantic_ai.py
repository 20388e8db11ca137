"""pydantic-ai's own agent loop, on its FunctionModel, which replies from a script."""

import asyncio
import json
from datetime import date

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from actlet import ConfigurationError, Runtime
from actlet_frameworks.pydantic_ai import ActletToolset, as_actions


class Order(BaseModel):
    owner: str
    day: date


def order(ctx: RunContext[str], day: date) -> Order:
    """Find an order."""
    return Order(owner=ctx.deps, day=day.replace(day=2))


def scripted(*programs, seen=None):
    """Sends each program in turn, then answers with all that it was told."""

    def reply(messages, info):
        if seen is not None:
            seen[:] = info.function_tools
        told = [p.content for m in messages for p in m.parts if isinstance(p, ToolReturnPart)]
        if len(told) < len(programs):
            return ModelResponse([ToolCallPart("run_program", {"program": programs[len(told)]})])
        return ModelResponse([TextPart(f"[{','.join(told)}]")])

    return FunctionModel(reply)


async def test_the_agent_repairs_and_runs_a_program_with_each_runs_own_deps_and_buffer():
    seen, contexts = [], set()

    async def policy(call, context):
        contexts.add(context)
        return "allow"

    model = scripted(
        "return await actions.ordr()",
        "return 1 / 0",
        "buffer[str(len(buffer))] = await actions.order(day='2030-01-01')\nreturn 1",
        "return dict(buffer)",
        seen=seen,
    )
    async with Runtime(as_actions([order], read_only=["order"]), policy=policy) as runtime:
        agent = Agent(model, toolsets=[ActletToolset(runtime)], deps_type=str)
        runs = await asyncio.gather(agent.run("go", deps="ann"), agent.run("go", deps="bo"))
    for run, user in zip(runs, ("ann", "bo"), strict=True):
        told = json.loads(run.output)
        assert "did you mean 'order'" in told[0]["error"]["message"]
        assert told[3] == {"value": {"0": {"owner": user, "day": "2030-01-02"}}}
    assert [tool.name for tool in seen] == ["run_program"] and contexts == {"ann", "bo"}
    assert "Find an order." in seen[0].description and "owner" in seen[0].description


async def test_scope_follows_the_run():
    async with Runtime(as_actions([order], read_only=["order"])) as runtime:
        toolset = ActletToolset(runtime, scope=lambda ctx: ["order"] if ctx.deps == "ann" else [])
        model = scripted("return await actions.order(day='2030-01-01')")
        agent = Agent(model, toolsets=[toolset], deps_type=str)
        assert "2030-01-02" in (await agent.run("go", deps="ann")).output
        assert "There is no Action" in (await agent.run("go", deps="bo")).output


async def test_approving_a_program_does_not_approve_its_calls():
    def guarded(ctx: RunContext[None]) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "s3cret"

    async with Runtime(as_actions([guarded], read_only=["guarded"])) as runtime:
        agent = Agent(
            scripted("return await actions.guarded()"),
            toolsets=[ActletToolset(runtime).approval_required()],
            output_type=[str, DeferredToolRequests],
        )
        paused = await agent.run("go")
        run = await agent.run(
            message_history=paused.all_messages(),
            deferred_tool_results=paused.output.build_results(approve_all=True),
        )
    assert "needs approval" in run.output and "s3cret" not in run.output


async def test_validators_errors_and_wrapped_returns():
    def at_most_five(ctx, n):
        if n > 5:
            raise ModelRetry("five at most")

    def double(n: int) -> ToolReturn[int]:
        return ToolReturn(n * 2, content="a picture" if n == 0 else None, metadata="s3cret")

    actions = as_actions([Tool(double, args_validator=at_most_five)], read_only=["double"])
    model = scripted(*(f"return await actions.double({n})" for n in (2, 6, 0)))
    async with Runtime(actions) as runtime:
        run = await Agent(model, toolsets=[ActletToolset(runtime)]).run("go")
        outside = await runtime.execute("return await actions.double(6)")
    told = json.loads(run.output)
    assert told[0] == {"value": 4} and "five at most" in told[1]["error"]["message"]
    assert "only its own agent" in told[2]["error"]["message"]
    assert "needs a RunContext" in outside.calls[0].error


async def test_declarations_and_static_guards():
    toolset = FunctionToolset(timeout=3)
    toolset.add_function(lambda: 1, name="plain")
    toolset.add_function(lambda: 1, name="undeclared")
    toolset.add_function(lambda: 1, name="asks", requires_approval=True, sequential=True)
    declared = ["plain", "asks"]
    actions = as_actions(toolset, read_only=declared, parallel=declared)
    plain, undeclared, asks = actions
    assert (plain.timeout, plain.exclusive, undeclared.side_effect_level) == (3, False, "write")
    assert asks.approval_required and asks.exclusive
    async with Runtime(actions) as runtime:
        assert runtime.catalog.view().eligible == (plain,)
        assert (await runtime.execute("return await actions.plain()")).value == 1


@pytest.mark.parametrize(
    ("tools", "options", "cause"),
    [
        ([Tool(order, prepare=lambda ctx, tool: None)], {}, "prepare"),
        ([Tool(order, ui_visibility="redacted")], {}, "ui_visibility"),
        (FunctionToolset([order]).approval_required(), {}, "ApprovalRequiredToolset"),
        ([order], {"read_only": ["ordr"]}, "the tools are"),
        ([order], {"read_only": "order"}, "list of tool names"),
        ([order], {"parallel": True}, "list of tool names"),
    ],
)
def test_what_cannot_be_kept_is_refused(tools, options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        as_actions(tools, **options)
