import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from optuna_swarm import PSOSampler
from optuna_swarm.svm import CVAccuracy, KernelSVC
from optuna_swarm.svm.objectives import cross_validation
from optuna_swarm.svm.solvers import machines
from tests.svm.problems import blobs, contradictory

FOLDS = StratifiedKFold(4, shuffle=True, random_state=0)
POINT = {"C": 4.0, "gamma": 0.3}


@given(
    seed=st.integers(0, 1000),
    classes=st.integers(2, 5),
    log_C=st.integers(-3, 7),
    log_gamma=st.integers(-7, 1),
    class_weight=st.sampled_from([None, "balanced", {0: 2.5}]),
)
def test_equals_cross_val_score(seed, classes, log_C, log_gamma, class_weight):
    X, y = blobs(70, classes=classes, seed=seed)
    point = {"C": 2.0**log_C, "gamma": 2.0**log_gamma}
    result = CVAccuracy(X, y, cv=4, class_weight=class_weight).evaluate(**point)
    expected = cross_val_score(SVC(class_weight=class_weight, **point), X, y, cv=FOLDS)
    assert result.scores == pytest.approx(expected)
    assert result.value == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("scoring", "classes"),
    [
        ("balanced_accuracy", 3),
        ("f1_macro", 4),
        ("roc_auc", 2),
        ("average_precision", 2),
        (make_scorer(fbeta_score, beta=2, pos_label="b"), 2),
        (lambda model, X, y: np.mean(model.predict(X) == "a"), 3),
    ],
)
def test_any_scorer(scoring, classes):
    X, codes = blobs(80, classes=classes, spread=2.0)
    y = codes if scoring == "average_precision" else np.array(list("abcd"))[codes]
    expected = cross_val_score(SVC(**POINT), X, y, cv=FOLDS, scoring=scoring)
    scores = CVAccuracy(X, y, cv=FOLDS, scoring=scoring).evaluate(**POINT).scores
    assert scores == pytest.approx(expected)


def test_a_scorer_of_probabilities_gets_them_from_the_training_rows():
    X, y = blobs(80, classes=3)
    scores = CVAccuracy(X, y, cv=FOLDS, scoring="neg_log_loss").evaluate(**POINT).scores
    train, test = next(FOLDS.split(X, y))
    model = KernelSVC(loss="hinge", **POINT).fit(X[train], y[train]).calibrate(X[train], y[train])
    expected = np.log(model.predict_proba(X[test])[np.arange(len(test)), y[test]]).mean()
    assert scores[0] == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(
    "cv",
    [
        ShuffleSplit(3, random_state=0),
        GroupKFold(3),
        [(np.r_[0:40, 0:10], np.r_[40:60]), (np.r_[20:60], np.r_[0:30])],
    ],
    ids=["shuffled", "groups", "repeated and overlapping rows"],
)
def test_any_splits(cv, loss):
    X, y = blobs(classes=3)
    groups = np.arange(60) // 7 if isinstance(cv, GroupKFold) else None
    model = KernelSVC(loss=loss, break_ties=False, **POINT)
    scores = CVAccuracy(X, y, cv=cv, groups=groups, loss=loss).evaluate(**POINT).scores
    assert scores == pytest.approx(cross_val_score(model, X, y, cv=cv, groups=groups))


def test_folds_stay_fixed_when_the_splitter_is_random():
    objective = CVAccuracy(*blobs(spread=3.0), cv=ShuffleSplit(5))
    assert (objective.evaluate(**POINT).scores == objective.evaluate(**POINT).scores).all()


def test_per_feature_widths_rescale_the_columns():
    (X, y), gamma = blobs(spread=2.0), np.array([1.0, 0.01, 0.2])
    expected = cross_val_score(SVC(C=4.0, gamma=1.0), X * np.sqrt(gamma), y, cv=FOLDS)
    assert CVAccuracy(X, y, cv=4).evaluate(C=4.0, gamma=gamma).scores == pytest.approx(expected)


def test_the_exact_solver_takes_over_where_libsvm_runs_out(monkeypatch):
    X, y = blobs(120, classes=3, spread=2.0)
    monkeypatch.setattr(machines, "_iteration_limit", lambda n_rows: 3)
    expected = cross_val_score(SVC(tol=1e-7, **POINT), X, y, cv=FOLDS)
    assert CVAccuracy(X, y, cv=4).evaluate(**POINT).scores == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("gamma", [2.0**-9, 8.0])
@pytest.mark.filterwarnings("ignore:The SVM was solved only roughly")
def test_a_huge_cost_on_contradictory_rows(loss, gamma):
    objective = CVAccuracy.paper(*contradictory(200), cv=3, loss=loss)
    assert objective.evaluate(C=2.0**20, gamma=gamma).value > 0.55


def test_past_the_matrix_limit_folds_are_fitted_one_by_one(monkeypatch):
    objective = CVAccuracy(*blobs(classes=3), cv=4, class_weight="balanced")
    expected = objective.evaluate(**POINT).scores
    monkeypatch.setattr(cross_validation, "MAX_MATRIX_ROWS", 10)
    monkeypatch.setattr(cross_validation, "solve_folds", None)
    assert objective.evaluate(**POINT).scores == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_class_smaller_than_the_fold_count_is_named_and_kept():
    X, y = blobs()
    y[0] = 7
    with pytest.warns(UserWarning, match="Class 7 has only 1 rows, fewer than the 4 folds"):
        objective = CVAccuracy(X, y, cv=4)
    expected = cross_val_score(SVC(**POINT), X, y, cv=FOLDS)
    assert objective.evaluate(**POINT).scores == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": 100}, "largest class"),
        ({"cv": []}, "at least one split"),
        ({"cv": [([0, 1], [99])]}, "does not index the 60 rows"),
        ({"cv": [([0], [1])]}, "only one class"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
    ],
)
def test_bad_folds_and_scorers(options, message):
    with pytest.raises(ValueError, match=message):
        CVAccuracy(*blobs(), **options)


def test_a_study_on_the_papers_ranges_ends_in_a_classifier_like_svc():
    X, y = blobs(classes=3)
    objective = CVAccuracy.paper(X, y, cv=3)
    study = optuna.create_study(direction=objective.direction, sampler=PSOSampler.paper(0))
    study.optimize(objective, n_trials=24)
    ranges = study.best_trial.distributions
    assert (ranges["C"].high, ranges["gamma"].low) == (2.0**20, 2.0**-20)
    expected = SVC(**study.best_params).fit(X, y).predict(X)
    assert (objective.fit(study.best_params).predict(X) == expected).all()
