import asyncio

import pytest

from actlet_cli.app import main
from support.traced import record


@pytest.fixture(scope="session")
def journal(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "runs.db"
    return path, asyncio.run(record(path))


@pytest.fixture
def actlet(journal, capsys, monkeypatch, tmp_path):
    """Run the command on the journal, check its exit code, and give what it printed."""
    monkeypatch.setenv("ACTLET_JOURNAL", str(journal[0]))
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        assert main(arguments) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run
