"""Finds the Jacobian at an optimum among the stored trials, whichever search placed them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Fit, Mask, Observation, positions
from optuna_swarm.algorithms.local.differences import MISLED
from optuna_swarm.algorithms.local.gauss_newton.regression import Regression, regress

_NEAR, _MOST_BASES = 1e-3, 50  # a Jacobian from so near to the optimum stands for its own
_NEIGHBOURS, _CLOSEST = 30, 3  # trials for each float and the point itself, with noise and without
_TWINS, _MOST_TWINS = 2e-5, 20  # trials this close differ by their noise alone, if that is loud
_LOUD = 1e-6  # of the residuals' change across the cube
_PRECISE = 0.02  # the error up to which a column of exact residuals counts as known


class Neighbours:
    """The trials that differ from an optimum in its ``floats`` alone."""

    def __init__(self, optimum: Observation, trials: Sequence[Observation], floats: Mask) -> None:
        self._trials = [seen for seen in trials if seen.fit and is_alike(optimum, seen, floats)]
        self._optimum, self._floats = optimum, floats
        self._x, self._size = positions(self._trials)[:, floats], len(_fit(optimum).residuals)
        self.varied: Mask = np.ptp(self._nearest(optimum, _CLOSEST)[1], axis=0) > 0
        """The floats that the search has not held."""
        self._used: list[Observation] = []  # by the last regression, with its centre first

    def exact_jacobian(self) -> Array:
        """Return the columns that trials show precisely or that were reported, and else NaN."""
        base = self._best_probed()
        # One set of probes is best, unless rounding blurs it. Then more trials must average.
        for each, is_exact in (1, True), (_CLOSEST, True), (_NEIGHBOURS, False):
            jacobian = self._precise(self._regress(base, each=each, is_exact=is_exact))
            if not np.isnan(jacobian[:, self.varied]).any():
                break
        return jacobian

    def _precise(self, fit: Regression | None) -> Array:
        reported = _fit(self._optimum).jacobian
        unknown = np.full((self._size, len(self.varied)), np.nan)
        reported = unknown if reported is None else reported[:, self._floats]
        if fit is None or len(self._used) < len(self.varied) + 3:
            return reported
        errors = fit.noise * np.linalg.norm(fit.slope_root, axis=1)
        norms = np.linalg.norm(fit.jacobian, axis=0)
        is_precise = self.varied & (errors < _PRECISE * np.maximum(norms, 1e-3 * np.median(norms)))
        is_upheld = np.linalg.norm(reported - fit.jacobian, axis=0) <= MISLED * norms + 3 * errors
        return np.where(is_precise & ~is_upheld, fit.jacobian * (norms > 3 * errors), reported)

    def least_on_average(self) -> tuple[Observation, Regression] | None:
        """If the residuals are noisy, return the trial with the least mean, and the model there."""
        centre, jump = self._optimum, self._jump()
        fit = self._regress(centre) if jump else None
        # A regression takes curvature for noise if trials are sparse, so twins must confirm it.
        if fit is None or not _LOUD * np.linalg.norm(fit.jacobian) < fit.noise < 10 * jump:
            return None
        fit = self._regress(centre, fit.jacobian) or fit
        for _ in range(2):
            s = (positions(self._used) - centre.x)[:, self._floats]
            costs = np.square(fit.residuals + s @ fit.jacobian.T).sum(axis=1)
            costs += fit.luck * (fit.variances - 1)
            costs[[seen.violation > centre.violation for seen in self._used]] = np.inf
            centre = self._used[int(costs.argmin())]
            fit = self._regress(centre, fit.jacobian) or fit
        return centre, fit

    def _jump(self) -> float:
        """Return by how much the residuals differ between trials at all but the same point."""
        twins = np.flatnonzero(np.abs(np.diff(self._x, axis=0)).max(axis=1) < _TWINS)[:_MOST_TWINS]
        pairs = ([_fit(seen).residuals for seen in self._trials[i : i + 2]] for i in twins)
        jumps = [math.dist(a, b) for a, b in pairs if len(a) == len(b)]
        return float(np.median(jumps)) if jumps else 0.0

    def _best_probed(self) -> Observation:
        """Return the trial beside the optimum that others surround most closely."""

        def reach(base: Observation, offset: Array) -> float:
            s = self._nearest(base, _CLOSEST)[1][:, self.varied]
            spans = np.linalg.svd(s / (1e-15 + np.square(s).sum(axis=1))[:, None], compute_uv=False)
            return float(1 / max(spans.min(initial=1e8), _NEAR) + _NEAR * math.hypot(*offset))

        nearest = itertools.islice(zip(*self._nearest(self._optimum), strict=True), _MOST_BASES)
        bases = [(base, offset) for base, offset in nearest if np.abs(offset).max() <= _NEAR]
        return min(bases, key=lambda pair: reach(*pair))[0]

    def _nearest(
        self, centre: Observation, each: int = _NEIGHBOURS
    ) -> tuple[list[Observation], Array]:
        s = self._x - centre.x[self._floats]
        distances = np.linalg.norm(s, axis=1) - [seen is centre for seen in self._trials]
        order = np.argsort(distances, kind="stable")[: max(each * (2 + s.shape[1]), 3 + s.shape[1])]
        return [self._trials[i] for i in order], s[order]

    def _regress(
        self,
        centre: Observation,
        earlier: Array | None = None,
        *,
        each: int = _NEIGHBOURS,
        is_exact: bool = False,
    ) -> Regression | None:
        trials, s = self._nearest(centre, each)
        rows = [_fit(seen).residuals for seen in trials]
        kept = [i for i, r in enumerate(rows) if len(r) == self._size]
        if 0 not in kept:
            return None
        fit = regress(s[kept], np.array([rows[i] for i in kept]), earlier, is_exact=is_exact)
        self._used = [trials[i] for i in kept] if fit else self._used
        return fit


def is_alike(a: Observation, b: Observation, floats: Mask) -> bool:
    return bool((a.active == b.active).all() and (a.x == b.x)[a.active & ~floats].all())


def _fit(seen: Observation) -> Fit:
    return seen.fit() if seen.fit else Fit(np.empty(0))
