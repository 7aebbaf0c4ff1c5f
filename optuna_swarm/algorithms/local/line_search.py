"""The function that BFGS descends, and the probes that suit its curvature.

x   the point, and g the gradient there
s   the offsets of the probes from x, one to a row

Chooses step lengths along a direction, by interpolation, one evaluation at a time.

A step t along p leads from x to x + t p, clipped to the box. A sample's slope is the derivative
with respect to t. The conditions are those of Nocedal and Wright, Numerical Optimization, (3.7).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.base import Answers, Steps
from optuna_swarm.algorithms.local.differences import CHECK, MISLED, Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.noise import LONGEST_PROBE, Noise, resolution

_EPSILON = float(np.finfo(float).eps)
_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
_SHORTEST_INEXACT = 5e-6  # some hundred times the spacing of float32 inputs
_UNEVEN = 20  # the ratio of the slopes' quartiles; it is about 4 if no parameter is special


class LocalObjective:
    """The merit or, while ``restoring``, the violation, which is descended until it is 0."""

    def __init__(self, evaluator: Evaluator, *, restoring: bool = False) -> None:
        self.evaluator, self.free, self.restoring = evaluator, evaluator.free, restoring
        self.differences = Differences(self, evaluator)
        self.noise: Noise | None = None
        """None while the values seem exact."""

    def value(self, seen: Observation) -> float:
        return seen.violation if self.restoring else seen.merit

    def read(self, seen: Observation) -> Array | None:
        return np.array([value]) if math.isfinite(value := self.value(seen)) else None

    def reported(self, seen: Observation) -> Array | None:
        return None if seen.gradient is None or self.restoring else seen.gradient[None]

    def sizes(self, rows: Array) -> Array:
        return np.array([math.hypot(*rows[0])])

    def rounding(self, seen: Observation) -> float:
        """Return the error of the value."""
        value = self.value(seen)
        return max(4 * _EPSILON * abs(value), self.noise.at(value) if self.noise else 0.0)

    def slopes(self, seen: Observation) -> Array:
        """Return the reported gradient, with NaN where it is not known."""
        reported = self.differences.reported(seen)
        return np.full(self.free.sum(), np.nan) if reported is None else reported[0]

    def price(self, seen: Observation) -> int:
        """Return how many probes a gradient costs."""
        return int(self.differences.missing(seen).sum())

    def gradient(
        self, here: Observation, hessian: Hessian | None, gain: float, got: Answers | None = None
    ) -> Steps[Array | None]:
        """``gain`` is that of the last iteration: while it is large, probes may be longer."""
        offsets = self.stencil(here, here.x[self.free], hessian, gain)
        matrix = hessian.matrix if hessian else None
        jacobian = yield from self.differences.jacobian(here, offsets, matrix, got)
        return None if jacobian is None else jacobian[0]

    def stencil(self, here: Observation, x: Array, hessian: Hessian | None, gain: float) -> Array:
        """Return one offset from ``x`` for each derivative that ``here`` has not reported.

        They lie along conjugate directions and are scaled by the curvature. Differences along the
        axes lose most of their digits on an ill-conditioned objective; these do not.
        """
        missing, error, noise = self.differences.missing(here), self.rounding(here), self.noise
        shortest, longest = (
            (_SHORTEST_INEXACT, LONGEST_PROBE) if noise else (_SHORTEST_PROBE, _LONGEST_PROBE)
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
        """Return the relative curvatures along the axes, if the slopes differ enough to ask.

        It costs one trial per parameter, where BFGS would spend many iterations on each.
        """
        equal = np.ones(len(g))
        low, high = np.quantile(np.abs(g), [0.25, 0.75])
        if len(g) < 4 or high <= _UNEVEN * low or self.price(here) < len(g):
            return equal
        points = self.evaluator.region(here.x).probes(-0.01 * np.diag(equal))
        found = list(filter(None, (yield from self.evaluator.probe(here, points))))
        if len(found) < len(g):
            return equal
        s = (positions(found) - here.x)[:, self.free]
        rise = np.array([self.value(seen) for seen in found]) - self.value(here)
        curvatures = np.maximum(np.abs(2 * (rise - s @ g) / (s * s).sum(axis=1)), np.abs(g))
        scales = np.maximum(curvatures / curvatures.max(), 1e-8)
        return scales if np.isfinite(scales).all() else equal

    def is_misled(self, here: Observation, tolerance: float) -> Steps[bool]:
        """Test, with one trial, whether the reported gradient contradicts the values."""
        reported = ~self.differences.missing(here)
        seen = (
            (yield from self.evaluator.probe_once(here, np.where(reported, CHECK, 0.0)))
            if reported.any()
            else None
        )
        if seen is None or (seen.x != here.x)[self.free][~reported].any():
            return False
        grid = min(resolution(here.merit), resolution(seen.merit))
        floor = max(tolerance, 1e-10) * abs(here.merit) + 4 * grid
        g = np.nan_to_num(self.slopes(here))
        return self.differences.discrepancy(here, g[None], seen, floor) > MISLED


_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_CURVATURE = 0.7  # Wolfe's constant
_CLIFF = 5.0  # a rise of this many times the gain so far says nothing about the minimum
_SHORTEST_STEP = 1e-11
_MOST_TRIALS = 8
_PATIENCE = 0.1  # shared out over the trials that the next gradient will cost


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
    best, blocked, x = origin, False, origin.x[objective.free]
    reach = float(np.abs(p).max())
    if not reach > 0:
        return best, blocked
    room = np.where(p > 0, 1 - x, x)[p != 0] / np.abs(p[p != 0])
    region = objective.evaluator.region(origin.x)
    longest = max(float(np.minimum(room, 1e12).max()), 1.0) if region.allows(x + 1.1 * p) else 1.0
    samples = [LinePoint(0.0, objective.value(origin), float(g @ p))]
    step: float | None = min(1.0, radius / reach)
    while step is not None and step * reach > _SHORTEST_STEP and len(samples) <= _MOST_TRIALS:
        point = (x + step * p).clip(0.0, 1.0)
        seen = yield from objective.evaluator.step(best, point)
        if seen is None and (region.nearest(point) == best.x[objective.free]).all():
            break  # it leads nowhere new
        if seen is None or (seen.violation > 0 and not objective.restoring):
            blocked = True
            samples.append(LinePoint(step, math.inf))
        else:
            moving = np.where(np.abs(x + step * p - 0.5) > 0.5, 0, p)
            slope = float(objective.slopes(seen) @ moving) if region.allows(point) else math.nan
            samples.append(LinePoint(step, objective.value(seen), slope))
            if objective.value(seen) < objective.value(best):
                best = seen
            if objective.restoring and seen.violation == 0:
                break
        step = next_step(samples, longest, _PATIENCE / (1 + objective.price(origin)))
        if best is origin and step and -step * samples[0].slope < objective.rounding(best):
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
    is_cliff = after is not None and not after.value - best.value < _CLIFF * gain
    if not math.isnan(best.slope):
        enough = gain >= -_SUFFICIENT_DECREASE * best.step * origin.slope
        if enough and abs(best.slope) <= -_CURVATURE * origin.slope:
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
        return _within(
            step if step < after.step else (best.step + after.step) / 2, best.step, after.step
        )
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
