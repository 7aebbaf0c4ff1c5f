"""The hypervolume of studies with several objectives."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import moocore
import numpy as np

from optuna_swarm.algorithms.base import Array
from optuna_swarm.report.trials import on_front

# The reference point in each objective, with the front scaled to run from 0 to 1.
_REFERENCE = 1.1
# With more objectives than this an exact hypervolume takes too long, so it is estimated.
_MOST_OBJECTIVES_FOR_EXACT = 4
# With this many directions the estimate is good to about 1%.
_DIRECTIONS = 2048
# The hypervolume is measured at most this often along one study.
_MOST_MEASUREMENTS = 100


@dataclass(frozen=True)
class BestFront:
    """The front of some trials, by which the hypervolume of any of them is measured.

    ``losses`` have a row of minimised objectives for each trial, or NaN if it does not count.
    """

    low: Array
    """The best value of each objective."""
    extent: Array
    """The length of the front in each objective."""
    volume: float
    """The hypervolume of the front, once it is scaled by these."""

    @classmethod
    def of(cls, losses: Array) -> BestFront:
        front = losses[on_front(losses)]
        if not len(front):
            return cls(np.zeros(losses.shape[1]), np.ones(losses.shape[1]), math.nan)
        low = front.min(axis=0)
        # In an objective that the front does not trade off, the worst trial sets the scale.
        high = np.where(np.ptp(front, axis=0) > 0, front.max(axis=0), np.nanmax(losses, axis=0))
        extent = np.where(high > low, high - low, 1.0)
        return cls(low, extent, _hypervolume((front - low) / extent))

    def shares(self, losses: Array) -> Array:
        """Return the share of the hypervolume that is reached up to each row; NaN before any is.

        A long study is measured at intervals, between which the share stays as it was.
        """
        scaled = (losses - self.low) / self.extent
        shares = np.full(len(losses), np.nan)
        front = scaled[:0]
        stops = np.unique(np.linspace(0, len(losses), _MOST_MEASUREMENTS + 1).astype(int))
        for start, end in itertools.pairwise(stops):
            joined = np.concatenate([front, scaled[start:end]])
            is_on_front = on_front(joined)
            has_grown = is_on_front[len(front) :].any()
            front = joined[is_on_front]
            if has_grown:
                shares[end - 1 :] = _hypervolume(front) / self.volume
        return shares


def _hypervolume(scaled: Array) -> float:
    if scaled.shape[1] <= _MOST_OBJECTIVES_FOR_EXACT:
        return float(moocore.hypervolume(scaled, ref=_REFERENCE))
    return float(moocore.hv_approx(scaled, ref=_REFERENCE, nsamples=_DIRECTIONS))
