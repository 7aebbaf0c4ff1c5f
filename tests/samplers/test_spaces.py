import math

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_swarm import CLPSOBFGSSampler, CLPSOSampler, PSOSampler, StudyModel
from optuna_swarm.samplers.space import MAX_PARAMETERS, Axis, Space
from tests.samplers.support import (
    SAMPLERS,
    distinct,
    mixed,
    open_storage,
    phases,
    points,
    reaches,
    run,
    run_rounds,
    sphere,
)


@st.composite
def distributions(draw):
    low, steps = draw(st.integers(1, 50)), draw(st.integers(0, 40))
    scale = draw(st.sampled_from([1e-9, 0.25, 1.0, 1e12]))
    return draw(
        st.sampled_from(
            [
                FloatDistribution(-low * scale, (steps - low) * scale),
                FloatDistribution(low * scale, low * scale * 10**steps, log=True),
                FloatDistribution(low, low + steps / 4, step=0.25),
                IntDistribution(-low, 3 * steps - low, step=3),
                IntDistribution(low, low + steps, log=True),
                CategoricalDistribution([None, "a", 2.5, True][: 1 + steps % 4]),
            ]
        )
    )


@given(distributions().filter(lambda d: not d.single()), st.floats(0, 1))
def test_a_decoded_value_is_valid_and_encodes_to_itself(distribution, x):
    axis = Axis(distribution)
    value = axis.decode(x)
    assert distribution._contains(distribution.to_internal_repr(value))
    again = axis.decode(axis.encode(value))
    assert again == (pytest.approx(value, abs=1e-14 * axis.high) if axis.step is None else value)


@given(st.sampled_from(SAMPLERS), st.lists(distributions(), min_size=1, max_size=4), st.booleans())
def test_any_space_gets_valid_values(sampler_class, space, paper):
    space = {f"p{i}": distribution for i, distribution in enumerate(space)}
    study = optuna.create_study(sampler=(sampler_class.paper if paper else sampler_class)(seed=0))
    for _ in range(35):
        trial = study.ask(space)
        numbers = [space[name].to_internal_repr(value) for name, value in trial.params.items()]
        assert all(space[name]._contains(n) for name, n in zip(trial.params, numbers, strict=True))
        study.tell(trial, sum(map(abs, numbers)))


def test_maximising_mirrors_minimising(make):
    low = run(make(seed=1), sphere, 60)
    high = run(make(seed=1), lambda trial: -sphere(trial), 60, direction="maximize")
    assert points(low) == points(high)


def test_a_log_scale_is_searched_in_logarithms(make):
    def objective(trial):
        return (math.log10(trial.suggest_float("x", 1e-10, 1e10, log=True)) + 7) ** 2

    assert run(make(seed=0), objective, 100).best_value < 0.05


def test_ask_and_tell_gives_the_trials_of_optimize(make):
    study = optuna.create_study(sampler=make(seed=2))
    for _ in range(50):
        trial = study.ask()
        study.tell(trial, mixed(trial))
    assert points(study) == points(run(make(seed=2), mixed, 50))


@pytest.mark.parametrize("seed", range(3))
def test_an_integer_grid_is_not_revisited(sampler_class, seed):
    def objective(trial):
        return (trial.suggest_int("a", -10, 10) - 3) ** 2 + (trial.suggest_int("b", -10, 10)) ** 2

    study = run(sampler_class(seed=seed), objective, 100)
    assert len(set(points(study))) >= 95
    assert study.best_value <= 1


def test_an_exhausted_space_still_gives_trials(sampler_class):
    study = run(sampler_class(seed=0), lambda trial: trial.suggest_int("a", 0, 4), 30)
    assert {trial.value for trial in study.trials[:6]} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("seed", range(3))
def test_the_best_choice_and_its_own_parameter_are_learnt(sampler_class, seed):
    def objective(trial):
        value = sphere(trial, 3) / 10
        if trial.suggest_categorical("kind", list("abcde")) == "d":
            return value + (trial.suggest_float("only_d", -2, 2) - 0.5) ** 2 / 2
        return value + 3

    study = run(sampler_class(seed=seed), objective, 250)
    assert np.mean([trial.params["kind"] == "d" for trial in study.trials[150:]]) > 0.6
    tolerance = 0.3 if sampler_class is CLPSOSampler else 0.1
    assert study.best_params["only_d"] == pytest.approx(0.5, abs=tolerance)


def test_a_range_that_moves_is_followed(sampler_class):
    study = run(sampler_class(seed=0), lambda t: (t.suggest_float("x", 0, 1) - 7) ** 2, 30)
    study.optimize(lambda t: (t.suggest_float("x", 0.5, 10) - 7) ** 2, n_trials=100)
    assert study.best_value < 0.05
    study.optimize(lambda t: (t.suggest_float("x", 8, 9) - 7) ** 2, n_trials=60)
    assert min(trial.value for trial in study.trials[-60:]) < 1.1


def test_a_range_that_depends_on_another_parameter(sampler_class):
    def objective(trial):
        low = trial.suggest_float("low", -5, 5)
        return (low - 1) ** 2 + (trial.suggest_float("high", low, 6) - 3) ** 2

    assert reaches(0.03, sampler_class, objective, 150)


DEPENDENT = {
    "below": lambda a: IntDistribution(1, a),
    "above": lambda a: IntDistribution(a, 6),
    "rest": lambda a: IntDistribution(0, 6 - a),
    "half": lambda a: IntDistribution(0, a // 2),
    "steps": lambda a: IntDistribution(a, a + 6, step=3),
    "log": lambda a: IntDistribution(1, a, log=True),
    "float steps": lambda a: FloatDistribution(a / 4, 1.5, step=0.25),
}


@given(
    st.sampled_from(SAMPLERS[1:]),
    st.sampled_from(sorted(DEPENDENT)),
    st.sampled_from([1, 3]),
    st.integers(0, 99),
)
def test_a_dependent_range_repeats_nothing_while_points_are_left(sampler_class, kind, batch, seed):
    def objective(trial):
        z = trial.suggest_int("z", 1, 6)
        y = trial._suggest("y", DEPENDENT[kind](z))
        return (z - 3) ** 2 + y + (trial.suggest_categorical("c", "ab") == "a")

    size = 2 * sum(Axis(DEPENDENT[kind](z)).count for z in range(1, 7))
    study = optuna.create_study(sampler=sampler_class(seed=seed))
    run_rounds(study, objective, batch, size // batch + 3)
    distinct = [len(set(points(study)[:n])) for n in (size, None)]
    assert distinct[0] >= size - 1  # one may come before the range is seen to move
    assert distinct[1] == size


def nested(trial):
    wide = trial.suggest_int("wide", 1, 10)
    narrow = trial.suggest_int("narrow", 1, wide)
    return (wide - 6) ** 2 + (narrow - 5) ** 2 + trial.suggest_int("last", 0, wide - narrow)


@pytest.mark.parametrize("space", [None, {"narrow": IntDistribution(1, 10)}])
def test_dependent_ranges_are_solved_without_repeats_and_resume_exactly(tmp_path, space):
    whole = run(CLPSOBFGSSampler(seed=0, search_space=space), nested, 18)
    assert distinct(whole) == 18
    assert whole.best_value == 0
    parts = optuna.create_study(storage=open_storage(f"{tmp_path}/study.log"))
    for _ in range(3):
        parts.sampler = CLPSOBFGSSampler(seed=0, search_space=space)
        parts.optimize(nested, n_trials=6)
    assert points(parts) == points(whole)


def test_a_fixed_parameter_or_a_collapsed_float_brings_no_repeats():
    def corner(trial):
        high = trial.suggest_float("high", 0, 1)
        return high + trial.suggest_float("low", 0, high)

    assert distinct(run(CLPSOBFGSSampler(seed=0), corner, 30)) == 30
    sampler = optuna.samplers.PartialFixedSampler({"wide": 5}, PSOSampler(seed=0))
    assert len(set(points(run(sampler, nested, 15)))) == 15


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@given(st.permutations([16, 0.5, np.int64(4), math.inf, None, "auto", True, math.nan]))
def test_numbers_among_choices_lie_in_the_order_of_their_size(choices):
    axis = Axis(CategoricalDistribution(choices))
    cells = [axis.decode((i + 0.5) / 8) for i in range(8)]
    assert cells[:4] == [0.5, 4, 16, math.inf]
    assert cells[4:] == [choice for choice in choices if choice not in cells[:4]]
    assert [axis.encode(choice) * 8 - 0.5 for choice in cells] == list(range(8))
    few = Axis(CategoricalDistribution([2, True, 0.5]))
    assert few.decode(0.0) == 2
    cube = Space({"b": axis, "a": few}).cube
    assert (cube.ranked, list(cube.choices)) == ((1,), [3, 8])


def test_a_model_labels_ranked_choices_rightly():
    def objective(trial):
        return (trial.suggest_categorical("n", [8, None, 2, 4]) or 20) + sphere(trial, 1) / 100

    effect = StudyModel(run(PSOSampler(seed=0), objective, 20)).effect("n")
    assert effect.values == [2, 4, 8, None]
    assert effect.mean == pytest.approx([2, 4, 8, 20], abs=0.5)


def test_a_declared_space_is_used_from_the_first_trial(sampler_class):
    space = {"x0": FloatDistribution(-5, 5)}
    study = run(sampler_class(seed=0, search_space=space), lambda trial: sphere(trial, 2), 120)
    assert phases(study)[0] in ("particle", "ant")
    assert study.best_value < 0.2  # the undeclared parameter is learnt too


def test_bfgs_holds_the_discrete_parameters():
    study = run(CLPSOBFGSSampler(seed=0), mixed, 250)
    steps = [t for t, phase in zip(study.trials, phases(study), strict=True) if phase == "line"]
    for step in steps:
        start = study.trials[step.system_attrs["optuna_swarm:record"]["search"]["start"]]
        assert all(step.params.get(n) == start.params.get(n) for n in ("n", "kind", "extra"))
    assert steps
    assert study.best_value < 1e-4


def test_too_many_parameters_are_refused(sampler_class):
    space = {f"x{i}": FloatDistribution(0, 1) for i in range(MAX_PARAMETERS + 1)}
    with pytest.raises(ValueError, match=f"at most {MAX_PARAMETERS}"):
        sampler_class(search_space=space)
    study = optuna.create_study(sampler=sampler_class())
    params = dict.fromkeys(space, 0.5)
    study.add_trial(optuna.create_trial(params=params, distributions=space, value=1.0))
    with pytest.raises(ValueError, match=f"at most {MAX_PARAMETERS}"):
        study.ask(space)
    assert study.best_value == 1.0
