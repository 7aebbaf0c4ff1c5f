"""The function that BFGS descends, with its gradient, and the line search along a direction.

x   the point, and g the gradient there
s   the offsets of the probes from x, one to a row
t   the length of a step along p, which leads to x + t p, clipped to the box

Step lengths are chosen by interpolation, one trial at a time. A sample's slope is the derivative
with respect to t. The conditions are those of Nocedal and Wright, Numerical Optimization, (3.7).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.base import Answers, Steps
from optuna_swarm.algorithms.local.differences import CHECK_LENGTH, WRONG_REPORT_ERROR, Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.noise import LONGEST_NOISY_PROBE, ValueNoise, resolution

_EPSILON = float(np.finfo(float).eps)
_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
# This is some hundred times the spacing of float32 inputs.
_SHORTEST_NOISY_PROBE = 5e-6
# The upper quartile of the slopes is about 4 times the lower one if no parameter is special.
_UNEVEN_SLOPE_RATIO = 20

_ARMIJO_CONSTANT = 1e-4
_WOLFE_CONSTANT = 0.7
# A rise of this many times the gain so far says nothing about where the minimum is.
_CLIFF_RATIO = 5.0
_SHORTEST_STEP = 1e-11
_MOST_TRIALS = 8
# Another trial must promise this share of the gain so far, divided by the trials of an iteration.
_LEAST_EXTRA_GAIN = 0.1


class LocalObjective:
    """The merit or, while ``restoring``, the violation, which is descended until it is 0."""

    def __init__(self, evaluator: Evaluator, *, restoring: bool = False) -> None:
        self.evaluator = evaluator
        self.free = evaluator.free
        self.restoring = restoring
        self.differences = Differences(self, evaluator)
        self.noise: ValueNoise | None = None
        """None while the values seem exact."""

    def value(self, trial: Observation) -> float:
        return trial.violation if self.restoring else trial.merit

    def read(self, trial: Observation) -> Array | None:
        return np.array([value]) if math.isfinite(value := self.value(trial)) else None

    def reported(self, trial: Observation) -> Array | None:
        return None if trial.gradient is None or self.restoring else trial.gradient[None]

    def sizes(self, rows: Array) -> Array:
        return np.array([math.hypot(*rows[0])])

    def error(self, trial: Observation) -> float:
        """Return the error of the value."""
        value = self.value(trial)
        return max(4 * _EPSILON * abs(value), self.noise.at(value) if self.noise else 0.0)

    def slopes(self, trial: Observation) -> Array:
        """Return the reported gradient, with NaN where it is not known."""
        reported = self.differences.reported(trial)
        return np.full(self.free.sum(), np.nan) if reported is None else reported[0]

    def probe_count(self, trial: Observation) -> int:
        """Return how many probes a gradient costs."""
        return int(self.differences.missing(trial).sum())

    def gradient(
        self, here: Observation, hessian: Hessian | None, gain: float, probed: Answers | None = None
    ) -> Steps[Array | None]:
        """Return g. While the last iteration's ``gain`` is large, probes may be longer."""
        offsets = self.stencil(here, here.x[self.free], hessian, gain)
        matrix = hessian.matrix if hessian else None
        jacobian = yield from self.differences.jacobian(here, offsets, matrix, probed)
        return None if jacobian is None else jacobian[0]

    def stencil(self, here: Observation, x: Array, hessian: Hessian | None, gain: float) -> Array:
        """Return one offset from ``x`` for each derivative that ``here`` has not reported.

        They lie along conjugate directions and are scaled by the curvature. Differences along the
        axes lose most of their digits on an ill-conditioned objective; these do not.
        """
        missing = self.differences.missing(here)
        error, noise = self.error(here), self.noise
        shortest, longest = (
            (_SHORTEST_NOISY_PROBE, LONGEST_NOISY_PROBE)
            if noise
            else (_SHORTEST_PROBE, _LONGEST_PROBE)
        )
        if hessian is None or not missing.any():
            length = math.sqrt(error / noise.scale) if noise else _FIRST_PROBE
            return min(max(length, shortest), longest) * np.eye(len(x))[missing]
        inner = missing & (np.abs(x - 0.5) < 0.5 - _LONGEST_PROBE)
        directions = hessian.directions(inner)[missing]
        reach = np.abs(directions).max(axis=1, keepdims=True)
        size = max(math.sqrt(10 * error), 1e-6 * math.sqrt(gain))
        return np.asarray(directions / reach * (size * reach).clip(shortest, longest))

    def relative_curvatures(self, here: Observation, g: Array) -> Steps[Array]:
        """Return the relative curvatures along the axes, or ones if the slopes are even.

        It costs one trial per parameter, where BFGS would spend many iterations on each.
        """
        equal = np.ones(len(g))
        low, high = np.quantile(np.abs(g), [0.25, 0.75])
        if len(g) < 4 or high <= _UNEVEN_SLOPE_RATIO * low or self.probe_count(here) < len(g):
            return equal
        points = self.evaluator.region(here.x).probes(-0.01 * np.diag(equal))
        found = list(filter(None, (yield from self.evaluator.probe(here, points))))
        if len(found) < len(g):
            return equal
        s = (positions(found) - here.x)[:, self.free]
        rise = np.array([self.value(trial) for trial in found]) - self.value(here)
        curvatures = np.maximum(np.abs(2 * (rise - s @ g) / (s * s).sum(axis=1)), np.abs(g))
        scales = np.maximum(curvatures / curvatures.max(), 1e-8)
        return scales if np.isfinite(scales).all() else equal

    def has_wrong_gradient(self, here: Observation, tolerance: float) -> Steps[bool]:
        """Test, with one trial, whether the reported gradient contradicts the values."""
        reported = ~self.differences.missing(here)
        if not reported.any():
            return False
        trial = yield from self.evaluator.probe_once(here, np.where(reported, CHECK_LENGTH, 0.0))
        if trial is None or (trial.x != here.x)[self.free][~reported].any():
            return False
        grid = min(resolution(here.merit), resolution(trial.merit))
        floor = max(tolerance, 1e-10) * abs(here.merit) + 4 * grid
        g = np.nan_to_num(self.slopes(here))
        return self.differences.discrepancy(here, g[None], trial, floor) > WRONG_REPORT_ERROR


class LinePoint(NamedTuple):
    step: float
    value: float
    """Infinite where the trial failed or was infeasible."""
    slope: float = math.nan


def search_line(
    objective: LocalObjective, origin: Observation, p: Array, g: Array, radius: float
) -> Steps[tuple[Observation, bool]]:
    """Return the best trial along ``p``, and whether a failed or infeasible one was in the way.

    ``radius`` caps the first step in every coordinate.
    """
    reach = float(np.abs(p).max())
    if not reach > 0:
        return origin, False
    best, blocked = origin, False
    x = origin.x[objective.free]
    room = np.where(p > 0, 1 - x, x)[p != 0] / np.abs(p[p != 0])
    region = objective.evaluator.region(origin.x)
    longest = max(float(np.minimum(room, 1e12).max()), 1.0) if region.allows(x + 1.1 * p) else 1.0
    samples = [LinePoint(0.0, objective.value(origin), float(g @ p))]
    step: float | None = min(1.0, radius / reach)
    while step is not None and step * reach > _SHORTEST_STEP and len(samples) <= _MOST_TRIALS:
        point = (x + step * p).clip(0.0, 1.0)
        trial = yield from objective.evaluator.step(best, point)
        if trial is None and (region.nearest(point) == best.x[objective.free]).all():
            break  # the constraints lead the step back to the best trial
        if trial is None or (trial.violation > 0 and not objective.restoring):
            blocked = True
            samples.append(LinePoint(step, math.inf))
        else:
            moving = np.where(np.abs(x + step * p - 0.5) > 0.5, 0, p)
            slope = float(objective.slopes(trial) @ moving) if region.allows(point) else math.nan
            samples.append(LinePoint(step, objective.value(trial), slope))
            if objective.value(trial) < objective.value(best):
                best = trial
            if objective.restoring and trial.violation == 0:
                break
        step = next_step(samples, longest, _LEAST_EXTRA_GAIN / (1 + objective.probe_count(origin)))
        if best is origin and step and -step * samples[0].slope < objective.error(best):
            break
    return best, blocked


def next_step(samples: list[LinePoint], longest: float, patience: float) -> float | None:
    """Return the next step length to try, or None if the best sample is good enough.

    ``samples`` include step 0, with its slope. Where the others have no slope, the search goes
    on while it expects to add more than the share ``patience`` to what it has gained.
    """
    samples = sorted(samples)
    origin = samples[0]
    index = min(range(len(samples)), key=lambda i: samples[i].value)
    best = samples[index]
    gain = origin.value - best.value
    if index == 0:
        return _backtrack(origin, samples[1])

    before = samples[index - 1]
    after = samples[index + 1] if index + 1 < len(samples) else None
    # A value far above the others would bend any parabola through it away from the minimum.
    is_cliff = after is not None and not after.value - best.value < _CLIFF_RATIO * gain
    if not math.isnan(best.slope):
        enough = gain >= -_ARMIJO_CONSTANT * best.step * origin.slope
        if enough and abs(best.slope) <= -_WOLFE_CONSTANT * origin.slope:
            return None
        other = after if after and best.slope < 0 else before
        step, expected = _cubic_minimum(best, other), math.inf
    elif after and not is_cliff:
        step, expected = _parabola_minimum(before, best, after)
    elif index > 1 and max(before.value, samples[index - 2].value) < math.inf:
        step, expected = _parabola_minimum(samples[index - 2], before, best)
    else:
        step, expected = _tangent_minimum(origin, best)
    if after and is_cliff and step > best.step and math.isnan(best.slope):
        step = min(step, 0.75 * best.step + 0.25 * after.step, 4 * best.step)
        expected = min(expected, 0.5 * gain * (step / best.step - 1))
    if expected <= patience * gain:
        return None

    if step < best.step:
        return _within(step, before.step, best.step)
    if after:
        step = step if step < after.step else (best.step + after.step) / 2
        return _within(step, best.step, after.step)
    if best.step >= longest:
        return None
    return min(max(step, 1.1 * best.step), (4 if step == math.inf else 10) * best.step, longest)


def _backtrack(origin: LinePoint, nearest: LinePoint) -> float:
    if nearest.value == math.inf:
        return 0.4 * nearest.step
    step = _cubic_minimum(origin, nearest)
    if step == math.inf:
        step, _ = _tangent_minimum(origin, nearest)
    return min(max(step, 0.02 * nearest.step), 0.5 * nearest.step)


def _within(step: float, low: float, high: float) -> float:
    margin = 0.05 * (high - low)
    return min(max(step, low + margin), high - margin)


def _tangent_minimum(origin: LinePoint, other: LinePoint) -> tuple[float, float]:
    """Return the vertex of the parabola that touches ``origin``, and its gain over ``other``."""
    curvature = ((other.value - origin.value) / other.step - origin.slope) / other.step
    if not curvature > 0:
        return math.inf, math.inf
    step = -origin.slope / (2 * curvature)
    return step, curvature * (step - other.step) * (step - other.step)


def _parabola_minimum(a: LinePoint, b: LinePoint, c: LinePoint) -> tuple[float, float]:
    """Return the vertex of the parabola through three samples, and its gain over the best."""
    left = (b.value - a.value) / (b.step - a.step)
    right = (c.value - b.value) / (c.step - b.step)
    curvature = (right - left) / (c.step - a.step)
    if not curvature > 0:
        return math.inf, math.inf
    step = (a.step + b.step) / 2 - left / (2 * curvature)
    distance = step - (b.step if b.value <= c.value else c.step)
    return step, curvature * distance * distance


def _cubic_minimum(a: LinePoint, b: LinePoint) -> float:
    """Return the minimum of the cubic with both samples' slopes; infinite if there is none."""
    d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step)
    radicand = d1 * d1 - a.slope * b.slope
    if not 0 <= radicand < math.inf:
        return math.inf
    d2 = math.copysign(math.sqrt(radicand), b.step - a.step)
    denominator = b.slope - a.slope + 2 * d2
    if denominator == 0:
        return math.inf
    step = b.step - (b.step - a.step) * (b.slope + d2 - d1) / denominator
    return step if (step - a.step) * a.slope < 0 else math.inf
