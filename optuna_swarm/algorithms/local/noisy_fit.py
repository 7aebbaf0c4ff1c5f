"""Gauss-Newton for the residuals of a stochastic simulator, of which one trial proves nothing.

r   the mean residuals at x, and J their Jacobian, both by regression on the search's trials
e   the noise of one trial. Its *luck* is the gain that a step would promise from e alone.

Probes follow the singular directions of J, each as far as it takes to rise above e. A step is
taken if its trial is where the model expects it, however that trial's value fell.

Residuals and their Jacobian at a point, by weighted regression on the trials around it.

s   a trial's offset from the point, and d the change of the residuals over it
v   the variance of that trial about the linear model, relative to the noise: 1 + (|s| |d| / b)²
b   the bandwidth, at which curvature outgrows noise. It is fitted by restricted likelihood.

So noisy residuals are averaged over many trials, and farthest where they change least, as in DFO-LS
(Cartis, Fiala, Marteau and Roberts, ACM Trans. Math. Software 45, 2019). Exact ones are differenced
between the nearest. For those, |s| takes the place of |d|, which is 0 all along a curved valley.

Finds the Jacobian at an optimum among the stored trials, whichever search placed them.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import solve_triangular

from optuna_swarm.algorithms.base import Array, Fit, Mask, Observation, positions
from optuna_swarm.algorithms.local.base import Steps
from optuna_swarm.algorithms.local.damping import GOOD, POOR, LinearModel
from optuna_swarm.algorithms.local.differences import MISLED, Differences
from optuna_swarm.algorithms.notes import StopReason

_FIRST_PROBE, _LONGEST_PROBE = 0.04, 0.12
_SIGNAL = 4  # times |e|: the rise over a probe
_STRAIGHT = 0.3  # times the root of |e| over the slope: a length at which curvature is below e
_EXPECTED = 2  # times |e|: by how much a trial may miss the model
_CLEAR = 4  # times the luck: a gain that is real
_CALM = 5  # rounds in a row that promise less than the luck, which noise alone does not bring about
_MOST_IDLE = 16  # rounds in a row without a real gain
_MEMORY = 12  # trials for each parameter, and for a step


class StochasticFit:
    """The state of the iterations. ``here`` is the last step that was taken."""

    def __init__(self, differences: Differences, start: Observation, radius: float) -> None:
        self.here, self._radius = start, radius
        self._evaluator, self._free = differences.evaluator, differences.free
        self._read = differences.outputs.read
        self._trials = deque([(start, self._read(start))], _MEMORY * (int(self._free.sum()) + 2))
        self._fit: Regression | None = None
        self._calm = self._idle = 0

    def run(self, known: Sequence[Observation]) -> Steps[StopReason]:
        while self._calm < _CALM:
            self._idle += 1
            self._learn((yield from self._evaluator.probe(self.here, self._probes())))
            while self._fit and (yield from self._step(self._fit)):
                pass
            if self._fit is None or self._idle == _MOST_IDLE:
                return StopReason.STALLED
            if any(self._has_joined(self._fit, optimum) for optimum in known):
                return StopReason.KNOWN
        return StopReason.CONVERGED

    def _probes(self) -> list[Array]:
        region, offsets = (
            self._evaluator.region(self.here.x),
            _FIRST_PROBE * np.eye(self._free.sum()),
        )
        if fit := self._fit:
            slopes, directions = singular_directions(fit.jacobian)
            blurs = fit.noise / slopes
            lengths = np.maximum(_SIGNAL * blurs, _STRAIGHT * np.sqrt(blurs))
            offsets = np.fmin(lengths, _LONGEST_PROBE)[:, None] * directions
        return region.probes(offsets, 0.9) + region.probes(-offsets, 0.9)

    def _learn(self, answers: Sequence[Observation | None]) -> None:
        self._trials += (
            (seen, r) for seen in answers if seen and (r := self._read(seen)) is not None
        )
        others = (pair for pair in self._trials if pair[0] is not self.here)
        trials, rows = zip((self.here, self._read(self.here)), *others, strict=True)
        s = (positions(trials) - self.here.x)[:, self._free]
        self._fit = regress(s, np.array(rows), self._fit.jacobian if self._fit else None)

    def _step(self, fit: Regression) -> Steps[bool]:
        """Tell whether the step has gained so much that the next needs no probes."""
        r, x = fit.residuals, self.here.x[self._free]
        model, cost = LinearModel(fit.jacobian, self._evaluator.region(self.here.x)), float(r @ r)
        p, _ = model.step(r, self._radius)
        predicted, length = cost - model.cost(r, p), model.length(p)
        promised = cost - model.cost(r, model.step(r, max(self._radius, _FIRST_PROBE))[0])
        # Where the data are much noisier than the simulator, so fine a fit means nothing.
        self._calm = self._calm + 1 if promised < max(fit.luck, 1e-3 * cost / len(r)) else 0
        seen = yield from self._evaluator.step(self.here, (x + p).clip(0, 1))
        if seen is None or self._read(seen) is None:
            self._radius = length / 2 or self._radius
            return False
        found = cast(Array, self._read(seen))
        gain = cost + fit.noise**2 - found @ found
        is_expected = np.linalg.norm(found - r - fit.jacobian @ p) < _EXPECTED * fit.noise
        if is_expected or gain > 0:
            self.here = seen
        if is_expected or gain > GOOD * predicted:
            self._radius = min(max(self._radius, 2 * length), 0.5)
        elif gain < POOR * predicted:
            self._radius = length / 2
        self._learn([seen])
        is_real = gain > POOR * predicted and predicted > _CLEAR * fit.luck and not self._calm
        self._idle = 0 if is_real else self._idle
        return bool(is_real)

    def _has_joined(self, fit: Regression, optimum: Observation) -> bool:
        offset = optimum.x - self.here.x
        rise = np.square(fit.jacobian @ offset[self._free]).sum()
        return bool(
            rise < _CLEAR * fit.luck and np.abs(offset[self.here.active]).max() < _LONGEST_PROBE
        )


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
