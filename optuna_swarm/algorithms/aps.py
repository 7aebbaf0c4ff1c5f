"""The aggregation pheromone system (Tsutsui), as Blondin and Saad describe it.

The pheromone density is ``rho`` times the previous one, plus one Gaussian per ant of the last
cycle, with covariance ``beta**2`` times that of the cycle's ants and weight ``rank**alpha``. It
starts uniform, with the mass of one cycle. A cycle has ``m`` ants.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import (
    Context,
    Cube,
    Elite,
    Observation,
    Proposal,
    keep_inside,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.notes import Note

# Trials that no ant made, such as enqueued ones, form a cycle before the first.
_EXTERNAL_CYCLE = -1
_COLLAPSED_DEVIATION = 1e-9
_SCOUT_SHARE = 0.3


@dataclass(frozen=True)
class APSSettings:
    population_size: int | None
    alpha: float
    beta: float
    rho: float
    elitist: bool


class APS:
    def __init__(self, settings: APSSettings, cube: Cube) -> None:
        self._settings = settings
        self._cube = cube
        self._m = settings.population_size or 6 + round(2 * cube.size**0.5)
        self._cycles: defaultdict[int, Elite] = defaultdict(lambda: Elite(self._m))
        self._elite = Elite(self._m if settings.elitist else 0)
        self._archive = Archive()
        self._ants = 0
        self._newest = _EXTERNAL_CYCLE

    def tell(self, observation: Observation) -> None:
        cycle = _EXTERNAL_CYCLE
        if observation.note.ant is not None:
            cycle = observation.note.ant // self._m
            self._ants = max(self._ants, observation.note.ant + 1)
        self._cycles[cycle].add(observation)
        self._elite.add(observation)
        self._archive.tell(observation)
        self._newest = max(self._newest, cycle)

    def ask(self, context: Context) -> Proposal:
        settings, size = self._settings, self._cube.size
        rng, running = context.rng, context.running.values()
        ant = max([self._ants, *(note.ant + 1 for note in running if note.ant is not None)])
        cycle, index = divmod(ant, self._m)
        note = Note("ant", index, cycle, ant=ant)

        ants = self._draw_cycle(min(cycle - 1, self._newest), rng)
        if len(ants) < 2 or not ants[0].informative:
            return Proposal(rng.random(size), note, is_random=True)
        weights = np.arange(len(ants), 0, -1) / len(ants)
        weights = (weights**settings.alpha * [ant.informative for ant in ants]).cumsum()
        centre = ants[weights.searchsorted(rng.random() * weights[-1])].x

        # A random combination of the deviations has the ants' covariance. That is singular when
        # the ants are no more than the dimensions, so it is shrunk toward a sphere.
        deviations = positions(ants)
        deviations = (deviations - deviations.mean(axis=0)) / math.sqrt(len(ants) - 1)
        ordered = deviations[:, self._cube.ordered]
        variance = (ordered**2).sum() / max(ordered.shape[1], 1)
        if variance < _COLLAPSED_DEVIATION**2:
            return Proposal(rng.random(size), note, is_random=True)
        shrinkage = size / (size + len(ants)) if settings.elitist or len(ants) <= size else 1e-3
        step = math.sqrt(1 - shrinkage) * rng.standard_normal(len(ants)) @ deviations
        step += math.sqrt(shrinkage * variance) * rng.standard_normal(size)
        step *= settings.beta
        earlier = self._cycles.get(min(cycle - 1, self._newest) - 2)
        if settings.elitist and earlier and rng.random() < _SCOUT_SHARE:
            # Selection alone shrinks the colony to a halt on a slope, so scouts extrapolate.
            step += 2 * rng.random() * (centre - positions(earlier.members).mean(axis=0))
        return Proposal(keep_inside(centre + step, centre, rng), note)

    def _draw_cycle(self, newest: int, rng: np.random.Generator) -> list[Observation]:
        """Return the ants, best first, of a cycle of age h with weight rho**h.

        The oldest term is the uniform density, which has no ants.
        """
        oldest = _EXTERNAL_CYCLE if _EXTERNAL_CYCLE in self._cycles else 0
        terms = newest - oldest + 2
        age = int(rng.geometric(1 - self._settings.rho) - 1) % terms
        if age == terms - 1:
            return []
        ants = self._cycles[newest - age].members if newest - age in self._cycles else []
        if self._archive.members:  # each ant aims at its own part of the front
            members = self._archive.draw(rng, self._m // 2)
            return sorted({*ants, *members}, key=self._archive.order_toward(members[0]))[: self._m]
        if self._settings.elitist:
            return sorted({*ants, *self._elite.members[: self._m // 2]}, key=rank_of)[: self._m]
        return ants
