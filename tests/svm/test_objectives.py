"""What both objectives promise."""

from functools import partial

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.sparse import csr_array

from optuna_swarm.samplers import SAMPLER_NAMES, make_sampler
from optuna_swarm.svm import CVAccuracy, RadiusMarginBound, relevances_of
from optuna_swarm.svm.objectives import identity
from tests.svm.problems import blobs

X, y = blobs()


@pytest.fixture(params=[RadiusMarginBound, partial(CVAccuracy, cv=3)], ids=["bound", "cv"])
def make(request):
    return request.param


def run(objective, n_trials=2, **options):
    study = optuna.create_study(direction=objective.direction, **options)
    study.optimize(objective, n_trials=n_trials)
    return study


def spoiled(value):
    changed = X.copy()
    changed[3, 1] = value
    return changed


@pytest.mark.parametrize("sampler", SAMPLER_NAMES)
def test_any_sampler_and_the_given_ranges(make, sampler):
    objective = make(X, y, C_range=(0.5, 8), gamma_range=(0.1, 1))
    study = run(objective, 12, sampler=make_sampler(sampler, seed=0))
    assert all(trial.distributions == objective.search_space for trial in study.trials)
    assert objective.search_space["C"] == optuna.distributions.FloatDistribution(0.5, 8, log=True)
    assert study.best_value == pytest.approx(objective.evaluate(**study.best_params).value)
    assert objective(optuna.trial.FixedTrial(study.best_params)) == pytest.approx(study.best_value)


def test_threads_share_an_objective(make):
    study = optuna.create_study(direction=make(X, y).direction)
    study.optimize(make(X, y), n_trials=16, n_jobs=4)
    for trial in study.trials:
        assert trial.value == pytest.approx(make(X, y).evaluate(**trial.params).value)


def test_frames_sparse_matrices_and_text_labels(make):
    point = {"C": 2.0, "gamma": 0.5}
    expected = make(X, y).evaluate(**point).value
    frame, labels = pd.DataFrame(X, columns=list("abc")), np.array(["no", "yes"])[y]
    assert make(csr_array(X), labels).evaluate(**point).value == pytest.approx(expected)
    predicted = make(frame, pd.Series(labels)).fit(point).predict(frame)
    assert np.mean(predicted == labels) > 0.8


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((spoiled(np.nan), y), {}, "NaN"),
        ((spoiled(np.inf), y), {}, "infinity"),
        ((spoiled(1e200), y), {}, "Rescale"),
        ((X, np.ones(60)), {}, "only one class"),
        ((X, y[:-1]), {}, "inconsistent numbers of samples"),
        ((X, X[:, 0]), {}, "continuous"),
        ((X, y), {"loss": "l2"}, "loss must be one of"),
        ((X, y), {"widths": "each"}, "widths must be one of"),
        ((X, y), {"C_range": (0, 1)}, "C_range must be a positive"),
        ((X, y), {"C_range": 3}, "must be a pair"),
        ((X, y), {"gamma_range": (2, 1)}, "low <= high"),
        ((X, y), {"class_weight": {0: 0}}, "class_weight must be positive"),
        ((np.zeros((60, 500)), y), {"widths": "per_feature"}, "at most 499 features"),
        ((csr_array((60, 10**7)), y), {}, r"4.8 GB.*TruncatedSVD"),
    ],
)
def test_bad_input_is_named(make, data, options, message):
    with pytest.raises(ValueError, match=message):
        make(*data, **options)


@pytest.mark.parametrize(
    ("C", "gamma", "message"),
    [
        (0, 1, "C must be"),
        (1, np.nan, "gamma must be"),
        (1, [1, 1], "each of the 3 features"),
        (1, [1, -1, 1], "not negative"),
    ],
)
def test_bad_points_are_named(make, C, gamma, message):
    with pytest.raises(ValueError, match=message):
        make(X, y).evaluate(C=C, gamma=gamma)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((spoiled(0.0), y), {}, "other data"),
        ((X, y[::-1]), {}, "other data"),
        ((X, y), {"class_weight": "balanced"}, "other settings"),
        ((X, y), {"widths": "per_feature"}, "other settings"),
    ],
)
def test_a_study_refuses_other_data_and_settings(make, data, options, message):
    study = run(make(X, y))
    before = study.trials
    with pytest.raises(ValueError, match=message):
        study.optimize(make(*data, **options), n_trials=1)
    study.optimize(make(X.copy(), y, C_range=(1, 2)), n_trials=1)
    assert study.trials[:2] == before
    assert [trial.value is None for trial in study.trials[2:]] == [True, False]


@pytest.mark.parametrize(
    "other", [CVAccuracy(X, y, seed=1), CVAccuracy(X, y, scoring="f1"), RadiusMarginBound(X, y)]
)
def test_a_study_refuses_other_folds_scorers_and_objectives(other):
    with pytest.raises(ValueError, match="fingerprint differs"):
        run(CVAccuracy(X, y)).optimize(other, n_trials=1)


def test_a_newer_format_is_refused(make):
    study = run(make(X, y))
    study.set_user_attr(identity.KEY, {"format": 2})
    with pytest.raises(ValueError, match="Upgrade"):
        study.optimize(make(X, y), n_trials=1)


def test_the_wrong_direction_is_pointed_out():
    with pytest.warns(UserWarning, match="meant to maximize"):
        optuna.create_study().optimize(CVAccuracy(X, y), n_trials=1)


def test_relevances_come_from_the_stored_study(make, tmp_path):
    frame = pd.DataFrame({"wide": 2 * X[:, 0], "narrow": X[:, 0], "constant": 0.1})
    objective, url = make(frame, y, widths="per_feature"), f"sqlite:///{tmp_path}/study.db"
    study = optuna.create_study(storage=url, direction=objective.direction)
    study.enqueue_trial({"C": 1.0, "gamma_0": 0.1, "gamma_1": 0.6, "gamma_2": 1.0})
    study.optimize(objective, n_trials=1)
    found = relevances_of(optuna.load_study(study_name=None, storage=url))
    assert found == pytest.approx({"wide": 0.4, "narrow": 0.6, "constant": 0.0})
    assert relevances_of(run(make(frame, y))) is None


def test_format_1_keeps_its_fingerprints():
    """If these change, no stored study can be resumed."""
    inputs, labels = np.arange(16).reshape(8, 2), np.arange(8) % 2
    objectives = RadiusMarginBound(inputs, labels), CVAccuracy(inputs, labels, cv=2)
    marks = [run(objective, 1).user_attrs["swarm_svm"] for objective in objectives]
    assert [(mark["format"], mark["data"][:8], mark["settings"][:8]) for mark in marks] == [
        (1, "30ca4143", "ec72c95e"),
        (1, "30ca4143", "4956ee10"),
    ]
