"""A journal file after a failed write, and behind a lock that nobody holds."""

import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import optuna
import pytest

from optuna_swarm.cli import journal
from optuna_swarm.cli.storage import open_storage
from tests.cli.support import studies

COMPARE = ["compare", "iris", "--samplers", "random", "--seeds", 1, "--storage", "s.log"]


@pytest.fixture
def log():
    with open_storage("s.log") as storage:
        study = optuna.create_study(study_name="mine", storage=storage)
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    return Path("s.log")


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("room", [20, 1500, 2100])
@pytest.mark.parametrize("call", [COMPARE, ["tune", "iris", "--storage", "s.log"]], ids=["c", "t"])
def test_a_failed_write_is_one_error_and_the_rerun_is_clean(call, room, log, command):
    with files_of_at_most(log.stat().st_size + room):
        result = command(*call, "--trials", 5)
    assert result.status == 1
    assert "s.log: File too large. Finished trials are kept" in result.err.splitlines()[-1]
    assert log.read_bytes().endswith(b"\n")
    assert command(*call, "--trials", 5).status == 0
    assert len(studies("s.log")["mine"].trials) == 3


def test_the_stump_that_a_killed_process_left_is_cut_off(log, command):
    log.write_bytes(log.read_bytes() + b'{"op_code":4,"work')
    assert command(*COMPARE, "--trials", 2).status == 0
    assert [len(study.trials) for study in studies("s.log").values()] == [3, 2]


def test_a_journal_that_is_already_damaged_is_left_alone_and_the_line_is_named(log, refusal):
    first, rest = log.read_bytes().split(b"\n", 1)
    log.write_bytes(damaged := first + b'\n{"op_code":4,"work' + rest)
    assert "line 2 is damaged" in refusal(*COMPARE)
    assert log.read_bytes() == damaged


@pytest.mark.filterwarnings("ignore:The value of `grace_period`")
def test_the_wait_for_a_stale_lock_is_explained(log, command, monkeypatch):
    monkeypatch.setattr(journal, "_PATIENCE_SECONDS", 0.0)
    monkeypatch.setattr(journal, "_STALE_SECONDS", 0.3)
    os.symlink(log.absolute(), "s.log.lock")
    result = command(*COMPARE, "--trials", 2)
    assert result.status == 0
    assert f"Waiting for the lock {log.absolute()}.lock" in result.err
