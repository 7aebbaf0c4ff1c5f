"""Trials that fail, are pruned, never finish, break constraints or come from elsewhere."""

import functools
import math

import numpy as np
import optuna
import pytest
from optuna.samplers import PartialFixedSampler, RandomSampler
from optuna.trial import TrialState

from optuna_swarm import CLPSOBFGSSampler, CLPSOSampler, local_optima
from optuna_swarm.samplers import search_trace
from tests.samplers.support import (
    CENTRE,
    distinct,
    median_best,
    needs_constraints,
    phases,
    points,
    reaches,
    run,
    sphere,
    suggest,
)

N_TRIALS = 320  # random search reaches about 3.5
FEW_TRIALS = 96  # in which the default must do as well


@functools.cache
def limit(sampler_class):
    if sampler_class is CLPSOSampler:
        return 3 * median_best(sampler_class, sphere, N_TRIALS, seeds=5)
    return 1.0


def some_fail(study, rng, n_trials):
    def objective(trial):
        value = sphere(trial)
        return math.nan if rng.random() < 0.2 else value

    study.optimize(objective, n_trials=n_trials)


def half_of_the_box_fails(study, rng, n_trials):
    def objective(trial):
        value = sphere(trial)
        if trial.params["x0"] < 0:
            raise ArithmeticError
        return value

    study.optimize(objective, n_trials=n_trials, catch=ArithmeticError)


def told_shuffled(study, rng, n_trials):
    for _ in range(n_trials // 32):
        trials = [study.ask() for _ in range(32)]
        values = [sphere(trial) for trial in trials]
        for i in rng.permutation(32):
            study.tell(trials[i], values[i])


def one_never_finishes(study, rng, n_trials):
    before = int(rng.integers(5, 30))
    study.optimize(sphere, n_trials=before)
    sphere(study.ask())
    study.optimize(sphere, n_trials=n_trials - before - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "disturbance", [some_fail, half_of_the_box_fails, told_shuffled, one_never_finishes]
)
def test_the_search_goes_on(sampler_class, disturbance):
    best, n_trials = [], FEW_TRIALS if sampler_class is CLPSOBFGSSampler else N_TRIALS
    for seed in range(5):
        study = optuna.create_study(sampler=sampler_class(seed=seed))
        disturbance(study, np.random.default_rng(seed), n_trials)
        assert distinct(study) == n_trials
        best.append(study.best_value)
    assert np.median(best) < limit(sampler_class)


@pytest.mark.parametrize("bad", [math.inf, 1e308, math.nan])
def test_extreme_values_are_just_bad(sampler_class, bad):
    def objective(trial):
        value = sphere(trial, 2)
        return bad if trial.params["x1"] > 0 else value

    assert reaches(0.1, sampler_class, objective, 120)


def test_a_study_in_which_everything_fails_keeps_exploring(make):
    study = run(make(seed=0), lambda trial: sphere(trial) * math.nan, 40)
    assert len(set(points(study))) == 40


def test_a_constant_objective_keeps_exploring(make):
    study = run(make(seed=0), lambda trial: sphere(trial, 2) * 0, 150)
    assert distinct(study) == 150
    assert len(local_optima(study)) == 1


@pytest.mark.parametrize(
    "pruner",
    [optuna.pruners.MedianPruner(), optuna.pruners.HyperbandPruner(max_resource=9)],
    ids=["median", "hyperband"],
)
def test_pruning(sampler_class, pruner):
    def objective(trial):
        value = sphere(trial, 3)
        for step in range(9):
            trial.report(value - 100 + step, step)  # looks far better than any final value
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = run(sampler_class(seed=0), objective, 150, pruner=pruner, study_name="pruned")
    assert study.get_trials(deepcopy=False, states=[TrialState.PRUNED])
    assert distinct(study) == 150
    assert study.best_value < (1 if sampler_class is CLPSOSampler else 0.1)
    assert local_optima(study)[0].value == study.best_value


def test_retried_trials_do_not_pose_as_the_originals(sampler_class):
    retry = optuna.storages.RetryHeartbeatStaleTrialCallback(max_retry=1)
    study = optuna.create_study(sampler=sampler_class(seed=0))
    for number in range(150):
        trial = study.ask()
        if number % 7 < 6:
            study.tell(trial, sphere(trial, 2))
        else:
            suggest(trial, 1 + number % 2)  # every other one dies between two suggestions
            retry(study, study.tell(trial, state=TrialState.FAIL))
    assert {step.phase for step in search_trace(study)[14::14]} == {"external"}
    assert set(phases(study)[14::14]) == {"external"}
    assert study.best_value < 0.1


def test_a_fixed_parameter_leaves_the_others_to_be_optimised(sampler_class):
    study = run(sampler_class(seed=0), lambda trial: sphere(trial, 3), 25)
    study.sampler = PartialFixedSampler({"x0": CENTRE[0] + 0.5}, study.sampler)
    study.optimize(lambda trial: sphere(trial, 3), n_trials=200)
    best = min(trial.value for trial in study.trials[25:])
    assert 0.25 - 1e-9 <= best < (0.5 if sampler_class is CLPSOSampler else 0.3)


def test_partly_enqueued_trials_do_not_derail_a_search(sampler_class):
    study = optuna.create_study(sampler=sampler_class(seed=0))
    for number in range(150):
        if number % 5 == 4:
            study.enqueue_trial({"x0": -4.0})
        study.optimize(lambda trial: sphere(trial, 2), n_trials=1)
    assert study.best_value < (1e-10 if sampler_class is CLPSOBFGSSampler else 0.2)


def _constrained(trial):
    x = suggest(trial, 2)
    trial.set_constraint("line", 3 - x.sum())
    return float(x @ x)


@needs_constraints
def test_the_best_feasible_point_is_sought(sampler_class):
    studies = [run(sampler_class(seed=seed), _constrained, 200) for seed in range(3)]
    worst = 5.5 if sampler_class is CLPSOSampler else 4.7
    assert 4.5 <= np.median([study.best_value for study in studies]) < worst
    for study in studies:
        optima = local_optima(study)
        assert optima[0].trial_number == study.best_trial.number
        assert all(sum(optimum.params.values()) >= 3 for optimum in optima)


@needs_constraints
def test_the_least_violation_leads_to_a_small_feasible_region(sampler_class):
    def objective(trial):
        trial.set_constraint("ball", sphere(trial, 3) - 0.5)
        return -sphere(trial, 3)

    assert local_optima(run(sampler_class(seed=0), objective, 250))[0].value >= -0.5


def test_another_samplers_trials_warm_start_the_swarm(sampler_class):
    late = []
    for seed in range(3):
        study = run(RandomSampler(seed), sphere, 300)
        study.sampler = sampler_class(seed=seed)
        study.optimize(sphere, n_trials=8)
        late += [trial.value for trial in study.trials[300:]]
    assert np.median(late) < 0.6 * np.median([trial.value for trial in study.trials[:300]])


@pytest.mark.parametrize("constructor", [CLPSOBFGSSampler, CLPSOBFGSSampler.paper])
@pytest.mark.parametrize("position", [0, 70])
def test_the_local_search_begins_at_a_good_enqueued_point(constructor, position):
    def objective(trial):  # a narrow well that the swarm will not find
        x = suggest(trial, 3)
        return float(min(x @ x, 1e4 * ((x - 4) ** 2).sum() - 50))

    study = run(constructor(seed=0), objective, position)
    study.enqueue_trial({"x0": 4.02, "x1": 3.99, "x2": 4.03})
    study.optimize(objective, n_trials=70)
    assert position in {step.search for step in search_trace(study)}
    assert study.best_value == pytest.approx(-50, abs=1e-2)


def test_added_trials_count_even_with_copied_records(sampler_class):
    earlier = run(sampler_class(seed=0), sphere, 100)
    study = optuna.create_study(sampler=sampler_class(seed=1))
    study.add_trials(earlier.trials[40:])
    study.optimize(sphere, n_trials=100)
    assert study.best_value < earlier.best_value or study.best_value < 1e-15
    assert None not in phases(study)[60:]
