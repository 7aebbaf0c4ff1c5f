"""Every kernel meets one contract, and equals scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import laplacian_kernel

from optuna_swarm.svm.kernels import KERNELS, Ranks
from tests.svm.gradients import log_slope

REFERENCES = {
    "additive": lambda X, Z, gamma: np.prod(
        0.85 + 0.15 * np.exp(-gamma * (X[:, None] - Z) ** 2 / 0.15), axis=2
    ),
    "rbf": lambda X, Z, gamma: RBF((2 * gamma) ** -0.5)(X, Z),
    "matern": lambda X, Z, gamma: Matern(gamma**-0.5, nu=1.5)(X, Z),
    "laplace": lambda X, Z, gamma: laplacian_kernel(
        X * np.sqrt(gamma / X.shape[1]), Z * np.sqrt(gamma / X.shape[1]), gamma=1.0
    ),
}
TABLES = st.tuples(st.integers(0, 999), st.sampled_from([3, 40, 300]), st.sampled_from([0, 9]))
quick = settings(max_examples=8, deadline=None, derandomize=True)


def table(seed, rows, flags):
    """Columns far from the origin and columns with two values, with a repeated row."""
    rng = np.random.default_rng(seed)
    X = np.hstack([1e3 + rng.normal(size=(rows, 3)), 3.0 * (rng.random((rows, flags)) < 0.3)])
    X[1] = X[0]
    return X, np.exp(rng.uniform(-4, 0, X.shape[1])), rng


@pytest.mark.parametrize("name", KERNELS)
@quick
@given(TABLES)
def test_all_forms_agree_with_the_reference(name, shape):
    X, gamma, rng = table(*shape)
    kernel, Z = KERNELS[name](gamma), X[::2] + np.eye(X.shape[1])[0]
    square, oblong = (REFERENCES[name](X, other, gamma) for other in (X, Z))
    np.testing.assert_allclose(kernel.matrix(X), square, atol=1e-9)
    np.testing.assert_allclose(kernel.matrix(X, Z), oblong, atol=1e-9)
    np.testing.assert_allclose(kernel.single_matrix(X), square, atol=1e-6)
    np.testing.assert_allclose(kernel.single_matrix(X, Z), oblong, atol=1e-6)
    np.testing.assert_allclose(kernel.diag(X), square.diagonal())
    weights = rng.normal(size=(len(Z), 2))
    np.testing.assert_allclose(kernel.times(X, Z, weights), oblong @ weights, atol=1e-8)


@pytest.mark.parametrize("name", KERNELS)
@quick
@given(TABLES)
def test_the_gradient_is_exact(name, shape):
    X, gamma, rng = table(*shape)
    M = rng.normal(size=(len(X), len(X)))
    M += M.T
    kernel = KERNELS[name](gamma)
    found = kernel.gradient(X, kernel.matrix(X), M) * gamma
    for k in (0, len(gamma) - 1):
        slope = log_slope(lambda g: np.vdot(M, KERNELS[name](g).matrix(X)), gamma, k)
        assert found[k] == pytest.approx(slope, rel=1e-4, abs=1e-5)
    shared, equal = KERNELS[name](0.1), KERNELS[name](np.full(len(gamma), 0.1))
    K = shared.matrix(X)
    assert shared.gradient(X, K, M) == pytest.approx(equal.gradient(X, K, M).sum())


def test_ranks_undo_a_monotone_map_and_disarm_outliers():
    X = np.random.default_rng(0).normal(size=(500, 1))
    bent = np.exp(3 * X)
    ranks = Ranks.learn(bent)
    np.testing.assert_allclose(ranks(bent), Ranks.learn(X)(X), atol=0.02)
    assert ranks(bent).std() == pytest.approx(1, abs=0.01)
    assert ranks(np.array([[1e30]])) == ranks(bent).max()
