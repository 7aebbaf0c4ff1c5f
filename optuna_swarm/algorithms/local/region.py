"""Where a search may go: the box, and the known constraints, which cost no trial to evaluate.

x   the free coordinates of a point that is allowed, and p a step from it
c   the known constraints
R   a triangular root of a model's Hessian. In u = R p the model is round, as SLSQP first assumes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import minimize

from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.local.method import ROUNDING

_DIFFERENCE = 1.5e-8  # the root of float64's precision
_RETREATS = np.r_[1, 1 - np.geomspace(1e-9, 0.1, 9), 0.5 ** np.arange(1, 30)]  # shares of a step
_CRAMPED = 1e-3  # a probe that has room for only this share of its length shows nothing


@dataclass(frozen=True)
class Region:
    """The points that differ from ``origin`` only in the coordinates ``free``."""

    origin: Array
    free: Mask
    known: Callable[[Array], Array] | None

    @property
    def x(self) -> Array:
        return self.origin[self.free]

    def whole(self, x: Array) -> Array:
        point = self.origin.copy()
        point[self.free] = x
        return point

    def constraints(self, x: Array) -> Array:
        """Return c. One that is not finite shows no slope, so only its sign is kept."""
        if self.known is None:
            return np.empty(0)
        values = self.known(self.whole(x.clip(0, 1)))
        return np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=-1.0)

    def slopes(self, x: Array) -> Array:
        x, values = x.clip(0, 1), self.constraints(x)
        points = inward(x, _DIFFERENCE * np.eye(len(x)))
        rises = np.array([self.constraints(point) - values for point in points])
        return np.asarray(rises.T / (points - x).diagonal())

    def allows(self, x: Array) -> bool:
        return self.known is None or bool((self.constraints(x) <= 0).all())

    def nearest(self, point: Array) -> Array:
        """Return the allowed point that is nearest to one of the box."""
        if self.allows(point):
            return point
        return self.minimum(self.x - point, np.eye(len(point)), point - self.x)

    def minimum(self, g: Array, root: Array, p: Array) -> Array:
        """Return the allowed point at which g p + |R p|² / 2 is least. In the box, ``p`` is."""
        x, size = self.x, math.hypot(*root @ p)
        if not (0 < size < math.inf and root.diagonal().all()):
            return x
        basis = size * solve_triangular(root, np.eye(len(x)))
        linear, slopes = g @ basis / size / size, self.slopes(x + p)
        margins = ROUNDING * np.linalg.norm(slopes, axis=1)
        norms = np.linalg.norm(np.vstack([slopes @ basis, basis, basis]), axis=1)
        norms[norms == 0] = 1.0
        tolerance = max(1e-13, 1e-15 / np.abs(p).max())

        def room(u: Array) -> Array:
            z = x + basis @ u
            inside = -(self.constraints(z) + margins) / norms[: len(margins)] - 2 * tolerance
            return np.append(inside, np.r_[z, 1 - z] / norms[len(margins) :])

        def room_slopes(u: Array) -> Array:
            rows = np.vstack([-self.slopes(x + basis @ u) @ basis, basis, -basis])
            return np.asarray(rows / norms[:, None])

        found = minimize(
            lambda u: (linear @ u + u @ u / 2, linear + u),
            root @ p / size,
            jac=True,
            method="SLSQP",
            constraints={"type": "ineq", "fun": room, "jac": room_slopes},
            options={"ftol": tolerance, "maxiter": 40},
        )
        p = basis @ found.x if np.isfinite(found.x).all() else p
        retreats = ((x + share * p).clip(0, 1) for share in _RETREATS)
        return next(filter(self.allows, retreats), x)

    def probes(self, offsets: Array, shrink: float = 1.0) -> list[Array]:
        """Return allowed points that span what the offsets span, as far as there is room."""
        x = self.x
        if all(map(self.allows, points := list(inward(x, offsets, shrink)))):
            return points
        points = []
        for offset in offsets:
            sides = [inward(x, sign * offset, shrink) for sign in (1, -1)]
            points += list(filter(self.allows, sides))[:1] or map(self.nearest, sides)
        shares = np.linalg.pinv(offsets.T) @ (np.array(points) - x).T
        triangle, order = qr(shares, mode="r", pivoting=True)
        return [points[i] for i in sorted(order[: (abs(triangle.diagonal()) > _CRAMPED).sum()])]


def inward(x: Array, offset: Array, shrink: float = 1.0) -> Array:
    """Return ``x + offset``, going the other way in coordinates that would leave the box."""
    return x + np.where(np.abs(x + offset - 0.5) > 0.5, -shrink * offset, offset)
