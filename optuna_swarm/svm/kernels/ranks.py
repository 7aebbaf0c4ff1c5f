"""Features as quantiles, which evens out skewed ones and disarms outliers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from optuna_swarm.data.arrays import Floats

_KNOTS = 256
_ROWS = 100_000  # More would hardly move a knot.


@dataclass(frozen=True, eq=False)
class Ranks:
    """A piecewise linear map of each feature onto a uniform one with variance 1.

    Equal values get the middle of their ranks. Beyond the known values the map is flat.
    """

    knots: Floats  # Evenly spaced quantiles, with a column for each feature.

    @classmethod
    def learn(cls, X: Floats) -> Self:
        """Take the quantiles of X."""
        ordered = np.sort(X[:: 1 + len(X) // _ROWS], axis=0)
        knots = ordered[np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)]
        knots[0], knots[-1] = X.min(axis=0), X.max(axis=0)
        return cls(knots)

    def __call__(self, X: Floats) -> Floats:
        ranks = np.empty(X.shape)
        for k, knots in enumerate(self.knots.T):
            values, counts = np.unique(knots, return_counts=True)
            levels = (counts.cumsum() - counts / 2) / len(knots)
            ranks[:, k] = np.interp(X[:, k], values, np.sqrt(12) * (levels - 0.5))
        return ranks
