"""Runs the `tensorkiln` command in the test's own process, where a planted fault reaches it."""

import sys
from dataclasses import dataclass

import pytest

from tensorkiln_cli.main import main


@dataclass(frozen=True)
class Ended:
    status: int
    output: str
    errors: str


@pytest.fixture
def tensorkiln(monkeypatch, capfd, tmp_path):
    """A function of the command's arguments. The working folder is `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tensorkiln", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        ended = Ended(exit.value.code or 0, *capfd.readouterr())
        assert "Traceback" not in ended.errors
        return ended

    return run
