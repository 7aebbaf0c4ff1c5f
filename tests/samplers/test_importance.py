import math

import optuna
import pytest
from optuna.importance import get_param_importances

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.importance import SwarmImportanceEvaluator
from tests.samplers.support import mixed, run, suggest, two_bowls


def importances(study, **kwargs):
    return get_param_importances(study, evaluator=SwarmImportanceEvaluator(), **kwargs)


def ellipse(trial):
    x, y, z, _ = suggest(trial, 4)
    return float((x - 1) ** 2 + 10 * (y + 2) ** 2 + 0.1 * z * z)


@pytest.mark.parametrize("n_trials", [40, 150])
def test_crowded_trials_do_not_distort_the_ranking(make, n_trials):
    found = importances(run(make(seed=0), ellipse, n_trials))
    assert list(found)[:2] == ["x1", "x0"]
    assert found["x1"] > 0.8
    assert found["x3"] < 0.02


def test_the_direction_changes_nothing():
    low = run(CLPSOBFGSSampler(seed=0), ellipse, 30)
    high = run(CLPSOBFGSSampler(seed=0), lambda t: -ellipse(t), 30, direction="maximize")
    assert importances(high) == pytest.approx(importances(low))


def test_any_sampler_and_any_kind_of_parameter():
    def objective(trial):
        trial.suggest_int("fixed", 1, 1)
        return math.inf if trial.number % 9 == 0 else mixed(trial)

    found = importances(run(optuna.samplers.RandomSampler(0), objective, 80))
    assert set(found) == {"x", "rate", "n", "kind", "extra", "fixed"}
    assert (next(iter(found)), found["fixed"]) == ("x", 0)


def test_a_target_and_a_choice_of_parameters():
    study = run(CLPSOBFGSSampler(seed=0), two_bowls, 30)
    found = importances(study, params=["x0", "x2"], target=lambda trial: trial.params["x2"])
    assert found == pytest.approx({"x2": 1, "x0": 0}, abs=0.01)
    with pytest.raises(ValueError, match="several objectives"):
        importances(study)
    with pytest.raises(ValueError, match="'y'"):
        importances(study, params=["y"], target=lambda trial: trial.values[0])
    with pytest.raises(ValueError, match="two complete trials"):
        importances(optuna.create_study())
