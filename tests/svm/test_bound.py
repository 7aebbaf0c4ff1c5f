import math
import pickle
from itertools import combinations

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import records
from optuna_swarm.svm import RadiusMarginBound
from tests.svm.gradients import assert_gradient_over_the_box, log_slope
from tests.svm.problems import blobs, contradictory, needle

each_loss = pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])


def maximum(H, linear, upper, normal, total):
    """The greatest linear.a - a'Ha / 2, by a general solver."""
    return -minimize(
        lambda a: (a @ H @ a / 2 - linear @ a, H @ a - linear),
        np.full(len(H), total / len(H)),
        jac=True,
        method="SLSQP",
        bounds=[(0, end) for end in upper],
        constraints={"type": "eq", "fun": lambda a: normal @ a - total, "jac": lambda a: normal},
        options={"ftol": 1e-13, "maxiter": 1000},
    ).fun


def textbook_bound(X, signs, C, gamma, loss, weights):
    K, ones, free = np.exp(-gamma * cdist(X, X, "sqeuclidean")), np.ones(len(X)), [None] * len(X)
    if loss == "squared_hinge":
        K += np.diag(1 / (C * weights))
    upper = C * weights if loss == "hinge" else free
    margin = 2 * maximum(K * np.outer(signs, signs), ones, upper, signs, 0)
    radius = maximum(2 * K, K.diagonal(), free, ones, 1)
    return (radius + (loss == "hinge") / C) * margin / len(X)


@each_loss
@pytest.mark.parametrize("data", [blobs(30), contradictory(30)], ids=["blobs", "duplicates"])
@pytest.mark.parametrize("weight", [1.0, 3.0])
def test_value_is_the_textbook_bound(data, loss, weight):
    X, y = data
    objective = RadiusMarginBound(X, y, loss=loss, class_weight={0: 1, 1: weight})
    expected = textbook_bound(X, 2.0 * y - 1, 2.0, 0.4, loss, np.where(y, weight, 1.0))
    assert objective.evaluate(C=2.0, gamma=0.4).value == pytest.approx(expected, rel=1e-5)


@each_loss
def test_several_classes_sum_their_pairs(loss):
    X, y = blobs(classes=4)
    total = 0.0
    for pair in combinations(range(4), 2):
        rows = np.isin(y, pair)
        objective = RadiusMarginBound(X[rows], y[rows], loss=loss)
        total += rows.mean() * objective.evaluate(C=3.0, gamma=0.2).value
    value = RadiusMarginBound(X, y, loss=loss).evaluate(C=3.0, gamma=0.2).value
    assert value == pytest.approx(total, rel=1e-6)


@each_loss
@pytest.mark.parametrize(
    ("data", "class_weight"),
    [(blobs(), None), (blobs(classes=3), "balanced"), (contradictory(), None)],
    ids=["two classes", "three, weighted", "duplicates"],
)
def test_gradient_matches_central_differences_over_the_papers_box(data, class_weight, loss):
    objective = RadiusMarginBound.paper(*data, loss=loss, class_weight=class_weight)
    assert_gradient_over_the_box(objective, n_points=25)


@each_loss
@pytest.mark.parametrize("classes", [2, 3])
def test_a_trials_per_feature_gradient_includes_the_pull(loss, classes):
    X, y = blobs(classes=classes)
    objective = RadiusMarginBound(X + 1e3, y, loss=loss, widths="per_feature", pull=4.0)
    names, study = list(objective.search_space), optuna.create_study()

    def run(point):
        study.enqueue_trial(dict(zip(names, point.tolist(), strict=True)))
        study.optimize(objective, n_trials=1)
        slopes, value = records.read_gradient(study.trials[-1])
        return value or study.trials[-1].value, slopes

    for point in np.exp(np.random.default_rng(2).uniform(-4, 1, (3, 4))):
        value, slopes = run(point)
        bound = objective.evaluate(C=point[0], gamma=point[1:]).value
        assert value == pytest.approx(bound * math.exp(4 / 60 * 3 * np.log(point[1:]).var()))
        for k, name in enumerate(names):
            slope = log_slope(lambda p: run(p)[0], point, k)
            assert slopes[name] * point[k] == pytest.approx(slope, rel=1e-3, abs=1e-6)


@each_loss
def test_equal_widths_are_the_shared_width(loss):
    objective = RadiusMarginBound(*blobs(classes=3), loss=loss)
    shared, each = (objective.evaluate(C=2.0, gamma=gamma) for gamma in (0.3, [0.3] * 3))
    assert each.value == pytest.approx(shared.value)
    assert each.gradient["gamma"].sum() == pytest.approx(shared.gradient["gamma"], rel=1e-4)


@given(
    seed=st.integers(0, 1000),
    ln_C=st.floats(-10, 10),
    ln_gamma=st.floats(-10, 10),
    loss=st.sampled_from(["squared_hinge", "hinge"]),
    make=st.sampled_from([blobs, contradictory]),
)
def test_result_depends_on_neither_row_order_nor_earlier_points(seed, ln_C, ln_gamma, loss, make):
    X, y = make(seed=seed)
    point = {"C": math.exp(ln_C), "gamma": math.exp(ln_gamma)}
    used = RadiusMarginBound(X[::-1], 1 - y[::-1], loss=loss)
    used.evaluate(C=2 * point["C"], gamma=point["gamma"] / 3)
    fresh = RadiusMarginBound(X, y, loss=loss).evaluate(**point)
    assert used.evaluate(**point).value == pytest.approx(fresh.value, rel=1e-5)


@each_loss
def test_a_trial_records_the_bound_the_support_vectors_and_ser(loss):
    X, y = blobs()
    objective, study = RadiusMarginBound(X, y, loss=loss), optuna.create_study()
    study.enqueue_trial({"C": 2.0, "gamma": 0.3})
    study.optimize(objective, n_trials=1)
    attrs = study.best_trial.user_attrs
    assert attrs["n_support"] == len(objective.fit(study.best_params).support_vectors_)
    assert attrs["ser"] == pytest.approx(np.tanh([attrs["bound"], attrs["n_support"] / 60]).sum())
    assert study.best_value == attrs["ser" if loss == "hinge" else "bound"]


def test_among_equal_bounds_the_fewest_support_vectors_win():
    objective, study = RadiusMarginBound(*blobs()), optuna.create_study()
    with pytest.raises(ValueError, match="no complete trial"):
        objective.select(study)
    for value, n_support in [(0.5, 40), (0.50005, 30), (0.51, 10)]:
        study.add_trial(optuna.create_trial(value=value, user_attrs={"n_support": n_support}))
    assert objective.select(study).number == 1


def test_papers_sampler_finds_the_least_bound_of_a_fine_grid():
    objective = RadiusMarginBound.paper(*blobs())
    axis = np.exp(np.linspace(-4, 4, 15))
    least = min(objective.evaluate(C=C, gamma=gamma).value for C in axis for gamma in axis)
    study = optuna.create_study(sampler=CLPSOBFGSSampler.paper(0))
    study.optimize(objective, n_trials=150)
    assert study.best_value <= 1.005 * least


def test_per_feature_widths_single_out_the_features_that_matter():
    objective = RadiusMarginBound(*needle(), widths="per_feature")
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.enqueue_trial(dict.fromkeys(objective.search_space, 0.1) | {"C": 1.0})
    study.optimize(objective, n_trials=50)
    model = objective.fit(study.best_params)
    assert set(np.argsort(model.gamma)[-2:]) == {0, 1}
    assert model.score(*needle(1000, seed=1)) > 0.88


def test_a_pickle_leaves_the_distances_behind():
    objective = RadiusMarginBound(*blobs(400))
    value = objective.evaluate(C=1.0, gamma=1.0).value
    stored = pickle.dumps(objective)
    assert len(stored) < 400**2
    assert pickle.loads(stored).evaluate(C=1.0, gamma=1.0).value == pytest.approx(value)


def test_too_many_rows_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"10,001 distinct rows.*SwarmSVC"):
        RadiusMarginBound(*blobs(10_001))
