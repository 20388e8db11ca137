import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="local needs Linux")
def test_a_short_soak():
    """In a process of its own, so that other tests' leftovers do not count."""
    command = [sys.executable, "-m", "benchmarks", "soak", "local", "1500"]
    said = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "'ok': 1350" in said
