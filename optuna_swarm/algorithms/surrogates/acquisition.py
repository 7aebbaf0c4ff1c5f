"""What a trial is expected to be worth, given what a surrogate predicts of it.

Expected improvement is weighted by the chance of being feasible (Gardner et al., ICML 2014) and of
not failing (Gelbart, Snoek and Adams, UAI 2014).
"""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
from scipy.special import erfcx, log_ndtr

from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.surrogates.surrogate import Predictions, Surrogate
from optuna_swarm.algorithms.surrogates.targets import Output

_CAUTION = 0.5  # a pending trial is assumed to be this many deviations worse than expected


class Acquisition(Protocol):
    """Scores what a surrogate predicts of some points."""

    @property
    def standing(self) -> Array:
        """One standardised number for each trial, by which branches are compared."""

    def score(self, predictions: Predictions, rival: int) -> Array:
        """Return the logarithm of each point's worth. ``rival`` is the trial to beat."""

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        """Return the outcomes to assume of points without any, so that new ones go elsewhere."""


class ExpectedImprovement:
    """Of one objective, over the rival's value."""

    def __init__(self, surrogate: Surrogate) -> None:
        y = surrogate.targets.columns[0].y
        self.standing = np.where(np.isnan(y), np.nan_to_num(y).max(), y)

    def score(self, predictions: Predictions, rival: int) -> Array:
        mean, deviation = predictions[0]
        return log_expected_improvement(self.standing[rival] - mean, deviation)

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        mean, deviation = predictions[0]
        return {0: np.maximum(mean + _CAUTION * deviation, self.standing[0])}


class Constrained:
    """Adds the chance of being feasible. Until a trial is, only the worst constraint counts."""

    def __init__(self, inner: Acquisition, surrogate: Surrogate) -> None:
        self._inner = inner
        self._worst, _, self._limit, _ = surrogate.targets.columns["constraint"]
        self.standing = np.where(self._worst > self._limit, inner.standing.max(), inner.standing)

    def score(self, predictions: Predictions, rival: int) -> Array:
        mean, deviation = predictions["constraint"]
        if self._worst[rival] > self._limit:
            return log_expected_improvement(self._worst[rival] - mean, deviation)
        chance = log_ndtr((self._limit - mean) / deviation)
        return np.asarray(self._inner.score(predictions, rival) + chance)

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        return self._inner.assume(predictions) | {"constraint": predictions["constraint"].mean}


def log_expected_improvement(gain: Array, deviation: Array) -> Array:
    """Return the logarithm of the mean of max(G, 0), for G normal around ``gain``."""
    z = (gain / deviation).clip(-1e4, 25)
    ratio = math.sqrt(math.pi / 2) * erfcx(-z / math.sqrt(2))  # Phi(z) / phi(z)
    log_phi = -(z * z + math.log(2 * math.pi)) / 2
    return np.asarray(np.log(deviation * np.maximum(1 + z * ratio, 1e-300)) + log_phi)
