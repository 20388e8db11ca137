"""The ready workflow: replies, owners, context and failures. The model is scripted."""

import asyncio
import json
import zlib
from dataclasses import replace

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.exceptions import WorkflowAlreadyStartedError

from actlet import (
    CallContext,
    ConfigurationError,
    InvalidValue,
    ModelError,
    RunConflict,
    UnknownRun,
    action,
)
from actlet.testing import ScriptedModel, call
from actlet_temporal import TaskHandle, start_task
from support import READ, eventually
from support.intents import human, ids, ref, tool
from support.temporal import replay, serving, stored, until

pytestmark = pytest.mark.xdist_group("temporal-tasks")


def approved(made, gate=None):
    @action(approval_required=True)
    async def post(n: int) -> int:
        made.append(n)
        if gate:
            await gate.wait()
        return n

    return post


@pytest.mark.parametrize("cached", [1000, 0], ids=["cached", "replayed for every task"])
async def test_approvals_denials_and_answers(client, cached):
    made = []
    intents = [human("q", "How many?"), tool("a", "post", n=ref("q")), tool("b", "post", n=9)]
    async with serving(client, [approved(made)], cached=cached) as site:
        task = await site.start(intents)
        question, approval = (await task.wait()).pending
        run = await task.resume(answer={question.id: 3}, deny={approval.id})
        run = await task.resume(approve=ids(run))
    assert (run.status, run.output, made) == ("failed", {"q": 3, "a": 3}, [3])
    assert (await task.workflow.describe()).status == WorkflowExecutionStatus.FAILED
    assert await task.wait() == run  # with no worker left
    await replay(task.workflow)


async def test_a_refused_reply_changes_nothing_and_leaves_no_history(client):
    made = []
    async with serving(client, [approved(made)]) as site:
        task = await site.start([tool("a", "post", n=1)], owner="ada")
        [id] = ids(await task.wait())
        before = await stored(task.workflow)
        stranger = TaskHandle(client, task.workflow.id, owner="bob")
        for error, refused in [
            (RunConflict, task.reply(approve=[id, "stale"])),
            (ConfigurationError, task.reply(approve=id, deny=id)),
            (ConfigurationError, task.reply(answer={id: 1})),
            (ConfigurationError, task.reply(aprove=id)),
            (InvalidValue, task.reply(answer=float("nan"))),
            (UnknownRun, stranger.reply(approve=id)),
            (UnknownRun, stranger.state()),
            (UnknownRun, TaskHandle(client, "never-started").wait()),
            (UnknownRun, TaskHandle(client, "never-started").reply(approve=id)),
        ]:
            with pytest.raises(error):
                await refused
        assert (await stored(task.workflow), made) == (before, [])
        assert (await task.resume(approve=id)).status == "completed"
        with pytest.raises(RunConflict, match="ended"):
            await task.reply(approve=id)
        with pytest.raises(UnknownRun):
            await stranger.wait()
        with pytest.raises(WorkflowAlreadyStartedError):
            await start_task(client, "Again.", id=task.workflow.id, task_queue=site.queue)
    assert made == [1]


async def test_replies_during_a_step_are_neither_lost_nor_doubled(client):
    made, gate = [], asyncio.Event()
    async with serving(client, [approved(made, gate)]) as site:
        task = await site.start([tool("a", "post", n=1), tool("b", "post", n=2)])
        first, second = ids(await task.wait())
        await task.reply(approve=first)
        await eventually(lambda: made)
        twice = asyncio.gather(*(task.reply(approve=second) for _ in "12"), return_exceptions=True)

        async def both_accepted():
            return (await stored(task.workflow)).count(b'{"approve":"%s"}' % second.encode()) == 2

        await until(both_accepted)
        gate.set()
        assert {type(outcome) for outcome in await twice} == {type(None), RunConflict}
        assert ((await task.wait()).status, made) == ("completed", [1, 2])
    await replay(task.workflow)


async def test_a_crowd_of_waiters_leaves_room_for_a_reply(client):
    made, gate = [], asyncio.Event()
    async with serving(client, [approved(made, gate)]) as site:
        task = await site.start([tool("a", "post", n=1)])
        await task.reply(approve=ids(await task.wait()))
        crowd = []
        for _ in range(15):
            crowd.append(asyncio.create_task(task.wait()))
            await asyncio.sleep(0.03)
        with pytest.raises(RunConflict):
            await task.reply(approve="stale")
        gate.set()
        assert {run.status for run in await asyncio.gather(*crowd)} == {"completed"}


class Compressing(PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(payload.SerializeToString()) for payload in payloads)
        return [Payload(metadata={"encoding": b"binary/zlib"}, data=data) for data in packed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


async def test_everything_passes_through_the_users_codec(client):
    made, converter = [], replace(pydantic_data_converter, payload_codec=Compressing())
    client = Client(**client.config() | {"data_converter": converter})
    async with serving(client, [approved(made)]) as site:
        task = await site.start([tool("confidential", "post", n=2**70 + 1)])
        run = await task.resume(approve=ids(await task.wait()))
        assert run.output == {"confidential": 2**70 + 1}
        assert b"confidential" not in await stored(task.workflow)

        task = await site.start([tool("confidential", "post", n=2**70 + 1)])
        run = await task.resume(deny=ids(await task.wait()))
        assert "confidential" in run.error.message and run.calls[0].arguments == {"n": 2**70 + 1}
        assert b"confidential" not in await stored(task.workflow)


async def test_a_client_without_actlet_uses_plain_json_and_signals(client):
    made = []
    async with serving(client, [approved(made)]) as site:
        handle = await site.own("actlet.task", {"task": [tool("a", "post", n=1)]})
        await handle.signal("reply", {"approve": "too early"})
        [pending] = await until(lambda: handle.query("pending"))
        good = {"approve": [pending["id"]]}
        for arguments in ([], [good, good], [7], [b"\xff"], [good | {"owner": "bob"}]):
            await handle.signal("reply", args=arguments)
        assert await handle.query("pending") == [pending]
        for _ in range(2):
            await handle.signal("reply", good)
        assert ((await handle.result())["output"], made) == ({"a": 1}, [1])
    await replay(handle)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("Just text.", "Expected `object`"),
        ({"task": "Hi.", "context": 1}, "unknown field `context`"),
        ({"task": "Hi.", "heartbeat_timeout": 0}, "heartbeat_timeout"),
        ({"task": "Hi.", "planning_protocol": "nope"}, "nope"),
        ({"task": [{"intent_type": "nope"}]}, "Intent 1"),
    ],
)
async def test_a_bad_task_fails_at_once_and_says_why(client, given, said):
    async with serving(client) as site:
        handle = await site.own("actlet.task", given)
        with pytest.raises((ConfigurationError, InvalidValue), match=said):
            await TaskHandle(client, handle.id).wait()


async def test_context_and_exception_text_stay_on_the_worker(client):
    seen, made = [], []

    async def context(owner, key):
        seen.append((owner, key))
        if len(seen) == 2:  # in the step that writes, which must then simply be tried again
            raise OSError("token hunter2")
        return "hunter2"

    async def post(host: CallContext) -> None:
        made.append(host.context)
        raise ValueError(f"bad token {host.context}")

    async with serving(client, [post], context=context) as site:
        with pytest.raises(ConfigurationError, match="context_key"):
            await site.start("Hi.", context="hunter2")
        task = await site.start([tool("a", "post")], owner="ada", context_key="eu")
        run = await task.wait()
    assert (run.calls[0].error, made, seen) == ("ValueError", ["hunter2"], [("ada", "eu")] * 3)
    history = await stored(task.workflow)
    assert b"OSError" in history and b"hunter2" not in history


async def test_options_reach_the_run(client):
    model = ScriptedModel([call("post", n=1), '{"n": 5}'])
    async with serving(client, [approved([])], model=model, instructions="Be brief.") as site:
        run = await site.run(
            "Count.",
            scope=set(),
            request_id="r1",
            planning_protocol="native_tool_calls",
            instructions="Be kind.",
            messages=[{"role": "user", "content": "Earlier."}],
            output_schema={"type": "object"},
        )
    assert (run.output, run.request_id, run.usage.requests) == ({"n": 5}, "r1", 2)
    assert [c.status for c in run.calls] == ["unavailable"]
    shown = "".join(message.content for message in model.requests[0].messages)
    assert all(text in shown for text in ("Be brief.", "Be kind.", "Earlier."))


async def test_values_keep_their_digits_and_order(client):
    value = {"z": 2**200 + 1, "a": [0.1, 1.0, -0.0, 1e308, "\x00é😀"], "m": {"b": 1, "a": None}}

    @action(**READ)
    async def echo(value: dict) -> dict:
        return value

    async with serving(client, [echo]) as site:
        task = await site.start([human("q", "?"), tool("e", "echo", value=ref("q"))])
        run = await task.resume(answer={ids(await task.wait())[0]: value})
    assert json.dumps(run.output["e"]) == json.dumps(value)


async def test_a_failed_run_fails_its_workflow_for_good(client):
    async with serving(client, model=ScriptedModel([ModelError("No credit.")])) as site:
        task = await site.start("Hi.")
        assert str((await task.wait()).error) == "model: No credit."
        with pytest.raises(WorkflowFailureError) as failed:
            await task.workflow.result()
        assert failed.value.cause.non_retryable

        run = await site.run("Hi.", context_key="eu", max_attempts=1)
        assert run.error.kind == "activity" and "context=factory" in run.error.message
