"""Least squares by weighted regression on many trials, for residuals that are noisy or inexact.

r   the mean residuals at x, and J their Jacobian
e   the noise of one trial. The *noise gain* is what a step would promise from e alone.
s   a trial's offset from x, and d the change of the residuals over it
v   the variance of that trial about the linear model, relative to the noise: 1 + (|s| |d| / b)²
b   the bandwidth, at which curvature outgrows noise. It is fitted by restricted likelihood.

``regress`` averages noisy residuals farthest where they change least, as in DFO-LS (Cartis, Fiala,
Marteau and Roberts, ACM Trans. Math. Software 45, 2019). It differences exact ones between the
nearest trials. For those, |s| takes the place of |d|, which is 0 all along a curved valley.

``StochasticFit`` is Gauss-Newton on that regression. Probes follow the singular directions of J,
each as far as it takes to rise above e. A step is taken if its residuals are where the model
expects them, even if its value is worse. ``Neighbours`` finds J at an optimum from stored trials.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from optuna_swarm.algorithms.base import Array, Fit, Mask, Observation, positions
from optuna_swarm.algorithms.local.base import Steps
from optuna_swarm.algorithms.local.damping import GOOD_RATIO, POOR_RATIO, LinearModel
from optuna_swarm.algorithms.local.differences import WRONG_REPORT_ERROR, Differences
from optuna_swarm.algorithms.notes import StopReason

_FIRST_PROBE, _LONGEST_PROBE = 0.04, 0.12
_PROBE_SIGNAL_TO_NOISE = 4
# Over this many times sqrt(|e| / slope), the curvature is taken to stay below the noise.
_LINEAR_REACH = 0.3
# A trial is where the model expects it if it misses by less than this many times |e|.
_EXPECTED_MISS = 2
# A gain of this many times the noise gain is real.
_REAL_GAIN_RATIO = 4
# Noise alone does not make so many steps in a row promise less than the noise gain.
_CALM_STEPS_TO_CONVERGE = 5
_MOST_ROUNDS_WITHOUT_GAIN = 16
_REMEMBERED_TRIALS_PER_PARAMETER = 12

# The candidates for b, as shares of the largest |s| |d|.
_BANDWIDTHS = np.geomspace(1e-17, 1, 25)
# As in LOESS, trials whose squared miss is this many times the median are weighted down.
_OUTLIER_RATIO = 4
_REWEIGHTINGS = 2
# The ridge leaves a direction in which no trial lies with a huge, but finite, error.
_RIDGE = 1e-9

# The Jacobian at one of the nearest trials, within this distance, stands for that at the optimum.
_BASE_RADIUS, _MOST_BASES = 1e-3, 50
# A regression uses so many trials for each float, with noise and without.
_NOISY_NEIGHBOURS, _EXACT_NEIGHBOURS = 30, 3
# Under loud noise, two trials this close together (twins) differ by their noise alone.
_TWIN_DISTANCE, _MOST_TWINS = 2e-5, 20
# Noise is loud above this share of the residuals' change across the cube.
_LOUD_SHARE = 1e-6
# A column of J counts as known up to this relative error.
_MOST_COLUMN_ERROR = 0.02


class StochasticFit:
    """The state of the iterations. ``here`` is the last step that was taken."""

    def __init__(self, differences: Differences, start: Observation, radius: float) -> None:
        self.here = start
        self._radius = radius
        self._evaluator, self._free = differences.evaluator, differences.free
        self._read = differences.outputs.read
        memory = _REMEMBERED_TRIALS_PER_PARAMETER * (int(self._free.sum()) + 2)
        self._trials = deque([(start, self._read(start))], memory)
        self._fit: Regression | None = None
        self._calm = self._idle = 0

    def run(self, known: Sequence[Observation]) -> Steps[StopReason]:
        while self._calm < _CALM_STEPS_TO_CONVERGE:
            self._idle += 1
            self._learn((yield from self._evaluator.probe(self.here, self._probes())))
            while self._fit and (yield from self._step(self._fit)):
                pass
            if self._fit is None or self._idle == _MOST_ROUNDS_WITHOUT_GAIN:
                return StopReason.STALLED
            if any(self._has_joined(self._fit, optimum) for optimum in known):
                return StopReason.KNOWN
        return StopReason.CONVERGED

    def _probes(self) -> list[Array]:
        region = self._evaluator.region(self.here.x)
        offsets = _FIRST_PROBE * np.eye(self._free.sum())
        if fit := self._fit:
            slopes, directions = singular_directions(fit.jacobian)
            scales = fit.noise / slopes
            lengths = np.maximum(_PROBE_SIGNAL_TO_NOISE * scales, _LINEAR_REACH * np.sqrt(scales))
            offsets = np.fmin(lengths, _LONGEST_PROBE)[:, None] * directions
        return region.probes(offsets, 0.9) + region.probes(-offsets, 0.9)

    def _learn(self, answers: Sequence[Observation | None]) -> None:
        self._trials += (
            (trial, r) for trial in answers if trial and (r := self._read(trial)) is not None
        )
        others = (pair for pair in self._trials if pair[0] is not self.here)
        trials, rows = zip((self.here, self._read(self.here)), *others, strict=True)
        s = (positions(trials) - self.here.x)[:, self._free]
        self._fit = regress(s, np.array(rows), self._fit.jacobian if self._fit else None)

    def _step(self, fit: Regression) -> Steps[bool]:
        """Tell whether the step has gained so much that the next needs no probes."""
        r, x = fit.residuals, self.here.x[self._free]
        model = LinearModel(fit.jacobian, self._evaluator.region(self.here.x))
        cost = float(r @ r)
        p, _ = model.step(r, self._radius)
        predicted, length = cost - model.cost(r, p), model.length(p)
        promised = cost - model.cost(r, model.step(r, max(self._radius, _FIRST_PROBE))[0])
        # Where the data are much noisier than the simulator, a finer fit would mean nothing.
        self._calm = self._calm + 1 if promised < max(fit.noise_gain, 1e-3 * cost / len(r)) else 0
        trial = yield from self._evaluator.step(self.here, (x + p).clip(0, 1))
        if trial is None or (found := self._read(trial)) is None:
            self._radius = length / 2 or self._radius
            return False
        gain = cost + fit.noise**2 - found @ found
        is_expected = np.linalg.norm(found - r - fit.jacobian @ p) < _EXPECTED_MISS * fit.noise
        if is_expected or gain > 0:
            self.here = trial
        if is_expected or gain > GOOD_RATIO * predicted:
            self._radius = min(max(self._radius, 2 * length), 0.5)
        elif gain < POOR_RATIO * predicted:
            self._radius = length / 2
        self._learn([trial])
        is_clear = predicted > _REAL_GAIN_RATIO * fit.noise_gain
        is_real = is_clear and gain > POOR_RATIO * predicted and not self._calm
        self._idle = 0 if is_real else self._idle
        return bool(is_real)

    def _has_joined(self, fit: Regression, optimum: Observation) -> bool:
        offset = optimum.x - self.here.x
        rise = np.square(fit.jacobian @ offset[self._free]).sum()
        is_near = np.abs(offset[self.here.active]).max() < _LONGEST_PROBE
        return bool(is_near and rise < _REAL_GAIN_RATIO * fit.noise_gain)


class Regression(NamedTuple):
    residuals: Array
    """The mean residuals at the point."""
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
    def noise_gain(self) -> float:
        """The gain that a step would promise from one trial's noise alone."""
        return float(np.square(self.scatter @ np.linalg.qr(self.jacobian)[0]).sum())


def regress(
    s: Array, residuals: Array, earlier: Array | None = None, *, is_exact: bool = False
) -> Regression | None:
    """Fit r and J to trials, one in each row. The first trial is the point itself.

    Given an ``earlier`` J and enough trials, also fit the curvature along its singular directions,
    where the probes lie. A linear fit would add that curvature to the mean and the noise.
    """
    n = s.shape[1]
    design = np.c_[np.ones(len(s)), s]
    if earlier is not None and len(s) > 3 * n + 2:
        design = np.c_[design, np.square(s @ singular_directions(earlier)[1].T)]
    d = residuals - residuals[0]
    spare = len(s) - design.shape[1]
    reaches = np.linalg.norm(s, axis=1) * np.linalg.norm(s if is_exact else d, axis=1)
    if spare < 0 or not 0 < reaches.max() < math.inf:
        return None
    reaches = reaches / reaches.max()
    # Only what lies along the Jacobian moves the optimum, so the bandwidth is chosen for that.
    compact = (
        np.transpose(np.linalg.qr(d.T, "r")) if earlier is None else d @ np.linalg.qr(earlier)[0]
    )

    def solve(variances: Array, d: Array) -> tuple[Array, Array, Array]:
        """Return the coefficients, weighted errors and a root of the coefficients' covariance."""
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

    bandwidths = _BANDWIDTHS[reaches[reaches > 0].min() / 10 < _BANDWIDTHS]
    variances = min((1 + (reaches / b) ** 2 for b in bandwidths), key=deviance)
    for _ in range(_REWEIGHTINGS if earlier is not None and spare > n else 0):
        misses = np.square(solve(variances, compact)[1]).sum(axis=1)
        variances *= np.fmax(misses / (_OUTLIER_RATIO * np.median(misses[variances < 3])), 1) ** 2
    coefficients, errors, root = solve(variances, d)
    # A far trial's error is curvature, which unlike noise lies mostly along the Jacobian.
    noise_weights = variances ** (0.0 if is_exact else -2.0)
    freedoms = 1 - np.square(design @ root).sum(axis=1) / variances
    scatter = noise_weights[:, None] * errors / math.sqrt(max(noise_weights**2 @ freedoms, 1))
    mean = residuals[0] + coefficients[0]
    slopes = slice(1, n + 1)
    return Regression(mean, coefficients[slopes].T, scatter, root[slopes], variances)


def singular_directions(jacobian: Array) -> tuple[Array, Array]:
    """Return as many slopes and directions as there are columns, even with fewer rows."""
    padded = np.vstack([jacobian, np.zeros((jacobian.shape[1],) * 2)])
    return np.linalg.svd(padded, full_matrices=False)[1:]


class Neighbours:
    """The trials that differ from an optimum in its ``floats`` alone."""

    def __init__(self, optimum: Observation, trials: Sequence[Observation], floats: Mask) -> None:
        self._trials = [trial for trial in trials if trial.fit and is_alike(optimum, trial, floats)]
        self._optimum = optimum
        self._floats = floats
        self._x = positions(self._trials)[:, floats]
        self._size = len(read_fit(optimum).residuals)
        self.varied: Mask = np.ptp(self._nearest(optimum, _EXACT_NEIGHBOURS)[1], axis=0) > 0
        """The floats that the search has not held."""
        self._used: list[Observation] = []
        """The trials of the last regression, with its centre first."""

    def exact_jacobian(self) -> Array:
        """Return the columns that trials show precisely or that were reported, and else NaN."""
        base = self._best_probed()
        # One set of probes is best, unless rounding blurs it. Then more trials must average.
        for per_float, is_exact in (1, True), (_EXACT_NEIGHBOURS, True), (_NOISY_NEIGHBOURS, False):
            fit = self._regress(base, per_float=per_float, is_exact=is_exact)
            jacobian = self._merge_with_reported(fit)
            if not np.isnan(jacobian[:, self.varied]).any():
                break
        return jacobian

    def _merge_with_reported(self, fit: Regression | None) -> Array:
        """Return the reported J, with missing or wrong columns taken from ``fit`` if precise."""
        reported = read_fit(self._optimum).jacobian
        unknown = np.full((self._size, len(self.varied)), np.nan)
        reported = unknown if reported is None else reported[:, self._floats]
        if fit is None or len(self._used) < len(self.varied) + 3:
            return reported
        errors = fit.noise * np.linalg.norm(fit.slope_root, axis=1)
        norms = np.linalg.norm(fit.jacobian, axis=0)
        is_precise = errors < _MOST_COLUMN_ERROR * np.maximum(norms, 1e-3 * np.median(norms))
        gaps = np.linalg.norm(reported - fit.jacobian, axis=0)
        is_replaced = self.varied & is_precise & ~(gaps <= WRONG_REPORT_ERROR * norms + 3 * errors)
        return np.where(is_replaced, fit.jacobian * (norms > 3 * errors), reported)

    def least_on_average(self) -> tuple[Observation, Regression] | None:
        """If the residuals are noisy, return the trial with the least mean, and the model there."""
        centre = self._optimum
        jump = self._twin_difference()
        fit = self._regress(centre) if jump else None
        # A regression takes curvature for noise if trials are sparse, so twins must confirm it.
        if fit is None or not _LOUD_SHARE * np.linalg.norm(fit.jacobian) < fit.noise < 10 * jump:
            return None
        fit = self._regress(centre, fit.jacobian) or fit
        for _ in range(2):
            s = (positions(self._used) - centre.x)[:, self._floats]
            costs = np.square(fit.residuals + s @ fit.jacobian.T).sum(axis=1)
            costs += fit.noise_gain * (fit.variances - 1)
            costs[[trial.violation > centre.violation for trial in self._used]] = np.inf
            centre = self._used[int(costs.argmin())]
            fit = self._regress(centre, fit.jacobian) or fit
        return centre, fit

    def _twin_difference(self) -> float:
        """Return by how much the residuals differ between trials at almost the same point."""
        distances = np.abs(np.diff(self._x, axis=0)).max(axis=1)
        twins = np.flatnonzero(distances < _TWIN_DISTANCE)[:_MOST_TWINS]
        pairs = ([read_fit(trial).residuals for trial in self._trials[i : i + 2]] for i in twins)
        jumps = [math.dist(a, b) for a, b in pairs if len(a) == len(b)]
        return float(np.median(jumps)) if jumps else 0.0

    def _best_probed(self) -> Observation:
        """Return the trial beside the optimum that others surround most closely."""

        def reach(base: Observation, offset: Array) -> float:
            s = self._nearest(base, _EXACT_NEIGHBOURS)[1][:, self.varied]
            spans = np.linalg.svd(s / (1e-15 + np.square(s).sum(axis=1))[:, None], compute_uv=False)
            span = max(spans.min(initial=1e8), _BASE_RADIUS)
            return float(1 / span + _BASE_RADIUS * math.hypot(*offset))

        nearest = itertools.islice(zip(*self._nearest(self._optimum), strict=True), _MOST_BASES)
        bases = [(base, offset) for base, offset in nearest if np.abs(offset).max() <= _BASE_RADIUS]
        return min(bases, key=lambda pair: reach(*pair))[0]

    def _nearest(
        self, centre: Observation, per_float: int = _NOISY_NEIGHBOURS
    ) -> tuple[list[Observation], Array]:
        s = self._x - centre.x[self._floats]
        distances = np.linalg.norm(s, axis=1) - [trial is centre for trial in self._trials]
        count = max(per_float * (2 + s.shape[1]), 3 + s.shape[1])
        order = np.argsort(distances, kind="stable")[:count]
        return [self._trials[i] for i in order], s[order]

    def _regress(
        self,
        centre: Observation,
        earlier: Array | None = None,
        *,
        per_float: int = _NOISY_NEIGHBOURS,
        is_exact: bool = False,
    ) -> Regression | None:
        trials, s = self._nearest(centre, per_float)
        rows = [read_fit(trial).residuals for trial in trials]
        kept = [i for i, r in enumerate(rows) if len(r) == self._size]
        if 0 not in kept:
            return None
        fit = regress(s[kept], np.array([rows[i] for i in kept]), earlier, is_exact=is_exact)
        self._used = [trials[i] for i in kept] if fit else self._used
        return fit


def is_alike(a: Observation, b: Observation, floats: Mask) -> bool:
    """Tell whether two trials differ in nothing but ``floats``."""
    return bool((a.active == b.active).all() and (a.x == b.x)[a.active & ~floats].all())


def read_fit(trial: Observation) -> Fit:
    return trial.fit() if trial.fit else Fit(np.empty(0))
