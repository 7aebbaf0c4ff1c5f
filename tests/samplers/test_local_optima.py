import math

import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler, local_optima
from tests.samplers.support import report, run, sphere, suggest

HIMMELBLAU_MINIMA = [(3, 2), (-2.805118, 3.131312), (-3.77931, -3.283186), (3.584428, -1.848126)]


@pytest.mark.parametrize(("with_gradient", "n_trials"), [(True, 400), (False, 800)])
def test_himmelblau_has_four(with_gradient, n_trials):
    def objective(trial):
        x, y = suggest(trial, 2, limit=6)
        a, b = x * x + y - 11, x + y * y - 7
        if with_gradient:
            report(trial, [4 * a * x + 2 * b, 2 * a + 4 * b * y])
        return a * a + b * b

    optima = local_optima(run(CLPSOBFGSSampler(seed=0), objective, n_trials))
    found = sorted((o.params["x0"], o.params["x1"]) for o in optima)
    np.testing.assert_allclose(found, sorted(HIMMELBLAU_MINIMA), atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_a_sphere_has_one(make, dimension):
    study = run(make(seed=0), lambda trial: sphere(trial, dimension), 250)
    (optimum,) = local_optima(study)
    assert (optimum.params, optimum.value) == (study.best_params, study.best_value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "valley",
    [
        lambda x, y: (x - y) ** 2,
        lambda x, y: 1 + (x - 1) ** 2,
        lambda x, y: (x * x + y * y - 9) ** 2,
        lambda x, y: max(x * x + y * y - 9, 0) ** 2,
    ],
    ids=["straight", "idle parameter", "ring", "plateau"],
)
def test_a_flat_valley_counts_once_or_twice(valley):
    study = run(CLPSOBFGSSampler(seed=0), lambda trial: valley(*suggest(trial, 2)), 600)
    assert len(local_optima(study)) <= 2


def test_optima_are_best_first_and_need_only_the_storage():
    def objective(trial):
        x = trial.suggest_float("x", 0, 18)
        return math.sin(x) + x / 20

    storage = optuna.storages.InMemoryStorage()
    run(CLPSOBFGSSampler(seed=0), objective, 300, storage=storage, direction="maximize")
    study = optuna.load_study(study_name=None, storage=storage)
    optima = local_optima(study)
    peaks = [math.acos(-1 / 20) + 2 * math.pi * k for k in (2, 1, 0)]
    assert [o.params["x"] for o in optima[:3]] == pytest.approx(peaks, abs=0.02)
    assert all(study.trials[o.trial_number].value == o.value for o in optima)


def test_studies_without_a_local_search():
    assert local_optima(optuna.create_study()) == []
    study = run(optuna.samplers.RandomSampler(0), sphere, 10)
    (optimum,) = local_optima(study)
    assert (optimum.trial_number, optimum.converged) == (study.best_trial.number, False)
    with pytest.raises(ValueError, match="single-objective"):
        local_optima(optuna.create_study(directions=["minimize"] * 2))
