"""SwarmSVR as a scikit-learn regressor, on clean and on real tables."""

import functools
import pickle

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from optuna_swarm.svm import KernelSVR, LeaveOneOutError, Member, SwarmSVR
from optuna_swarm.svm.errors import ScreeningWarning, SubsampleWarning, WildCellWarning
from optuna_swarm.svm.models import average
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.tuning import member_stages, svr

X, y = make_friedman1(120, 6, noise=1.0, random_state=0)
X_NEW, Y_NEW = make_friedman1(1000, 6, noise=1.0, random_state=1)


def fit(inputs=X, target=y, *arguments, times=None, **options):
    return SwarmSVR(random_state=0, **options).fit(inputs, target, *arguments, times=times)


@functools.cache
def default():
    return fit()


def rmse(model, inputs=X_NEW):
    return root_mean_squared_error(Y_NEW, model.predict(inputs))


def covered(model, inputs, target, coverage=0.9):
    low, high = model.predict_interval(inputs, coverage).T
    return np.mean((low <= target) & (target <= high))


def history(model):
    return [trial.params for study in model.studies_ for trial in study.trials]


@parametrize_with_checks([SwarmSVR(n_trials=6), KernelSVR(C=100.0, gamma=0.1)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([SwarmSVR()])
def test_scikit_learn_contract_of_the_defaults(estimator, check):
    check(estimator)


def test_it_beats_boosting_and_finds_the_idle_feature():
    assert rmse(default()) < 0.7 * rmse(HistGradientBoostingRegressor().fit(X, y))
    assert default().feature_importances_.argmin() == 5
    assert default().feature_relevances_["x3"] > 0.2  # Its effect is large, and straight.
    assert default().best_score_ == pytest.approx(default().score(X_NEW, Y_NEW), abs=0.04)


def test_the_attributes_describe_the_model():
    model, heaviest = default(), default().members_[0]
    assert sum(member.weight for member in model.members_) == pytest.approx(1)
    assert model.best_params_["C"] == heaviest.C == model.study_.best_params["C"]
    assert model.best_value_ == model.study_.best_value == model.optima_[0].value
    assert len(model.result_study_.user_attrs["result"]["members"]) == len(model.members_)
    again = KernelSVR(members=model.members_).fit(model.scaler_.transform(X), y)
    assert again.predict(model.scaler_.transform(X_NEW)) == pytest.approx(model.predict(X_NEW))


def test_rbf_is_one_plain_machine():
    model = fit(kernel="rbf")
    plain = KernelSVR(**model.best_params_).fit(model.scaler_.transform(X), y)
    assert plain.predict(model.scaler_.transform(X_NEW)) == pytest.approx(model.predict(X_NEW))
    assert len(model.studies_) == 1


def test_steps_in_skewed_features_go_to_the_laplace_kernel_on_ranks():
    inputs = np.random.default_rng(0).lognormal(0, 1.5, (200, 3))
    heaviest = fit(inputs, (inputs > 1) @ [1.0, 2.0, 0.0]).members_[0]
    assert (heaviest.kernel, heaviest.inputs) == ("laplace", "ranks")


def test_on_a_long_table_a_sum_of_terms_goes_to_the_additive_kernel(monkeypatch):
    inputs = np.random.default_rng(0).uniform(-2, 2, (150, 5))
    target = np.sin(2 * inputs).sum(axis=1)
    assert "additive" not in {member.kernel for member in fit(inputs, target).members_}
    monkeypatch.setattr(svr, "_FEWEST_ROWS_FOR_ADDITIVE", 150)
    assert fit(inputs, target).members_[0].kernel == "additive"


@pytest.mark.parametrize("noise", ["normal", "heavy", "uneven"])
def test_intervals_cover_as_promised(noise):
    shares = []
    for rng in map(np.random.default_rng, range(8)):
        inputs = rng.normal(size=(1080, 4))
        errors = rng.standard_t(3 if noise == "heavy" else 1000, 1080)
        errors *= np.abs(inputs[:, 2]) if noise == "uneven" else 1
        target = np.sin(2 * inputs[:, 0]) + inputs[:, 1] + 0.3 * errors
        model = fit(inputs[:80], target[:80])
        shares.append([covered(model, inputs[80:], target[80:], c) for c in (0.5, 0.9)])
    assert np.mean(shares, axis=0) == pytest.approx([0.5, 0.9], abs=0.05)


def test_impossible_coverages():
    with pytest.raises(ValueError, match="between 0 and 1"):
        default().predict_interval(X, 90)
    with pytest.warns(UserWarning, match="only 120 residuals"):
        default().predict_interval(X, 0.999)


@pytest.mark.parametrize("noise", [0.0, 0.003], ids=["copies", "replicates"])
def test_dependent_rows_cost_little_and_are_not_believed(noise):
    groups = np.tile(np.arange(120), 3)
    inputs = X[groups] + np.random.default_rng(0).normal(0, noise, (360, 6))
    model = fit(inputs, y[groups], groups if noise else None)
    assert rmse(model) < 1.1 * rmse(default())
    assert covered(model, X_NEW, Y_NEW) > 0.82


def test_targets_that_are_random_by_group_are_not_predicted():
    rng, groups = np.random.default_rng(0), np.arange(200) // 4
    inputs = rng.normal(size=(50, 3))[groups] + rng.normal(0, 0.05, (200, 3))
    assert fit(inputs, rng.normal(size=50)[groups], groups).best_score_ < 0.2


def test_with_times_a_random_walk_is_not_predicted():
    times = np.arange(200.0)
    inputs, walk = np.c_[times, X_NEW[:200, 0]], np.random.default_rng(0).normal(size=200).cumsum()
    ordered, unordered = fit(inputs, walk, times=times), fit(inputs, walk)
    widths = [np.ptp(model.predict_interval(inputs[-1:])) for model in (ordered, unordered)]
    assert widths[0] > 2.5 * widths[1]


def test_a_wild_cell_is_named_and_harmless():
    typo = X.copy()
    typo[7, 3] = 37800
    with pytest.warns(WildCellWarning, match="x3"):
        assert rmse(fit(typo)) < 1.15 * rmse(default())


@pytest.mark.parametrize("cell", [-999, 37800])
def test_a_wild_target_is_named_and_left_out(cell):
    with pytest.warns(WildCellWarning, match=f"'y' has {cell} at position 0"):
        assert rmse(fit(X, np.r_[cell, y[1:]])) < 1.05 * rmse(default())


@pytest.mark.parametrize("name", ["groups", "times"])
def test_a_large_table_of_dependent_rows_is_validated_at_its_own_size(monkeypatch, name):
    monkeypatch.setattr(average, "_VALIDATED_ROWS", 100)
    model = KernelSVR(C=100.0, gamma=0.5).fit(X_NEW, Y_NEW, **{name: np.arange(1000) // 2})
    assert covered(model, *make_friedman1(1000, 6, noise=1.0, random_state=2)) == pytest.approx(
        0.9, abs=0.05
    )


def test_a_raw_frame_and_a_pickle_without_its_database(tmp_path):
    frame = pd.DataFrame({"size": X[:, 0], "town": np.array(list("abc"))[np.arange(120) % 3]})
    target = 5 * frame["size"] + 3 * (frame["town"] == "b")
    frame.loc[5, "size"] = np.nan
    model = fit(frame, target, storage=f"sqlite:///{tmp_path}/a.db", n_trials=9)
    assert model.score(frame, target) > 0.95
    assert list(model.feature_relevances_) == ["size", "town"]
    assert (pickle.loads(pickle.dumps(model)).predict(frame) == model.predict(frame)).all()


def test_many_features_are_screened_and_the_intervals_allow_for_it():
    rng = np.random.default_rng(0)
    inputs, noise = rng.normal(size=(600, 800)), rng.normal(size=600)
    for target, least in (inputs[:, :3].sum(axis=1) + 0.3 * noise, 0.8), (noise, -1):
        with pytest.warns(ScreeningWarning):
            model = fit(inputs[:100], target[:100])
        assert least < model.score(inputs[100:], target[100:]) > model.best_score_ - 0.25
        assert covered(model, inputs[100:], target[100:]) > 0.8


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0.0), (1e9, 1e12)])
def test_the_target_s_units_do_not_matter(scale, shift):
    found = (fit(X, scale * y + shift).predict(X_NEW) - shift) / scale
    assert found == pytest.approx(default().predict(X_NEW), abs=0.05)


@pytest.mark.parametrize(
    ("inputs", "target"),
    [(X, np.full(120, 3.0)), (np.ones((9, 2)), np.arange(9.0)), (np.eye(2), np.ones(2))],
    ids=["constant target", "constant features", "two rows"],
)
def test_with_nothing_to_learn_it_predicts_the_mean(inputs, target):
    assert fit(inputs, target).predict(inputs) == pytest.approx(target.mean())


def test_a_scorer_and_folds_adjust_the_members():
    options = {"cv": KFold(3), "scoring": "neg_mean_absolute_error"}
    model = fit(standardize=False, kernel="rbf", **options)
    scores = cross_val_score(KernelSVR(**model.best_params_), X, y, **options)
    assert model.best_score_ == pytest.approx(scores.mean())
    assert model.result_study_.metric_names == ["neg_mean_absolute_error"]


def test_a_subsample_s_parameters_are_corrected_for_all_rows():
    with pytest.warns(SubsampleWarning):
        model = fit(X_NEW, Y_NEW, max_samples=60, kernel="rbf")
    assert model.n_samples_tuned_ == 60
    assert ":resized-" in model.result_study_.study_name
    assert model.result_study_.best_value < model.result_study_.trials[0].value
    assert model.score(X, y) > 0.9


@pytest.mark.filterwarnings("ignore:Tuning on")
def test_a_large_table_regains_a_feature_that_its_subsample_dismissed(monkeypatch):
    errors = np.zeros(2)
    for rng in map(np.random.default_rng, range(3)):
        inputs = rng.uniform(-1, 1, (900, 4))
        truth = np.sin(3 * inputs[:, 0]) + 0.3 * np.sin(3 * inputs[:, 1]) * inputs[:, 2]
        target = truth + rng.normal(0, 0.2, 900)
        for k, rows in enumerate([10**6, 500]):
            monkeypatch.setattr(member_stages, "_ROWS_TO_RESIZE_EACH_WIDTH", rows)
            model = fit(inputs[:600], target[:600], max_samples=30, kernel="rbf")
            errors[k] += 1 - model.score(inputs[600:], truth[600:])
    assert errors[1] < 0.95 * errors[0]


@pytest.mark.parametrize(("strength", "best"), [(0.0, 0), (2.0, 1)], ids=["idle", "joint"])
def test_dismissed_features_have_a_start_that_shows_whether_they_matter_together(strength, best):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (300, 4))
    target = np.sin(3 * inputs[:, 0]) + strength * inputs[:, 1:].prod(axis=1)
    block = MergedRows(inputs, (target + rng.normal(0, 0.2, 300))[:, None], np.ones(300))
    member = Member("additive", "values", 50.0, np.array([0.4, 1e-6, 1e-6, 1e-6]))
    error = LeaveOneOutError.on_blocks("additive", [block])
    adjustment = member_stages._adjustment(error, Identity("", "", ""), member, per_feature=True)
    starts = map(adjustment.point, adjustment.starts)
    assert np.argmin([error.evaluate(C=C, gamma=gamma).value for C, gamma in starts]) == best


@pytest.mark.filterwarnings("ignore:Tuning on")
@pytest.mark.parametrize("options", [{}, {"max_samples": 50}, {"cv": 2}, {"sampler": "tpe"}])
def test_a_rerun_tops_up_to_the_number_of_trials(options):
    storage, totals = optuna.storages.InMemoryStorage(), [1, 2, 15, 15, 16, 30]
    assert [len(history(fit(storage=storage, n_trials=n, **options))) for n in totals] == totals


def test_a_stopped_search_resumes_to_the_same_model():
    storage = optuna.storages.InMemoryStorage()
    stop = [lambda study, trial: ":laplace" in study.study_name and study.stop()]
    assert len(fit(storage=storage, callbacks=stop).studies_) == 2
    assert history(fit(storage=storage)) == history(default())
    assert len(history(fit(timeout=0))) == 1


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({"kernel": "poly"}, y, "'kernel' parameter"),
        ({"scoring": "rmse"}, y, "rmse"),
        ({"cv": 1}, y, "cv"),
        ({}, np.where(y > 14, "high", "low"), "use a classifier"),
        ({}, np.r_[np.nan, y[1:]], "NaN"),
    ],
)
def test_bad_input_is_refused_before_any_study(options, target, message):
    storage = optuna.storages.InMemoryStorage()
    with pytest.raises(ValueError, match=message):
        fit(X, target, storage=storage, **options)
    assert optuna.get_all_study_names(storage) == []


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="at most 2,000,000"):
        fit(np.zeros((2_000_001, 1)), np.zeros(2_000_001))


def test_each_damaged_array_is_refused():
    members = [Member("matern", "values", 9.0, 0.5, 1), Member("laplace", "ranks", 9.0, 0.5, 1)]
    arrays = KernelSVR(members=members).fit(X, y).to_arrays()
    for name, array in arrays.items():
        with pytest.raises(ValueError, match="lacks"):
            KernelSVR.from_arrays({key: a for key, a in arrays.items() if key != name})
        with pytest.raises(ValueError, match="wrong type, shape or value"):
            KernelSVR.from_arrays(arrays | {name: array[None]})
