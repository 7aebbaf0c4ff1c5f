"""The default sampler keeps its lead when trials go wrong."""

import math

import numpy as np
import optuna
import pytest
from optuna.samplers import PartialFixedSampler
from optuna.trial import TrialState

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.algorithms.gp import targets
from tests.samplers.support import CENTRE, constrain, points, run, sphere, suggest


def tuning(trial, most=12):
    """Is 0 at best, and about 5 at a typical point. TPE reaches about 0.3 in 40 trials."""
    rate = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True))
    drop, layers = trial.suggest_float("drop", 0, 0.8), trial.suggest_int("layers", 1, most)
    is_wrong = trial.suggest_categorical("unit", ["relu", "tanh", "gelu"]) != "gelu"
    return (rate + 3.4) ** 2 + 8 * (drop - 0.2) ** 2 + 0.1 * (layers - 9) ** 2 + is_wrong


def studies(objective, n_trials, **arguments):
    return [run(CLPSOBFGSSampler(seed=s), objective, n_trials, **arguments) for s in range(3)]


def median_best(studies):
    return np.median([study.best_value for study in studies])


@pytest.mark.parametrize("failures", [30, 900])
def test_an_outage_uses_up_nothing(failures):
    def objective(trial):
        return math.nan if trial.number < failures else tuning(trial)

    assert median_best(studies(objective, failures + 30)) < 0.05


@pytest.mark.parametrize("returned", [math.nan, 1e9, math.inf, "blown up"])
@pytest.mark.parametrize("where", ["anywhere", "region"])
def test_crashes_do_not_flatten_the_model(returned, where):
    def objective(trial):
        value, rng = tuning(trial), np.random.default_rng(trial.number)
        if (rng.random() > 0.3) if where == "anywhere" else trial.params["rate"] < 0.01:
            return value
        return 10 ** rng.uniform(3, 12) if returned == "blown up" else returned

    found = studies(objective, 40)
    assert median_best(found) < 0.05
    if where == "region":
        assert np.mean([t.params["rate"] >= 0.01 for s in found for t in s.trials[15:]]) < 0.15


def test_a_small_region_that_works_is_found_about_as_soon_as_by_chance():
    def first_working(seed):
        study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
        while (suggest(trial := study.ask(), 2) < 2.5).any():
            study.tell(trial, state=TrialState.FAIL)
        return trial.number

    assert np.mean([first_working(seed) for seed in range(20)]) < 24  # by chance, 15


def test_trials_outside_a_narrowed_range_are_no_failures_at_its_end():
    bests = []
    for study in studies(tuning, 25):
        study.optimize(lambda trial: tuning(trial, most=5), n_trials=15)
        bests.append(min(trial.value for trial in study.trials[25:]))
    assert max(bests) < 1.6 + 0.1


@pytest.mark.filterwarnings("ignore:Fixed parameter")
@pytest.mark.parametrize("held", [-2.0, 7.0])
def test_a_parameter_that_is_fixed_midway(held):
    for study in studies(lambda trial: sphere(trial, 3), 25):
        study.sampler = PartialFixedSampler({"x0": held}, study.sampler)
        study.optimize(lambda trial: sphere(trial, 3), n_trials=25)
        assert min(t.value for t in study.trials[25:]) < (held - CENTRE[0]) ** 2 + 0.01


@pytest.mark.parametrize("prunes", [True, False])
def test_constraints_count_whatever_the_trials_state(prunes):
    def objective(trial):
        constrain(trial, excess := sphere(trial, 4) - 2)
        if excess > 0 and prunes:
            raise optuna.TrialPruned
        return math.inf if excess > 0 else trial.params["x0"]

    study = run(CLPSOBFGSSampler(seed=0), objective, 50)
    assert sum(t.value is not None and t.value < math.inf for t in study.trials) >= 10


@pytest.mark.filterwarnings("ignore:WilcoxonPruner")
def test_scores_of_shuffled_instances_are_no_learning_curve():
    def objective(trial):
        value, order = tuning(trial), np.random.default_rng(trial.number).permutation(12)
        for done, instance in enumerate(order.tolist(), 1):
            trial.report(value + 10 * (instance - 5.5), instance)
            if done == 6 and trial.should_prune():
                raise optuna.TrialPruned
        return value

    found = studies(objective, 40, pruner=optuna.pruners.WilcoxonPruner())
    assert sum(trial.state == TrialState.PRUNED for trial in found[0].trials) > 10
    assert median_best(found) < 0.1


@pytest.mark.parametrize(
    "pruner",
    [optuna.pruners.SuccessiveHalvingPruner(), optuna.pruners.HyperbandPruner(max_resource=9)],
    ids=["halving", "hyperband"],
)
def test_a_pruned_trial_says_where_it_was_heading(pruner):
    def objective(trial):
        value = tuning(trial)
        for step in range(1, 10):
            trial.report(value + 9 / step - 1, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    assert median_best(studies(objective, 40, pruner=pruner, study_name="s")) < 0.05


def test_pruned_repeats_of_the_best_run_drive_the_search_off_its_plateau(monkeypatch):
    def objective(trial):
        value = float(np.square(np.round(suggest(trial, 4) / 3) - 1).sum())
        trial.report(value + 1, 0)
        if any(value >= earlier.value for earlier in trial.study.best_trials):
            raise optuna.TrialPruned
        trial.report(value, 1)
        return value

    def share_on_plateau():
        late = [t for study in studies(objective, 45) for t in study.trials[25:]]
        return np.mean([t.intermediate_values[0] == 1 for t in late])

    share = share_on_plateau()
    monkeypatch.setattr(targets, "behind_best", lambda values, pruned, best: values)
    assert share < min(0.8 * share_on_plateau(), 0.5)


def test_a_lab_that_rounds_is_not_asked_for_the_same_run_again():
    study, runs = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0)), []
    for _ in range(35):
        runs.append(tuple(np.round(2 * suggest(trial := study.ask(), 3)) / 2))
        study.tell(trial, state=TrialState.FAIL)
        params = dict(zip(trial.params, runs[-1], strict=True))
        value = sphere(optuna.trial.FixedTrial(params), 3)
        made = optuna.create_trial(params=params, distributions=trial.distributions, value=value)
        study.add_trial(made)
    assert len(set(runs)) >= 31
    assert study.best_value < 0.3


def test_a_first_batch_repeats_nothing(sampler_class):
    study = optuna.create_study(sampler=sampler_class(seed=0))
    for _ in range(20):
        trial = study.ask()
        trial.suggest_int("n", 1, 6), trial.suggest_categorical("kind", list("abcd"))
    assert len(set(points(study))) == 20


def test_fifty_choices_are_explored():
    def objective(trial):
        return sphere(trial, 2) / 20 + (17 * trial.suggest_categorical("kind", range(50))) % 50 / 50

    study = run(CLPSOBFGSSampler(seed=0), objective, 70)
    assert len({trial.params["kind"] for trial in study.trials}) >= 25
