"""Small classification problems for the tests."""

import numpy as np


def blobs(n=60, d=3, classes=2, *, seed=0, spread=1.0):
    """Overlapping classes of unequal sizes, in mixed order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % (classes + 1) % classes)
    return rng.normal(size=(classes, d))[y] * 1.5 + spread * rng.normal(size=(n, d)), y


def contradictory(n=80, classes=2, *, seed=0):
    """Few distinct rows, each repeated with several labels."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, size=(n, 2)).astype(float)
    return X, (X[:, 0] + 1 + (rng.random(n) < 0.3)).astype(int) % classes


def needle(n=150, noise=8, *, seed=0):
    """The sign of a product of two features, beside features that say nothing."""
    X = np.random.default_rng(seed).normal(size=(n, 2 + noise))
    return X, (X[:, 0] * X[:, 1] > 0).astype(int)
