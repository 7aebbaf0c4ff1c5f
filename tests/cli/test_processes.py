"""``tune`` as real processes: workers, a second command on the same storage, and signals."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise

import pytest
from sqlalchemy import MetaData, create_engine, make_url

from tests.cli.support import studies

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

TUNE = ["tune", "iris", "--widths", "shared", "--json", "--storage", "sqlite:///study.db"]


@pytest.fixture
def start():
    """Start Python as a shell would. Its pipes close once it and its workers have all ended."""
    with ExitStack() as stack:

        def run(*argv):
            process = subprocess.Popen(
                [sys.executable, *argv],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield run


def trials():
    return [trial for study in studies("study.db").values() for trial in study.trials]


def wait_until(process, condition):
    """Wait for the first trial, and then for a condition on all trials."""
    assert any(line.startswith("Trial ") for line in process.stderr)
    deadline = time.monotonic() + 120
    while not condition(trials()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(1)


def overlap(trials):
    """Whether a trial began before the one before it ended, which takes two processes."""
    ended = [trial for trial in trials if trial.datetime_complete]
    return any(b.datetime_start < a.datetime_complete for a, b in pairwise(ended))


@pytest.mark.slow
def test_workers_share_a_study_stop_on_ctrl_c_and_the_command_resumes(start, command):
    process = start("-m", "optuna_swarm", *TUNE, "--workers", "2", "--trials", "100000")
    wait_until(process, overlap)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    # Under -m, Python ends by the signal if the interrupt crossed an exec(). Shells say 130 too.
    assert process.returncode in (130, -signal.SIGINT), err
    assert out == ""
    assert err.splitlines()[-1].endswith("the same command resumes.")
    assert "Traceback" not in err

    kept = [trial for trial in trials() if trial.state.name == "COMPLETE"]
    result = json.loads(command(*TUNE, "--trials", len(kept) + 2).out)
    assert result["new_trials"] == 2
    assert [trial for trial in trials() if trial.state.name == "COMPLETE"][:-2] == kept


@pytest.mark.slow
def test_workers_end_when_their_leader_is_killed(start):
    process = start("-m", "optuna_swarm", *TUNE, "--workers", "2", "--trials", "100000")
    wait_until(process, overlap)
    process.kill()
    assert "Traceback" not in process.communicate(timeout=60)[1]


@pytest.mark.slow
def test_two_commands_with_workers_create_one_storage_and_share_its_budget(start):
    processes = [
        start("-m", "optuna_swarm", *TUNE, "--trials", "40", "--workers", workers)
        for workers in "12"
    ]
    outputs = [process.communicate(timeout=240) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert len({json.loads(out)["study_name"] for out, _ in outputs}) == 1
    assert not any("Warning" in err for _, err in outputs)
    states = Counter(trial.state.name for trial in trials())
    assert set(states) == {"COMPLETE"}
    assert 40 <= states["COMPLETE"] <= 42


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.parametrize("variable", ["OPTUNA_SWARM_POSTGRESQL", "OPTUNA_SWARM_MARIADB"])
def test_a_server_keeps_the_study_and_its_password_is_neither_shown_nor_stored(variable, command):
    url = make_url(os.environ.get(variable) or pytest.skip(f"{variable} is not set"))
    address, name = url.render_as_string(hide_password=False), uuid.uuid4().hex
    flags = ["--storage", address, "--study-name", name, "--trials", 12, "--model", "m", "--json"]
    result = command("tune", "iris", *flags)
    assert result.status == 0, result.err
    assert "Warning" not in result.err
    assert json.loads(command("tune", "iris", *flags).out)["new_trials"] == 0

    tables, engine = MetaData(), create_engine(url)
    tables.reflect(engine)
    with engine.connect() as connection:
        stored = str([connection.execute(table.select()).all() for table in tables.sorted_tables])
    engine.dispose()
    assert name in stored
    assert f":{url.password}@" not in result.out + result.err + stored


STUCK = """
import hashlib
from optuna_swarm.cli import interrupts
interrupts._GRACE_SECONDS = 0.1
with interrupts.prompt_stop():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""


@pytest.mark.slow
def test_ctrl_c_ends_a_long_call_of_compiled_code(start):
    process = start("-c", STUCK)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert "same command resumes" in process.communicate(timeout=60)[1]
    assert process.returncode == 130


HIDDEN = """
import contextlib, signal, time
from optuna_swarm.cli import interrupts
interrupts._GRACE_SECONDS = 60

class Unlucky:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_a_finaliser():
    Unlucky()
    for _ in range(3000):
        time.sleep(0.01)

def behind_another_error():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    time.sleep(2)
    raise RuntimeError("a broken session")

try:
    with interrupts.prompt_stop():
        {}()
except KeyboardInterrupt as interrupt:
    print(interrupt)
"""


@pytest.mark.slow
@pytest.mark.parametrize("where", ["in_a_finaliser", "behind_another_error"])
def test_ctrl_c_is_not_lost(start, where):
    out, err = start("-c", HIDDEN.format(where)).communicate(timeout=60)
    assert "same command resumes" in out
    assert err == ""
