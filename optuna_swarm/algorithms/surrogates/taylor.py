"""A quadratic around one trial, fitted to its neighbours, and its step within a trust region.

s      a neighbour's offset from the centre, in units of the distance of the nearest ones
dy     how much higher its value is, in units in which a low curvature is 1
g, H   the gradient and the Hessian at the centre: dy = g s + s H s / 2, up to the remainder

As in NEWUOA (Powell, 2006), each trial is both a step and evidence, and none goes to differences.
But the fit is a weighted regression, made anew each time, so no worker waits for another. A step
follows a draw from the fit's uncertainty, which sends it where the neighbours say too little.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from optuna_swarm.algorithms.base import Array, Observation, positions

NEIGHBOURS = 3
"""For each coefficient."""

_CUBIC = 0.01  # of the remainder is there even along a valley, where dy is 0
_RIDGE, _CROSS_RIDGE = 3e-4, 100.0  # with few neighbours, parameters are taken not to interact
_DOUBT = 0.7  # of the fit's deviation, for a draw
_SHIFTS = np.logspace(-6, 0, 60)


def coefficients(size: int) -> int:
    return size * (size + 3) // 2


class TaylorModel:
    """``others`` must be usable, and not all at the centre's place."""

    def __init__(self, centre: Observation, others: Sequence[Observation]) -> None:
        self._x, n = centre.x, len(centre.x)
        distances = np.linalg.norm(positions(others) - centre.x, axis=1)
        order = np.argsort(distances, kind="stable")
        order = order[distances[order] > 0][: NEIGHBOURS * coefficients(n)]
        near = [others[i] for i in order]
        self.spacing = float(np.median(distances[order[: 2 * n]]))
        """How far the nearest neighbours are."""
        s, r = (positions(near) - centre.x) / self.spacing, distances[order] / self.spacing
        dy = np.array([seen.value / 2 - centre.value / 2 for seen in near])
        largest = np.abs(dy).max() or 1.0
        low, high = np.quantile(np.abs(dy / largest) / r**2, [0.25, 0.75]) + 1e-9
        dy, self._unit = dy / largest / low, largest * low

        remainder = r * (np.abs(dy) + _CUBIC * r**2)
        rows, targets = [_terms(s) / remainder[:, None]], [dy / remainder]
        for seen in (centre, *near[: 2 * n + 2]):
            if seen.gradient is not None and np.isfinite(seen.gradient).all():
                offset = (seen.x - centre.x) / self.spacing
                error = 3 * max(offset @ offset, 1e-4 * r[0] ** 2)
                # A central difference of a quadratic is exact.
                rows.append((_terms(offset + np.eye(n)) - _terms(offset - np.eye(n))) / 2 / error)
                targets.append(seen.gradient / self._unit / 2 * self.spacing / error)
        ridge = np.repeat([0.1, 1.0, _CROSS_RIDGE], [n, n, coefficients(n) - 2 * n])
        matrix = np.vstack([*rows, np.diag(ridge * _RIDGE * self.spacing * low / high)])
        target = np.nan_to_num(np.concatenate([*targets, 0 * ridge])).clip(-1e100, 1e100)
        basis, self._factor = np.linalg.qr(matrix)
        self._weights = solve_triangular(self._factor, target @ basis)
        misses = matrix @ self._weights - target
        self._misfit = np.linalg.norm(misses) / sum(map(len, rows)) ** 0.5
        left_out = misses[: len(s)] / np.maximum(1 - (basis[: len(s)] ** 2).sum(axis=1), 1e-15)
        self.error = float(np.median(np.abs(left_out) / np.maximum(np.abs(targets[0]), 1e-100)))
        """By what share of its dy a neighbour is typically missed, if it is left out of the fit."""

    @property
    def hessian(self) -> Array:
        """On the unit cube, in the objective's units."""
        with np.errstate(over="ignore"):
            return self._derivatives(self._weights)[1] * float(self._unit) * 2 / self.spacing**2

    def step(self, radius: float, rng: np.random.Generator) -> Array:
        """Return the lowest point within ``radius``: Nocedal and Wright, Section 4.3."""
        doubt = solve_triangular(self._factor, rng.standard_normal(len(self._weights)))
        g, hessian = self._derivatives(self._weights + _DOUBT * self._misfit * doubt)
        free = ~(((self._x <= 0) & (g > 0)) | ((self._x >= 1) & (g < 0)))
        x, reach = self._x.copy(), radius / self.spacing
        if g[free].any():
            curvatures, axes = np.linalg.eigh(hessian[np.ix_(free, free)])
            slopes = g[free] @ axes
            shifts = np.linalg.norm(slopes) / reach * _SHIFTS
            steps = -slopes / (curvatures - min(curvatures[0], 0.0) + shifts[:, None])
            is_within = np.linalg.norm(steps, axis=1) <= reach * (1 + 1e-9)
            x[free] += self.spacing * axes @ steps[is_within.argmax()]
        return x.clip(0.0, 1.0)

    def _derivatives(self, weights: Array) -> tuple[Array, Array]:
        n = len(self._x)
        upper = np.diag(weights[n : 2 * n] / 2)
        upper[np.triu_indices(n, 1)] = weights[2 * n :]
        return weights[:n], upper + upper.T


def _terms(s: Array) -> Array:
    i, j = np.triu_indices(s.shape[1], 1)
    return np.hstack([s, s * s / 2, s[:, i] * s[:, j]])
