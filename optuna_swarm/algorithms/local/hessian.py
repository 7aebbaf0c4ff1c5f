"""The BFGS approximation of the Hessian, and the steps that it suggests inside the box.

B   the approximation (``matrix``)
s   a step, and y the change of the gradient g over it
p   the quasi-Newton step, which solves B p = -g

BFGS starts from a guess for the directions that it has not yet tried, and is slow to lower a guess
that is too high. L-BFGS renews the guess at every iteration (7.20). ``HessianLearner`` does so
without forgetting any step, by building B anew, which costs little beside a finite difference.

Equation numbers are those of Nocedal and Wright, Numerical Optimization, 2nd edition.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy.linalg import LinAlgError, eigh, lapack
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.local.base import ROUNDING
from optuna_swarm.algorithms.local.evaluator import Subspace, blocked_by_wall

# Powell's damping: a step may lower the curvature along it to this share, and no further.
_DAMPING = 0.1
# The same limit, for a curvature that has been measured by probes around one point.
_PROBED_DAMPING = 1e-4
# An estimate cannot resolve curvatures below this share of the largest.
_LEAST_CURVATURE_SHARE = 1e-8
# An exact step in the box costs the number of parameters to the fourth power.
_MOST_PARAMETERS_FOR_EXACT_STEP = 100
# A step meets the highest curvatures, so the guess is only a share of what it met. Too low a guess
# costs line steps and too high a one costs iterations, so this pays where gradients are expensive.
_FIRST_GUESS_SHARE, _RENEWED_GUESS_SHARE = 0.1, 0.3
# With two parameters, the second step leaves no direction to guess at.
_FEWEST_PARAMETERS_TO_RENEW = 3
_RENEWALS_PER_PARAMETER = 8


def definite(estimate: Array) -> Array | None:
    """Return an estimate of a Hessian with all curvatures positive; None if 0 or not finite."""
    if not (np.isfinite(estimate).all() and estimate.any()):
        return None
    curvatures, axes = np.linalg.eigh(estimate / 2 + estimate.T / 2)
    curvatures = np.abs(curvatures)
    return np.asarray(axes * curvatures.clip(_LEAST_CURVATURE_SHARE * curvatures.max()) @ axes.T)


class Hessian:
    """B, built from a first guess and the pairs of s and y since."""

    def __init__(self, guess: Array, steps: Iterable[tuple[Array, Array]] = ()) -> None:
        """``guess`` is a positive definite matrix, or a diagonal."""
        self.matrix = np.diag(guess) if guess.ndim == 1 else guess.copy()
        for s, y in steps:
            self.update(s, y, self_scaling=False)

    def update(self, s: Array, y: Array, *, self_scaling: bool = True) -> None:
        """Apply the damped BFGS update. With ``self_scaling``, first lower a B that is too high.

        Without an exact line search, self-scaling at every step leads to a zigzag.
        """
        bs = self.matrix @ s
        sbs, sy = s @ bs, s @ y
        if not sbs > 0:
            return
        if self_scaling and 0 < sy < sbs:
            scale = math.sqrt(max(float(sy / sbs), 0.1))
            self.matrix *= scale
            bs, sbs = scale * bs, scale * sbs
        if sy <= 1e-8 * sbs:
            theta = (1 - _DAMPING) * sbs / (sbs - sy)  # (18.15)
            y, sy = theta * y + (1 - theta) * bs, _DAMPING * sbs
        self.matrix += np.outer(y, y / sy) - np.outer(bs, bs / sbs)  # (6.19)

    def step(self, x: Array, g: Array) -> Array:
        """Return the quasi-Newton step, with the coordinates that meet a wall stopping at it."""
        free = ~blocked_by_wall(x, g)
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

    def step_within(self, region: Subspace, g: Array, *, exact: bool = True) -> Array:
        """Return the quasi-Newton step that also keeps the known constraints.

        Without ``exact``, a coordinate that has met a wall stays there, which is slow in a narrow
        valley.
        """
        x = region.x
        everything = np.ones(len(g), dtype=bool)
        p = self.step(x, g)
        pull = (g + self.matrix @ p) / self.matrix.diagonal()
        remaining = np.abs((x + p - pull).clip(0, 1) - x - p).max()
        is_suboptimal = remaining > 1e-9 * np.abs(p).max() + ROUNDING
        if exact and is_suboptimal and len(x) <= _MOST_PARAMETERS_FOR_EXACT_STEP:
            root = self._factor(everything)
            b = -lapack.dtrtrs(root, g, trans=1)[0]
            if 0 < (size := math.hypot(*b)) < math.inf and np.isfinite(root / size).all():
                p = lsq_linear(root / size, b / size, (-x, 1 - x), method="bvls", tol=1e-14).x
        if region.allows(x + p):
            return p
        return region.minimum(g, self._factor(everything), p) - x

    def adopt(self, s: Array, y: Array) -> None:
        """Apply a block update, from rows ``s`` and ``y`` of probes around one point.

        A negative curvature is taken as positive, so that a step goes down from a saddle.
        """
        bs = s @ self.matrix
        try:
            ratios, mixes = eigh((s @ y.T + y @ s.T) / 2, s @ bs.T)
        except (LinAlgError, ValueError):  # the rows are dependent, or not finite
            return
        bs, y = mixes.T @ bs, mixes.T @ y
        sizes = np.maximum(np.abs(ratios), _PROBED_DAMPING)[:, None]
        is_usable = (ratios[:, None] > _PROBED_DAMPING) & (len(s) < len(self.matrix))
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


class HessianLearner:
    """The Hessian of one descent. It starts as ``shape`` times the factor ``guess``.

    Without a ``guess``, the shape is an estimate from earlier trials. The first step uses that
    estimate unscaled, and measures its scale.
    """

    def __init__(self, shape: Array, guess: float | None, *, expensive: bool, renews: bool) -> None:
        self.hessian = Hessian(shape * (1.0 if guess is None else guess))
        self._shape = shape
        may_renew = renews and expensive and len(shape) >= _FEWEST_PARAMETERS_TO_RENEW
        self._renewals = _RENEWALS_PER_PARAMETER * len(shape) if may_renew else 0
        share = _RENEWED_GUESS_SHARE if self._renewals else _FIRST_GUESS_SHARE
        self._share = share if expensive and guess is not None else 1.0
        self._steps: list[tuple[Array, Array]] = []
        self.is_fresh = True
        """Whether no step has updated the Hessian yet."""

    def update(self, s: Array, y: Array) -> None:
        steps = self._steps
        is_renewed = len(steps) < self._renewals
        if s @ y > 0 and (is_renewed or self.is_fresh):
            guess = self._shape * self._share * (s @ y) / (self._shape @ s @ s)
            self.hessian = Hessian(guess, steps)
        self.hessian.update(s, y, self_scaling=not is_renewed)
        if is_renewed:
            steps.append((s, y))
        self.is_fresh = False
