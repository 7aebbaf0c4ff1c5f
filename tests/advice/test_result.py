"""What the one result says of noise, limits and crashes, and that all its readers agree."""

import math

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optuna_swarm import (
    CLPSOBFGSSampler,
    StudyModel,
    advise,
    local_optima,
    recommend,
    report_standard_error,
)
from optuna_swarm.advice.result import find_result
from tests.advice.support import bowl, branches, constrained, made, rerun, run, truth, with_noise


def jagged(trial):
    """As rough as noise, but the same each time."""
    return bowl(trial) + 0.5 * math.sin(1e4 * trial.params["x"] + 1e3 * trial.params["y"])


@pytest.mark.parametrize(("noise", "kind"), [(0, "exact"), (0.4, "noisy")])
def test_unknown_holds_the_truth_either_way_and_one_run_settles_it(noise, kind):
    exact = bowl if noise else jagged
    study = run(objective := with_noise(exact, noise), 40)
    found = recommend(study)
    assert (found.noise, found.number) == ("unknown", study.best_trial.number)
    assert abs(found.value - study.best_value) < 2 * found.error
    assert abs(found.value - truth(exact, found.params)) < 2 * found.error
    assert f"Run trial {found.number} again" in found.text
    settled = recommend(rerun(study, objective))
    assert (settled.noise, settled.error == 0) == (kind, not noise)


def test_unknown_holds_the_truth_in_short_studies_whose_model_fits_the_noise():
    def shallow(trial):
        return sum((trial.suggest_float(f"x{i}", 0, 1) - 0.3) ** 2 for i in range(6))

    held = []
    for seed in range(12):
        study = run(with_noise(shallow, 0.3, seed), 30, optuna.samplers.RandomSampler(seed))
        found = recommend(study)
        held.append(abs(found.value - truth(shallow, found.params)) < 2 * found.error)
    assert sum(held) >= 10


@pytest.mark.parametrize(("noise", "kind"), [(0, "exact"), (1e-7, "noisy"), (0.3, "noisy")])
def test_the_default_sampler_finds_out_in_batches_on_a_stepped_space(noise, kind):
    def stepped(trial):
        return (trial.suggest_float("x", -2, 2, step=0.1) - 0.5) ** 2 + trial.suggest_int(
            "n", 0, 20
        ) / 9

    study, objective = (
        optuna.create_study(sampler=CLPSOBFGSSampler(seed=0)),
        with_noise(stepped, noise),
    )
    for _ in range(5):
        for trial, value in [(trial := study.ask(), objective(trial)) for _ in range(5)]:
            study.tell(trial, value)
    found = recommend(study)
    assert found.noise == kind
    assert abs(found.value - truth(stepped, found.params)) <= 2 * found.error <= 50 * noise


@pytest.mark.parametrize(("probed", "kind"), [(0.5, "exact"), (0.6, "unknown"), (50, "exact")])
def test_a_tie_of_coarse_scores_proves_nothing_if_a_probe_jumps_by_a_few_steps(probed, kind):
    rows = [(0.1, 0.9), (0.2, 0.7), (0.8, 0.7), (0.5, 0.5), (0.5 + 1e-7, probed)]
    assert recommend(made([*rows, (0.5, 0.5)])).noise == kind
    assert recommend(made([*rows, *[(0.5, 0.5)] * 3])).noise == "exact"


def test_reported_errors_weigh_the_trials():
    def objective(trial):
        is_sloppy = trial.number == 20
        report_standard_error(trial, 3.0 if is_sloppy else 0.01)
        return bowl(trial) - 5 * is_sloppy

    study = run(objective, 30)
    found = recommend(study)
    assert (study.best_trial.number, found.noise) == (20, "noisy")
    assert truth(bowl, found.params) == min(truth(bowl, t.params) for t in study.trials)
    assert found.error == pytest.approx(0.01, rel=0.5)


def test_a_few_repeats_are_averaged_without_a_model():
    found = recommend(made([(0.1, 1.0), (0.1, 5.0), (0.9, 2.0), (0.9, 2.2)]))
    assert (found.params, found.noise, found.value) == ({"x": 0.9}, "noisy", pytest.approx(2.1))


@pytest.mark.parametrize("repeats", [0, 3])
def test_a_noisy_limit_gets_a_margin(repeats):
    chosen, luckiest = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        places = [*np.linspace(0, 1, 40).tolist(), *[0.0] * repeats]
        study = made([(x, -x, x - 0.5 + rng.normal(0, 0.1)) for x in places])
        chosen.append(recommend(study).params["x"])
        luckiest.append(study.best_params["x"])
        assert local_optima(study)[0].params["x"] == chosen[-1]
    assert 0.35 < min(chosen) <= max(chosen) <= 0.5 < np.median(luckiest)


def test_an_exact_limit_gets_none():
    places = [*np.linspace(0, 1, 30).tolist(), 0.5 - 1e-9]
    assert recommend(made([(x, -x, x - 0.5) for x in places])).params["x"] == places[-1]


@pytest.mark.parametrize("price", [12, 1e4])
def test_the_price_of_being_feasible_is_no_crash_but_a_crash_beside_it_is(price):
    def objective(trial):
        size = trial.suggest_int("size", 0, 3)
        return 1e12 if trial.suggest_float("x", 0, 1) > 0.75 else [1, 2, 4, price][size]

    study = run(objective, 40, constrained(lambda params: 2.5 - params["size"]))
    assert recommend(study).params["size"] == 3
    assert StudyModel(study).trials.values.max() == price
    assert "size" not in [each.parameter for each in advise(study) if each.kind == "failures"]


def test_without_a_feasible_trial_the_nearest_is_marked():
    study = made([(0.1, 1.0, 3.0), (0.5, 9.0, 0.5)])
    result, (optimum,) = find_result(StudyModel(study)), local_optima(study)
    assert (
        (result.number, result.feasible) == (optimum.trial_number, optimum.feasible) == (1, False)
    )


def test_a_trial_outside_todays_range_is_taken_only_if_none_inside_is_feasible():
    study = made([(x / 10, x, -1.0) for x in range(6)])
    study.add_trials(made([(0.9, 9, 1.0)], low=0.8).trials)
    assert (recommend(study).number, local_optima(study)[0].trial_number) == (0, 0)
    assert "outside today's ranges" in recommend(study).text
    study.add_trials(made([(0.8, 8, -1.0)], low=0.8).trials)
    assert (recommend(study).number, local_optima(study)[0].trial_number) == (7, 7)


NUMBERS = st.sampled_from([-1e150, -1.0, 0.0, 1e-9, 1.0, 1.0 + 1e-9, 3.0, 1e9])


@settings(max_examples=40, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 12).map(lambda i: i / 12), NUMBERS, NUMBERS),
        min_size=1,
        max_size=14,
    )
)
def test_any_study_has_one_result_that_keeps_its_promises(rows):
    study = made(rows)
    result, optima = find_result(StudyModel(study)), local_optima(study)
    assert (optima[0].trial_number, optima[0].feasible) == (result.number, result.feasible)
    assert (result.error == 0) == (result.noise == "exact")
    assert result.error >= 0
    assert math.isfinite(result.value)
    assert not result.feasible or rows[result.number][2] <= 0
    if len({x for x, _, _ in rows}) == len(rows):
        assert result.noise == "unknown"


def weather(trial):
    humidity = trial.suggest_float("humidity", 0, 1)
    trial.suggest_int("line", 3, 3)
    heat, fan = trial.suggest_float("heat", 0, 1), trial.suggest_categorical("fan", ["on", "off"])
    return (heat - humidity) ** 2 + 0.3 * ((fan == "on") != (humidity > 0.5)) + humidity


@pytest.fixture(scope="module")
def seasons():
    return StudyModel(run(weather, 60))


@pytest.mark.parametrize(("humidity", "fan"), [(0.2, "off"), (0.8, "on")])
def test_a_context_gets_its_own_best_setting(seasons, humidity, fan):
    found = recommend(seasons, given={"humidity": humidity})
    expected = {
        "humidity": humidity,
        "line": 3,
        "heat": pytest.approx(humidity, abs=0.15),
        "fan": fan,
    }
    assert (found.params, found.number) == (expected, None)
    assert abs(found.value - truth(weather, found.params)) < 2 * found.error < 0.2


def test_a_context_keeps_to_limits_and_out_of_a_region_that_fails():
    def failing(trial):
        value = weather(trial)
        return math.nan if trial.params["heat"] > 0.6 else value

    for study in run(weather, 40, constrained(lambda p: p["heat"] - 0.6)), run(failing, 40):
        assert 0.45 < recommend(study, given={"humidity": 0.9}).params["heat"] < 0.65


def test_a_context_leaves_out_the_parameters_of_other_branches():
    study = run(branches, 30)
    assert recommend(study, given={"model": "line"}).params.keys() == {"model", "rate"}
    assert recommend(study, given={"rate": 0.5}).params.keys() == {"model", "depth"}


def test_under_known_constraints_a_context_gets_only_a_tried_setting():
    space = {name: optuna.distributions.FloatDistribution(-2, 2) for name in "xy"}
    sampler = CLPSOBFGSSampler(
        seed=0, search_space=space, known_constraints=lambda p: [p["x"] + p["y"]]
    )
    study = run(bowl, 10, sampler)
    tried = study.trials[0].params
    assert recommend(study, given={"x": tried["x"]}).params["x"] == tried["x"]
    with pytest.raises(ValueError, match="could break the study's known_constraints"):
        recommend(study, given={"x": 1.234})


@pytest.mark.parametrize(
    ("context", "error", "words"),
    [
        ({"wind": 1}, ValueError, "no parameter 'wind'"),
        ({"humidity": 2}, ValueError, "only knows 0 to 1"),
        ({"humidity": math.nan}, ValueError, "knows nothing of"),
        ({"line": 4}, ValueError, "knows nothing of"),
        ([0.5], TypeError, "must map"),
    ],
)
def test_a_bad_context_is_refused(seasons, context, error, words):
    with pytest.raises(error, match=words):
        recommend(seasons, given=context)
