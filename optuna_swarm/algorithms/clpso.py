"""Comprehensive learning PSO (Liang, Qin, Suganthan and Baskar, IEEE TEC 10(3), 2006).

x, v   a particle's position and velocity
p      for each coordinate, the personal best of the particle that it follows (its exemplar)
w, c   the inertia and the acceleration

A move is v = w v + c r (p - x), with r uniform in [0, 1] for each coordinate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.algorithms.base import (
    Context,
    Cube,
    Observation,
    Proposal,
    keep_inside,
    rounded,
)
from optuna_swarm.algorithms.notes import Flight, Note
from optuna_swarm.algorithms.particles import Particle, Swarm, capped

# In many dimensions, a particle that has left the box may never come back by itself.
_MOST_MOVES_OUTSIDE = 50
_STORED_VELOCITY_RESOLUTION = 1e-9


@dataclass(frozen=True)
class CLPSOSettings:
    population_size: int | None
    budget: int | None
    inertia: tuple[float, float]
    acceleration: float
    refresh_gap: int
    max_velocity: float
    fly_outside: bool


class CLPSO:
    def __init__(self, settings: CLPSOSettings, cube: Cube) -> None:
        self._settings = settings
        self._size = cube.size
        self.swarm = Swarm(settings.population_size or 5 + round(cube.size**0.5))

    def tell(self, observation: Observation) -> None:
        self.swarm.tell(observation)

    def ask(self, context: Context) -> Proposal:
        return self.move(*self.swarm.next_move(context.running), context)

    def move(self, particle: Particle, note: Note, context: Context) -> Proposal:
        settings, size, rng = self._settings, self._size, context.rng
        own, archive = self.swarm.best_of(particle), self.swarm.archive
        bests = [other.best or own for other in self.swarm.particles]
        if archive.members:  # members of the front stand in for the other particles' bests
            bests = [*islice(cycle(archive.draw(rng, len(bests))), len(bests))]
            bests[note.particle or 0] = own
        if own is None or not any(best and best.informative for best in bests):
            return Proposal(rng.random(size), note, is_random=True)
        known = [best or own for best in bests]

        last = particle.last or own
        flight = last.note.flight or Flight(())
        stalled = 0 if last is own else flight.stalled + 1
        exemplars = np.array(flight.exemplars, dtype=int) % len(known)
        if len(exemplars) != size or stalled >= settings.refresh_gap:
            exemplars, stalled = self._choose_exemplars(note.particle or 0, known, rng), 0
        p = np.array([best.x for best in known])[exemplars, np.arange(size)]

        w = self._inertia(context.since(0))
        x, v = last.x, particle.velocity(settings.max_velocity, rng, size)
        for _ in range(_MOST_MOVES_OUTSIDE if settings.fly_outside else 1):
            v = w * v + settings.acceleration * rng.random(size) * (p - x)
            v = capped(v, settings.max_velocity, rng)
            x = x + v
            if x.min(initial=0.0) >= 0.0 and x.max(initial=1.0) <= 1.0:
                break
        else:
            x = keep_inside(x, last.x, rng)
            v = x - last.x
        if np.abs(v).max(initial=0.0) < _STORED_VELOCITY_RESOLUTION:
            return Proposal(rng.random(size), note, is_random=True)
        if np.array_equal(p, last.x):  # nothing random went in, so a sibling would coincide
            x = last.x + rng.uniform(0.5, 1.0) * (x - last.x)
        note.flight = Flight(rounded(v), exemplars.tolist(), stalled)
        return Proposal(x, note)

    def _inertia(self, trials: int) -> float:
        first, final = self._settings.inertia
        if self._settings.budget is None:  # halfway down after ten iterations
            progress = trials / (trials + 10 * len(self.swarm.particles))
        else:
            progress = min(trials / self._settings.budget, 1.0)
        return first + (final - first) * progress

    def _choose_exemplars(
        self, index: int, bests: list[Observation], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Return, for each coordinate, the particle whose personal best is followed."""
        n, size = len(bests), self._size
        learning_probability = 0.05 + 0.45 * math.expm1(10 * index / (n - 1)) / math.expm1(10)
        learns = rng.random(size) < learning_probability
        if not bests[index].informative:
            learns[:] = True
        elif size and not learns.any():
            learns[rng.integers(size)] = True
        others = [i for i in range(n) if i != index]
        if not self.swarm.archive.members:
            others.sort(key=lambda i: bests[i].rank)
        # A tournament between two different particles: the one earlier in ``others`` wins.
        first = rng.integers(n - 1, size=size)
        second = (first + 1 + rng.integers(max(n - 2, 1), size=size)) % (n - 1)
        return np.where(learns, np.array(others)[np.minimum(first, second)], index)
