"""Catalogs, and tasks with known answers, for measuring programs that a model wrote.

Each file in `programs` is model-written: a model saw only the output of `python -m corpus` (run
in `tests`), and wrote one program for one task. Answers come from the data, not from a program.
When a program fails, mend the prompt or the runtime, and leave the program as it is.
"""

from pathlib import Path

from actlet import Runtime
from actlet.testing import ScriptedModel

from . import fleet, library, shop, tracker

CATALOGS = {"shop": shop, "tracker": tracker, "fleet": fleet, "library": library}
PROGRAMS = Path(__file__).parent / "programs"


def tasks(name):
    """Each task's text and answer, by id."""
    return {f"{name}-{n:02}": task for n, task in enumerate(CATALOGS[name].tasks(), 1)}


def runtime(name, script):
    catalog = CATALOGS[name]
    return Runtime(
        catalog.ACTIONS,
        model=ScriptedModel(script),
        planning_protocol="programmatic",
        renderer=catalog.RENDERER,
    )
