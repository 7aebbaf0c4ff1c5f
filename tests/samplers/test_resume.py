import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import records
from tests.samplers.support import (
    SAMPLERS,
    bowl,
    distinct,
    mixed,
    mixed_front,
    new_study,
    open_storage,
    phases,
    points,
    run,
    sphere,
    suggest,
    two_bowls,
)

ROOT = Path(__file__).parents[2]


def rugged(trial):
    """Makes the default schedule go through several searches and restarts of its model."""
    x = suggest(trial, 1)[0]
    return float(abs(x) // 0.25 if x < 2 else (x - 4) ** 2)


def moving_range(trial):
    low = trial.suggest_float("low", -5, 5 if trial.number < 30 else 3)
    return (low - 1) ** 2 + (trial.suggest_float("high", low, 6) - 3) ** 2


@pytest.mark.parametrize("objective", [bowl, mixed, rugged, moving_range, two_bowls, mixed_front])
def test_a_new_sampler_at_any_trial_changes_nothing(make, objective):
    n_trials = 130 if isinstance(make(), CLPSOBFGSSampler) else 45
    study = new_study(objective)
    for number in range(n_trials):
        if number < 45 or number % 7 == 0:  # Each new sampler reads the whole study.
            study.sampler = make(seed=3)
        study.optimize(objective, n_trials=1)
    assert points(study) == points(run(make(seed=3), objective, n_trials))


@pytest.mark.parametrize("backend", ["sqlite:///{}/study.db", "{}/study.log"])
def test_stored_studies_resume_exactly(sampler_class, backend, tmp_path):
    address = backend.format(tmp_path)
    for n_trials in (1, 12, 2, 1, 14):
        study = run(
            sampler_class(seed=3),
            mixed,
            n_trials,
            storage=open_storage(address),
            study_name="s",
            load_if_exists=True,
        )
    assert points(study) == points(run(sampler_class(seed=3), mixed, 30))


@pytest.mark.slow
def test_a_new_process_continues_in_the_middle_of_a_line_search(tmp_path):
    whole = run(CLPSOBFGSSampler(seed=3), bowl, 50)
    stop = next(n for n in range(49) if phases(whole)[n - 1 : n + 1] == ["line", "line"])
    address = f"sqlite:///{tmp_path}/study.db"
    study = run(CLPSOBFGSSampler(seed=3), bowl, stop, storage=address, study_name="s")
    code = (
        "import sys; from tests.samplers.support import *; "
        "run(CLPSOBFGSSampler(seed=3), bowl, int(sys.argv[2]), storage=sys.argv[1], "
        "study_name='s', load_if_exists=True)"
    )
    command = [sys.executable, "-c", code, address, str(50 - stop)]
    subprocess.run(command, check=True, cwd=ROOT, capture_output=True)
    assert points(study) == points(whole)


@pytest.mark.parametrize("successor", SAMPLERS)
def test_any_sampler_and_setting_continues_any_other(make, successor):
    study = run(make(seed=0, population_size=9, budget=20), lambda t: sphere(t, 3), 27)
    study.sampler = successor(seed=0, population_size=4, budget=500)
    study.optimize(lambda t: sphere(t, 3), n_trials=90)
    assert distinct(study) == 117
    assert np.quantile([trial.value for trial in study.trials[27:]], 0.25) < 8  # at random, 18


def test_a_search_survives_a_change_of_its_settings():
    study = run(CLPSOBFGSSampler(seed=0), bowl, 25)
    study.sampler = CLPSOBFGSSampler(seed=0, initial_step=0.01, tolerance=1e-9)
    study.optimize(bowl, n_trials=200)
    assert study.best_value < 1e-8


def test_one_sampler_serves_two_studies(sampler_class):
    sampler, storage = sampler_class(seed=0), optuna.storages.InMemoryStorage()
    first, second = (optuna.create_study(sampler=sampler, storage=storage) for _ in range(2))
    for _ in range(40):
        first.optimize(bowl, n_trials=1)
        second.optimize(mixed, n_trials=1)
    assert points(first) == points(run(sampler_class(seed=0), bowl, 40))
    assert points(second) == points(run(sampler_class(seed=0), mixed, 40))


def test_a_deleted_study_leaves_no_trace_in_the_sampler(sampler_class, tmp_path):
    sampler, storage = sampler_class(seed=0), open_storage(f"sqlite:///{tmp_path}/study.db")
    run(sampler, bowl, 4, storage=storage, study_name="s")
    optuna.delete_study(study_name="s", storage=storage)
    study = run(sampler, mixed, 15, storage=storage, study_name="s")
    assert points(study) == points(run(sampler_class(seed=0), mixed, 15))


def test_a_pickled_sampler_holds_only_settings(make):
    sampler = make()
    size = len(pickle.dumps(sampler))
    study = run(sampler, bowl, 25)
    assert len(pickle.dumps(sampler)) == size
    study.sampler = pickle.loads(pickle.dumps(sampler))
    study.optimize(bowl, n_trials=15)
    assert points(study) == points(run(sampler, bowl, 40))


def test_records_fit_in_a_mysql_attribute(sampler_class):
    def objective(trial):
        x = suggest(trial, 500)
        records.write_gradient(trial, dict(zip(trial.params, 2 * x, strict=True)), None)
        return float(x @ x)

    study = run(sampler_class(seed=0, population_size=3), objective, 8)
    attributes = [value for trial in study.trials for value in trial.system_attrs.values()]
    assert max(len(json.dumps(value)) for value in attributes) < 65_535 / 4  # so 2,000 fit too
