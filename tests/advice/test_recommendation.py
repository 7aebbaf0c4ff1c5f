import math

import numpy as np
import optuna
import pytest
from optuna.samplers import GridSampler, RandomSampler, TPESampler

from optuna_swarm import CLPSOBFGSSampler, Recommendation, recommend
from tests.advice.support import (
    bowl,
    branches,
    constrained,
    rerun,
    run,
    told_exact,
    truth,
    with_noise,
)


@pytest.mark.parametrize("sampler", [RandomSampler, TPESampler, CLPSOBFGSSampler])
@pytest.mark.parametrize(("objective", "direction"), [(bowl, "minimize"), (branches, "maximize")])
def test_an_exact_objective_gives_its_best_trial(sampler, objective, direction):
    study = rerun(run(objective, 40, sampler(seed=0), direction=direction), objective)
    best = study.best_trial
    assert recommend(study) == Recommendation(best.params, best.value, 0.0, best.number, "exact")


def test_under_noise_it_beats_the_luckiest_trial_and_knows_its_error():
    regrets, misses = [], []
    for seed in range(8):
        objective = with_noise(bowl, 0.7, seed)
        study = rerun(run(objective, 70, RandomSampler(seed)), objective)
        found = recommend(study)
        regrets.append([truth(bowl, params) for params in (found.params, study.best_params)])
        misses.append(abs(found.value - regrets[-1][0]) / found.error)
        assert 0 < found.error < 0.7
        assert found.value > study.best_value
    ours, luckiest = np.mean(regrets, axis=0)
    assert ours < luckiest / 2
    assert np.mean(np.less(misses, 2)) >= 0.85


def test_only_a_feasible_setting_is_recommended():
    study = run(bowl, 30, constrained(lambda params: params["x"] + 0.5))
    best = min((t for t in study.trials if t.params["x"] <= -0.5), key=lambda t: t.value)
    assert recommend(study).number == best.number
    assert recommend(run(with_noise(bowl, 1), 40, study.sampler)).params["x"] <= -0.5
    with pytest.raises(ValueError, match="no feasible trial"):
        recommend(run(bowl, 10, constrained(lambda params: 1)))


def test_a_pruned_trial_is_never_recommended():
    def objective(trial):
        trial.report(value := bowl(trial), 0)
        if value < 1:
            raise optuna.TrialPruned
        return value

    study = run(objective, 30)
    assert recommend(study).number == study.best_trial.number


def test_few_trials_give_the_best_one():
    study = run(bowl, 4)
    found = recommend(study)
    assert (found.params, found.value) == (study.best_params, study.best_value)
    assert recommend(run(bowl, 1)).error == math.inf
    with pytest.raises(ValueError, match="no complete trial"):
        recommend(optuna.create_study())


@pytest.fixture(scope="module")
def trade_off():
    def objective(trial):
        x = trial.suggest_int("x", 0, 20) / 20
        return 1000 * x**2, -((1 - x) ** 2)

    return run(
        told_exact(objective),
        21,
        GridSampler({"x": range(21)}),
        directions=["minimize", "maximize"],
    )


@pytest.mark.parametrize(
    ("options", "x"),
    [
        ({}, 10),
        ({"weights": [3, 1]}, 5),
        ({"weights": [0, 1]}, 20),
        ({"limits": [100, None]}, 6),
        ({"limits": [None, -0.1]}, 14),
        ({"limits": [None, -0.1], "weights": [1, 9]}, 18),
    ],
)
def test_several_objectives_take_the_knee_or_weights_and_limits(trade_off, options, x):
    found = recommend(trade_off, **options)
    assert found.params == {"x": x}
    assert (found.value, found.error) == (tuple(trade_off.trials[found.number].values), (0, 0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": [1]}, "one entry for each objective"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"weights": [-1, 1]}, "weights must"),
        ({"limits": [math.nan, 1]}, "limits must"),
        ({"limits": [1, -0.01]}, "No feasible trial is within"),
    ],
)
def test_bad_weights_and_limits_are_refused(trade_off, options, words):
    with pytest.raises(ValueError, match=words):
        recommend(trade_off, **options)
