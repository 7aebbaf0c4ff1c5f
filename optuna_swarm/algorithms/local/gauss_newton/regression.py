"""Residuals and their Jacobian at a point, by weighted regression on the trials around it.

s   a trial's offset from the point, and d the change of the residuals over it
v   the variance of that trial about the linear model, relative to the noise: 1 + (|s| |d| / b)²
b   the bandwidth, at which curvature outgrows noise. It is fitted by restricted likelihood.

So noisy residuals are averaged over many trials, and farthest where they change least, as in DFO-LS
(Cartis, Fiala, Marteau and Roberts, ACM Trans. Math. Software 45, 2019). Exact ones are differenced
between the nearest. For those, |s| takes the place of |d|, which is 0 all along a curved valley.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from optuna_swarm.algorithms.base import Array

_BANDWIDTHS = np.geomspace(1e-17, 1, 25)  # of the largest |s| |d|
_REWEIGHTINGS, _OUTLYING = 2, 4  # as in LOESS, for trials that miss by this many times the median
_RIDGE = 1e-9  # leaves a direction in which no trial lies with a huge, but finite, error


class Regression(NamedTuple):
    residuals: Array
    """Their mean at the point."""
    jacobian: Array
    scatter: Array
    """Rows whose sum of outer products is the covariance of one trial's noise."""
    slope_root: Array
    """With unit noise, a row of the Jacobian has this times its transpose as its covariance."""
    variances: Array
    """v, for each trial."""

    @property
    def noise(self) -> float:
        """The typical length of one trial's noise."""
        return float(np.linalg.norm(self.scatter))

    @property
    def luck(self) -> float:
        """The gain that a step would promise from one trial's noise alone."""
        return float(np.square(self.scatter @ np.linalg.qr(self.jacobian)[0]).sum())


def regress(
    s: Array, residuals: Array, earlier: Array | None = None, *, is_exact: bool = False
) -> Regression | None:
    """Each trial is a row. The first is the point itself.

    Given an ``earlier`` Jacobian and enough trials, it also fits the curvature along that one's
    singular directions, where probes lie. A linear fit would add it to the mean and the noise.
    """
    n, design = s.shape[1], np.c_[np.ones(len(s)), s]
    if earlier is not None and len(s) > 3 * n + 2:
        design = np.c_[design, np.square(s @ singular_directions(earlier)[1].T)]
    d, spare = residuals - residuals[0], len(s) - design.shape[1]
    bends = np.linalg.norm(s, axis=1) * np.linalg.norm(s if is_exact else d, axis=1)
    if spare < 0 or not 0 < bends.max() < math.inf:
        return None
    bends = bends / bends.max()
    # Only what lies along the Jacobian moves the optimum, so the bandwidth is chosen for that.
    compact = (
        np.transpose(np.linalg.qr(d.T, "r")) if earlier is None else d @ np.linalg.qr(earlier)[0]
    )

    def solve(variances: Array, d: Array) -> tuple[Array, Array, Array]:
        """Return the coefficients, the weighted errors and a root of the former's covariance."""
        weights = variances[:, None] ** -0.5
        norms = np.linalg.norm(weights * design, axis=0).clip(1e-150)
        q, r = np.linalg.qr(np.vstack([weights * design / norms, _RIDGE * np.eye(len(norms))]))
        root = solve_triangular(r, np.eye(len(r))) / norms[:, None]
        coefficients = root @ (q[: len(s)].T @ (weights * d))
        return coefficients, weights * (d - design @ coefficients), root

    def deviance(variances: Array) -> float:
        _, errors, root = solve(variances, compact)
        misfit = spare * math.log(np.square(errors).sum() + 1e-300)
        return float(misfit + np.log(variances).sum() - 2 * np.log(np.abs(root.diagonal())).sum())

    bandwidths = _BANDWIDTHS[bends[bends > 0].min() / 10 < _BANDWIDTHS]
    variances = min((1 + (bends / b) ** 2 for b in bandwidths), key=deviance)
    for _ in range(_REWEIGHTINGS if earlier is not None and spare > n else 0):
        misses = np.square(solve(variances, compact)[1]).sum(axis=1)
        variances *= np.fmax(misses / (_OUTLYING * np.median(misses[variances < 3])), 1) ** 2
    coefficients, errors, root = solve(variances, d)
    # A far trial's error is curvature, which unlike noise lies mostly along the Jacobian.
    purities = variances ** (0.0 if is_exact else -2.0)
    freedoms = 1 - np.square(design @ root).sum(axis=1) / variances
    scatter = purities[:, None] * errors / math.sqrt(max(purities**2 @ freedoms, 1))
    mean, slopes = residuals[0] + coefficients[0], slice(1, n + 1)
    return Regression(mean, coefficients[slopes].T, scatter, root[slopes], variances)


def singular_directions(jacobian: Array) -> tuple[Array, Array]:
    """Return as many slopes and directions as there are columns, even with fewer rows."""
    padded = np.vstack([jacobian, np.zeros((jacobian.shape[1],) * 2)])
    return np.linalg.svd(padded, full_matrices=False)[1:]
