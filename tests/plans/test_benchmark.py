"""The comparison of protocols stays runnable, with its script and against a model server."""

import subprocess
import sys
from pathlib import Path

from support.model_server import ModelServer


def rows(*arguments):
    command = [sys.executable, "-m", "benchmarks", "protocols", "--samples", "1", *arguments]
    shown = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return [line.split(" | ") for line in shown.splitlines() if " of 1 |" in line]


def test_the_script_reaches_every_exact_result():
    assert [row[2] for row in rows()] == ["1 of 1"] * 12


def test_a_server_is_judged_by_its_answers_and_its_tokens_are_shown():
    with ModelServer("15") as server:
        found = rows("--model", server.model())
    assert [(row[2], row[5]) for row in found] == [("1 of 1", "100")] * 3 + [("0 of 1", "100")] * 9
