"""The default sampler on what tuning a model is like: few trials, branches, pruners, batches."""

import math

import numpy as np
import optuna
import pytest
from scipy.spatial.distance import pdist

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers.history import History
from tests.samplers.support import median_best, phases, run, sphere, suggest


def model(trial):
    rate = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True) / 0.03)
    depth = math.log(trial.suggest_int("depth", 1, 64, log=True) / 6)
    drop = trial.suggest_float("drop", 0, 1) - 0.2
    for i in range(3):
        trial.suggest_float(f"idle{i}", 0, 1)
    penalty = {"a": 0.5, "b": 0, "c": 1}[trial.suggest_categorical("kind", ["a", "b", "c"])]
    return (rate + 0.3 * depth) ** 2 + 0.3 * depth**2 + drop**2 + penalty


def test_thirty_trials_go_to_the_model_and_beat_tpe():
    ours, tpe = (median_best(s, model, 30) for s in (CLPSOBFGSSampler, optuna.samplers.TPESampler))
    assert ours < 0.5 * tpe
    found = phases(run(CLPSOBFGSSampler(seed=0), model, 30))
    assert set(found) == {"particle", "model", "repeat"}
    assert found.count("repeat") == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_branch_that_starts_badly_is_not_given_up(seed):
    def objective(trial):
        branch = trial.suggest_categorical("branch", ["easy", "hard", "poor"])
        x = [trial.suggest_float(f"{branch}{i}", 0, 1) for i in range(3 if branch == "hard" else 1)]
        miss = float(((np.array(x) - 0.8) ** 2).sum())
        return {"easy": 0.2 + 0.1 * miss, "hard": 3 * miss, "poor": 1 + miss}[branch]

    assert run(CLPSOBFGSSampler(seed=seed), objective, 80).best_params["branch"] == "hard"


def test_pruned_trials_show_the_way():
    def objective(trial):
        trial.report(sphere(trial, 3), 0)
        raise optuna.TrialPruned

    trials = run(CLPSOBFGSSampler(seed=0), objective, 40).trials
    assert min(trial.intermediate_values[0] for trial in trials) < 0.3


def test_failed_trials_keep_later_ones_away():
    def objective(trial):
        value = sphere(trial, 2)
        return math.nan if trial.params["x0"] < -1 else value

    trials = run(CLPSOBFGSSampler(seed=0, n_startup_trials=99), objective, 40).trials
    assert sum(trial.value is None for trial in trials[15:]) < 5  # At random, 10.


def test_pending_trials_push_new_ones_away(monkeypatch):
    def typical_distance(seed):
        study = run(CLPSOBFGSSampler(seed=seed, n_startup_trials=99), lambda t: sphere(t, 2), 8)
        return np.median(pdist([suggest(study.ask(), 2) for _ in range(6)]))

    aware = np.median([typical_distance(seed) for seed in range(3)])
    monkeypatch.setattr(History, "pending", lambda history: [])
    assert aware > 3 * np.median([typical_distance(seed) for seed in range(3)])
