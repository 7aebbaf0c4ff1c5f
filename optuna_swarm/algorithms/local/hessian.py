"""The BFGS approximation of the Hessian, and the steps that it suggests inside the box.

B   the approximation (``matrix``)
s   a step, and y the change of the gradient g over it
p   the quasi-Newton step, which solves B p = -g

Equation numbers are those of Nocedal and Wright, Numerical Optimization, 2nd edition.

What a descent has learned of the curvature since it last started afresh.

s   a step, and y the change of the gradient over it

BFGS starts from a guess for the directions that it has not yet tried, and is slow to lower one
that is too high. L-BFGS renews the guess at every iteration (Nocedal and Wright, Numerical
Optimization, 2nd edition, (7.20)). Doing so without forgetting any step costs an update for each
earlier one, which is little beside the trials of a finite difference.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy.linalg import LinAlgError, eigh, lapack
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.local.base import ROUNDING
from optuna_swarm.algorithms.local.evaluator import Region

_DAMPING = 0.1  # Powell's: a step may lower the curvature along it to this share, at the least
_FLATTEST = 1e-4  # the same, for a curvature that has been measured at one point
_CONDITION = 1e-8  # the least share of the largest curvature that an estimate can resolve
_MOST_EXACT = 100  # parameters; an exact step in the box costs their number to the fourth power


def definite(estimate: Array) -> Array | None:
    """Return an estimate of a Hessian with all curvatures positive, unless it says nothing."""
    if not (np.isfinite(estimate).all() and estimate.any()):
        return None
    curvatures, axes = np.linalg.eigh(estimate / 2 + estimate.T / 2)
    curvatures = np.abs(curvatures)
    return np.asarray(axes * curvatures.clip(_CONDITION * curvatures.max()) @ axes.T)


class Hessian:
    """Built from a first guess, and the pairs of s and y that have been seen since.

    BFGS is slow to mend its guess for the directions that it has not tried. L-BFGS renews the
    guess at every iteration (7.20). Building the matrix anew does the same.
    """

    def __init__(self, guess: Array, steps: Iterable[tuple[Array, Array]] = ()) -> None:
        """``guess`` is a positive definite matrix, or a diagonal."""
        self.matrix = np.diag(guess) if guess.ndim == 1 else guess.copy()
        for s, y in steps:
            self.update(s, y, gives_way=False)

    def update(self, s: Array, y: Array, *, gives_way: bool = True) -> None:
        """Take in a step ``s`` and the change ``y`` of the gradient over it.

        Without an exact line search, a matrix that always ``gives_way`` leads to a zigzag.
        """
        bs = self.matrix @ s
        sbs, sy = s @ bs, s @ y
        if not sbs > 0:
            return
        if gives_way and 0 < sy < sbs:
            # BFGS is slow to lower a curvature that is too high, so the whole matrix gives way.
            scale = math.sqrt(max(float(sy / sbs), 0.1))
            self.matrix *= scale
            bs, sbs = scale * bs, scale * sbs
        if sy <= 1e-8 * sbs:
            theta = (1 - _DAMPING) * sbs / (sbs - sy)  # (18.15)
            y, sy = theta * y + (1 - theta) * bs, _DAMPING * sbs
        self.matrix += np.outer(y, y / sy) - np.outer(bs, bs / sbs)  # (6.19)

    def step(self, x: Array, g: Array) -> Array:
        """Return the quasi-Newton step, with the coordinates that meet a wall stopping at it."""
        free = ~(((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0)))
        p = np.zeros_like(x)
        while free.any():
            slope = g + self.matrix @ np.where(free, 0.0, p)
            p[free] = -lapack.dpotrs(self._factor(free), slope[free])[0]
            inside = (x + p).clip(0.0, 1.0)
            crossed = free & (inside != x + p)
            if not crossed.any():
                break
            p = inside - x
            free &= ~crossed
        if g @ p + 0.5 * p @ self.matrix @ p < 0:
            return p
        return np.asarray((x - g / self.matrix.diagonal()).clip(0.0, 1.0) - x)

    def step_within(self, region: Region, g: Array, *, exact: bool = True) -> Array:
        """Return the quasi-Newton step that also keeps the known constraints.

        Unless it is ``exact``, a coordinate that has met a wall stays there. In a narrow valley,
        such steps creep.
        """
        x, everything = region.x, np.ones(len(g), dtype=bool)
        p = self.step(x, g)
        pull = (g + self.matrix @ p) / self.matrix.diagonal()
        left = np.abs((x + p - pull).clip(0, 1) - x - p).max()
        if exact and len(x) <= _MOST_EXACT and left > 1e-9 * np.abs(p).max() + ROUNDING:
            root = self._factor(everything)
            b = -lapack.dtrtrs(root, g, trans=1)[0]
            if 0 < (size := math.hypot(*b)) < math.inf and np.isfinite(root / size).all():
                p = lsq_linear(root / size, b / size, (-x, 1 - x), method="bvls", tol=1e-14).x
        if region.allows(x + p):
            return p
        return region.minimum(g, self._factor(everything), p) - x

    def adopt(self, s: Array, y: Array) -> None:
        """Take in several rows ``s`` and ``y`` from around one point, all in full.

        A negative curvature is taken as positive, so that a step goes down from a saddle.
        """
        bs = s @ self.matrix
        try:
            ratios, mixes = eigh((s @ y.T + y @ s.T) / 2, s @ bs.T)
        except (LinAlgError, ValueError):  # the rows are dependent, or not finite
            return
        bs, y, sizes = mixes.T @ bs, mixes.T @ y, np.maximum(np.abs(ratios), _FLATTEST)[:, None]
        is_usable = (ratios[:, None] > _FLATTEST) & (len(s) < len(self.matrix))
        y = np.where(is_usable, y, sizes * bs)
        self.matrix += y.T @ (y / sizes) - bs.T @ bs  # (6.19), for rows that are conjugate

    def directions(self, inner: Mask) -> Array:
        """Return rows of unit curvature: mutually conjugate for ``inner``, and else the axes."""
        rows = np.diag(np.abs(self.matrix.diagonal()) ** -0.5)
        if inner.any():
            rows[np.ix_(inner, inner)] = lapack.dtrtri(self._factor(inner))[0].T
        return rows

    def _factor(self, among: Mask) -> Array:
        block = self.matrix[among][:, among]
        factor, failed = lapack.dpotrf(block)
        if failed:  # rounding has cost the matrix its definiteness
            diagonal = np.abs(self.matrix.diagonal())
            self.matrix = np.diag(np.maximum(diagonal, 1e-12 * diagonal.max()))
            return np.diag(np.sqrt(self.matrix.diagonal()[among]))
        return np.asarray(factor)


# A step meets the highest curvatures that are left, so the guess is a share of what it met. Too
# low a guess costs line steps and too high a one iterations, so it pays where gradients are dear.
_FIRST_SHARE, _RENEWED_SHARE = 0.1, 0.3
_FEWEST = 3  # parameters; with two, the second step leaves no direction to guess at
_RENEWALS = 8  # for each parameter, which bounds the cost of an iteration


class Curvature:
    """``shape`` is the Hessian up to a factor, as far as it is known.

    Without a ``guess`` at that factor, the shape is an estimate from earlier trials. The first
    step takes it at its word, and shows its scale.
    """

    def __init__(self, shape: Array, guess: float | None, *, is_dear: bool, renews: bool) -> None:
        self.hessian = Hessian(shape * (1.0 if guess is None else guess))
        self._shape, size = shape, len(shape)
        self._renewals = _RENEWALS * size * (renews and is_dear and size >= _FEWEST)
        share = _RENEWED_SHARE if self._renewals else _FIRST_SHARE
        self._share = share if is_dear and guess is not None else 1.0
        self._steps: list[tuple[Array, Array]] = []
        self.is_fresh = True
        """Whether it has taken in no step yet."""

    def update(self, s: Array, y: Array) -> None:
        steps = self._steps
        is_renewed = len(steps) < self._renewals
        if s @ y > 0 and (is_renewed or self.is_fresh):
            guess = self._shape * self._share * (s @ y) / (self._shape @ s @ s)
            self.hessian = Hessian(guess, steps)
        self.hessian.update(s, y, gives_way=not is_renewed)
        if is_renewed:
            steps.append((s, y))
        self.is_fresh = False
