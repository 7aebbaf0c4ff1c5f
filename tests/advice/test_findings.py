import math

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler, TPESampler

from optuna_swarm import CLPSOBFGSSampler, StopWhenDone, advise, recommend
from tests.advice.support import bowl, constrained, rerun, run, with_noise


def said(study):
    return {(advice.kind, advice.parameter): advice.text for advice in advise(study)}


@pytest.mark.parametrize("sampler", [RandomSampler, TPESampler, CLPSOBFGSSampler])
@pytest.mark.parametrize("n_trials", [0, 5, 30])
def test_a_sound_study_gets_no_advice(sampler, n_trials):
    assert advise(run(bowl, n_trials, sampler(seed=0))) == []


@pytest.mark.parametrize("sampler", [TPESampler, CLPSOBFGSSampler])
@pytest.mark.parametrize(("sign", "direction"), [(1, "minimize"), (-1, "maximize")])
def test_a_range_that_is_too_narrow_and_a_parameter_without_effect(sampler, sign, direction):
    def objective(trial):
        trial.suggest_float("unused", 0, 1)
        rate, x = trial.suggest_float("rate", 1e-4, 0.1, log=True), trial.suggest_float("x", -2, 2)
        return sign * (math.log10(rate) ** 2 + x**2)

    found = said(run(objective, 38, sampler(seed=0), direction=direction))
    assert set(found) == {("edge", "rate"), ("no_effect", "unused")}
    assert "upper end" in found["edge", "rate"]
    assert "past 0.1," in found["edge", "rate"]


def test_a_parameter_that_serves_a_constraint_or_another_objective_has_an_effect():
    def objective(trial):
        trial.suggest_float("z", 0, 1)
        return bowl(trial)

    assert ("no_effect", "z") in said(run(objective, 35))
    assert not said(run(objective, 35, constrained(lambda params: params["z"] - 0.5)))
    assert not said(run(lambda t: (objective(t), t.params["z"]), 35, directions=["minimize"] * 2))


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: math.nan, lambda: math.inf, lambda: 1e9])
def test_a_region_of_failures_is_named(fail):
    study = run(lambda trial: bowl(trial) if trial.suggest_float("x", -2, 2) < 1 else fail(), 35)
    failed = [trial.params["x"] for trial in study.trials if trial.params["x"] >= 1]
    text = said(study)["failures", "x"]
    assert f"where x >= {min(failed):.4g}: {len(failed)} of {len(failed)} gave" in text


def test_failures_of_a_choice_together_with_a_number():
    def objective(trial):
        value, solver = bowl(trial), trial.suggest_categorical("solver", ["a", "b"])
        return math.nan if solver == "b" and trial.params["y"] < 0 else value

    (text,) = (text for (kind, _), text in said(run(objective, 90)).items() if kind == "failures")
    assert "solver = 'b'" in text
    assert "y <= -0.0" in text


@pytest.mark.parametrize("seed", range(4))
def test_crashes_that_strike_anywhere_and_pruned_trials_are_blamed_on_nothing(seed):
    def objective(trial):
        value = bowl(trial)
        if trial.params["x"] < -1:
            raise optuna.TrialPruned
        return math.nan if rng.random() < 0.4 else value

    rng = np.random.default_rng(seed)
    assert not said(run(objective, 50, RandomSampler(seed)))


def test_leaders_within_the_noise_are_named_only_once_it_is_measured():
    objective = with_noise(bowl, 0.5)
    study = run(objective, 39, TPESampler(seed=0))
    assert said(study).keys() == {("repeat", None)}
    assert f"Run trial {study.best_trial.number} again" in said(study)["repeat", None]
    found = said(rerun(study, objective, 2))
    assert found.keys() == {("noise", None)}
    assert recommend(study).text in found["noise", None]


def test_an_idle_parameter_is_found_under_mild_noise_and_fixed_where_recommended():
    def objective(trial):
        trial.suggest_categorical("idle", [0, 1])
        return bowl(trial)

    study = run(with_noise(objective, 0.05), 45, CLPSOBFGSSampler(seed=0))
    found = {name: text for (kind, name), text in said(study).items() if kind == "no_effect"}
    assert found.keys() == {"idle"}
    assert found["idle"].endswith(f"fix it at {recommend(study).params['idle']}.")


def test_a_parameter_that_matters_only_at_the_best_setting_has_an_effect():
    def objective(trial):
        value, z = bowl(trial), trial.suggest_categorical("z", [0, 1])
        return value + 0.1 + 0.08 * z * (value < 1e-3)

    study = run(objective, 30)
    assert ("no_effect", "z") in said(study)
    for z in (0, 1):
        study.enqueue_trial({"x": 0.5, "y": 0.0, "z": z})
    study.optimize(objective, n_trials=2)
    assert ("no_effect", "z") not in said(study)


@pytest.mark.parametrize(
    ("sampler", "change"),
    [
        (CLPSOBFGSSampler, lambda trial: -0.03 * trial.number * trial.params["x"]),
        (CLPSOBFGSSampler, lambda trial: 1.0 * (trial.number > 35)),
        (RandomSampler, lambda trial: 0.02 * trial.number),
    ],
    ids=["the optimum moves", "a jump after the repeat", "the level rises"],
)
def test_an_objective_that_drifts_is_named_and_is_neither_done_nor_exact(sampler, change):
    study = optuna.create_study(sampler=sampler(seed=0))
    study.optimize(lambda trial: bowl(trial) + change(trial), 62, callbacks=[StopWhenDone()])
    assert len(study.trials) == 62
    assert said(study).keys() == {("drift", None)}
    assert recommend(study).noise != "exact"


@pytest.mark.parametrize("seed", range(3))
def test_a_search_beside_a_cliff_is_no_drift(seed):
    def objective(trial):
        return bowl(trial) + (trial.params["x"] + trial.params["y"] > 0.3)

    assert ("drift", None) not in said(run(objective, 70, CLPSOBFGSSampler(seed=seed)))


def test_a_search_that_closes_in_on_a_cusp_is_no_drift():
    study = run(lambda trial: bowl(trial) ** 0.25, 60, CLPSOBFGSSampler(seed=0))
    assert ("drift", None) not in said(study)
    assert recommend(study).noise == "exact"


@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_callback_stops_a_study_that_is_done_and_the_advice_agrees(noise):
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0), direction="maximize")
    study.optimize(with_noise(lambda t: 5 - bowl(t), noise), 300, callbacks=[StopWhenDone()])
    assert 60 <= len(study.trials) <= 100
    assert ("done", None) in said(study)


def test_the_callback_lets_a_study_go_on_while_it_gains_or_has_nothing_feasible():
    def gaining(trial):
        return trial.suggest_float("x", 0, 100)

    study = optuna.create_study()
    for x in range(70, 0, -1):
        study.enqueue_trial({"x": x})
    study.optimize(gaining, 70, callbacks=[StopWhenDone()])
    hopeless = optuna.create_study(sampler=constrained(lambda params: 1))
    hopeless.optimize(bowl, 70, callbacks=[StopWhenDone()])
    assert len(study.trials) == len(hopeless.trials) == 70


def flat(trial, high=1):
    return max(trial.suggest_float("x", 0, high), 0.5)


@pytest.mark.parametrize(
    ("objective", "sampler", "more"),
    [
        (flat, None, 1),
        (lambda trial: flat(trial, high=2), None, 61),
        (lambda trial: flat(trial) + 0 * trial.suggest_int("n", 0, 9), None, 61),
        (flat, RandomSampler(0), 61),
    ],
    ids=["unchanged", "a wider range", "a new parameter", "another sampler"],
)
def test_only_trials_under_todays_ranges_and_sampler_count(objective, sampler, more):
    study = run(flat, 60, CLPSOBFGSSampler(seed=0))
    study.sampler = sampler or study.sampler
    study.optimize(objective, 100, callbacks=[StopWhenDone()])
    assert len(study.trials) == 60 + more


def test_a_stall_under_another_sampler_is_not_held_against_ours():
    study = run(flat, 60)
    assert ("done", None) in said(study)
    study.enqueue_trial({"x": 0.9})
    study.sampler = CLPSOBFGSSampler(seed=0)
    study.optimize(flat, 5, callbacks=[StopWhenDone()])
    assert (len(study.trials), ("done", None) in said(study)) == (65, False)


def test_the_callback_waits_for_min_trials_and_takes_several_objectives():
    study = optuna.create_study(sampler=RandomSampler(0), directions=["minimize"] * 2)
    callbacks = [StopWhenDone(min_trials=75)]
    study.optimize(lambda t: (n := t.suggest_int("n", 0, 4), -n), 200, callbacks=callbacks)
    assert len(study.trials) == 75


@pytest.mark.parametrize("options", [{"tolerance": 0}, {"tolerance": math.nan}, {"min_trials": -1}])
def test_bad_settings_of_the_callback_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        StopWhenDone(**options)
