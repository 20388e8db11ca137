"""How events reach observers, and that no observer can change a run."""

import asyncio
import contextvars
import subprocess
import sys

import pytest

from actlet import ConfigurationError, Limits, Load, Runtime, action, events, observers
from actlet.testing import program
from support import READ, eventually
from support.shop import scripted, shop

PROGRAM = "return [await actions.flaky(1), len(await actions.look_up('a'))]"


class Late(list):
    observe_later = list.append


class Prompt(list):
    observe = list.append


async def test_a_late_observer_gets_the_same_events_in_order():
    late, prompt = Late(), Prompt()
    async with scripted(program(PROGRAM), "done", observers=[late, prompt]) as runtime:
        await runtime.run("task")
    assert [e for e in late if not isinstance(e, events.LoadChanged)] == prompt
    assert [e.attempt for e in late if isinstance(e, events.CallStarted)] == [1, 2, 1]


async def test_a_late_observer_needs_no_close_and_sees_no_runs_context():
    tenant, seen = contextvars.ContextVar("tenant", default=None), []

    class Reader:
        def observe_later(self, event):
            seen.append((event.type, tenant.get()))

    async with Runtime(shop(), observers=[Reader()]) as runtime:
        tenant.set("acme")
        await runtime.execute(PROGRAM)
        await eventually(lambda: ("program.settled", None) in seen)
    assert {value for _, value in seen} == {None}


async def test_a_full_backlog_slows_the_run_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(observers, "_MAX_BACKLOG", 3)
    monkeypatch.setattr(observers, "_DELAY", 60)
    late, prompt = Late(), Prompt()
    async with Runtime(shop(), observers=[late, prompt]) as runtime:
        await runtime.execute(PROGRAM)
        assert late == prompt[:-3]
    assert late == prompt


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError, SystemExit])
@pytest.mark.parametrize("where", ["observe", "observe_later", "enabled"])
async def test_an_observer_that_raises_changes_nothing(where, error, caplog):
    def fail(*_):
        raise ValueError if where == "enabled" else error

    members = {"observe": lambda *_: None, where: property(fail) if where == "enabled" else fail}
    faulty, after = type("Faulty", (), members)(), Late()
    intent = {"intent_type": "tool_call", "id": "a", "tool_name": "flaky"}
    async with Runtime(shop(), observers=[faulty, after]) as runtime:
        run = await runtime.execute_intents([intent | {"params": {"failures": 1}}])
    assert (run.status, run.output) == ("completed", {"a": 1})
    assert "run.finished" in [event.type for event in after]
    assert "An observer failed" in caplog.text


async def test_a_disabled_observer_gets_nothing():
    late = Late()
    late.enabled = False
    async with Runtime(shop(), observers=[late]) as runtime:
        assert (await runtime.execute(PROGRAM)).ok
    assert late == []


@pytest.mark.parametrize("wrong", [print, Late])
def test_what_is_no_observer_is_refused(wrong):
    with pytest.raises(ConfigurationError, match="An observer is an object"):
        Runtime(observers=[wrong])


async def test_a_queue_that_grows_with_no_event_is_sampled(monkeypatch):
    monkeypatch.setattr(observers, "_SAMPLE_SECONDS", 0.01)
    late, release = Late(), asyncio.Event()

    @action(**READ)
    async def hold() -> bool:
        return await release.wait()

    def loads():
        return [event.load for event in late if isinstance(event, events.LoadChanged)]

    async with Runtime([hold], observers=[late], limits=Limits(max_programs=1)) as runtime:
        tasks = [asyncio.create_task(runtime.execute("return await actions.hold()"))]
        await eventually(lambda: any(event.type == "call.started" for event in late))
        tasks.append(asyncio.create_task(runtime.execute("return 1")))
        await eventually(lambda: loads()[-1].queued_programs == 1)
        release.set()
        await asyncio.gather(*tasks)
    assert loads()[-1] == Load()


INSTALLED = """
import asyncio, sys, actlet
async def main():
    async with actlet.Runtime() as a, actlet.Runtime() as b:
        def awake():
            print(*[name for name, o in a.plugins.get("observers").items() if o.enabled])
        await a.execute_intents([])
        awake()
        print([name for name in ("prometheus_client", "opentelemetry") if name in sys.modules])
        import prometheus_client
        from opentelemetry import metrics, trace
        awake()
        from opentelemetry.sdk import metrics as sdk_metrics, trace as sdk_trace
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor, in_memory_span_exporter
        exporter, provider = in_memory_span_exporter.InMemorySpanExporter(), sdk_trace.TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        metrics.set_meter_provider(sdk_metrics.MeterProvider())
        awake()
        await a.execute("return 1"), await b.execute("return 1")
    labels = {"provider": "local", "error": ""}
    print(prometheus_client.REGISTRY.get_sample_value("actlet_program_duration_seconds_count", labels))
    print(len(exporter.get_finished_spans()))
asyncio.run(main())
"""  # noqa: E501


def test_installed_observers_sleep_until_the_host_uses_their_library():
    done = subprocess.run([sys.executable, "-c", INSTALLED], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "",
        "[]",
        "prometheus",
        "otel_metrics otel_spans prometheus",
        "2.0",
        "2",
    ]
