"""Every trial meets its mixtures, whatever else the study has."""

import itertools
import math
import pickle

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import PartialFixedSampler

from optuna_swarm import (
    CLPSOBFGSSampler,
    Mixture,
    PSOSampler,
    StudyModel,
    advise,
    local_optima,
    recommend,
    report_gradient,
    report_residuals,
)
from tests.samplers.support import (
    SAMPLERS,
    constrain,
    phases,
    points,
    run,
    run_rounds,
    with_directions,
)

SPACE = {
    "a": FloatDistribution(0, 0.6),
    "b": FloatDistribution(0.1, 1),
    "c": FloatDistribution(0, 1),
    "d": FloatDistribution(0, 2),
}
MIXTURE = Mixture(list(SPACE))
# The nearest mixture to this has d at its lower end.
GOAL, LEAST = np.array([0.3, 0.6, 0.4, -0.2]), {"a": 0.2, "b": 0.5, "c": 0.3, "d": 0.0}


def make(sampler_class=CLPSOBFGSSampler, space=SPACE, mixtures=(MIXTURE,), **arguments):
    return sampler_class(seed=0, search_space=space, mixtures=mixtures, **arguments)


def amounts(trial, space=SPACE):
    return np.array([trial._suggest(name, distribution) for name, distribution in space.items()])


def plain(trial):
    return float(((amounts(trial) - GOAL) ** 2).sum())


def with_gradient(trial):
    report_gradient(trial, dict(zip(SPACE, 2 * (amounts(trial) - GOAL), strict=True)))
    return plain(trial)


def with_constraint(trial):
    constrain(trial, amounts(trial)[0] - 0.4)
    return plain(trial)


def with_residuals(trial):
    return report_residuals(trial, amounts(trial) - GOAL)


def with_jacobian(trial):
    jacobian = dict(zip(SPACE, np.eye(4), strict=True))
    return report_residuals(trial, amounts(trial) - GOAL, jacobian=jacobian)


def meets(params, space=SPACE, mixture=MIXTURE):
    values = {name: params[name] for name in mixture.names}
    used = sum(value > space[name].low for name, value in values.items())
    return (
        all(space[name]._contains(value) for name, value in values.items())
        and math.isclose(sum(values.values()), mixture.total, rel_tol=1e-12, abs_tol=1e-12)
        and used <= (mixture.at_most or used)
    )


def all_meet(trials, space=SPACE, mixture=MIXTURE):
    return all(meets(trial.params, space, mixture) for trial in trials)


def add(study, params, space=SPACE, value=None):
    state = optuna.trial.TrialState.RUNNING if value is None else optuna.trial.TrialState.COMPLETE
    trial = optuna.create_trial(params=params, distributions=space, value=value, state=state)
    study.add_trial(trial)


@st.composite
def problems(draw):
    """A space of any kinds of amount, a mixture, and one setting that meets it."""
    space, setting = {}, {}
    for name in "abcdef"[: draw(st.integers(2, 6))]:
        low, count = draw(st.sampled_from([0, 0, 1, -2])), draw(st.integers(0, 8))
        step = draw(st.sampled_from([None, None, 0.25, 2, 3]))
        high = low + count * (step or 0.7)
        kind = IntDistribution if isinstance(step, int) else FloatDistribution
        space[name] = kind(low, high, step=step)
        setting[name] = low + draw(st.integers(0, count)) * (step or 0.7)
    used = sum(setting[name] > space[name].low for name in space)
    at_most = draw(st.sampled_from([None, max(used, 1)]))
    return space, Mixture(list(space), sum(setting.values()), at_most), setting


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(problems(), st.sampled_from(SAMPLERS))
def test_any_mixture_that_can_be_met_is_met(problem, sampler_class):
    space, mixture, setting = problem
    study = optuna.create_study(sampler=make(sampler_class, space, [mixture], population_size=3))
    study.enqueue_trial({"a": setting["a"]})
    study.optimize(lambda t: float(np.cos(amounts(t, space)).sum()), n_trials=9)
    assert all_meet(study.trials, space, mixture)
    assert study.trials[0].params["a"] == setting["a"]


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 7), min_size=2, max_size=4), st.integers(0, 30), st.integers(1, 4))
def test_exactly_the_mixtures_that_cannot_be_met_are_refused(steps, total, at_most):
    space = {f"x{i}": IntDistribution(0, 3 * step, step=step) for i, step in enumerate(steps)}
    counts = itertools.product(range(4), repeat=len(steps))
    mixtures = [Mixture(list(space), total, at_most)]
    if any(np.dot(n, steps) == total and np.count_nonzero(n) <= at_most for n in counts):
        trial = optuna.create_study(sampler=make(PSOSampler, space, mixtures)).ask(space)
        assert meets(trial.params, space, mixtures[0])
    else:
        with pytest.raises(ValueError, match="cannot be met"):
            make(PSOSampler, space, mixtures)


@pytest.mark.parametrize(
    ("objective", "workers"),
    [(plain, 1), (plain, 4), (with_gradient, 1), (with_constraint, 1)]
    + [(objective, 1) for objective in (with_residuals, with_jacobian)],
)
def test_a_search_converges_within_the_mixture(objective, workers):
    study = optuna.create_study(sampler=make(n_startup_trials=3))
    for _ in range(10):
        run_rounds(study, objective, workers, 8 // workers)
        if (optimum := local_optima(study)[0]).converged:
            break
    assert all_meet(study.trials)
    assert optimum.converged
    assert optimum.params == pytest.approx(LEAST, abs=1e-4)
    if objective in (with_gradient, with_jacobian):
        assert "probe probe" not in " ".join(phases(study))  # single ones check the report


def test_a_search_keeps_to_the_amounts_in_use():
    mixture = Mixture(list(SPACE), at_most=2)
    study = optuna.create_study(sampler=make(mixtures=[mixture], n_startup_trials=1))
    study.enqueue_trial({"a": 0.0, "b": 0.3, "c": 0.7, "d": 0.0})
    study.optimize(plain, n_trials=12)
    assert all_meet(study.trials, mixture=mixture)
    assert study.best_params == pytest.approx({"a": 0, "b": 0.6, "c": 0.4, "d": 0}, abs=1e-5)


@pytest.mark.slow
def test_two_mixtures_hold_beside_everything_else(sampler_class):
    counts = {name: IntDistribution(0, 8) for name in "xyz"}
    space, second = SPACE | counts, Mixture(list(counts), total=10, at_most=2)

    @with_directions("minimize", "maximize")
    def objective(trial):
        value = plain(trial) + amounts(trial, counts) @ [0.1, 0.2, 0.3]
        if trial.suggest_categorical("kind", ["u", "v"]) == "u":
            value += trial.suggest_int("n", 1, trial.params["x"] + 2)
        if trial.number % 7 == 6:
            raise optuna.TrialPruned
        return value, trial.params["c"] * trial.suggest_float("rate", 1e-3, 1, log=True)

    def limits(params):
        return [params["a"] + params["x"] / 10 - 0.7]

    sampler = make(sampler_class, space, [MIXTURE, second], known_constraints=limits)
    study = run(sampler, objective, 22)
    assert all_meet(study.trials)
    assert all_meet(study.trials, space, second)
    assert max(max(limits(trial.params)) for trial in study.trials) <= 0


def first_trials(space, count=80, **arguments):
    sampler = PSOSampler(seed=0, search_space=space, population_size=count, **arguments)
    study = optuna.create_study(sampler=sampler)
    study.optimize(lambda trial: amounts(trial, space)[0], n_trials=count)
    return np.array([[trial.params[name] for name in space] for trial in study.trials])


@pytest.mark.parametrize(("high", "slack"), [(1, 1), (0.3, 0.2)])
def test_first_trials_are_even_over_the_mixture(high, slack):
    space = dict.fromkeys("abcd", FloatDistribution(0, high))
    x = first_trials(space, mixtures=[Mixture(list(space))])
    assert x.std(axis=0) == pytest.approx(slack * math.sqrt(3 / 80), rel=0.2)  # a Dirichlet's
    assert ((x > 0) & (x < high)).all()


def test_first_trials_use_every_pair():
    space = dict.fromkeys("abcd", FloatDistribution(0, 1))
    x = first_trials(space, 40, mixtures=[Mixture(list(space), at_most=2)])
    assert len(np.unique(x > 0, axis=0)) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "size", "deviation"),
    [
        (lambda x: [x.sum() - 1], 8, 0.1),
        (lambda x: [x[0] - x[1] - 1e-5, x[1] - x[0] - 1e-5], 2, 0.29),
        (lambda x: [abs(x.sum() - 1) - 1e-4], 4, 0.19),
        (lambda x: [(np.hypot(*x - 0.5) - 0.4) ** 2 - 1e-8], 2, 0.28),
        (lambda x: [np.count_nonzero(x) - 2], 4, 0.32),
    ],
    ids=["corner", "diagonal", "slab", "ring", "two in use"],
)
def test_first_trials_spread_over_a_thin_region(function, size, deviation):
    """``deviation`` is that of a coordinate, over the region."""
    space = {f"x{i}": FloatDistribution(0, 1) for i in range(size)}
    x = first_trials(space, 12, known_constraints=lambda p: function(np.array([*p.values()])))
    assert max(max(function(row)) for row in x) <= 0
    assert x.std(axis=0).mean() == pytest.approx(deviation, rel=0.35)
    assert len(np.unique(x.round(3), axis=0)) >= len(x) - 1  # on a line, a pair may meet by chance


@pytest.mark.slow
def test_the_model_learns_within_a_tiny_known_region():
    ideal = np.random.default_rng(2).dirichlet(np.ones(12))
    space = {f"x{i}": FloatDistribution(0, 1) for i in range(11)}

    def objective(trial):
        x = amounts(trial, space)
        return float(((np.append(x, 1 - x.sum()) - ideal) ** 2).sum())

    sampler = make(space=space, mixtures=(), known_constraints=lambda p: [sum(p.values()) - 1])
    at_the_centre = ((ideal - 1 / 12) ** 2).sum()
    assert run(sampler, objective, 50).best_value < at_the_centre / 4


@pytest.mark.slow
def test_a_known_limit_on_the_parameters_in_use_is_searched():
    space, ideal = dict.fromkeys("abcde", FloatDistribution(0, 1)), [0, 0.7, 0, 0.2, 0]

    def limits(params):
        return [np.count_nonzero([*params.values()]) - 2]

    sampler = make(space=space, mixtures=(), known_constraints=limits)
    study = run(sampler, lambda t: float(((amounts(t, space) - ideal) ** 2).sum()), 40)
    assert max(max(limits(trial.params)) for trial in study.trials) <= 0
    assert study.best_value < 1e-3


def test_a_sampler_without_mixtures_takes_the_studys(sampler_class):
    whole = run(make(sampler_class, population_size=4), plain, 18)
    storage = optuna.storages.InMemoryStorage()
    run(make(sampler_class, population_size=4), plain, 2, storage=storage, study_name="s")
    for _ in range(4):
        sampler = pickle.loads(pickle.dumps(sampler_class(seed=0, population_size=4)))
        study = optuna.load_study(study_name="s", storage=storage, sampler=sampler)
        study.optimize(plain, n_trials=4)
    assert all_meet(study.trials)
    assert points(study) == points(whole)


def test_a_running_worker_follows_a_changed_mixture():
    storage, doubled = optuna.storages.InMemoryStorage(), Mixture(list(SPACE), total=2)
    worker = run(PSOSampler(seed=0), plain, 3, storage=storage, study_name="s")
    for mixture in (MIXTURE, doubled):
        sampler = make(mixtures=[mixture])
        optuna.load_study(study_name="s", storage=storage, sampler=sampler).optimize(plain, 1)
        worker.optimize(plain, n_trials=3)
        assert all_meet(worker.trials[-4:], mixture=mixture)


def test_a_small_mixture_is_exhausted_before_a_trial_repeats():
    space = dict.fromkeys("abc", IntDistribution(0, 4))
    sampler = make(space=space, mixtures=[Mixture(list(space), total=4, at_most=2)])
    study = run(sampler, lambda trial: float(amounts(trial, space) @ [1, 2, 4]), 12)
    assert len(set(points(study))) == 12


def test_a_fits_errors_allow_for_the_total():
    rng = np.random.default_rng(0)
    spectra = rng.normal(size=(30, 4))
    measured = spectra @ [0.2, 0.3, 0.4, 0.1] + rng.normal(0, 0.05, 30)
    study = run(make(), lambda t: report_residuals(t, spectra @ amounts(t) - measured), 20)
    basis = np.vstack([np.eye(3), -np.ones(3)])
    covariance = basis @ np.linalg.inv((spectra @ basis).T @ spectra @ basis) @ basis.T
    expected = np.sqrt(covariance.diagonal() * study.best_value / (30 - 3))
    assert [*local_optima(study)[0].standard_errors.values()] == pytest.approx(expected, rel=1e-3)


def test_batches_from_a_rebuilt_study_have_no_probe_and_one_repeat():
    space = dict.fromkeys("abc", FloatDistribution(0, 1, step=0.01))
    mixture, rng = Mixture(list(space)), np.random.default_rng(0)
    space["kind"] = CategoricalDistribution([0, 1])
    done = [[*rng.multinomial(100, x) / 100, 0] for x in rng.dirichlet(np.ones(3), 40)]
    planned = []
    for seed in range(3):
        sampler = CLPSOBFGSSampler(seed=seed, search_space=space, mixtures=[mixture])
        study = optuna.create_study(sampler=sampler)
        for row in done:
            add(study, dict(zip(space, row, strict=True)), space, value=(row[0] - 0.3) ** 2)
        for params in planned:
            add(study, params, space)
        planned += [study.ask(space).params for _ in range(4)]
        assert "probe" not in phases(study)
    assert all(meets(params, space, mixture) for params in planned)
    new = {tuple(np.round([*params.values()], 2)) for params in planned}
    assert len(new) == 12
    assert len(new & set(map(tuple, done))) == 1


def test_a_guess_and_a_fixed_amount_are_completed():
    study = run(make(guess={"b": 0.75}), plain, 8)
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        study.sampler = PartialFixedSampler({"c": 0.45}, study.sampler)
    study.optimize(plain, n_trials=25)
    assert all_meet(study.trials)
    assert study.trials[0].params["b"] == 0.75
    best = min(study.trials[8:], key=lambda trial: trial.value)
    assert best.params == pytest.approx({"a": 0.125, "b": 0.425, "c": 0.45, "d": 0}, abs=0.02)


def test_a_guess_that_breaks_the_mixture_is_not_tried():
    assert all_meet(run(make(guess={"b": 0.75, "c": 0.75}), plain, 8).trials)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"a": 0.5, "c": 0.5}, "at least 1.1"),
        ({"a": 0.1, "b": 0.1, "c": 0.1, "d": 0.0}, "at most 0.3"),
        ({"a": 0.1, "b": 0.2, "c": 0.1}, "at most 2 may be in use"),
        ({"a": 0.7}, "from 0 to 0.6"),
    ],
)
def test_an_enqueued_trial_that_breaks_the_mixture_is_not_run(params, message):
    study = optuna.create_study(sampler=make(mixtures=[Mixture(list(SPACE), at_most=2)]))
    study.enqueue_trial(params)
    with pytest.raises(ValueError, match=f"Trial 0 was not run.*{message}"):
        study.optimize(plain, n_trials=1)
    study.optimize(plain, n_trials=1)
    assert [trial.state.name for trial in study.trials] == ["FAIL", "COMPLETE"]


def test_trials_that_break_the_mixture_are_data_but_no_result(sampler_class):
    study = optuna.create_study(sampler=make(sampler_class))
    for x in np.random.default_rng(0).uniform(0.1, 0.6, (8, 4)).tolist():
        add(study, dict(zip(SPACE, x, strict=True)), value=float(((x - GOAL) ** 2).sum()) - 1)
    study.optimize(plain, n_trials=14)
    assert all_meet(study.trials[8:])
    model = StudyModel(study)
    assert meets(recommend(model).params)
    assert meets(recommend(model, given={"a": study.trials[0].params["a"]}).params)


def test_an_objective_with_another_range_is_refused():
    with pytest.raises(ValueError, match="With mixtures they must be the same"):
        run(make(), lambda trial: trial.suggest_float("a", 5, 6), 1)


@pytest.mark.parametrize(
    ("mixtures", "message"),
    [
        (lambda: MIXTURE, "must be a list of Mixture"),
        (lambda: [["a", "b"]], "must be a list of Mixture"),
        (lambda: [Mixture("ab")], "list of strings"),
        (lambda: [Mixture(["a"])], "at least two"),
        (lambda: [Mixture(["a", "b", "a"])], "'a' more than once"),
        (lambda: [Mixture(["a", "b"], total=math.nan)], "total must"),
        (lambda: [Mixture(["a", "b"], at_most=0)], "at_most must"),
        (lambda: [Mixture(["a", "typo"])], "'typo'.*search_space"),
        (lambda: [Mixture(["a", "b"]), Mixture(["b", "c"])], "'b' is in two"),
        (lambda: [Mixture(["a", "kind"])], "'kind'.*not a choice"),
        (lambda: [Mixture(["a", "rate"])], "'rate'.*log"),
        (lambda: [Mixture(["a", "b"], total=2)], "at most 1.6, but the total is 2"),
        (lambda: [Mixture(["a", "b"], total=0)], "at least 0.1"),
        (lambda: [Mixture(["a", "c"], total=1.2, at_most=1)], "with 1 in use"),
        (lambda: [Mixture(["a", "even"], total=3)], "these steps"),
    ],
)
def test_a_bad_mixture_is_refused_without_a_study(mixtures, message):
    space = SPACE | {
        "kind": CategoricalDistribution([0, 1]),
        "rate": FloatDistribution(0.01, 1, log=True),
        "even": IntDistribution(0, 8, step=2),
    }
    with pytest.raises((TypeError, ValueError), match=message):
        make(space=space, mixtures=mixtures())


@pytest.mark.slow
def test_known_constraints_that_exclude_the_mixture_are_refused():
    with pytest.raises(ValueError, match="within the mixtures"):
        make(known_constraints=lambda p: [1.5 - p["c"] - p["d"]])


def test_advice_keeps_to_the_mixture():
    space = dict.fromkeys("abc", FloatDistribution(0, 1)) | {"d": FloatDistribution(0, 0.2)}

    def objective(trial):
        return float(((amounts(trial, space) - [-0.3, 0.5, 0.4, 0.6]) ** 2).sum())

    model = StudyModel(run(make(space=space), objective, 30))
    assert [found.parameter for found in advise(model) if found.kind == "edge"] == ["d"]
    best = recommend(model, given={"a": 0.3}).params
    assert meets(best, space)
    assert best == pytest.approx({"a": 0.3, "b": 0.3, "c": 0.2, "d": 0.2}, abs=0.06)
    with pytest.raises(ValueError, match="breaks the mixture"):
        recommend(model, given={"a": 0.7, "b": 0.7})
    effect = model.effect("b")
    assert effect.values[int(effect.mean.argmin())] == pytest.approx(0.45, abs=0.06)


def test_an_edge_is_found_where_the_mixture_allows_little_of_the_range():
    space = {"a": FloatDistribution(0.5, 9), "b": FloatDistribution(0, 1)}
    study = run(make(PSOSampler, space, [Mixture(["a", "b"])]), lambda t: amounts(t, space)[0], 25)
    assert [found.parameter for found in advise(study) if found.kind == "edge"] == ["a"]
