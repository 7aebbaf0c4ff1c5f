"""The hypervolume of studies with several objectives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import moocore
import numpy as np

from optuna_swarm.report.trials import Array, on_front

# The reference point in each objective, with the front scaled to run from 0 to 1.
REFERENCE = 1.1
# With more objectives than this an exact hypervolume takes too long, so it is estimated.
MOST_EXACT = 4
# With this many directions the estimate is good to about 1%.
DIRECTIONS = 2048
# The hypervolume is measured at most this often along one study.
MOST_MEASUREMENTS = 100


@dataclass(frozen=True)
class BestFront:
    """The front of some trials, by which the hypervolume of any of them is measured."""

    low: Array
    extent: Array
    volume: float

    @classmethod
    def of(cls, losses: Array) -> BestFront:
        front = losses[on_front(losses)]
        if not len(front):
            return cls(np.zeros(losses.shape[1]), np.ones(losses.shape[1]), math.nan)
        low = front.min(axis=0)
        # In an objective that the front does not trade off, the worst trial sets the scale.
        extent = np.where(np.ptp(front, axis=0), front.max(axis=0), np.nanmax(losses, axis=0)) - low
        extent[extent == 0] = 1.0
        return cls(low, extent, _hypervolume((front - low) / extent))

    def shares(self, losses: Array) -> Array:
        """Return the share of the hypervolume that is reached up to each row; NaN before any is.

        A long study is measured at intervals, between which the share stays as it was.
        """
        scaled = (losses - self.low) / self.extent
        shares, front, done = np.full(len(losses), np.nan), scaled[:0], 0
        for end in np.unique(np.linspace(0, len(losses), MOST_MEASUREMENTS + 1).astype(int))[1:]:
            joined = np.concatenate([front, scaled[done:end]])
            marks = on_front(joined)
            if marks[len(front) :].any():
                shares[end - 1 :] = _hypervolume(joined[marks]) / self.volume
            front, done = joined[marks], end
        return shares


def _hypervolume(scaled: Array) -> float:
    if scaled.shape[1] <= MOST_EXACT:
        return float(moocore.hypervolume(scaled, ref=REFERENCE))
    return float(moocore.hv_approx(scaled, ref=REFERENCE, nsamples=DIRECTIONS))
