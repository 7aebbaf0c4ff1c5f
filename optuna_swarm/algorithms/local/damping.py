"""The steps of Levenberg-Marquardt (Moré, "The Levenberg-Marquardt algorithm", 1978).

r   the residuals at x, and J their Jacobian
D   the diagonal scaling, in which a step p has the length |D p|
l   the damping: p minimises |r + J p|² + l |D p|² inside the region
"""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.local.evaluator import Subspace, blocked_by_wall

POOR_RATIO, GOOD_RATIO = 0.25, 0.65
"""The radius shrinks or grows if a step's actual gain over its predicted gain is beyond these."""

# A singular value below this share of the largest is rounding error.
_LEAST_SINGULAR_SHARE = 1e-9
# On a wall, a rate or an amplitude often vanishes, and takes other parameters' slopes with it. So a
# step goes only a share of the way to a wall, unless it starts near one.
_SHARE_TOWARD_WALL, _NEAR_WALL = 0.7, 0.01


class LinearModel:
    def __init__(self, jacobian: Array, region: Subspace) -> None:
        self.jacobian = jacobian
        self._region, self._x = region, region.x
        norms = np.linalg.norm(jacobian, axis=0)
        # Halfway, in the logarithm, between Levenberg's scaling and Marquardt's.
        self._scale = np.sqrt((norms / max(norms.max(), 1e-300)).clip(1e-6))
        self._q, self._r = np.linalg.qr(jacobian / self._scale)

    def length(self, p: Array) -> float:
        return math.hypot(*p * self._scale)

    def cost(self, r: Array, p: Array) -> float:
        return float(np.square(r + self.jacobian @ p).sum())

    def step(self, r: Array, radius: float) -> tuple[Array, float]:
        """Return the best step of about the given length or less, and its damping."""
        x, projected = self._x, self._q.T @ r
        g = self._r.T @ projected
        inner = ~blocked_by_wall(x, g)
        if not (g[inner].any() and np.isfinite(g).all()):
            return np.zeros_like(x), 0.0
        u, s, _ = np.linalg.svd(self._r[:, inner], full_matrices=False)
        size, s = s[0], s / s[0]
        b = s * (u.T @ projected) / size
        damping = _LEAST_SINGULAR_SHARE**2
        while (length := math.hypot(*(p := b / (s * s + damping)))) > 1.05 * radius:
            slope = ((p / length) ** 2 / (s * s + damping)).sum()
            damping += (length / radius - 1) / slope  # (5.4)
        while self.length(p := self.damped(r, damping * size**2)) > 1.3 * radius:
            damping = max(4 * damping, 0.01 * s[-1] ** 2)  # a wall has turned the step
        return p, damping * size**2

    def damped(self, r: Array, damping: float) -> Array:
        x, scale = self._x, self._scale
        a = np.vstack([self._r, math.sqrt(damping) * np.eye(len(x))])
        b = np.r_[-self._q.T @ r, np.zeros(len(x))]
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return np.zeros_like(x)
        p = np.linalg.lstsq(a, b, rcond=None)[0] / scale
        if np.abs(x + p - 0.5).max() > 0.5:
            reach = scale * np.where(np.minimum(x, 1 - x) < _NEAR_WALL, 1.0, _SHARE_TOWARD_WALL)
            bounds = -x * reach, (1 - x) * reach
            size = math.hypot(*b)
            p = lsq_linear(a / size, b / size, bounds, method="bvls", tol=1e-14).x / scale
        if self._region.allows(x + p):
            return np.asarray(p)
        return self._region.minimum(-(b @ a) * scale, np.linalg.qr(a, mode="r") * scale, p) - x

    def updated(self, s: Array, miss: Array) -> Array:
        """Return Broyden's update of J, given the model's error ``miss`` after the step ``s``."""
        weighted = s * self._scale**2
        if not weighted @ s > 0:
            return self.jacobian
        return np.asarray(self.jacobian + np.outer(miss, weighted / (weighted @ s)))
