"""The function that a local search descends, as read from trials."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.method import Batch, batch, inward
from optuna_swarm.algorithms.local.noise import Noise

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Target:
    """A function of the coordinates ``free``, with the others held."""

    free: Mask
    restoring: bool = False
    """Whether it is the violation, which is descended until a point is feasible."""
    trusted: bool = True
    """Whether reported gradients are used."""
    noise: Noise | None = None
    """None while the values seem exact."""

    def value(self, seen: Observation) -> float:
        return seen.violation if self.restoring else seen.merit

    def rounding(self, seen: Observation) -> float:
        """Return the error of the value."""
        value = self.value(seen)
        return max(4 * _EPSILON * abs(value), self.noise.at(value) if self.noise else 0.0)

    def reported(self, seen: Observation) -> Array:
        """Return the gradient, with NaN where it is not known."""
        if seen.gradient is None or self.restoring or not self.trusted:
            return np.full(self.free.sum(), np.nan)
        return seen.gradient[self.free]

    def inward(self, here: Observation, offset: Array, shrink: float = 1.0) -> Array:
        return inward(here.x[self.free], offset, shrink)

    def batch(self, role: str, here: Observation, points: list[Array]) -> Batch:
        return batch(role, here, self.free, points)
