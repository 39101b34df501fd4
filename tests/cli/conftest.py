from typing import NamedTuple

import pytest

import tests.toys  # noqa: F401 (registers Signpost-v0)
from coachable.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def coachable(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
