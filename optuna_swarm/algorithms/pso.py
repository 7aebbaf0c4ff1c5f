"""Particle swarm optimisation with a global best (Kennedy and Eberhart's gbest model).

x, v     a particle's position and velocity
p, g     its personal best, and the best of all of those
w        the inertia
c1, c2   the cognitive and the social acceleration

A move is v = w v + c1 r1 (p - x) + c2 r2 (g - x), with r1, r2 uniform in [0, 1] per coordinate.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import (
    Context,
    Cube,
    Observation,
    Proposal,
    keep_inside,
    rank_of,
    rounded,
)
from optuna_swarm.algorithms.notes import Flight
from optuna_swarm.algorithms.particles import Swarm, capped

# A particle this slow and this near to the global best finds nothing new, so it is restarted.
_COLLAPSED_DISTANCE = 1e-8
# The nearest of so many members of a front leads, since a pull across the front finds little.
_LEADER_CANDIDATES = 2


@dataclass(frozen=True)
class PSOSettings:
    population_size: int | None
    inertia: float
    cognitive: float
    social: float
    max_velocity: float
    turbulence: float


class PSO:
    def __init__(self, settings: PSOSettings, cube: Cube) -> None:
        self._settings = settings
        self._cube = cube
        self._swarm = Swarm(settings.population_size or 6 + round(cube.size**0.5))

    def tell(self, observation: Observation) -> None:
        self._swarm.tell(observation)

    def ask(self, context: Context) -> Proposal:
        settings, size, rng = self._settings, self._cube.size, context.rng
        particle, note = self._swarm.next_move(context.running)
        bests = [best for other in self._swarm.particles if (best := other.best) is not None]
        own, archive = self._swarm.best_of(particle), self._swarm.archive
        if own is None:
            return Proposal(rng.random(size), note, is_random=True)
        if archive.members:
            drawn = archive.draw(rng, _LEADER_CANDIDATES)
            leader = min(drawn, key=archive.order_toward(own))
            bests = [other.last or leader for other in self._swarm.particles]
        else:
            leader = min(bests, key=rank_of)
        if not leader.informative:
            return Proposal(rng.random(size), note, is_random=True)

        x = (particle.last or own).x
        attractor = own if own.informative else leader
        kept = settings.inertia * particle.velocity(settings.max_velocity, rng, size)
        v = (
            kept
            + settings.cognitive * rng.random(size) * (attractor.x - x)
            + settings.social * rng.random(size) * (leader.x - x)
        )
        if settings.turbulence:
            # Keeps a small swarm from freezing, coordinate by coordinate, short of the optimum.
            gap = (bests[rng.integers(len(bests))].x - leader.x)[self._cube.ordered]
            deviation = settings.turbulence * np.sqrt(gap @ gap / (len(gap) + 1))
            v += deviation * rng.standard_normal(size)
        is_inertial = (v == kept)[self._cube.ordered].all()  # nothing pulls the leader itself
        v = capped(v, settings.max_velocity, rng)
        reach = (np.abs(v) + np.abs(leader.x - x))[self._cube.ordered]
        if reach.max(initial=0.0) < _COLLAPSED_DISTANCE:
            return Proposal(rng.random(size), note, is_random=True)
        moved = keep_inside(x + v, x, rng)
        note.flight = Flight(rounded(moved - x))
        return Proposal(moved, note, unperturbed_from=x if is_inertial else None)
