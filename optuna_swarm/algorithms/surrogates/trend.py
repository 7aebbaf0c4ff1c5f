"""Cheap model steps, which follow the trend of the best trials.

The quadratic is fitted to the trials since its last restart. When it has nothing more to give, it
restarts from no trials, so that it can settle on another region.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Cube,
    Elite,
    Observation,
    Proposal,
    Running,
    Status,
    positions,
)
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.algorithms.surrogates import quadratic

_LATEST = 60  # the trials, across restarts, among which failed and infeasible ones bar a step
_COLLAPSED = 1e-6
_CLOSING_IN = 0.03  # a region this small around a known optimum only finds it again


class Trend:
    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._dimension = int(cube.ordered.sum())
        self._latest: list[Observation] = []
        self._fit: tuple[list[Observation], quadratic.Quadratic] | None = None  # only a cache
        self._restart_at(0)

    def _restart_at(self, number: int) -> None:
        self.restart = number
        """The trial at which it last restarted."""
        self._sample = Elite(quadratic.sample_size(self._dimension))
        self._numbers: list[int] = []
        for observation in self._latest:
            self._admit(observation)

    @property
    def sample(self) -> list[Observation]:
        """The best trials since the restart, best first."""
        return self._sample.members

    def tell(self, observation: Observation) -> None:
        if observation.note.restart > self.restart:
            self._restart_at(observation.note.restart)
        if observation.status is Status.OUT_OF_RANGE:
            return
        self._admit(observation)
        bisect.insort(self._latest, observation, key=lambda seen: seen.number)
        del self._latest[:-_LATEST]

    def _admit(self, observation: Observation) -> None:
        note = observation.note
        is_current = note.restart == self.restart
        is_current |= note.is_external and observation.number > self.restart
        if is_current and observation.informative:
            bisect.insort(self._numbers, observation.number)
            self._sample.add(observation)

    def is_ready(self, running: Running, least: int) -> bool:
        """Tell whether it has ``least`` trials to fit, and no running trial has restarted it."""
        is_current = all(note.restart <= self.restart for note in running.values())
        return is_current and self._dimension > 0 and len(self.sample) >= least

    def step(
        self, known: Callable[[], Sequence[Observation]], rng: np.random.Generator
    ) -> Proposal | None:
        """Return None if it is time to restart. ``known`` returns the optima found so far."""
        sample, ordered = self.sample, self._cube.ordered
        if self._fit is None or self._fit[0] != sample:
            x = positions(sample)[:, ordered]
            self._fit = sample.copy(), quadratic.Quadratic(x, quadratic.targets(sample))
        fit = self._fit[1]
        if self._has_stagnated() or self._has_shrunk(fit, known):
            return None
        limit = sample[len(sample) // 2].violation
        barred = [s.x[ordered] for s in self._latest if s.violation > limit and not s.pruned]
        return self._propose(fit.step(barred, rng), rng)

    def _has_stagnated(self) -> bool:
        newest = max(seen.number for seen in self.sample[: quadratic.region_size(self._dimension)])
        since = len(self._numbers) - bisect.bisect(self._numbers, newest)
        return since >= 20 + 8 * self._dimension

    def _has_shrunk(
        self, fit: quadratic.Quadratic, known: Callable[[], Sequence[Observation]]
    ) -> bool:
        radius = fit.radius
        if radius < _COLLAPSED:
            return True
        if radius > _CLOSING_IN * math.sqrt(self._dimension) or not self._cube.continuous.all():
            return False
        as_good = (optimum for optimum in known() if optimum.merit <= self.sample[0].merit)
        centre = fit.region.centre.tolist()
        return any(math.dist(optimum.x.tolist(), centre) < radius for optimum in as_good)

    def _propose(self, ordered: Array, rng: np.random.Generator) -> Proposal:
        x = rng.random(self._cube.size)
        x[self._cube.ordered] = ordered
        return Proposal(x, Note("model"))
