import math

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.samplers import TPESampler

from optuna_swarm import CLPSOBFGSSampler, StudyModel, advise, recommend
from tests.advice.support import bowl, branches, rerun, run, told_exact, truth, with_noise

GRID = [{"x": x, "y": y} for x in np.linspace(-1.8, 1.8, 7) for y in np.linspace(-1.8, 1.8, 7)]
TRUE = np.array([truth(bowl, params) for params in GRID])


@pytest.fixture(scope="module")
def exact():
    return StudyModel(run(told_exact(bowl), 40))


def test_an_exact_objective_is_predicted_and_a_tried_setting_is_known(exact):
    mean, deviation = exact.predict(GRID)
    assert np.abs(mean - TRUE).max() < 0.1
    assert exact.predict(GRID[3]) == pytest.approx((mean[3], deviation[3]))
    assert (exact.noise, exact.is_reliable, exact.score > 0.99) == (0, True, True)
    tried = exact.trials.params(5)
    assert exact.predict(tried) == (truth(bowl, tried), 0)


def test_a_frame_a_row_and_an_empty_list(exact):
    frame = pd.DataFrame(GRID)
    np.testing.assert_array_equal(exact.predict(frame), exact.predict(GRID))
    assert exact.predict(frame.iloc[2]) == exact.predict(GRID[2])
    assert np.shape(exact.predict([])) == (2, 0)


@pytest.mark.parametrize("sampler", [optuna.samplers.RandomSampler, TPESampler])
def test_noise_is_measured_and_the_deviation_holds_the_truth(sampler):
    objective = with_noise(bowl, 0.5)
    model = StudyModel(rerun(run(objective, 70, sampler(seed=0)), objective, 2))
    mean, deviation = model.predict(GRID)
    assert model.noise == pytest.approx(0.5, rel=0.3)
    assert np.mean(np.abs(mean - TRUE) < 2 * deviation) > 0.85
    assert np.median(deviation) < 0.5


def test_repeats_or_the_user_decide_whether_there_is_noise():
    def rough(trial):
        return np.random.default_rng(trial.suggest_int("n", 0, 30)).normal()

    assert StudyModel(run(rough, 30)).noise == 0
    study = run(with_noise(bowl, 1e-3), 20)
    assert [recommend(StudyModel(study, noisy=n)).noise for n in (None, True, False)] == [
        "unknown",
        "noisy",
        "exact",
    ]
    study.enqueue_trial(study.best_params)
    study.optimize(with_noise(bowl, 1e-3, seed=1), n_trials=1)
    assert StudyModel(study, noisy=False).noise == 0 < StudyModel(study).noise


def test_a_model_that_predicts_nothing_says_so():
    study = run(with_noise(lambda trial: 0 * bowl(trial), 1), 40)
    model = StudyModel(study, noisy=True)
    assert (model.is_reliable, model.score < 0.1) == (False, True)
    with pytest.warns(UserWarning, match="cannot predict"):
        _, deviation = model.predict(GRID[0])
    assert deviation == pytest.approx(np.std([trial.value for trial in study.trials]))


@settings(max_examples=6)
@given(st.sampled_from([-1e200, -3.0, 1e-9, 1e12]), st.floats(-100, 100))
def test_answers_are_in_the_users_units_and_direction(exact, factor, shift):
    direction = "minimize" if factor > 0 else "maximize"
    objective = told_exact(lambda trial: factor * (bowl(trial) + shift))
    model = StudyModel(run(objective, 40, direction=direction))
    mean, deviation = model.predict(GRID)
    assert mean / factor - shift == pytest.approx(exact.predict(GRID)[0], abs=0.01)
    assert deviation / abs(factor) == pytest.approx(exact.predict(GRID)[1], rel=0.1)


def test_each_objective_has_a_column():
    study = run(lambda t: (bowl(t), t.params["x"]), 30, directions=["minimize", "maximize"])
    model = StudyModel(study)
    assert model.predict({"x": 1.5, "y": 1})[0] == pytest.approx([2, 1.5], abs=0.1)
    assert model.predict(GRID)[1].shape == (len(GRID), 2)
    assert min(model.score) > 0.9
    assert model.importances(1)["x"] > 0.99


def test_a_conditional_space_needs_only_the_parameters_in_use():
    study = run(branches, 50)
    model, settings = (
        StudyModel(study),
        [{"model": "line", "rate": 0.1}, {"model": "tree", "depth": 13}],
    )
    assert model.predict(pd.DataFrame(settings))[0] == pytest.approx([2.25, 0.5], abs=0.1)
    assert model.predict(settings[0] | {"depth": 3}) == model.predict(settings[0])
    with pytest.raises(ValueError, match="lacks 'depth'"):
        model.predict({"model": "tree"})
    effect = model.effect("model")
    assert effect.values == ["line", "tree"]
    assert effect.mean == pytest.approx([2, 0], abs=0.1)
    assert model.effect("rate").params["model"] == "line"


def test_an_effect_runs_through_the_best_setting(exact):
    effect = exact.effect("x")
    expected = (np.array(effect.values) - 0.5) ** 2 + effect.params["y"] ** 2
    assert (effect.values[0], effect.values[-1]) == (-2, 2)
    assert effect.mean == pytest.approx(expected, abs=0.1)


def test_trials_that_went_wrong_do_not_bend_the_model():
    def objective(trial):
        value, turn = bowl(trial), trial.number % 10
        for step in (1, 2, 3):
            trial.report(value + 3 / step - 1, step)
            if turn == 4:
                raise optuna.TrialPruned
        return {1: math.nan, 2: math.inf, 3: 1e9}.get(turn, value)

    study = run(objective, 50)
    study.ask().suggest_float("x", -2, 2)
    study.enqueue_trial({"x": 0})
    assert StudyModel(study).predict(GRID)[0] == pytest.approx(TRUE, abs=0.3)


def test_asking_changes_nothing_in_a_stored_study(tmp_path):
    url = f"sqlite:///{tmp_path / 'a.db'}"
    study = run(with_noise(bowl, 0.3), 20, CLPSOBFGSSampler(seed=0))
    optuna.create_study(storage=url).add_trials(study.trials)
    before, answers = (tmp_path / "a.db").read_bytes(), recommend(study)
    loaded = optuna.load_study(study_name=None, storage=url)
    assert (recommend(loaded), advise(loaded)) == (answers, advise(study))
    assert (tmp_path / "a.db").read_bytes() == before


@pytest.mark.parametrize(
    ("params", "error", "words"),
    [
        ({"x": 0, "y": 0, "z": 0}, ValueError, "no parameter 'z'"),
        ({"x": 0}, ValueError, "lacks 'y'"),
        ({"x": math.nan, "y": 0}, ValueError, "lacks 'x'"),
        ({"x": 3, "y": 0}, ValueError, "only knows -2 to 2"),
        ({"x": "low", "y": 0}, ValueError, "'x' is 'low'"),
        ([[0, 0]], TypeError, "must map"),
        ("x", TypeError, "must be a dict"),
    ],
)
def test_a_bad_setting_is_refused(exact, params, error, words):
    with pytest.raises(error, match=words):
        exact.predict(params)


def test_too_little_for_a_model_is_refused():
    with pytest.raises(ValueError, match=r"at least 8 complete trials .* has 3"):
        StudyModel(run(bowl, 3)).predict(GRID[0])
    with pytest.raises(ValueError, match="a parameter that varies"):
        StudyModel(run(lambda trial: trial.suggest_int("n", 1, 1), 10)).predict({"n": 1})
    with pytest.raises(TypeError, match="study must be"):
        StudyModel("sqlite:///a.db")
