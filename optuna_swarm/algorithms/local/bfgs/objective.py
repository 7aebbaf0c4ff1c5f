"""The function that BFGS descends, and the probes that suit its curvature.

x   the point, and g the gradient there
s   the offsets of the probes from x, one to a row
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.differences import CHECK, MISLED, Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.method import Answers, Steps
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
