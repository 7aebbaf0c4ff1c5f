import io
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from optuna_swarm.svm import KernelSVC
from optuna_swarm.svm.models import classifier
from tests.svm.problems import blobs, contradictory

each_loss = pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])


@parametrize_with_checks([KernelSVC(), KernelSVC(loss="hinge")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("data", [blobs(), blobs(classes=4), contradictory()])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_hinge_loss_is_svc(data, class_weight):
    X, y = data
    options = {"C": 3.0, "gamma": 0.4, "class_weight": class_weight}
    expected = SVC(tol=1e-8, **options).fit(X, y).decision_function(X + 0.1)
    found = KernelSVC(loss="hinge", **options).fit(X, y).decision_function(X + 0.1)
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("data", [blobs(), contradictory()])
def test_the_squared_hinge_loss_is_a_hard_margin_with_a_ridge(data):
    (X, y), gamma = data, np.array([0.5, 0.1, 0.0])[: data[0].shape[1]]
    K = np.exp(-cdist(X * np.sqrt(gamma), X * np.sqrt(gamma), "sqeuclidean"))
    hard = SVC(kernel="precomputed", C=1e9, tol=1e-8).fit(K + np.eye(len(K)) / 3, y)
    found = KernelSVC(C=3.0, gamma=gamma).fit(X, y).decision_function(X)
    assert found == pytest.approx(hard.decision_function(K), abs=1e-4)


@each_loss
@pytest.mark.parametrize(("C", "gamma"), [(0.1, 0.05), (300.0, 0.3), (3.0, 30.0)])
def test_fitting_without_a_matrix_gives_the_same_model(monkeypatch, loss, C, gamma):
    X, y = blobs(1300, spread=1.5)
    model = KernelSVC(C=C, gamma=gamma, loss=loss, class_weight="balanced")
    expected = model.fit(X, y).decision_function(X)
    monkeypatch.setattr(classifier, "_MATRIX_ROWS", 100)
    assert model.fit(X, y).decision_function(X) == pytest.approx(expected, abs=0.02)


def test_many_rows_need_no_square_matrix():
    X, y = blobs(4000, spread=2.0)
    tracemalloc.start()
    accuracy = KernelSVC(gamma=0.1).fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy > 0.7
    assert peak < 8 * 4000**2 * 0.7


@pytest.mark.parametrize("labels", [[3, 5, 9], ["a", "<b>", "=1"], [False, True]])
@pytest.mark.parametrize("gamma", [0.5, [0.5, 0.1, 0.0]])
def test_arrays_survive_a_file_without_pickles(labels, gamma):
    X, codes = blobs(classes=len(labels))
    model, file = KernelSVC(gamma=gamma).fit(X, np.array(labels)[codes]), io.BytesIO()
    np.savez(file, **model.to_arrays())
    file.seek(0)
    loaded = KernelSVC.from_arrays(np.load(file, allow_pickle=False))
    assert (loaded.decision_function(X) == model.decision_function(X)).all()
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "Upgrade"),
        ({"alphas": np.zeros((2, 2))}, "'alphas' has a wrong"),
        ({"biases": np.full((2, 2), np.nan)}, "'biases' has a wrong"),
        ({"gamma": np.ones(5)}, "'gamma' has a wrong"),
        ({"classes": [0]}, "do not match"),
        ({"loss": "other"}, "loss must be"),
        ({"C": None}, "lacks 'C'"),
    ],
)
def test_damaged_arrays_are_refused(change, message):
    arrays = KernelSVC().fit(*blobs()).to_arrays() | change
    with pytest.raises(ValueError, match=message):
        KernelSVC.from_arrays({key: value for key, value in arrays.items() if value is not None})
