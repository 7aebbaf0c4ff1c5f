import json
from types import SimpleNamespace

import pytest

from optuna_swarm.cli import main
from tests.cli.support import HEADER, load, sample_rows, write


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clean_file(tmp_path):
    return write(tmp_path / "clean.csv", [HEADER, *sample_rows()])


@pytest.fixture
def clean(clean_file):
    return load(clean_file)


@pytest.fixture
def command(capsys):
    """Run the command in this process."""

    def run(*argv):
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def refusal(command):
    """Run a command that must fail, and return its one line."""

    def run(*argv):
        result = command(*argv)
        assert result.status != 0
        (line,) = result.err.splitlines()
        return line

    return run


@pytest.fixture
def tune(command):
    """Run ``tune --json`` on a journal, and return its object, with the text as ``"told"``."""

    def run(data, *flags):
        result = command("tune", data, "--json", "--storage", "study.log", *flags)
        assert result.status == 0, result.err
        return json.loads(result.out) | {"told": result.err}

    return run
