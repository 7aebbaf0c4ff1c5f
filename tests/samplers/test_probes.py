"""Probes suit the objective's noise, and stop where they would be wasted."""

from collections import Counter

import numpy as np
import optuna
import pytest
from scipy.optimize import rosen, rosen_der

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import search_trace
from tests.samplers.support import phases, points, report, run, sphere, suggest

PRECISIONS = {
    "float64": (rosen, 1e-17),
    "float32": (lambda x: rosen(np.float32(x)), 1e-7),
    "float32 inputs": (lambda x: rosen(np.float32(x).astype(float)), 1e-7),
    "float32 with an offset": (lambda x: np.float32(rosen(x) + 1), 1e-5),
    "six digits": (lambda x: f"{rosen(x):.6g}", 1e-7),
    "six-digit inputs": (lambda x: rosen([float(f"{u:.6g}") for u in x]), 1e-6),
    "a solver's tolerance": (lambda x: rosen(x) * (1 + 1e-6 * np.sin(1e9 * x.sum())), 1e-7),
}


def from_the_origin(objective, n_trials):
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0, n_startup_trials=1))
    study.enqueue_trial({"x0": 0.0123456789, "x1": 0.1, "x2": 0.2})
    study.optimize(objective, n_trials=n_trials)
    return study


@pytest.mark.parametrize(("function", "bound"), PRECISIONS.values(), ids=PRECISIONS)
def test_a_descent_reaches_the_precision_of_its_objective(function, bound):
    study = from_the_origin(lambda trial: float(function(suggest(trial, 3, 2))), 190)
    assert rosen([*study.best_params.values()]) < bound


def test_a_gradient_in_float32_is_trusted():
    def objective(trial):
        x = np.float32(suggest(trial, 3, 2))
        report(trial, rosen_der(x))
        return float(rosen(x))

    study = from_the_origin(objective, 50)
    assert study.best_value < 1e-9
    assert phases(study).count("probe") <= 1


def test_a_search_whose_probe_is_pruned_gives_up():
    def objective(trial):
        value = sphere(trial, 3)
        for step in range(1, 5):
            trial.report(value + 1 / step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    pruner = optuna.pruners.PercentilePruner(10)
    trace = search_trace(run(CLPSOBFGSSampler(seed=0), objective, 100, pruner=pruner))
    pruned = Counter(
        s.search for s in trace if s.phase == "probe" and s.trial.state.name == "PRUNED"
    )
    assert max(pruned.values()) == 1


def test_a_parameter_that_is_no_longer_suggested_is_no_longer_probed():
    study = run(CLPSOBFGSSampler(seed=0, n_startup_trials=8), lambda t: rosen(suggest(t, 4)), 30)
    study.optimize(lambda trial: 1000 + sphere(trial, 2), n_trials=60)
    assert len(set(points(study)[30:])) == 60
    assert min(trial.value for trial in study.trials[30:]) < 1000 + 1e-9
