"""Run the `actlet` command in this process, in an empty folder."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from actlet_cli.app import main

ACTIONS = '''
import time
from actlet import action

READ = {"side_effect_level": "read", "replay_safe": True, "concurrency_mode": "parallel"}
print("noise at import")

@action(**READ)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("noise in a call")
    return a + b

@action(**READ)
def divide(a: int, b: int) -> float:
    return a / b

@action(**READ)
def stall() -> int:
    print("stalling", flush=True)
    time.sleep(60)
    return 0

@action
def send(text: str) -> None: ...

def helper() -> None: ...
'''


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def actlet(tmp_path, monkeypatch, capsys):
    """The folder starts with tools.py. Each keyword writes a file: program="..." is program.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ACTLET_MODEL", raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("tools.py").write_text(ACTIONS)

    def run(*arguments, **files):
        for name, content in files.items():
            Path(f"{name}.py").write_bytes(content.encode() if type(content) is str else content)
        return Ended(main(arguments), *capsys.readouterr())

    yield run
    for name, module in [*sys.modules.items()]:
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
