"""CLPSO-BFGS as published (Li and Tan, Neurocomputing 73, 2010).

The particles move until they have gathered. A search then starts from the best of them and takes
every trial until it ends, and that particle is thrown to a random place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import (
    Context,
    Cube,
    Mask,
    Observation,
    Proposal,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.clpso import CLPSO
from optuna_swarm.algorithms.hybrid.searches import LocalSearches
from optuna_swarm.algorithms.local.base import LocalMethod
from optuna_swarm.algorithms.local.replay import Ledger

# After this share of the budget, the best trial gets a search even if no particles have gathered.
_FINAL_SEARCH = 0.7
# Values tie if they agree to the paper's tolerance.
_TIE = 1e-4
# Twice the distance, as a share of a range, at which the paper takes particles to have gathered.
_APART = 0.1


def local_diversity(trials: Sequence[Observation], cube: Cube) -> float:
    """Return Eq. 17: how far the two nearest trials are from the best, over the diagonal."""
    offsets = (positions(trials) - min(trials, key=rank_of).x)[:, cube.ordered]
    distances = np.sort(np.sqrt((offsets**2).sum(axis=1)))
    return float(distances[1:3].mean() / math.sqrt(max(offsets.shape[1], 1)))


class RepulsedSwarm:
    """A swarm whose particles are thrown to a random place once a search has started from them.

    If it is ``forgetful``, such a particle also forgets its personal best.
    """

    def __init__(self, clpso: CLPSO, cube: Cube, *, forgetful: bool) -> None:
        self.particles = clpso.swarm.particles
        self._clpso = clpso
        self._cube = cube
        self._forgetful = forgetful
        self._searched: dict[int | None, int] = {}  # particle -> the last trial of its search

    def tell_searched(self, step: Observation) -> None:
        """Take in a step of a local search."""
        particle = step.note.particle
        self._searched[particle] = max(self._searched.get(particle, -1), step.number)

    def move(self, context: Context, *, throw: bool = False) -> Proposal:
        particle, note = self._clpso.swarm.next_move(context.running)
        if not throw and self._cube.objectives == 1 and (diversity := self.diversity()) < math.inf:
            note.diversity = round(diversity, 6)
        moved = particle.last.number if particle.last else -1
        if not throw and self._searched.get(note.particle, -1) <= moved:
            return self._clpso.move(particle, note, context)
        if self._forgetful:
            note.born = context.number
        return Proposal(context.rng.random(self._cube.size), note, is_random=True)

    def diversity(self) -> float:
        """Return the local diversity index, which is infinite until all particles are placed."""
        placed = [particle.last for particle in self.particles if particle.last]
        return (
            local_diversity(placed, self._cube) if len(placed) == len(self.particles) else math.inf
        )


class PublishedHybrid:
    def __init__(
        self,
        cube: Cube,
        clpso: CLPSO,
        method: LocalMethod,
        threshold: float,
        budget: int | None,
        n_startup_trials: int | None,
    ) -> None:
        self._clpso = clpso
        self._swarm = RepulsedSwarm(clpso, cube, forgetful=False)
        self._ledger = Ledger()
        self._searches = LocalSearches(cube, self._ledger, [method], len(self._swarm.particles))
        self._threshold = threshold
        self._search_due = n_startup_trials or _FINAL_SEARCH * (budget or math.inf)

    def tell(self, observation: Observation) -> None:
        self._ledger.tell(observation)
        self._clpso.tell(observation)
        if observation.note.claim:
            self._swarm.tell_searched(observation)

    def ask(self, context: Context) -> Proposal:
        searches = self._searches
        review = searches.review(context)
        if review.movable is not None and not review.replays:
            start = searches.interrupted(review.movable) or self._start(context, review.movable)
            if start:
                searches.begin(review, start)
        proposal = searches.step(review) or self._swarm.move(
            context, throw=self._is_stranded(context)
        )
        searches.annotate(review, proposal.note)
        return proposal

    def _start(self, context: Context, movable: Mask) -> Observation | None:
        particles, incumbent = self._swarm.particles, self._ledger.incumbent
        has_iteration_ended = len({particle.moves for particle in particles}) == 1
        if has_iteration_ended and self._swarm.diversity() < self._threshold:
            best = min((particle.last for particle in particles if particle.last), key=rank_of)
            if self._searches.can_start(best, movable):
                return best
        # A point that the user gave gets a search once it has stood up to the first iteration.
        has_moved = all(particle.moves for particle in particles)
        is_given = has_moved and incumbent is not None and incumbent.note.is_external
        is_due = len(self._ledger.trials) - len(context.wasted) >= self._search_due
        if (is_due or is_given) and self._searches.can_start(incumbent, movable):
            return incumbent
        return None

    def _is_stranded(self, context: Context) -> bool:
        """Tell whether the next particle is on a plateau that holds the three best personal bests.

        The paper has no rule for ties. Exemplars that tie far apart lead nowhere, yet keep the
        particles from gathering, so that none is ever thrown off the plateau.
        """
        last = self._clpso.swarm.next_move(context.running)[0].last
        usable = (p.best for p in self._swarm.particles if p.best and p.best.usable)
        bests = sorted(usable, key=rank_of)[:3]
        if last is None or len(bests) < 3 or any(trial.violation for trial in (last, *bests)):
            return False
        ties = all(math.isclose(t.value, bests[0].value, rel_tol=_TIE) for t in (last, *bests))
        return ties and bool(np.ptp(positions(bests), axis=0).max(initial=0.0) > _APART)
