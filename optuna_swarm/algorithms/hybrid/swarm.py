"""CLPSO as Li and Tan combine it with local searches (Neurocomputing 73, 2010)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Context,
    Cube,
    Observation,
    Proposal,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.clpso import CLPSO
from optuna_swarm.algorithms.notes import Note


def local_diversity(x: Array, best: int) -> float:
    """Return Eq. 17: how far the two nearest particles are from the best, over the diagonal."""
    distances = np.sort(np.sqrt(((x - x[best]) ** 2).sum(axis=1)))
    return float(distances[1:3].mean() / math.sqrt(max(x.shape[1], 1)))


class RepulsedSwarm:
    """A swarm whose particles are thrown to a random place once a search has started from them.

    If it is ``forgetful``, such a particle also forgets its personal best.
    """

    def __init__(self, clpso: CLPSO, cube: Cube, threshold: float, *, forgetful: bool) -> None:
        self.clpso = clpso
        self.particles = clpso.swarm.particles
        self._cube = cube
        self._threshold = threshold
        self._forgetful = forgetful
        self._searched: dict[int | None, int] = {}  # particle -> the last trial of its search

    def tell_searched(self, step: Observation) -> None:
        """Take in a step of a local search."""
        particle = step.note.particle
        self._searched[particle] = max(self._searched.get(particle, -1), step.number)

    def move(self, context: Context) -> Proposal:
        particle, note = self.clpso.swarm.next_move(context.running)
        note.diversity = self.diversity_among([p.last for p in self.particles if p.last])
        moved = particle.last.number if particle.last else -1
        if self._searched.get(note.particle, -1) > moved:
            return self._throw(note, context)
        return self.clpso.move(particle, note, context)

    def repulse(self, context: Context) -> Proposal:
        """Throw the next particle to a random place."""
        return self._throw(self.clpso.swarm.next_move(context.running)[1], context)

    def gathered_at(self) -> Observation | None:
        """Return the best particle's trial, if an iteration has ended with low diversity."""
        if len({particle.moves for particle in self.particles}) > 1:
            return None
        diversity, best = self._diversity()
        return best if diversity < self._threshold else None

    def diversity_among(self, trials: Sequence[Observation]) -> float | None:
        """Return the index, as it is stored, of a swarm made of the last of ``trials``."""
        diversity = self._diversity_of(trials[-len(self.particles) :])[0]
        return round(diversity, 6) if diversity < math.inf and self._cube.objectives == 1 else None

    def _throw(self, note: Note, context: Context) -> Proposal:
        if self._forgetful:
            note.born = context.number
        return Proposal(context.rng.random(self._cube.size), note)

    def _diversity(self) -> tuple[float, Observation | None]:
        """Return the local diversity index of the particles' positions, and the best of them."""
        return self._diversity_of([particle.last for particle in self.particles if particle.last])

    def _diversity_of(self, placed: Sequence[Observation]) -> tuple[float, Observation | None]:
        if len(placed) < len(self.particles):
            return math.inf, None
        best = min(placed, key=rank_of)
        return local_diversity(positions(placed)[:, self._cube.ordered], placed.index(best)), best
