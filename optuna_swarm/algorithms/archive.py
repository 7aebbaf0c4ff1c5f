"""The Pareto front of a study of several objectives: the trials that no other dominates.

f   the objectives of the members, one member to a row, each minimised
u   the same, scaled so that the front runs from 0 to 1 in each objective

Swarms learn from it as in multi-objective CLPSO (Huang, Suganthan and Liang, Int. J. Intelligent
Systems 21, 2006). It is never thinned, since that would depend on the order of the trials.
Instead, leaders are drawn from its sparse parts when they are asked for.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, Observation, number_of

# Sparseness is judged among about so many members, which bounds the cost of a trial.
_POOL_SIZE = 200
# The augmented Chebyshev function adds this share of the objectives' sum to their maximum.
_AUGMENTATION = 0.01


class Archive:
    """The front. While no trial is feasible, it is that of the least infeasible trials."""

    def __init__(self) -> None:
        self.members: list[Observation] = []
        """Sorted by number, with only the first of equal trials. Empty for one objective."""
        self._f = np.empty((0, 0))  # transposed, which makes comparisons fast
        self._pool: tuple[list[Observation], Array] | None = None

    def tell(self, observation: Observation) -> None:
        members = self.members
        is_less_feasible = members and observation.violation > members[0].violation
        if len(observation.values) < 2 or is_less_feasible:
            return
        new = np.array(observation.values)[:, None] / 2  # halved, so that no difference overflows
        if not members or observation.violation < members[0].violation:
            members, self._f = [], new[:, :0]
        no_better, no_worse = (self._f >= new).all(axis=0), (self._f <= new).all(axis=0)
        for rival in np.flatnonzero(no_worse):
            if not no_better[rival] or members[rival].number < observation.number:
                return
        for beaten in np.flatnonzero(no_better)[::-1]:
            del members[beaten]
        at = bisect.bisect(members, observation.number, key=number_of)
        members.insert(at, observation)
        kept = self._f[:, ~no_better] if no_better.any() else self._f
        self.members = members
        self._f = np.concatenate([kept[:, :at], new, kept[:, at:]], axis=1)
        self._pool = None

    @property
    def ideal(self) -> Array:
        return np.asarray(2 * self._f.min(axis=1))

    @property
    def extent(self) -> Array:
        """Half the front's length in each objective. Where it has none, the objective's size."""
        extent, size = np.ptp(self._f, axis=1), np.abs(self._f[:, 0])
        return np.asarray(np.where(extent > 0, extent, np.where(size > 0, size, 1.0)))

    def scaled(self, trials: Sequence[Observation]) -> Array:
        """Return u for trials that have values."""
        return self.scale(np.array([trial.values for trial in trials]))

    def scale(self, f: Array) -> Array:
        """Return u for objectives along the last axis."""
        with np.errstate(over="ignore"):
            return np.asarray(((f / 2 - self.ideal / 2) / self.extent).clip(-1e100, 1e100))

    def unscale(self, u: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(self.ideal + 2 * (u * self.extent))

    def ends(self) -> list[Observation]:
        """Return the best member in each objective."""
        return [self.members[i] for i in self._f.argmin(axis=1)]

    def pool(self) -> tuple[list[Observation], Array]:
        """Return the ends and a spread of the others, and how far each is from its neighbours."""
        if self._pool is None:
            step = -(-len(self.members) // _POOL_SIZE)
            pool = list(dict.fromkeys([*self.ends(), *self.members[::-step]]))
            u = self.scaled(pool)
            near = min(u.shape[1], len(pool) - 1)
            sparseness = np.partition(cdist(u, u), near, axis=1)[:, : near + 1].sum(axis=1) + 1e-12
            sparseness[: len(set(self.ends()))] = sparseness.max()
            self._pool = pool, sparseness
        return self._pool

    def draw(self, rng: np.random.Generator, size: int) -> list[Observation]:
        """Return up to ``size`` different members, favouring the ends and the sparse parts."""
        pool, sparseness = self.pool()
        return [pool[i] for i in np.argsort(rng.exponential(size=len(pool)) / sparseness)[:size]]

    def lags(self, trials: Sequence[Observation]) -> Array:
        """Return how much each trial would have to gain in all objectives to reach the front."""
        lags = np.full(len(trials), np.inf)
        if rated := [trial for trial in trials if trial.usable]:
            behind = self.scaled(rated).T[:, :, None] - self.scaled(self.pool()[0]).T[:, None]
            lags[[trial.usable for trial in trials]] = behind.min(axis=0).max(axis=1)
        return lags

    def ahead_of(self, trial: Observation) -> Observation:
        """Return the member whose least lead over a trial, in any objective, is largest."""
        if not trial.usable:
            return self.members[trial.number % len(self.members)]
        with np.errstate(over="ignore"):
            lead = (self._f - np.array(trial.values)[:, None] / 2) / self.extent[:, None]
        return self.members[int(lead.max(axis=0).argmin())]

    def order_toward(self, leader: Observation) -> Callable[[Observation], tuple[float, ...]]:
        """Return a key that sorts trials by how far they are behind one part of the front."""
        origin, extent = np.array(leader.values) / 2, self.extent

        def key(trial: Observation) -> tuple[float, ...]:
            if not trial.usable:
                return trial.violation, trial.value, trial.number
            with np.errstate(over="ignore"):
                lag = ((np.array(trial.values) / 2 - origin) / extent).clip(-1e100, 1e100)
            return trial.violation, lag.max() + _AUGMENTATION * lag.sum(), trial.number

        return key
