"""SwarmSVC as a scikit-learn classifier."""

import pickle

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from optuna_swarm.svm import CVAccuracy, KernelSVC, SwarmSVC, relevances_of
from optuna_swarm.svm.tuning.data import subsample
from tests.svm.problems import blobs, contradictory, needle

X, y = blobs(90, classes=3)


@parametrize_with_checks([SwarmSVC(n_trials=20)])  # The fewest that run all stages and members.
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([SwarmSVC()])
def test_scikit_learn_contract_of_the_defaults(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_it_finds_the_features_that_matter(loss):
    inputs, labels = needle(200)
    frame = pd.DataFrame(inputs * np.logspace(-3, 3, 10), columns=list("abcdefghij"))
    model = SwarmSVC(loss=loss, random_state=0).fit(frame, labels)
    relevances = model.feature_relevances_
    assert relevances["a"] + relevances["b"] > 0.7
    assert relevances_of(model.study_) == pytest.approx(relevances)
    inputs, labels = needle(1000, seed=1)
    frame = pd.DataFrame(inputs * np.logspace(-3, 3, 10), columns=frame.columns)
    assert model.score(frame, labels) > 0.85


def test_it_keeps_one_width_where_all_features_matter_alike():
    labels = np.arange(200) % 2
    inputs = np.random.default_rng(0).normal(size=(200, 10)) + labels[:, None]
    assert isinstance(SwarmSVC(random_state=0).fit(inputs, labels).best_params_["gamma"], float)
    forced = SwarmSVC(widths="per_feature", random_state=0).fit(inputs, labels)
    assert forced.best_params_["gamma"].shape == (10,)


def test_the_refinement_corrects_the_bound_where_one_direction_drowns_the_signal():
    gains, labels = [], np.arange(2200) % 2
    for rng in map(np.random.default_rng, range(3)):
        inputs = 8 * rng.normal(size=(2200, 1)) + rng.normal(size=(2200, 4))
        inputs[:, 0] += 2.5 * labels
        model = SwarmSVC(widths="shared", random_state=0).fit(inputs[:200], labels[:200])
        scaled = model.scaler_.transform(inputs)
        by_bound = KernelSVC(**model.study_.best_params).fit(scaled[:200], labels[:200])
        test = scaled[200:], labels[200:]
        gains.append(model.best_estimator_.score(*test) - by_bound.score(*test))
    assert np.mean(gains) > 0.02


def test_the_attributes_describe_the_model():
    model = SwarmSVC(kernel="rbf", random_state=0).fit(X, y)
    scaled = model.scaler_.transform(X)
    expected = KernelSVC(**model.best_params_).fit(scaled, y).decision_function(scaled)
    assert model.decision_function(X) == pytest.approx(expected)
    assert model.best_value_ == model.study_.best_value == model.optima_[0].value
    assert model.study_ in model.studies_
    assert model.study_.metric_names == ["radius-margin bound"]
    assert list(model.feature_relevances_) == ["x0", "x1", "x2"]
    assert 0.5 < model.validation_score_ <= 1
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", "aps", optuna.samplers.RandomSampler(0)])
@pytest.mark.parametrize("objective", ["bound", "cv"])
def test_other_samplers(sampler, objective):
    model = SwarmSVC(sampler=sampler, objective=objective, n_trials=20, random_state=0).fit(X, y)
    assert type(model.study_.sampler).__name__ != "CLPSOBFGSSampler"
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("widths", ["auto", "per_feature"])
def test_cross_validation_with_a_scorer_and_groups(widths):
    options, groups = {"cv": GroupKFold(3), "scoring": "f1_macro"}, np.arange(90) // 9
    model = SwarmSVC(objective="cv", widths=widths, n_trials=15, standardize=False, **options)
    model.fit(X, y, groups=groups)
    expected = cross_val_score(KernelSVC(**model.best_params_), X, y, groups=groups, **options)
    assert model.best_value_ == pytest.approx(expected.mean())
    assert len(model.studies_) == (1 if widths == "auto" else 2)


def test_with_the_bound_a_scorer_refines_and_chooses():
    options = {"cv": 3, "scoring": "balanced_accuracy", "loss": "squared_hinge"}
    model = SwarmSVC(standardize=False, random_state=0, **options).fit(X, y)
    score = CVAccuracy(X, y, **options).evaluate(**model.best_params_).value
    assert model.validation_score_ == pytest.approx(score, abs=0.02)
    assert model.studies_[-1].metric_names == ["balanced_accuracy"]


def test_class_weights_favour_the_rare_class():
    rng = np.random.default_rng(0)
    labels = (np.arange(1200) % 12 == 0).astype(int)
    inputs = rng.normal(size=(1200, 2)) + labels[:, None]
    plain, balanced = (
        SwarmSVC(class_weight=weight, random_state=0).fit(inputs[:240], labels[:240])
        for weight in (None, "balanced")
    )
    recalls = [recall_score(labels[240:], m.predict(inputs[240:])) for m in (plain, balanced)]
    assert recalls[1] > recalls[0] + 0.3


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated(classes):
    inputs, labels = blobs(1200, classes=classes, spread=2.0)
    model = SwarmSVC(probability=True, random_state=0).fit(inputs[:200], labels[:200])
    probabilities = model.predict_proba(inputs[200:])
    prior = np.tile(np.bincount(labels) / 1200, (1000, 1))
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert log_loss(labels[200:], probabilities) < 0.95 * log_loss(labels[200:], prior)
    assert probabilities.max(axis=1).mean() == pytest.approx(
        model.score(inputs[200:], labels[200:]), abs=0.08
    )


def test_a_pipeline_in_nested_cross_validation_and_a_pickle():
    holed = np.where(np.arange(270).reshape(90, 3) % 31 == 0, np.nan, X)
    pipeline = make_pipeline(SimpleImputer(), SwarmSVC(random_state=0))
    assert cross_val_score(pipeline, holed, y, cv=3).mean() > 0.7
    loaded = pickle.loads(pickle.dumps(clone(pipeline).fit(holed, y)))
    assert (loaded.predict(holed) == pipeline.fit(holed, y).predict(holed)).all()
    assert loaded[-1].study_.best_value == pipeline[-1].best_value_


def test_sparse_input_text_labels_and_constant_columns():
    inputs, labels = np.column_stack([X, np.full(90, 0.1)]), np.array(["<a>", "=1", "c"])[y]
    model = SwarmSVC(random_state=0).fit(csr_array(inputs), labels)
    expected = SwarmSVC(random_state=0).fit(inputs, labels).predict(inputs)
    assert model.predict(csr_array(inputs)).tolist() == expected.tolist()
    assert model.feature_relevances_["x3"] == 0


@pytest.mark.parametrize(
    ("inputs", "labels", "accuracy"),
    [
        (*contradictory(), 0.6),
        (np.ones((9, 2)), np.arange(9) // 6, 0.6),
        (np.eye(2), np.arange(2), 1.0),
        (X, np.r_[7, y[1:]], 0.7),
        (*blobs(30, 600), 1.0),
    ],
    ids=["contradictory", "constant", "two rows", "a class of one", "600 features"],
)
@pytest.mark.filterwarnings("ignore:There are 600 features")
def test_awkward_data(inputs, labels, accuracy):
    assert SwarmSVC(random_state=0).fit(inputs, labels).score(inputs, labels) >= accuracy


@pytest.mark.parametrize("cv", [None, PredefinedSplit(np.arange(600) % 3)])
def test_many_rows_are_tuned_on_a_subsample_and_refitted_in_full(cv):
    inputs, labels = blobs(600, spread=3.0)
    with pytest.warns(UserWarning, match="subsample of 80 of the 600 rows"):
        model = SwarmSVC(max_samples=80, cv=cv, random_state=0).fit(inputs, labels)
    assert model.n_samples_tuned_ == 80
    assert len(model.best_estimator_.support_vectors_) > 80


def test_a_subsample_is_stratified_and_keeps_rare_classes():
    codes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [6000, 3000, 30, 2]))
    assert np.bincount(codes[subsample(codes, 312, 0)]).tolist() == [200, 100, 10, 2]
    assert np.bincount(codes[subsample(codes, 4, 0)]).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"sampler": "gp"}, (X, y), "'sampler' parameter"),
        ({"n_trials": 0}, (X, y), "'n_trials' parameter"),
        ({"max_samples": 10**5}, (X, y), "'max_samples' parameter"),
        ({"max_samples": 2}, (X, y), "less than the number of classes"),
        ({"scoring": "acuracy"}, (X, y), "acuracy"),
        ({"probability": True}, (X, np.r_[7, y[1:]]), "Class 7 has one row"),
        ({}, (csr_array((90, 10**7)), y), "GB of memory.*TruncatedSVD"),
        (
            {"kernel": "rbf"},
            (np.arange(200_001.0)[:, None], np.arange(200_001) % 2),
            "at most 200,000.*Nystroem",
        ),
        ({}, (np.zeros((900, 1)), np.arange(900) // 3), "300 classes"),
    ],
)
def test_bad_input_is_refused_before_any_study(options, data, message):
    storage = optuna.storages.InMemoryStorage()
    with pytest.raises(ValueError, match=message):
        SwarmSVC(storage=storage, **options).fit(*data)
    assert optuna.get_all_study_names(storage) == []


def test_a_failed_fit_leaves_no_stale_model():
    model = SwarmSVC(n_trials=2).fit(X, y)
    with pytest.raises(ValueError, match="one entry for each"):
        model.fit(X[:, :2], y, groups=y[1:])
    with pytest.raises(NotFittedError):
        model.predict(X[:, :2])
