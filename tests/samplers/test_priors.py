"""Guesses, related studies, known constraints and costs: what the user tells a sampler."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import PartialFixedSampler, RandomSampler

from optuna_swarm import CLPSOBFGSSampler, report_cost, report_residuals
from optuna_swarm.samplers import internals, priors
from tests.samplers.support import (
    CENTRE,
    constrain,
    mixed,
    open_storage,
    phases,
    points,
    run,
    run_rounds,
    sphere,
    two_bowls,
    with_directions,
)


def stored_keys(study):
    return [key for key in internals.study_system_attrs(study) if key.startswith(priors.KEY)]


def earlier(objective, seed=0):
    return run(RandomSampler(seed), objective, 20)


def test_related_studies_best_settings_come_first(sampler_class):
    related = [earlier(mixed, seed) for seed in range(3)]
    before = [study.trials for study in related]
    study = run(sampler_class(seed=0, related=related), mixed, 5)
    assert [trial.params for trial in study.trials[:3]] == [s.best_params for s in related]
    assert len(set(points(study))) == 5
    assert [study.trials for study in related] == before


def test_a_related_space_need_only_overlap():
    def other(trial):
        far, near = trial.suggest_float("x0", -50, -20), trial.suggest_float("x1", 0, 1)
        return far + near + trial.suggest_int("gone", 0, 3)

    related = [earlier(other), optuna.create_study()]
    first = run(CLPSOBFGSSampler(seed=0, related=related), sphere, 1).trials[0].params
    assert first["x1"] == related[0].best_params["x1"]
    assert -5 <= first["x0"] <= 5


def test_workers_share_out_the_related_settings():
    related = [earlier(sphere, seed) for seed in range(3)]
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0, related=related))
    run_rounds(study, sphere, 4, 2)
    assert [trial.params for trial in study.trials[:3]] == [s.best_params for s in related]
    assert len(set(points(study))) == 8


def test_a_sampler_without_them_goes_on_in_the_same_way(tmp_path):
    told = {"related": [earlier(mixed, seed) for seed in range(3)], "guess": {"x": 0.5, "n": 2}}
    where = {"study_name": "s", "load_if_exists": True}
    address = f"{tmp_path}/study.log"
    run(CLPSOBFGSSampler(seed=1, **told), mixed, 2, storage=open_storage(address), **where)
    study = run(CLPSOBFGSSampler(seed=1), mixed, 14, storage=open_storage(address), **where)
    assert points(study) == points(run(CLPSOBFGSSampler(seed=1, **told), mixed, 16))


def test_priors_of_format_1_are_read_and_a_newer_format_is_refused():
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    parts = '{"guess": {"x0": 1.5}, "studies": ["a"], "sett', 'ings": [{"x1": 2.5}], '
    for i, part in enumerate([*parts, '"directions": ["minimize"]}']):
        internals.set_study_system_attr(study, f"optuna_swarm:priors:7:{i}", part)
    head = {"format": 1, "checksum": 7, "parts": 3}
    internals.set_study_system_attr(study, "optuna_swarm:priors", head)
    study.optimize(sphere, n_trials=2)
    assert (study.trials[0].params["x0"], study.trials[1].params["x1"]) == (1.5, 2.5)
    internals.set_study_system_attr(study, "optuna_swarm:priors", head | {"format": 2})
    study.sampler = CLPSOBFGSSampler(seed=0)
    with pytest.raises(ValueError, match="Upgrade"):
        study.optimize(sphere, n_trials=1)


def test_a_good_guess_helps_and_a_wrong_one_fades():
    def best(guess, n_trials):
        samplers = (CLPSOBFGSSampler(seed=seed, guess=guess) for seed in range(3))
        return np.median([run(sampler, sphere, n_trials).best_value for sampler in samplers])

    good, wrong = ({f"x{i}": 0.9 * sign * CENTRE[i] for i in range(4)} for sign in (1, -1))
    assert best(good, 10) < best(None, 10) / 2
    assert best(wrong, 45) < 0.01


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        ({"x": 6}, "not in the range"),
        ({"x": "one"}, "not in the range"),
        ({"kind": "c"}, "not one of"),
        ({"x": math.nan}, "finite number"),
    ],
)
def test_a_guess_out_of_range_is_refused_and_not_stored(guess, message):
    study = optuna.create_study()

    def start():
        study.sampler = CLPSOBFGSSampler(guess=guess)
        study.optimize(mixed, n_trials=3)

    with pytest.raises(ValueError, match=message):
        start()
    assert not stored_keys(study)


def test_a_guess_with_an_unknown_name_is_refused_and_not_stored():
    study = optuna.create_study(sampler=CLPSOBFGSSampler(guess={"y": 1}))
    with pytest.raises(ValueError, match=r"names \['y'\]"):
        study.optimize(sphere, n_trials=3)
    assert not stored_keys(study)
    with pytest.raises(ValueError, match=r"names \['y'\]"):
        CLPSOBFGSSampler(guess={"y": 1}, search_space={"x": FloatDistribution(0, 1)})


def test_bad_related_studies_are_refused_and_not_stored():
    upside_down = earlier(with_directions("maximize")(lambda trial: sphere(trial)))
    for other in (upside_down, earlier(two_bowls)):
        study = optuna.create_study(sampler=CLPSOBFGSSampler(related=[other]))
        with pytest.raises(ValueError, match="directions"):
            study.optimize(sphere, n_trials=1)
        assert not stored_keys(study)
    with pytest.raises(TypeError, match="list of Optuna studies"):
        CLPSOBFGSSampler(related=upside_down)


SHARES = {name: FloatDistribution(0, 1) for name in "abcd"}
WANTED = np.array([0.5, 0.4, 0.3, 0.2])  # The nearest that is allowed has 0.1 less of each.


def over_one(params):
    return [sum(params[name] for name in SHARES) - 1]


def misses(trial):
    return np.array([trial.suggest_float(name, 0, 1) for name in SHARES]) - WANTED


def blend(trial):
    return float(np.square(misses(trial)).sum())


def limited_blend(trial):
    value = blend(trial)
    constrain(trial, trial.params["a"] - 0.9)
    return value


def fitted_blend(trial):
    return report_residuals(trial, misses(trial))


def mixer(sampler_class=CLPSOBFGSSampler, **more):
    return sampler_class(seed=0, search_space=SHARES, known_constraints=over_one, **more)


def is_kept(study):
    return all(over_one(trial.params)[0] <= 0 for trial in study.trials)


def test_no_trial_breaks_a_known_constraint(make):
    study = optuna.create_study(sampler=mixer(make))
    run_rounds(study, blend, 5, 10)
    assert is_kept(study)
    assert len(set(points(study))) == 50


@pytest.mark.parametrize("objective", [blend, limited_blend, fitted_blend])
def test_searches_slide_along_a_known_constraint(objective):
    study = run(mixer(), objective, 80)
    assert is_kept(study)
    assert "probe" in phases(study)
    assert study.best_value == pytest.approx(0.04, rel=1e-3)


def test_known_constraints_hold_with_fixed_parameters_guesses_and_choices():
    space = SHARES | {"n": IntDistribution(1, 9), "kind": CategoricalDistribution(["s", "l"])}

    def limits(params):
        return [*over_one(params), params["n"] - (3 if params["kind"] == "s" else 7)]

    def objective(trial):
        trial.suggest_categorical("kind", ["s", "l"])
        return blend(trial) - trial.suggest_int("n", 1, 9)

    sampler = CLPSOBFGSSampler(seed=0, search_space=space, known_constraints=limits, guess={"n": 9})
    study = run(sampler, objective, 20)
    study.sampler = PartialFixedSampler({"a": 0.95}, sampler)
    study.optimize(objective, n_trials=10)
    assert max(max(limits(trial.params)) for trial in study.trials) <= 0
    assert study.best_params["n"] == 7


def test_an_enqueued_trial_that_breaks_them_is_not_run():
    study = optuna.create_study(sampler=mixer())
    study.enqueue_trial(dict.fromkeys(SHARES, 0.5))
    with pytest.raises(ValueError, match="breaks known_constraints"):
        study.optimize(pytest.fail, n_trials=1)


@pytest.mark.parametrize(
    ("space", "function", "message"),
    [
        (None, over_one, "needs search_space"),
        (SHARES, lambda params: [params["a"] + 1], "No setting"),
        (SHARES, lambda params: [params["e"]], "asks for 'e'"),
    ],
)
def test_bad_known_constraints_are_refused_at_once(space, function, message):
    with pytest.raises(ValueError, match=message):
        CLPSOBFGSSampler(search_space=space, known_constraints=function)


def priced(trial):
    """The size hardly matters to the value, and makes the cost."""
    size = trial.suggest_float("size", 1, 1000, log=True)
    report_cost(trial, size)
    return sphere(trial, 3) + 0.3 / size**0.3


def test_a_cost_aware_search_spends_less_and_the_default_ignores_costs():
    def spent(cost_aware):
        samplers = (CLPSOBFGSSampler(seed=seed, cost_aware=cost_aware) for seed in range(3))
        return sum(t.params["size"] for s in samplers for t in run(s, priced, 20).trials[6:])

    def unpriced(trial):
        return 0.3 / trial.suggest_float("size", 1, 1000, log=True) ** 0.3 + sphere(trial, 3)

    assert spent(True) < spent(False) / 2
    first, second = (run(CLPSOBFGSSampler(seed=0), each, 12) for each in (priced, unpriced))
    assert points(first) == points(second)


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_cost_aware_study_begins_near_the_middle_with_any_choice(is_declared):
    space = {"size": FloatDistribution(1, 1e4, log=True), "kind": CategoricalDistribution("abc")}
    options = {"cost_aware": True, "search_space": space if is_declared else None}
    firsts = [
        optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed, **options)).ask(space).params
        for seed in range(12)
    ]
    assert all(50 < first["size"] < 200 for first in firsts)
    assert {first["kind"] for first in firsts} == set("abc")
