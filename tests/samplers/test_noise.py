"""The default sampler finds out whether an objective is noisy, unless it is told."""

import math

import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler, recommend, report_standard_error
from optuna_swarm.samplers.reports.error import read_errors
from tests.samplers.support import (
    mixed,
    phases,
    points,
    run,
    run_rounds,
    sphere,
    suggest,
    two_bowls,
)


def stepped(trial):
    return sum((trial.suggest_float(n, 0, 3, step=0.1) - 1.3) ** 2 for n in "abc")


def with_noise(objective, deviation):
    return lambda t: objective(t) + np.random.default_rng(t.number).normal(0, deviation)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("objective", [sphere, stepped, mixed])
def test_an_exact_objective_costs_one_repeat_of_a_good_setting(objective, batch):
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    run_rounds(study, objective, batch, 30 // batch)
    place = phases(study).index("repeat")
    assert len(set(points(study))) == 29
    assert study.trials[place].value == min(t.value for t in study.trials[: place - place % batch])
    assert recommend(study).noise == "exact"


def test_a_grid_that_a_study_could_exhaust_costs_none():
    def grid(trial):
        return trial.suggest_int("a", 1, 6) ** 2 - trial.suggest_categorical("b", [1, 2, 4, 8, 9])

    assert len(set(points(run(CLPSOBFGSSampler(seed=0), grid, 30)))) == 30


def test_under_noise_the_leaders_are_confirmed():
    study = run(CLPSOBFGSSampler(seed=0), with_noise(stepped, 0.2), 70)
    repeats = [t for t, phase in zip(study.trials, phases(study), strict=True) if phase == "repeat"]
    truths = [stepped(optuna.trial.FixedTrial(trial.params)) for trial in repeats]
    assert 3 <= len(repeats) <= 20
    assert np.median(truths) < 0.3
    assert recommend(study).noise == "noisy"


@pytest.mark.parametrize(("error", "kind"), [(0, "exact"), (1e-4, "noisy")])
def test_a_reported_error_costs_no_repeat(error, kind):
    def objective(trial):
        report_standard_error(trial, error)
        return with_noise(stepped, error)(trial)

    study = run(CLPSOBFGSSampler(seed=0), objective, 25)
    assert len(set(points(study))) == 25
    assert recommend(study).noise == kind


def test_the_model_weighs_each_trial_by_its_error():
    def miss(seed, is_told):
        def objective(trial):
            x, rng = suggest(trial, 2), np.random.default_rng([seed, trial.number])
            error = 15.0 if trial.number % 2 else 0.05
            if is_told:
                report_standard_error(trial, error)
            return float(np.square(x - 1).sum() + error * rng.normal())

        late = run(CLPSOBFGSSampler(seed=seed), objective, 35).trials[20:]
        return np.median([math.dist(trial.params.values(), (1, 1)) for trial in late])

    told, untold = (np.mean([miss(s, is_told) for s in range(4)]) for is_told in (True, False))
    assert told < 0.8 * untold


def test_errors_are_stored_under_any_sampler_and_for_each_objective():
    def objective(trial):
        report_standard_error(trial, np.array([0.5, 2]) if trial.number else 0)
        return two_bowls(trial)

    objective.directions = two_bowls.directions
    study = run(optuna.samplers.TPESampler(seed=0), objective, 2)
    assert [read_errors(trial) for trial in study.trials] == [(0, 0), (0.5, 2)]
    report_standard_error(optuna.trial.FixedTrial({}), 0.1)


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (-1, ValueError, "not negative"),
        (math.nan, ValueError, "finite"),
        ([], ValueError, "finite"),
        ([1, 2], ValueError, "one standard error for each"),
        ("small", TypeError, "standard error"),
    ],
)
def test_a_bad_error_is_refused(error, raised, message):
    with pytest.raises(raised, match=message):
        report_standard_error(optuna.create_study().ask(), error)


def test_two_workers_that_ask_at_once_make_one_repeat():
    storage = optuna.storages.InMemoryStorage()
    first = run(CLPSOBFGSSampler(seed=0), stepped, 14, storage=storage, study_name="shared")
    second = optuna.load_study(
        study_name="shared", storage=storage, sampler=CLPSOBFGSSampler(seed=0)
    )
    slow, fast = first.ask(), second.ask()
    frozen = first.get_trials(deepcopy=False)[slow.number]
    space = first.sampler.infer_relative_search_space(first, frozen)  # reads the study
    second.tell(fast, stepped(fast))
    first.sampler.sample_relative(first, frozen, space)
    assert phases(first)[14:] == ["model", "repeat"]
