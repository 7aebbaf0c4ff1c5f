"""Features as quantiles, which evens out skewed ones and disarms outliers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.stats import rankdata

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
        if len(X) > 1:
            return _interpolated(X, self.knots, self._levels)
        columns = np.arange(X.shape[1])  # One row is quicker without a loop over them.
        above = np.sum(self.knots <= X, axis=0)
        ends = np.clip([above - 1, above], 0, len(self.knots) - 1)
        (low, high), (first, second) = self.knots[ends, columns], self._levels[ends, columns]
        return np.asarray(
            first + (second - first) * (X - low) / np.where(high > low, high - low, 1)
        )

    def inverse(self, ranks: Floats) -> Floats:
        """Return the values that have these ranks."""
        return _interpolated(ranks, self._levels, self.knots)

    @cached_property
    def _levels(self) -> Floats:
        """The rank of each knot."""
        middles = (rankdata(self.knots, axis=0) - 0.5) / len(self.knots)
        return np.asarray(np.sqrt(12) * (middles - 0.5))


def _interpolated(X: Floats, knots: Floats, levels: Floats) -> Floats:
    return np.column_stack(
        [np.interp(*parts) for parts in zip(X.T, knots.T, levels.T, strict=True)]
    )
