"""Steps that follow a quadratic fitted to the best trials.

Finite differences see only noise, a plateau or the nearest dent. A fit over the region in which
the best trials lie sees the trend instead, and that region shrinks as the trials agree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from optuna_swarm.algorithms.base import Array, Observation

M = dict(K=30, beta=1.2, mu=2.5, wp=1.5, rank=0.0, lam=0.05, far=0.5)


def sample_size(dimension: int) -> int:
    """Return how many of the best trials the quadratic is fitted to."""
    return min(10 + 12 * dimension, 120)


def region_size(dimension: int) -> int:
    """Return how many of the best trials outline the region."""
    return min(5 + round(M["mu"] * dimension), 40)


def targets(best: Sequence[Observation]) -> Array:
    """Return what to fit: the values or, where they do not order the trials, the ranks."""
    ranks = np.linspace(0.0, 1.0, len(best))
    if best[-1].violation > 0:
        return ranks
    values = np.array([seen.value for seen in best]) / 2  # so that no difference overflows
    values -= values[0]
    return values / (values[-1] or 1.0) * (1 - M["rank"]) + M["rank"] * ranks


def region(x: Array) -> tuple[Array, Array]:
    """Return the centre of the best points, and rows whose products sum to their covariance."""
    top = x[: region_size(x.shape[1])]
    weights = np.log((len(top) + 0.5) / np.arange(1, len(top) + 1)) ** M["wp"]
    centre = weights @ top / weights.sum()
    return centre, (top - centre) / math.sqrt(len(top))


def model_step(x: Array, y: Array, rng: np.random.Generator) -> Array:
    """Return the best, by the quadratic, of some random points of the region.

    ``x`` holds the points, best first, and ``y`` their targets.
    """
    n, dimension = x.shape
    centre, deviations = region(x)
    variance = (deviations**2).sum(axis=0)
    scale = np.sqrt(0.7 * variance + 0.3 * variance.mean()) + 1e-12

    shrinkage = dimension / (dimension + len(deviations))
    steps = math.sqrt(1 - shrinkage) * rng.standard_normal((M["K"], len(deviations))) @ deviations
    steps += math.sqrt(shrinkage) * scale * rng.standard_normal((M["K"], dimension))
    candidates = (1 - np.abs(1 - np.abs(centre + M["beta"] * steps))).clip(0.0, 1.0)

    # Ridge regression in kernel form, whose cost does not grow with the number of coefficients.
    # The spherical and separable terms are penalised least, so few points already give a bowl.
    z = (np.vstack([x, candidates]) - centre) / (scale * math.sqrt(dimension))
    radii = (z * z).sum(axis=1, keepdims=True)
    features = np.hstack([np.full_like(radii, 3.0), z, z * z, radii])
    kernel = (z @ z[:n].T) ** 2 + features @ features[:n].T
    noise = M["lam"] * (1 + M["far"] * radii[:n, 0] ** 2)  # far points count less
    _, weights, failed = lapack.dposv(kernel[:n] + np.diag(noise), y)
    return np.asarray(candidates[0 if failed else np.argmin(kernel[n:] @ weights)])
