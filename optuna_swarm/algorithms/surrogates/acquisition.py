"""What a trial is expected to be worth, given normal beliefs about its outcomes.

Expected improvement is weighted by the chance of being feasible (Gardner et al., ICML 2014).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import erfcx, log_ndtr

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.surrogates.targets import constraint_targets, objective_targets


class Belief(NamedTuple):
    """One outcome of some points."""

    mean: Array
    deviation: Array


class Worth(Protocol):
    """What to model of some trials, and how to score the models' beliefs."""

    @property
    def targets(self) -> Sequence[Array]:
        """For each outcome, a standardised value for each trial, or NaN. Lower is better."""

    @property
    def standing(self) -> Array:
        """One standardised number for each trial, by which branches are compared."""

    def score(self, beliefs: Sequence[Belief], rival: int) -> Array:
        """Return the logarithm of each point's worth. ``rival`` is the trial to beat."""

    def assume(self, beliefs: Sequence[Belief]) -> Sequence[Array]:
        """Return the outcomes to assume of pending trials, so that new ones go elsewhere."""


_CAUTION = 0.5  # a pending trial is assumed to be this many deviations worse than expected


class Improvement:
    """The expected improvement of one objective. ``trials`` are ordered best first."""

    def __init__(self, trials: Sequence[Observation]) -> None:
        self.standing = objective_targets(trials)
        self.targets = [self.standing]

    def score(self, beliefs: Sequence[Belief], rival: int) -> Array:
        ((mean, deviation),) = beliefs
        return log_expected_improvement(self.targets[0][rival] - mean, deviation)

    def assume(self, beliefs: Sequence[Belief]) -> Sequence[Array]:
        ((mean, deviation),) = beliefs
        return [np.maximum(mean + _CAUTION * deviation, self.targets[0][0])]


class Constrained:
    """Adds a model of the worst constraint. Until a trial is feasible, only that one counts."""

    def __init__(self, inner: Worth, trials: Sequence[Observation]) -> None:
        self._inner = inner
        self._worst, self._limit = constraint_targets(trials)
        self.targets = [*inner.targets, self._worst]
        self.standing = np.where(self._worst > self._limit, inner.standing.max(), inner.standing)

    def score(self, beliefs: Sequence[Belief], rival: int) -> Array:
        *objectives, (mean, deviation) = beliefs
        if self._worst[rival] > self._limit:
            return log_expected_improvement(self._worst[rival] - mean, deviation)
        chance = log_ndtr((self._limit - mean) / deviation)
        return np.asarray(self._inner.score(objectives, rival) + chance)

    def assume(self, beliefs: Sequence[Belief]) -> Sequence[Array]:
        return [*self._inner.assume(beliefs[:-1]), beliefs[-1].mean]


def with_constraints(worth: Worth, trials: Sequence[Observation]) -> Worth:
    if any(seen.usable and seen.violation for seen in trials):
        return Constrained(worth, trials)
    return worth


def log_expected_improvement(gain: Array, deviation: Array) -> Array:
    """Return the logarithm of the mean of max(G, 0), for G normal around ``gain``."""
    z = (gain / deviation).clip(-1e4, 25)
    ratio = math.sqrt(math.pi / 2) * erfcx(-z / math.sqrt(2))  # Phi(z) / phi(z)
    log_phi = -(z * z + math.log(2 * math.pi)) / 2
    return np.asarray(np.log(deviation * np.maximum(1 + z * ratio, 1e-300)) + log_phi)
