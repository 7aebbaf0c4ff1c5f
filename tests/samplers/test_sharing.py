"""One study, many workers."""

import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.trial import TrialState

from optuna_swarm import CLPSOBFGSSampler, PSOSampler, report_gradient, report_residuals
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import records
from optuna_swarm.samplers.history import History
from tests.samplers.support import (
    SAMPLERS,
    bowl,
    design,
    distinct,
    fit,
    mixed,
    mixed_front,
    open_storage,
    phases,
    points,
    run,
    sphere,
    suggest,
    two_bowls,
)

SERVERS = {"postgresql": "OPTUNA_SWARM_POSTGRESQL", "mariadb": "OPTUNA_SWARM_MARIADB"}
SERVER_PARAMS = [pytest.param(name, marks=pytest.mark.server) for name in SERVERS]


def start_worker():
    return subprocess.Popen(
        [sys.executable, "-m", "tests.samplers.worker"],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def give(worker, **job):
    print(json.dumps(job), file=worker.stdin, flush=True)


@pytest.fixture(scope="module")
def workers():
    processes = [start_worker() for _ in range(4)]
    yield processes
    for process in processes:
        process.communicate()


@pytest.fixture(scope="module")
def address(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    if request.param in SERVERS:
        variable = SERVERS[request.param]
        yield os.environ.get(variable) or pytest.skip(f"{variable} is not set")
    elif request.param == "grpc":
        from optuna.storages._grpc.server import make_server

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = make_server(open_storage(f"sqlite:///{folder}/study.db"), "127.0.0.1", port)
        server.start()
        yield f"grpc:{port}"
        server.stop(None).wait()
    else:
        yield f"sqlite:///{folder}/study.db" if request.param == "sqlite" else f"{folder}/study.log"


def new_study(address, **kwargs):
    storage = open_storage(address)
    return optuna.create_study(storage=storage, study_name=uuid.uuid4().hex, **kwargs)


def duplicate_claims(study):
    notes = [records.read_note(trial) for trial in study.get_trials(deepcopy=False)]
    first_claims = [note.claim for note in notes if note.claim and not note.claim.replaces]
    claims = Counter((claim.plan.index, claim.slot) for claim in first_claims)
    return [claim for claim, count in claims.items() if count > 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "sampler_class"),
    [
        *((address, cls) for address in ("journal", "sqlite") for cls in SAMPLERS),
        ("grpc", CLPSOBFGSSampler),
        *(pytest.param(name, CLPSOBFGSSampler, marks=pytest.mark.server) for name in SERVERS),
    ],
    indirect=["address"],
)
def test_four_processes_with_one_seed(sampler_class, address, workers):
    study = new_study(address)
    n_trials = 20 if sampler_class is CLPSOBFGSSampler else 8
    job = {"study_name": study.study_name, "sampler": sampler_class.__name__, "n_trials": n_trials}
    for worker in workers:
        give(worker, address=address, **job)
    assert [worker.stdout.readline() for worker in workers] == ["done\n"] * 4

    assert len(study.get_trials(states=[TrialState.COMPLETE])) == 4 * n_trials
    assert distinct(study) == 4 * n_trials
    assert not duplicate_claims(study)
    if sampler_class is CLPSOBFGSSampler:
        assert "line" in phases(study)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("address", "sampler", "phase"),
    [
        ("sqlite", "CLPSOBFGSSampler", "particle"),
        ("sqlite", "PSOSampler", "particle"),
        *(("journal", "CLPSOBFGSSampler", phase) for phase in ("probe", "line", "model")),
        ("journal", "CLPSOSampler", "particle"),
        ("journal", "APSSampler", "ant"),
    ],
    indirect=["address"],
)
def test_the_others_go_on_after_a_kill(address, workers, sampler, phase):
    study = new_study(address)
    job = {"address": address, "study_name": study.study_name, "sampler": sampler}
    with start_worker() as victim:
        give(victim, n_trials=200, die_in=phase, **job)
    assert victim.returncode == -signal.SIGKILL
    before = study.trials
    assert before[-1].state == TrialState.RUNNING

    n_trials = 50 if phase in ("probe", "line") else 10
    for worker in workers[:2]:
        give(worker, n_trials=n_trials, **job)
    assert [worker.stdout.readline() for worker in workers[:2]] == ["done\n"] * 2
    after = study.trials
    assert after[: len(before)] == before
    assert [trial.state for trial in after[len(before) :]] == [TrialState.COMPLETE] * 2 * n_trials
    if phase in ("probe", "line"):
        claims = [claim for trial in after if (claim := records.read_note(trial).claim)]
        assert any(before[-1].number in claim.replaces for claim in claims)
        assert study.best_value < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("address", SERVER_PARAMS, indirect=True)
@pytest.mark.parametrize("objective", [mixed, design, fit])
def test_servers_resume_exactly(address, objective):
    study = new_study(address)
    for n_trials in (14, 16):
        sampler, storage = CLPSOBFGSSampler(seed=3), open_storage(address)
        study = optuna.load_study(study_name=study.study_name, storage=storage, sampler=sampler)
        study.optimize(objective, n_trials=n_trials)
    assert points(study) == points(run(CLPSOBFGSSampler(seed=3), objective, 30))


@pytest.mark.slow
@pytest.mark.parametrize("address", SERVER_PARAMS, indirect=True)
def test_servers_hold_the_records_of_500_parameters(address):
    def objective(trial):
        x = suggest(trial, 500)
        report_gradient(trial, dict(zip(trial.params, 2 * x, strict=True)))
        return float(x @ x)

    study = new_study(address)
    study.add_trials(run(CLPSOBFGSSampler(seed=0, population_size=3), objective, 5).trials)
    assert phases(study)[-1] == "line"
    assert len(records.read_gradient(study.trials[-1])[0]) == 500


@pytest.mark.slow
@pytest.mark.parametrize("address", SERVER_PARAMS, indirect=True)
def test_servers_hold_ten_thousand_residuals_and_their_jacobian(address):
    times = np.linspace(0, 1, 10_000)

    def objective(trial):
        return report_residuals(trial, (suggest(trial, 1) - 2) * times, jacobian={"x0": times})

    study = new_study(address, sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=7)
    assert study.best_value < 1e-20


def test_threads(sampler_class):
    study = optuna.create_study(sampler=sampler_class(seed=0))
    study.optimize(lambda trial: sphere(trial, 2), n_trials=200, n_jobs=4)
    assert distinct(study) == 200
    assert not duplicate_claims(study)
    assert study.best_value < 0.3


def test_moves_at_full_speed_do_not_coincide(make):
    study, running = optuna.create_study(sampler=make(seed=0)), []
    for _ in range(200):
        trial = study.ask()
        running.append((trial, trial.suggest_float("x", 0, 1)))
        if len(running) == 16:
            study.tell(*running.pop(0))
    assert distinct(study) == 200


def test_two_moves_of_a_leader_that_nothing_pulls_differ(monkeypatch):
    """Each worker reads the study before the other has written anything to its trial."""
    monkeypatch.setattr(History, "running", lambda self: {})
    study = optuna.create_study(sampler=PSOSampler(seed=0, population_size=2, turbulence=0.0))
    for _ in range(100):
        pair = [study.ask(), study.ask()]
        for trial, value in [(trial, sphere(trial)) for trial in pair]:
            study.tell(trial, value)
    assert distinct(study) == 200


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_workers_that_close_in_on_a_corner_do_not_coincide(make, seed):
    study, running = optuna.create_study(sampler=make(seed=seed)), []
    for _ in range(200):
        trial = study.ask()
        running.append((trial, suggest(trial, 2).sum()))
        if len(running) == 4:
            study.tell(*running.pop(0))
    assert distinct(study) == 200


def test_a_rival_claim_between_reading_and_writing_is_yielded_to(monkeypatch):
    storage = optuna.storages.InMemoryStorage()
    ours = run(CLPSOBFGSSampler(seed=0), bowl, 0, storage=storage, study_name="s")
    rival = optuna.load_study(study_name="s", storage=storage, sampler=CLPSOBFGSSampler(seed=0))
    write, interrupted = records.write_note, []

    def write_after_rival(study, trial, note):
        if study is ours and note.claim:
            interrupted.append(rival.ask())
            bowl(interrupted[-1])
        write(study, trial, note)

    monkeypatch.setattr(records, "write_note", write_after_rival)
    for _ in range(40):
        ours.optimize(bowl, n_trials=1)
        while interrupted:
            rival.tell(interrupted[-1], bowl(interrupted.pop()))
    assert "line" in phases(ours)
    assert not duplicate_claims(ours)


def test_a_claim_that_is_about_to_give_way_does_not_displace_a_search_under_way():
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0, n_startup_trials=3))
    while not (study.trials and (claim := records.read_note(study.trials[-1]).claim)):
        study.optimize(sphere, n_trials=1)
    # A slow worker has written another plan for the same search, and not yet looked for rivals.
    slow, other_plan = study.ask(), replace(claim.plan, beside=claim.plan.beside + 1)
    records.write_note(study, slow, Note("probe", claim=replace(claim, plan=other_plan)))
    study.optimize(sphere, n_trials=12)
    claims = [records.read_note(trial).claim for trial in study.trials[slow.number + 1 :]]
    assert other_plan not in [claim.plan for claim in claims if claim]
    assert not duplicate_claims(study)[1:]  # The first is the slow worker's.


@pytest.mark.slow
@pytest.mark.parametrize("objective", [bowl, mixed, design, fit, two_bowls, mixed_front])
@settings(max_examples=5)
@given(st.sampled_from(SAMPLERS), st.integers(0, 2**32), st.integers(2, 12), st.booleans())
def test_the_next_trial_depends_only_on_the_stored_study(
    objective, sampler_class, seed, in_flight, paper
):
    """However trials overlap, fail or hang, a warm sampler and a new one agree."""
    make = sampler_class.paper if paper else sampler_class

    def simulate(keep_sampler):
        rng, running = np.random.default_rng(seed), []
        study = run(make(seed=0, budget=30), objective, 0)
        for number in range(90):
            if not keep_sampler and number % 3 == 0:
                study.sampler = make(seed=0, budget=30)
            trial = study.ask()
            value = objective(trial)
            if rng.random() > 0.03:
                running.append((trial, value if rng.random() > 0.1 else None))
            while len(running) > rng.integers(in_flight):
                trial, value = running.pop(rng.integers(len(running)))
                study.tell(trial, value, TrialState.FAIL if value is None else None)
        return study

    warm = simulate(keep_sampler=True)
    assert points(warm) == points(simulate(keep_sampler=False))
    assert not duplicate_claims(warm)
