"""The function that a local search descends, as read from trials."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.method import Batch

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Target:
    """A function of the coordinates ``free``, with the others held."""

    free: Mask
    restoring: bool = False
    """Whether it is the violation, which is descended until a point is feasible."""
    trusted: bool = True
    """Whether reported gradients are used."""

    def value(self, seen: Observation) -> float:
        return seen.violation if self.restoring else seen.merit

    def rounding(self, seen: Observation) -> float:
        """Return the error of the value."""
        return 4 * _EPSILON * abs(self.value(seen))

    def reported(self, seen: Observation) -> Array:
        """Return the gradient, with NaN where it is not known."""
        if seen.gradient is None or self.restoring or not self.trusted:
            return np.full(self.free.sum(), np.nan)
        return seen.gradient[self.free]

    def inward(self, here: Observation, offset: Array, shrink: float = 1.0) -> Array:
        """Return ``here + offset``, going the other way in coordinates that would leave the box."""
        x = here.x[self.free]
        return x + np.where(np.abs(x + offset - 0.5) > 0.5, -shrink * offset, offset)

    def batch(self, role: str, here: Observation, points: list[Array]) -> Batch:
        whole = np.tile(here.x, (len(points), 1))
        whole[:, self.free] = points
        return Batch(role, list(whole), here)


def oblique(size: int) -> Array:
    """Return a direction with no structure in common with the objective's."""
    return np.cos(2.4 * np.arange(size) + 0.7) + 1.2
