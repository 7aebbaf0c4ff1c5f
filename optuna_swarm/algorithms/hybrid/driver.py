"""CLPSO-BFGS (Li and Tan, Neurocomputing 73, 2010): the swarm finds regions, BFGS descends them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Cube,
    Mask,
    Note,
    Observation,
    Proposal,
    Running,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.bfgs import BFGSSettings, Descent, Outcome
from optuna_swarm.algorithms.clpso import CLPSO, CLPSOSettings
from optuna_swarm.algorithms.searches import Replay, Searches

_FINAL_SEARCH = 0.7  # the share of the budget after which the best point gets its local search


@dataclass(frozen=True)
class HybridSettings:
    swarm: CLPSOSettings
    descent: BFGSSettings
    diversity_threshold: float
    n_startup_trials: int | None


def local_diversity(x: Array, best: int) -> float:
    """Return Eq. 17: how far the two nearest particles are from the best, over the diagonal."""
    distances = np.sort(np.sqrt(((x - x[best]) ** 2).sum(axis=1)))
    return float(distances[1:3].mean() / math.sqrt(max(x.shape[1], 1)))


class Hybrid:
    """The published method. A subclass may choose other starts and other moves between them."""

    def __init__(self, settings: HybridSettings, cube: Cube) -> None:
        self._settings = settings
        self._cube = cube
        self._clpso = CLPSO(settings.swarm, cube)
        self._searches = Searches(self._descent)
        self._leader: Observation | None = None
        self._starts: set[int] = set()
        self._searched: dict[int, int] = {}  # particle -> the last trial of a search from it

    def tell(self, observation: Observation) -> None:
        self._searches.tell(observation)
        note = observation.note
        if self._leader is None or observation.rank < self._leader.rank:
            self._leader = observation
        if "slot" in note:
            self._starts.add(note["search"]["start"])
            latest = self._searched.get(note["particle"], -1)
            self._searched[note["particle"]] = max(latest, observation.number)
        if "ended" in note:
            self._starts.add(note["ended"][1])
        self._tell_swarm(observation)

    def ask(
        self, number: int, rng: np.random.Generator, running: Running, movable: Mask | None
    ) -> Proposal:
        if movable is None or self._searches.awaited:
            return self._explore(number, rng, running)
        searches, ended, proposal = self._searches, {}, None
        replay = searches.under_way(running, movable)
        if replay and self._is_overtaken(replay):
            replay.outcome = replay.outcome or Outcome.STALLED
        if replay is None and (start := self._choose_start(number, movable)):
            replay = searches.begin(self._plan(start), movable)
        if replay and replay.outcome:
            # The next search begins once this trial has stored the end of this one.
            plan, end = replay.search.plan, replay.descent.here.number
            ended = {"ended": [plan["index"], plan["start"], replay.outcome.value, end]}
        elif replay and self._is_due(replay, rng):
            proposal = searches.free_slot(replay, running, rng)
            if proposal:
                start = searches.trials[replay.search.plan["start"]]
                proposal.note["particle"] = self._clpso.swarm.index_of(start)
        proposal = proposal or self._explore(number, rng, running)
        proposal.note |= ended
        return proposal

    def _tell_swarm(self, observation: Observation) -> None:
        self._clpso.tell(observation)

    def _is_overtaken(self, replay: Replay) -> bool:
        return False

    def _is_due(self, replay: Replay, rng: np.random.Generator) -> bool:
        return True

    def _choose_start(self, number: int, movable: Mask) -> Observation | None:
        if self._can_start(best := self._gathered_at(), movable):
            return best
        budget = self._settings.swarm.budget or math.inf
        due = self._settings.n_startup_trials or _FINAL_SEARCH * budget
        # A point that the user gave has stood up to the first iteration of the swarm.
        has_moved = all(particle.moves for particle in self._clpso.swarm.particles)
        given = has_moved and self._leader is not None and not self._leader.note
        if (len(self._searches.trials) >= due or given) and self._can_start(self._leader, movable):
            return self._leader
        return None

    def _gathered_at(self) -> Observation | None:
        """Return the best particle's trial, if an iteration has ended with low diversity."""
        if len({particle.moves for particle in self._clpso.swarm.particles}) > 1:
            return None
        diversity, best = self._diversity()
        return best if diversity < self._settings.diversity_threshold else None

    def _can_start(self, start: Observation | None, movable: Mask) -> bool:
        if start is None or not start.usable or "slot" in start.note:
            return False
        return start.number not in self._starts and bool(self._free(start, movable).any())

    def _plan(self, start: Observation) -> Note:
        return {"index": self._searches.last_ended + 1, "start": start.number}

    def _descent(self, plan: Note, movable: Mask) -> Descent:
        start = self._searches.trials[plan["start"]]
        return Descent(self._settings.descent, start, self._free(start, movable))

    def _free(self, start: Observation, movable: Mask) -> Mask:
        return start.active & self._cube.continuous & movable

    def _explore(self, number: int, rng: np.random.Generator, running: Running) -> Proposal:
        """Move a particle. One that a search started from is repulsed to a random place."""
        particle, note = self._clpso.swarm.next_move(running)
        if (diversity := self._diversity()[0]) < math.inf:
            note["diversity"] = round(diversity, 6)
        moved = particle.last.number if particle.last else -1
        if self._searched.get(note["particle"], -1) > moved:
            return self._repulse(note, number, rng)
        return self._clpso.move(particle, note, number, rng)

    def _repulse(self, note: Note, number: int, rng: np.random.Generator) -> Proposal:
        return Proposal(rng.random(self._cube.size), note)

    def _diversity(self) -> tuple[float, Observation | None]:
        """Return the local diversity index of the particles' positions, and the best of them."""
        placed = [particle.last for particle in self._clpso.swarm.particles if particle.last]
        if len(placed) < len(self._clpso.swarm.particles):
            return math.inf, None
        best = min(placed, key=rank_of)
        return local_diversity(positions(placed)[:, self._cube.ordered], placed.index(best)), best
