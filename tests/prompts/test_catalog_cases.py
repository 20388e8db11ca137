"""What real catalogs bring: odd names, odd schemas, typed results and odd functions."""

from __future__ import annotations

import functools
import re
import socket
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from actlet import Action, ConfigurationError, Runtime, action
from actlet.testing import ScriptedModel, call, calls
from support import READ, sdk_text
from support.public_tools import schema_action

both = pytest.mark.parametrize("renderer", ["v3", "compact"])

NAMES = "get-user get.user get_user get__user import list 2fa 查询天气 查询 run_program".split()
NAMES += ["call_action", "search_actions", "x" * 200, "x" * 201]


@dataclass
class Invoice:
    due: date
    total: Decimal


def named(name, **options):
    return Action(name, lambda: name, returns=str, **options)


@both
async def test_odd_names_are_each_reached_as_the_sdk_spells_them(renderer):
    async with Runtime([named(name, **READ) for name in NAMES], renderer=renderer) as runtime:
        text = runtime.sdk()
        assert sdk_text.functions(text).keys() == set(NAMES)
        spelt = re.findall(r"^@(.+)", text, re.M)
        spelt += [f"actions.{name}" for name in re.findall(r"^async def (?!_\()(\w+)", text, re.M)]
        result = await runtime.execute(f"return [{', '.join(f'await {s}()' for s in spelt)}]")
    assert sorted(result.value) == sorted(NAMES)


async def test_odd_names_are_each_reached_as_native_tools():
    model = ScriptedModel([lambda sent: calls(*(call(t.name) for t in sent.tools[1:])), "Done."])
    async with Runtime(map(named, NAMES), model=model, planning_protocol="programmatic") as runtime:
        run = await runtime.run("Call each.")
    tools = [tool.name for tool in model.requests[0].tools]
    assert len(set(tools)) == len(NAMES) + 1
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in tools)
    assert [record.result for record in run.calls] == sorted(NAMES)


@both
async def test_odd_parameters_are_callable_as_the_sdk_spells_them(renderer):
    names = ["name", "self", "from", "page-size", "page_size"]
    schema = {"properties": {name: {"type": "integer"} for name in names}, "required": ["from"]}
    async with Runtime([schema_action("f", schema)], renderer=renderer) as runtime:
        shown = [a.arg for a in sdk_text.functions(runtime.sdk())["f"].args.args]
        keywords = ", ".join(f"{keyword}={n}" for n, keyword in enumerate(shown))
        result = await runtime.execute(f"await actions.f({keywords}), await actions.f(0,1,2,3,4)")
    assert result.value == [{"from": 0, "name": 1, "self": 2, "page-size": 3, "page_size": 4}] * 2


_REPLY = {"type": "object", "properties": {"reply": {"$ref": "#/properties/reply"}}}


@both
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}},
            {"a": 1},
            {"a": "1"},
        ),
        ({"properties": {"reply": _REPLY}}, {"reply": {"reply": {}}}, {"reply": {"reply": 1}}),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "properties": {"a": {"type": "array", "items": [{"$ref": "#/definitions/n"}]}},
                "definitions": {"n": {"type": "integer"}},
            },
            {"a": [1, "x"]},
            {"a": ["x"]},
        ),
        ({"properties": {"a": {"type": "number", "format": "double"}}}, {"a": 0.5}, {"a": "x"}),
        ({"properties": {"a": {"type": "integer", "x-unit": "m"}}, "x": [1]}, {"a": 1}, {"a": []}),
    ],
    ids=["defs", "cycle", "draft 7", "format", "unknown keywords"],
)
async def test_unusual_schemas_are_eligible_and_exact(renderer, schema, good, bad):
    async with Runtime([schema_action("f", schema, returns=schema)], renderer=renderer) as runtime:
        assert "f" in sdk_text.functions(runtime.sdk())
        if renderer == "v3":
            assert sdk_text.contracts(runtime.sdk())["f"]["parameters"] == schema
        source = "return await actions.f(**inputs)"
        assert (await runtime.execute(source, inputs=good)).value == good
        assert (await runtime.execute(source, inputs=bad)).calls[0].status == "invalid_arguments"


@pytest.mark.parametrize("side", ["parameters", "returns"])
def test_a_reference_to_a_url_or_file_is_refused_and_never_fetched(tmp_path, side):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (f"http://127.0.0.1:{server.getsockname()[1]}/s", file.as_uri(), str(file)):
            schemas = {"parameters": {}, side: {"properties": {"a": {"$ref": target}}}}
            with pytest.raises(ConfigurationError, match=r"\$ref outside itself"):
                schema_action("f", **schemas)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_dates_and_decimals_arrive_as_the_strings_that_the_sdk_shows():
    @action(**READ)
    def invoice() -> Invoice:
        return Invoice(date(2025, 1, 2), Decimal("1.10"))

    async with Runtime([invoice], renderer="compact") as runtime:
        assert ' due: str # {"format":"date"}\n total: str #' in runtime.sdk()
        result = await runtime.execute("await actions.invoice()")
    assert result.value == {"due": "2025-01-02", "total": "1.10"}


@pytest.mark.parametrize("bad", [float("nan"), "text"])
async def test_a_bad_result_is_a_failed_call_that_names_the_path(bad):
    made = Action("f", lambda: {"rows": [1.0, bad]}, returns=dict[str, list[float]], **READ)
    async with Runtime([made]) as runtime:
        result = await runtime.execute("await actions.f()")
    assert result.calls[0].status == "invalid_result"
    assert "$.rows[1]" in result.error.message


async def test_no_key_is_redacted():
    value = {"total_tokens": 3, "password_hint": "x", "api_key_count": 1}
    async with Runtime([Action("f", lambda: value, returns=dict, **READ)]) as runtime:
        assert (await runtime.execute("await actions.f()")).value == value


async def test_closures_methods_and_partials_run_on_the_host():
    seen = []

    def closure(on: date) -> int:
        seen.append(on)
        return on.day

    class Meter:
        base = 10

        async def method(self, n: int) -> int:
            return self.base + n

    def scale(factor: int, n: int) -> int:
        return factor * n

    funcs = [closure, Meter().method, functools.partial(scale, 3)]
    async with Runtime([action(func, **READ) for func in funcs]) as runtime:
        result = await runtime.execute(
            'await actions.closure("2025-01-07"), await actions.method(1), await actions.scale(2)'
        )
    assert (result.value, seen) == ([7, 11, 6], [date(2025, 1, 7)])
