"""Finding Actions from `--actions`."""

import sys
from pathlib import Path

import pytest

ONE = "from actlet import action\n@action\ndef one() -> int: ...\n"
EVERY = ["add", "divide", "send", "stall"]


def names(actlet, *specs, **files):
    ended = actlet("sdk", "--json", *(f"--actions={spec}" for spec in specs), **files)
    assert ended.code == 0, ended.err
    return sorted({*ended.json["eligible"], *(e["action"] for e in ended.json["excluded"])})


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (["tools.py"], EVERY),
        (["tools"], EVERY),
        (["tools.py:add", "tools:helper"], ["add", "helper"]),
        (["tools.py", "tools.py:add", "listed.py"], sorted([*EVERY, "helper"])),
        (["listed.py"], ["add", "helper"]),
        (["public.py"], ["divide"]),
    ],
)
def test_which_actions_are_taken(actlet, specs, expected):
    listed = "from tools import *\nACTIONS = [add, helper]"
    public = "from tools import *\n__all__ = ['divide', 'helper']"
    assert names(actlet, *specs, listed=listed, public=public) == expected


def test_a_file_elsewhere_finds_its_siblings_and_its_own_types(actlet):
    folder = Path("my tools: v2")
    folder.mkdir()
    (folder / "shapes.py").write_text("Size = int")
    (folder / "my-actions.PY").write_text(
        "from __future__ import annotations\n"
        "import dataclasses, actlet, shapes\n"
        "@dataclasses.dataclass\nclass Box:\n    size: shapes.Size\n"
        "@actlet.action(side_effect_level='read', replay_safe=True)\n"
        "def box() -> Box:\n    return Box(3)\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    options = ["-a", str(folder / "my-actions.PY")]
    assert actlet("exec", "p.py", *options, p="await actions.box()").json == {"size": 3}


@pytest.mark.parametrize("name", ["json", "colorsys"])
def test_a_file_replaces_no_module_of_the_same_name(actlet, name):
    assert names(actlet, f"{name}.py", **{name: ONE}) == ["one"]
    assert not hasattr(__import__(name), "one")
    assert str(Path.cwd()) not in sys.path[:-1]


@pytest.mark.parametrize(
    ("spec", "content", "says"),
    [
        ("missing.py", "", "There is no file missing.py"),
        ("missing.module", "", "No module named 'missing'"),
        ("bad.py", "def f(): ...", "bad.py has no Actions"),
        ("bad.py:nope", ONE, "nothing named 'nope'"),
        ("bad.py", "ACTIONS = ['add']", "'add' is not an Action"),
        ("bad.py", "\ndef f(:", "(bad.py, line 2)"),
        ("bad.py", "\nimport absent", "No module named 'absent' (bad.py, line 2)"),
        ("bad.py", "import sys\nsys.exit(0)", "SystemExit"),
        ("bad.py", ONE.replace("@action", "@action(retry='x')"), "Action 'one': retry"),
        ("bad.py", ONE.encode("utf-16"), "Save it as UTF-8"),
        ("bad.py", f"{ONE}first = one\n{ONE}", "Two Actions are named 'one'"),
    ],
)
def test_what_cannot_be_loaded_is_explained(actlet, spec, content, says):
    ended = actlet("sdk", "-a", spec, bad=content)
    assert ended.code == 2
    assert says in ended.err and "Traceback" not in ended.err
