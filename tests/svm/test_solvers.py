"""The solvers are checked by the optimality conditions, which need no second solver."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.svm.kernels import Gaussian
from optuna_swarm.svm.solvers import machines, qp
from optuna_swarm.svm.solvers.systems import DenseSystem
from tests.svm.problems import blobs, contradictory


@st.composite
def problems(draw):
    make = draw(st.sampled_from([blobs, contradictory]))
    X, y = make(draw(st.sampled_from([20, 70, 250])), seed=draw(st.integers(0, 100)))
    K = Gaussian(math.exp(draw(st.floats(-13, 9)))).matrix(X)
    return K, 2.0 * y - 1, np.full(len(y), math.exp(draw(st.floats(-10, 13))))


def relative_gap(K, signs, costs, solution):
    """The L1-SVM's duality gap over its objective."""
    x, bias = solution
    assert abs(x.sum()) <= 1e-7 * np.abs(x).sum()
    assert ((signs * x >= 0) & (signs * x <= costs * (1 + 1e-12))).all()
    primal = x @ K @ x / 2 + costs @ np.maximum(1 - signs * (K @ x + bias), 0)
    return (primal - (signs @ x - x @ K @ x / 2)) / max(primal, costs[0])


@given(problems())
def test_hinge(problem):
    assert relative_gap(*problem, machines.hinge(*problem)) < 1e-4


@given(problems())
def test_hinge_from_a_useless_start(problem):
    start = np.random.default_rng(0).normal(size=len(problem[1])) * problem[2]
    assert relative_gap(*problem, machines.hinge_from(*problem, start)) < 1e-4


@given(problems())
def test_squared_hinge(problem):
    K, signs, costs = problem
    x, bias = machines.squared_hinge(DenseSystem(K, 1 / costs), signs)
    assert abs(x.sum()) <= 1e-7 * np.abs(x).sum()
    assert signs * x / costs == pytest.approx(np.maximum(1 - signs * (K @ x + bias), 0), abs=1e-5)


@given(problems())
def test_the_ball_holds_every_row_and_rests_on_its_support(problem):
    K = problem[0]
    beta = machines.ball(K)
    distances = 1 - 2 * K @ beta + beta @ K @ beta
    assert beta.min() >= 0
    assert beta.sum() == pytest.approx(1)
    assert distances.max() == pytest.approx(beta @ distances, rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_the_interior_point_fallback_solves_the_same_program(seed):
    X, y = contradictory(seed=seed)
    K, signs, costs = Gaussian(0.01).matrix(X), 2.0 * y - 1, np.full(len(y), 1e4)
    solution = qp.interior_point(K, machines._margin_program(signs, costs))
    assert relative_gap(K, signs, costs, solution) < 1e-5


def test_an_updated_factor_solves_like_a_new_one():
    rng, K = np.random.default_rng(0), Gaussian(0.5).matrix(blobs(300)[0])
    system = DenseSystem(K, np.full(300, 0.1))
    for free in np.arange(250), np.arange(10, 265), np.arange(5, 240):
        rhs = rng.normal(size=len(free))
        x, bias = system.solve(free, rhs, 2.0)
        assert K[np.ix_(free, free)] @ x + 0.1 * x + bias == pytest.approx(rhs)
        assert x.sum() == pytest.approx(2.0)


def test_libsvm_is_read_alike_without_its_probability_arrays(monkeypatch):
    X, y = blobs()
    K, fit = Gaussian(0.5).matrix(X), machines._libsvm.fit
    expected = machines._run_libsvm(K, 2.0 * y - 1)[0]
    monkeypatch.setattr(machines._libsvm, "fit", lambda *a, **k: (r := fit(*a, **k))[:5] + r[-2:])
    solution, converged = machines._run_libsvm(K, 2.0 * y - 1)
    assert converged
    assert (solution.x.tolist(), solution.bias) == (expected.x.tolist(), expected.bias)
    assert not machines._run_libsvm(K, 2.0 * y - 1, max_iter=1)[1]
