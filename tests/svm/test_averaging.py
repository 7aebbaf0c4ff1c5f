"""The classifier's average of an SVM and least-squares members."""

import numpy as np
import optuna
import pytest
from sklearn.metrics import log_loss, recall_score

from optuna_swarm.svm import KernelSVC, KernelSVR, Member, SwarmSVC
from optuna_swarm.svm.models.average import stack
from optuna_swarm.svm.tuning import svc
from tests.svm.problems import blobs, needle
from tests.svm.releases import FIXTURES

X, y = blobs(90)
X_NEW, Y_NEW = needle(1000, 2, seed=1)


@pytest.fixture
def large(monkeypatch):
    """Make a few hundred rows as many as a large table has."""
    monkeypatch.setattr(svc, "_MOST_ROWS_FOR_SVM", 150)
    return needle(300, 2)


def test_the_default_averages_the_plain_svm_s_margin_with_its_members():
    model, plain = (SwarmSVC(kernel=k, random_state=0).fit(X, y) for k in ("auto", "rbf"))
    assert all(
        np.all(value == plain.best_params_[key]) for key, value in model.best_params_.items()
    )
    assert (model.best_value_, model.best_score_) == (plain.best_value_, plain.best_score_)
    assert [member.weight for member in plain.members_] == [1]
    svm, *others = model.members_
    scaled, expected = model.scaler_.transform(X), svm.weight * plain.decision_function(X)
    for member in others:
        expected += member.weight * KernelSVR(members=[member]).fit(scaled, 2 * y - 1).predict(
            scaled
        )
    assert [member.kernel for member in model.members_] == ["rbf", "matern", "laplace"]
    assert model.decision_function(X) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"objective": "cv"}, {"scoring": "f1"}])
def test_options_of_the_svm_give_the_svm(options):
    assert len(SwarmSVC(n_trials=20, **options).fit(X, y).members_) == 1


@pytest.mark.parametrize("kernel", ["matern", "laplace", "additive"])
def test_a_named_kernel_gives_only_its_members(kernel):
    model = SwarmSVC(kernel=kernel, random_state=0).fit(*needle(150, 2))
    assert {member.kernel for member in model.members_} == {kernel}
    assert model.score(X_NEW, Y_NEW) > 0.88
    with pytest.raises(ValueError, match="Gaussian kernel only"):
        SwarmSVC(kernel=kernel, loss="hinge").fit(X, y)


@pytest.mark.parametrize("options", [{}, {"scoring": "neg_log_loss", "cv": 2}])
def test_on_a_large_table_members_replace_the_svm(large, options):
    model = SwarmSVC(probability=True, random_state=0, n_trials=48, **options).fit(*large)
    assert {member.loss for member in model.members_} == {"squared_error"}
    assert model.score(X_NEW, Y_NEW) > 0.92
    loss = log_loss(Y_NEW, model.predict_proba(X_NEW))
    assert loss < 0.25
    expected = -loss if options else model.score(X_NEW, Y_NEW)
    assert model.best_score_ == pytest.approx(expected, abs=0.1 if options else 0.04)
    assert model.feature_importances_[:2].sum() > 0.9
    heaviest = model.members_[0]
    assert model.best_params_["C"] == heaviest.C == model.result_study_.user_attrs["result"]["C"]
    assert (model.best_params_["gamma"] == heaviest.gamma).all()


def test_a_large_table_gets_a_model_without_time(large):
    assert SwarmSVC(timeout=0).fit(*large).score(X_NEW, Y_NEW) > 0.8


def test_too_many_rows_times_classes_are_refused():
    with pytest.raises(ValueError, match="their product"):
        KernelSVC(members=[Member("rbf", "values", 1.0, 1.0)]).fit(
            np.arange(3e5)[:, None], np.arange(300_000) % 200
        )


def test_class_weights_reach_the_members(large):
    rng, labels = np.random.default_rng(0), (np.arange(1300) % 12 == 0).astype(int)
    inputs = rng.normal(size=(1300, 2)) + labels[:, None]
    model = SwarmSVC(class_weight="balanced", random_state=0).fit(inputs[:300], labels[:300])
    assert recall_score(labels[300:], model.predict(inputs[300:])) > 0.55


def test_the_companions_are_tuned_to_the_noise():
    """A fixed C would smooth a clean target as much as a noisy one."""
    inputs, clean = needle(150, 0)
    noisy = np.where(np.random.default_rng(0).random(150) < 0.25, 1 - clean, clean)
    models = [SwarmSVC(random_state=0).fit(inputs, labels) for labels in (clean, noisy)]
    for tight, loose in zip(*(model.members_[1:] for model in models), strict=True):
        assert tight.C > 3 * loose.C


def test_a_plain_fit_on_the_same_storage_does_not_make_the_default_plain():
    shared = optuna.storages.InMemoryStorage()
    fits = [SwarmSVC(kernel=k, storage=shared).fit(X, y) for k in ("rbf", "auto", "rbf")]
    assert [len(model.members_) for model in fits] == [1, 3, 1]


def test_weights_favour_errors_that_cancel_and_drop_a_poor_member():
    a, b = np.random.default_rng(0).normal(size=(2, 500, 1))
    assert stack([a, b, 3 * (a + b)], np.ones(500)) == pytest.approx([0.5, 0.5, 0], abs=0.05)


@pytest.mark.parametrize("weight", [None, 0.4])
def test_arrays_keep_the_average(weight):
    inputs, labels = blobs(90, classes=3)
    model = KernelSVC(members=[Member("laplace", "ranks", 9.0, 0.3, weight)]).fit(inputs, labels)
    loaded = KernelSVC.from_arrays(model.calibrate(inputs, labels).to_arrays())
    assert (loaded.predict_proba(inputs) == model.predict_proba(inputs)).all()
    assert KernelSVC().fit(inputs, labels).to_arrays()["format"] == 1


@pytest.mark.parametrize(
    ("kind", "name"), [(KernelSVC, "kernel-svc-2"), (KernelSVR, "kernel-svr-1")]
)
def test_stored_arrays_predict_as_they_did(kind, name):
    with np.load(FIXTURES / f"{name}.npz", allow_pickle=False) as arrays:
        model = kind.from_arrays(arrays)
        method = model.predict_interval if kind is KernelSVR else model.decision_function
        assert method(arrays["rows"]) == pytest.approx(arrays["answers"], abs=1e-9)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([], "at least one"),
        (["matern"], "list of Member"),
        ([Member("poly", "values", 1.0, 1.0)], "kernel must be"),
        ([Member("rbf", "values", 1.0, 1.0, 0.8)] * 2, "at most 1"),
    ],
)
def test_bad_members(members, message):
    with pytest.raises(ValueError, match=message):
        KernelSVC(members=members).fit(X, y)
