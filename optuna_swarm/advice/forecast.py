"""The chance that a running trial ends among the best, from where its curve stands among others.

z      a trial's normal score among all that have reached this step, standardised over the
       complete ones
y      a complete trial's normal score at the end, standardised
rho    the correlation of the two

A trial ends at y ~ N(rho z, 1 - rho^2). Only complete trials show how well this step tells the end,
and they were chosen by z, which does not bias a regression on z. Ranks make the forecast the same
for any scale of values, and curves that cross lower rho, or turn it round.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from optuna_swarm.algorithms.base import Array

_FIRST_CORRELATION = 0.7  # expected at the start of a curve; it rises to 1 at the end
_PRIOR_TRIALS = 4  # the weight of that expectation, in complete trials
_LEAST_SCATTER = 0.3  # added to the sum of squares of z, since one or two trials have none
_MOMENTUM = 0.4  # deviations that a trial gains for each unit of the score of its recent progress
_DRAWS = 256


class Forecast(NamedTuple):
    """Where trials will end: a row for each trial, and a column for each objective."""

    mean: Array
    deviation: Array
    finals: Array
    """Where the complete trials did end, on the same scale."""

    def chances(self, front: Array) -> Array:
        """Return each trial's chance to be dominated by none of some rows of ``finals``."""
        if front.shape[1] == 1:
            return np.asarray(ndtr((front.min() - self.mean) / self.deviation)[:, 0])
        ends = self.mean[:, None] + self.deviation[:, None] * _normal_draws(front.shape[1])
        is_free = np.ones(ends.shape[:2], dtype=bool)
        for member in front:
            is_free &= (ends < member).any(axis=2)
        return np.asarray(is_free.mean(axis=1))


def forecast(levels: Array, changes: Array, finals: Array, progress: float) -> Forecast:
    """``levels`` holds the trials' values at a step, and ``changes`` how they last moved.

    The complete trials come first, and ended at ``finals``. ``progress`` is the share of a whole
    curve that lies before the step. Lower is better.
    """
    m = len(finals)
    z, y = _normal_scores(levels), _normal_scores(finals)
    z -= z[:m].mean(axis=0)
    z /= np.sqrt(z[:m].var(axis=0) + _LEAST_SCATTER / m)
    y = (y - y.mean(axis=0)) / np.maximum(y.std(axis=0), 1e-9)

    expected = _FIRST_CORRELATION + (1 - _FIRST_CORRELATION) * progress
    seen = (z[:m] * y).mean(axis=0)
    rho = (_PRIOR_TRIALS * expected + (m - 1) * seen) / (_PRIOR_TRIALS + m - 1)
    # The line is itself uncertain, the more so the further a trial lies from the complete ones.
    deviation = np.sqrt((1 - rho**2) * (1 + (1 + z**2) / (_PRIOR_TRIALS + m)))
    return Forecast(rho * z + _MOMENTUM * deviation * _normal_scores(changes), deviation, y)


def _normal_scores(values: Array) -> Array:
    """Return the normal quantile of each value's rank in its column. Ties share their ranks."""
    pairs = zip(np.sort(values, axis=0).T, values.T, strict=True)
    twice = [order.searchsorted(v) + order.searchsorted(v, "right") + 1 for order, v in pairs]
    return np.asarray(ndtri(np.transpose(twice) / (2 * len(values) + 2)))


@functools.cache
def _normal_draws(objectives: int) -> Array:
    return np.asarray(ndtri(qmc.Sobol(objectives, seed=0).random(_DRAWS)))
