"""Guesses, related studies, known constraints and costs: what the user tells a sampler."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import PartialFixedSampler, RandomSampler

from optuna_swarm import (
    CLPSOBFGSSampler,
    PSOSampler,
    local_optima,
    recommend,
    report_cost,
    report_residuals,
)
from optuna_swarm.samplers import internals, priors
from tests.samplers.support import (
    CENTRE,
    constrain,
    distinct,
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


class Layer:
    def __init__(self, width):
        self.width = width

    def __eq__(self, other):
        return vars(self) == getattr(other, "__dict__", None)


def plain_choices():
    return [(8,), (8, (4, 2)), math.inf, -math.inf, float("nan"), None, "inf", {1: (2,)}]


def object_choices():
    return [min, max, int, Layer(1), Layer(2), sphere, frozenset([1])]


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.parametrize(
    ("choices", "is_stored"),
    [(plain_choices, False), (plain_choices, True), (object_choices, False)],
)
def test_any_choice_can_be_guessed_or_related(tmp_path, choices, is_stored):
    storage = open_storage(f"sqlite:///{tmp_path}/s.db") if is_stored else None
    count = len(choices())

    def objective(trial, shift=0):
        """Parameter i is best at choice i + shift."""
        picked = [trial.suggest_categorical(f"c{i}", choices()) for i in range(count)]
        places = [CategoricalDistribution(choices()).to_internal_repr(each) for each in picked]
        return sum(place != (i + shift) % count for i, place in enumerate(places))

    def best(shift):
        return {f"c{i}": choices()[(i + shift) % count] for i in range(count)}

    related = optuna.create_study(storage=storage)
    space = dict.fromkeys(best(0), CategoricalDistribution(choices()))
    related.add_trial(optuna.create_trial(params=best(0), distributions=space, value=0))
    sampler = CLPSOBFGSSampler(seed=0, guess=best(1), related=[related])
    study = run(sampler, lambda trial: objective(trial, 1), 1, storage=storage)
    study.sampler = CLPSOBFGSSampler(seed=0)
    study.optimize(objective, n_trials=2)
    assert [trial.value == 0 for trial in study.trials] == [True, True, False]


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


@pytest.mark.parametrize("space", [None, {"x0": FloatDistribution(-5, 5)}])
def test_a_guess_with_an_unknown_name_is_refused_and_not_stored(space):
    study = optuna.create_study(sampler=CLPSOBFGSSampler(guess={"y": 1}, search_space=space))
    with pytest.raises(ValueError, match=r"names \['y'\]"):
        study.optimize(sphere, n_trials=3)
    assert not stored_keys(study)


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
    assert distinct(study) == 50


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


def states(study):
    return [trial.state.name for trial in study.trials]


@pytest.mark.parametrize("pruner", [None, optuna.pruners.HyperbandPruner(1, 9)])
@pytest.mark.parametrize(
    ("enqueued", "fixed"),
    [(dict.fromkeys(SHARES, 0.5), {}), ({"a": 0.6, "b": 0.6}, {}), ({"a": 0.6}, {"b": 0.6})],
)
def test_an_enqueued_trial_that_breaks_them_is_not_run(pruner, enqueued, fixed):
    study = optuna.create_study(sampler=PartialFixedSampler(fixed, mixer()), pruner=pruner)
    trial = study.ask(SHARES)
    trial.report(1.0, 1)
    trial.should_prune()
    study.tell(trial, 1.0)
    study.enqueue_trial(enqueued)
    with pytest.raises(ValueError, match="breaks known_constraints"):
        study.ask()
    assert states(study) == ["COMPLETE", "FAIL"]


def test_an_enqueued_value_counts_over_a_fixed_one():
    study = optuna.create_study(sampler=PartialFixedSampler({"a": 0.0}, mixer()))
    for _ in range(5):
        study.enqueue_trial({"a": 0.95})
    study.optimize(blend, n_trials=5)
    assert is_kept(study)


@pytest.mark.parametrize("address", [None, "sqlite:///{}/s.db", "{}/s.log"])
def test_a_sampler_without_them_is_refused_and_the_queue_is_kept(tmp_path, address):
    storage = open_storage(address.format(tmp_path)) if address else None
    forgetful = PSOSampler(seed=0)
    study = run(forgetful, blend, 3, storage=storage)
    study.sampler = mixer()
    study.optimize(blend, n_trials=1)
    for study.sampler in (forgetful, CLPSOBFGSSampler(search_space=SHARES)):
        with pytest.raises(ValueError, match="was run with known_constraints"):
            study.optimize(pytest.fail, n_trials=1)
    study.enqueue_trial({"a": 0.9})
    with pytest.raises(ValueError, match="was run with known_constraints"):
        study.ask()
    assert states(study)[4:] == ["FAIL", "FAIL", "WAITING"]
    assert recommend(study).params in [trial.params for trial in study.trials]
    assert len(local_optima(study)) <= 1
    study.sampler = PSOSampler(search_space=SHARES, known_constraints=lambda params: [])
    study.optimize(blend, n_trials=2)
    assert states(study)[6:] == ["COMPLETE", "COMPLETE"]
    assert study.trials[6].params["a"] == 0.9


@pytest.mark.parametrize(("version", "message"), [(1, "was run with known"), (2, "Upgrade")])
def test_a_mark_of_format_1_is_read_and_a_newer_format_is_refused(version, message):
    study = optuna.create_study(sampler=PSOSampler())
    internals.set_study_system_attr(study, "optuna_swarm:known_constraints", {"format": version})
    with pytest.raises(ValueError, match=message):
        study.ask()
    assert states(study) == ["FAIL"]


@pytest.mark.parametrize(
    "result", [True, np.False_, None, [-1.0, False], (None,), np.zeros(2, bool), [[np.False_]]]
)
def test_truth_values_are_refused(result):
    with pytest.raises(TypeError, match="not True, False or None"):
        CLPSOBFGSSampler(search_space=SHARES, known_constraints=lambda params: result)


def test_suggestions_beside_them_may_be_barred_or_undeclared_and_resume_exactly(sampler_class):
    def objective(trial):
        return blend(trial) + trial.suggest_int("n", 0, 99)

    related = [optuna.create_study() for _ in range(3)]
    for other, share in zip(related, (0.9, 0.1, 0.8), strict=True):
        other.enqueue_trial({"a": share, "b": share})
        other.optimize(lambda t: sum(t.suggest_float(n, 0, 1) for n in "ab"), n_trials=1)
    told = {"related": related, "guess": {"n": 42}}
    whole, parts = (run(mixer(sampler_class, **told), objective, n) for n in (5, 1))
    for _ in range(4):
        parts.sampler = mixer(sampler_class)
        parts.optimize(objective, n_trials=1)
    assert points(parts) == points(whole)
    assert (whole.trials[0].params["n"], whole.trials[1].params["a"]) == (42, 0.1)
    assert is_kept(whole)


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
