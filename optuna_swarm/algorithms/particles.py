"""The memory of a particle swarm, shared by gbest PSO and CLPSO."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Array, Observation, Running, rank_of
from optuna_swarm.algorithms.notes import Flight, Note


@dataclass(slots=True)
class Particle:
    last: Observation | None = None
    """Its latest finished move."""
    moves: int = 0
    born: int = 0
    """The number of the trial at which it was last restarted. It forgets all earlier trials."""
    found: Observation | None = None
    """The best of its moves since then."""
    given: Observation | None = None
    """The best of the other trials that were offered to it."""

    @property
    def best(self) -> Observation | None:
        """The personal best."""
        if self.given is None or self.given.number < self.born:
            return self.found
        return self.given if self.found is None else min(self.given, self.found, key=rank_of)

    @property
    def flight(self) -> Flight | None:
        return self.last.note.flight if self.last else None

    def velocity(self, limit: float, rng: np.random.Generator, size: int) -> Array:
        """Return the velocity of the last move, or a random one if there is none to continue."""
        stored = self.flight.velocity if self.flight else ()
        return np.array(stored) if len(stored) == size else rng.uniform(-limit, limit, size)


def capped(velocity: Array, limit: float, rng: np.random.Generator) -> Array:
    """Cap a velocity. The cap is slightly random, so that two capped siblings do not coincide."""
    limit *= rng.uniform(0.999, 1.0)
    return velocity.clip(-limit, limit)


class Swarm:
    """Each particle's last finished move and personal best.

    Several moves of one particle may be in flight. They are siblings: each starts from the last
    move that has finished.
    """

    def __init__(self, size: int) -> None:
        self.particles = [Particle() for _ in range(size)]
        self.archive = Archive()

    def index_of(self, observation: Observation) -> int:
        """Return the particle that made a trial. Trials that none made are dealt out in turn."""
        particle = observation.note.particle
        return (observation.number if particle is None else particle) % len(self.particles)

    def tell(self, observation: Observation) -> None:
        self.archive.tell(observation)
        note = observation.note
        particle = self.particles[self.index_of(observation)]
        if note.role != "particle" or note.iteration is None:
            if particle.given is None or observation.rank < particle.given.rank:
                particle.given = observation
            return
        particle.moves = max(particle.moves, note.iteration + 1)
        if particle.last is None or observation.number > particle.last.number:
            particle.last = observation
        if note.born > particle.born:
            particle.born, particle.found = note.born, None
        is_better = particle.found is None or observation.rank < particle.found.rank
        if note.born == particle.born and is_better:
            particle.found = observation

    def best_of(self, particle: Particle) -> Observation | None:
        """Return a personal best or, with several objectives, a member of the front ahead."""
        best = particle.best
        if best and self.archive.members:
            return self.archive.ahead_of(particle.last or best)
        return best

    def next_move(self, running: Running) -> tuple[Particle, Note]:
        """Return the particle that has moved least, and the start of its move's note."""
        moves = [particle.moves for particle in self.particles]
        for note in running.values():
            if note.role == "particle" and note.particle is not None and note.iteration is not None:
                index = note.particle % len(moves)
                moves[index] = max(moves[index], note.iteration + 1)
        iteration = min(moves)
        index = moves.index(iteration)
        particle = self.particles[index]
        return particle, Note("particle", index, iteration, born=particle.born)
