"""``optuna-swarm run``, on programs in awk and sh."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import optuna
import psutil
import pytest
from optuna.trial import TrialState

from optuna_swarm import recommend
from optuna_swarm.cli import pools
from optuna_swarm.cli.commands import run as run_command
from optuna_swarm.cli.storage import open_storage
from optuna_swarm.samplers.internals import study_system_attrs
from tests.cli.support import studies
from tests.cli.test_program import assert_ended

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs awk and sh")

X = 'minimize = "y"\n[parameters]\nx = { low = 0, high = 4 }\n'
GRID = 'maximize = "y"\n[parameters]\nx = { low = 1, high = 4, type = "int" }\n'
BOWL = 'printf "%.17g\\n", ({x} - 1)^2'
# It notes its process and its child, and waits, unless it is one of the first three trials.
WAITS = (
    "if [ {trial} -ge 3 ] && [ ! -e go ]; then sleep 600 & echo $$ $! >> pids; wait; fi; echo {x}"
)


def awk(code):
    return ["awk", f"BEGIN {{ {code} }}"]


def sh(script):
    return ["sh", "-c", script]


def the_study():
    (study,) = studies("s.log").values()
    return study


@pytest.fixture
def attempt(command, monkeypatch, request):
    """Run the command on a journal. Only slow tests spend time on the dashboard's panels."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(run_command.DashboardPanels, "_refresh", lambda self, study: None)

    def run(problem, program, *flags):
        Path("p.toml").write_text(problem)
        return command("run", "p.toml", "--storage", "s.log", *flags, "--", *program)

    return run


@pytest.fixture
def run(attempt):
    """Return the JSON object of a run that must work, with the text as ``"told"``."""

    def succeed(problem, program, *flags):
        result = attempt(problem, program, "--json", *flags)
        assert result.status == 0, result.err
        return json.loads(result.out) | {"told": result.err}

    return succeed


def test_it_resumes_as_if_it_had_never_stopped(run):
    first = run(X, awk(BOWL), "--trials", 4)
    assert "Starting study p-" in first["told"]
    assert "Trial 0: y = " in first["told"]
    result = run(X, awk(BOWL), "--trials", 10)
    assert "after 4 trials" in result["told"]
    study = the_study()
    assert (result["trials"], result["failed"], len(study.trials)) == (10, 0, 10)
    assert result["params"] == recommend(study).params
    assert result["results"] == {"y": study.best_value}
    assert f"The best so far is trial {study.best_trial.number}" in result["told"]

    run(X, awk(BOWL), "--trials", 10, "--study-name", "whole")
    whole = studies("s.log")["whole"]
    assert [trial.params for trial in whole.trials] == [trial.params for trial in study.trials]


def test_limits_several_objectives_a_mixture_and_a_given_value(run):
    problem = """minimize = "cost"
    maximize = "strength"
    [parameters]
    a = { low = 0, high = 1, step = 0.1 }
    b = { low = 0, high = 1, step = 0.1 }
    c = { low = 0, high = 1, step = 0.1 }
    air = { low = 0, high = 9, given = true }
    [limits]
    heat = { max = 0.75 }
    [[mixtures]]
    names = ["a", "b", "c"]
    at_most = 2"""
    program = ["echo", '{"cost": {a}, "strength": {a}, "heat": {b}, "air": {air}, "c": {c}}']
    result = run(problem, program, "--trials", 8, "--given", "air=5")
    for trial in the_study().trials:
        amounts = [trial.params[name] for name in "abc"]
        assert sum(amounts) == pytest.approx(1)
        assert min(amounts) == 0
    assert len(result["front"]) > 1
    assert {"params": result["params"], "results": result["results"]} in result["front"]
    for entry in result["front"]:
        assert entry["results"]["heat"] == entry["params"]["b"] <= 0.75
        assert entry["results"]["air"] == entry["params"]["air"] == 5
        assert entry["results"]["c"] == round(entry["results"]["c"], 1)


def test_what_breaks_a_limit_is_never_recommended(run):
    result = run(X + "[limits]\ny = { min = 5 }", ["echo", "{x}"], "--trials", 3)
    assert result["params"] is result["results"] is None
    assert "Nothing meets the limits yet" in result["told"]


def test_failed_trials_keep_their_output_and_do_not_use_up_the_budget(run):
    script = "if [ $(({trial} % 2)) = 0 ]; then echo mesh {trial} is bad >&2; exit 3; fi; echo {x}"
    result = run(X, sh(script), "--trials", 3)
    assert (result["trials"], result["failed"]) == (3, 3)
    assert "Trial 2 failed; it exited with status 3: mesh 2 is bad" in result["told"]
    trial = the_study().trials[2]
    assert trial.state == TrialState.FAIL
    assert trial.user_attrs["stderr"] == "mesh 2 is bad"


def test_first_trials_that_all_fail_alike_stop_the_run(attempt):
    result = attempt(X, sh("echo reading; echo no licence for job {trial} >&2; exit 1"))
    assert result.status == 1
    assert result.err.endswith("failed alike; it exited with status 1: no licence for job 7\n")
    assert "  reading" in result.err
    assert len(the_study().trials) == 8


@pytest.mark.slow
def test_a_program_that_has_begun_to_fail_for_good_stops_the_run(attempt):
    result = attempt(X, sh("[ {trial} = 0 ] && echo 1"), "--trials", 5)
    assert result.status == 1
    assert "the last 30 trials all failed" in result.err


def test_a_program_that_cannot_be_started_stops_the_run_at_once(attempt):
    result = attempt(X, ["./absent"])
    assert result.status == 1
    assert result.err == "optuna-swarm: error: cannot start './absent': No such file or directory\n"


def test_mistakes_on_the_command_line(attempt, refusal, run):
    assert "{trial} is the trial's" in attempt(X.replace("\nx", "\ntrial"), ["true"]).err
    assert "pass --given x=VALUE" in attempt(X.replace(" }", ", given = true }"), ["true"]).err
    assert "name the program after --" in refusal("run", "p.toml", "./simulate", "--fins", "{x}")
    assert not Path("s.log").exists()
    program = ["sh", "-c", 'test "$*" = "-- --trials {X}" && echo 1', "sh", "--", "--trials", "{X}"]
    assert "Did you mean {x}?" in run(X, program, "--trials", 1)["told"]


def test_after_the_timeout_only_the_first_trial_starts(run):
    assert run(X, awk(BOWL), "--timeout", 1e-9)["trials"] == 1


def test_without_a_budget_a_grid_is_run_once(run):
    result = run(GRID, ["echo", "{x}"])
    assert (result["trials"], result["params"]) == (4, {"x": 4})


def test_a_changed_range_goes_on_and_other_changes_start_anew(run, attempt):
    program = ["echo", "{x}"]
    name = run(GRID, program)["study"]
    narrowed = run(GRID.replace("high = 4", "high = 3"), program)
    assert (narrowed["study"], narrowed["trials"], narrowed["params"]) == (name, 4, {"x": 3})
    widened = run(GRID.replace("high = 4", "high = 6"), program)
    assert (widened["study"], widened["trials"], widened["params"]) == (name, 6, {"x": 6})

    turned = GRID.replace("maximize", "minimize")
    for result in run(turned, program), run(GRID, ["echo", "-{x}"]):
        assert result["study"] != name
        assert "is kept beside it" in result["told"]
    assert "has other objectives" in attempt(turned, program, "--study-name", name).err
    assert "have changed" in run(GRID, ["echo", " {x}"], "--study-name", name)["told"]


def test_an_edited_program_is_named_and_its_own_log_is_not(run):
    Path("log").touch()
    Path("f.sh").write_text('echo "$1" | tee -a "$2"')
    program = ["sh", "f.sh", "{x}", "log"]
    for trials in 2, 3:
        assert "Warning" not in run(X, program, "--trials", trials)["told"]
    Path("f.sh").write_text('echo "-$1" | tee -a "$2"')
    assert "changed since the last run: f.sh." in run(X, program, "--trials", 4)["told"]


def test_a_study_of_another_program_is_left_alone(attempt):
    with open_storage("s.log") as storage:
        optuna.create_study(storage=storage, study_name="mine").optimize(lambda trial: 1, 1)
    assert "was not made by run" in attempt(X, ["echo", "1"], "--study-name", "mine").err
    assert (len(the_study().trials), the_study().user_attrs) == (1, {})


def test_a_study_of_format_1_is_resumed(run):
    fixture = Path(__file__).parent / "fixtures/run-format-1.log.gz"
    Path("s.log").write_bytes(gzip.decompress(fixture.read_bytes()))
    result = run(
        X + "[limits]\ny = { min = 1.5 }", sh("[ {trial} != 1 ] && echo {x}"), "--trials", 4
    )
    assert "after 3 trials" in result["told"]
    assert (result["trials"], result["failed"]) == (4, 1)


def test_dask_is_named_if_it_is_missing(attempt, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    (line,) = attempt(X, ["true"], "--dask", "tcp://127.0.0.1:1").err.splitlines()
    assert 'pip install ".[dask]"' in line


@pytest.mark.slow
def test_without_a_budget_it_ends_when_gains_do_with_advice_and_panels(run):
    result = run(X, awk('printf "%.17g\\n", ({x} - 5)^2'))
    assert 60 <= result["trials"] < 100
    assert result["params"] == {"x": 4}
    assert "widen the range" in result["told"]
    assert "dashboard:plot_data::0" in study_system_attrs(the_study())


@pytest.mark.slow
def test_workers_run_at_once_and_keep_to_the_budget(run):
    script = "touch at{trial}; until [ -e at3 ]; do sleep 0.02; done; echo {x}"
    result = run(X, sh(script), "--trials", 10, "--workers", 4, "--trial-timeout", 60)
    assert (result["trials"], result["failed"], len(the_study().trials)) == (10, 0, 10)


@pytest.mark.slow
def test_quick_failures_do_not_stop_a_run_whose_first_trial_is_still_at_work(run):
    script = """touch at{trial}
    [ {trial} = 0 ] && until [ -e at12 ]; do sleep 0.02; done
    [ {trial} = 0 -o {trial} -ge 12 ] && echo {x}"""
    assert run(X, sh(script), "--trials", 2, "--workers", 2)["failed"] == 11


@pytest.mark.slow
def test_a_trial_that_runs_too_long_fails(run):
    result = run(X, sh("[ {trial} = 0 ] && sleep 600; echo 1"), "--trials", 1, "--trial-timeout", 2)
    assert "Trial 0 failed; it ran for more than 2 seconds" in result["told"]


def noted_pids(count):
    deadline = time.monotonic() + 120
    while not (Path("pids").exists() and len(Path("pids").read_text().split()) >= count):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return Path("pids").read_text().split()


@pytest.fixture
def start():
    """Start the command on ``WAITS``, as a shell would."""
    processes = []

    def popen(*flags):
        Path("p.toml").write_text(X)
        command = ["run", "p.toml", "--storage", "s.log", "--trials", "6", *flags, "--", *sh(WAITS)]
        process = subprocess.Popen(
            [sys.executable, "-m", "optuna_swarm", *command],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield popen
    for process in processes:
        with process:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, 9])
def test_a_signal_loses_no_trial_and_the_interrupted_ones_run_again(start, run, number):
    process = start("--workers", "2")
    pids = noted_pids(4)
    process.send_signal(number)
    err = process.communicate(timeout=60)[1]
    if number == signal.SIGKILL:  # which no process can pass on
        for pid in pids[1::2]:
            os.kill(int(pid), signal.SIGKILL)
    else:
        assert process.returncode == 128 + number
        assert err.endswith("Finished trials are kept, and the same command resumes.\n")
        assert all(trial.state.is_finished() for trial in the_study().trials)
    assert_ended(pids)

    Path("go").touch()
    result = run(X, sh(WAITS), "--trials", 6)
    assert (result["trials"], result["failed"]) == (6, 0)
    trials = the_study().trials
    assert [trial.state.name for trial in trials[2:6]] == ["COMPLETE", "FAIL", "FAIL", "COMPLETE"]
    assert [trial.params for trial in trials[5:7]] == [trial.params for trial in trials[3:5]]


@pytest.mark.slow
def test_a_dask_cluster_with_a_worker_that_dies(start):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        address = cluster.scheduler_address
        process = start("--dask", address)
        pids = noted_pids(4)  # one program for each thread
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert_ended(pids)

        Path("pids").unlink()
        process = start("--dask", address, "--workers", "1")
        pids = noted_pids(2)
        victim = psutil.Process(int(pids[0])).ppid()
        assert victim in [nanny.pid for nanny in cluster.workers.values()]
        Path("go").touch()
        os.kill(victim, signal.SIGKILL)
        os.kill(int(pids[1]), signal.SIGKILL)
        err = process.communicate(timeout=120)[1]
        assert process.returncode == 0, err
        assert [t.state.name for t in the_study().trials[3:]] == ["FAIL"] * 2 + ["COMPLETE"] * 3

        for name in ("pids", "go"):
            Path(name).unlink()
        process = start("--dask", address, "--workers", "1", "--trials", "7")
        pids = noted_pids(2)
    err = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert err.splitlines()[-1].startswith("optuna-swarm: error: cannot use the Dask cluster")
    assert "Traceback" not in err, err
    assert all(trial.state.is_finished() for trial in the_study().trials)
    assert_ended(pids)


@pytest.mark.slow
def test_a_dask_address_at_which_nothing_listens(attempt, monkeypatch):
    monkeypatch.setattr(pools, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = attempt(X, ["true"], "--dask", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    (line,) = result.err.splitlines()
    assert "cannot use the Dask cluster" in line


@pytest.mark.slow
def test_neither_command_imports_scikit_learn():
    Path("p.toml").write_text(X)
    Path("s.csv").write_text("x,y\n" + "".join(f"{i / 10},{(i - 9) ** 2}\n" for i in range(25)))
    code = """import sys
from optuna_swarm.cli import main
assert not main(["run", "p.toml", "--trials", "25", "--", "echo", "{x}"])
assert not main(["suggest", "p.toml", "s.csv", "--report", "r.html"])
assert "sklearn" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
