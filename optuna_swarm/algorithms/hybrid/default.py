"""The default schedule of CLPSO-BFGS, which needs no budget.

A local search starts early, from the best trial. Later ones start from the best trial if it is
new, and otherwise from a good one far from every earlier search. Between them, particle moves
alternate with model steps. Searches that stall or find the objective rough become rarer and rarer.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import (
    Cube,
    Mask,
    Note,
    Observation,
    Proposal,
    Running,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.bfgs import Descent, Outcome
from optuna_swarm.algorithms.hybrid import Hybrid, HybridSettings
from optuna_swarm.algorithms.models import Models
from optuna_swarm.algorithms.searches import Replay

_PAUSE = 0.35  # trials between two searches, for each trial of the first
_PARTICLE_SHARE = 0.3  # of those trials; the others are model steps
_DENT = 0.1  # a search that ends this near to its start suggests a rugged objective
_TERRITORY = 0.2  # a start in a new region is this far from earlier starts and ends
_REMEMBERED = 32  # searches whose territories are avoided; a bound keeps the cost per trial flat
_OUTSIDER_SHARE = 0.25  # of its trials, for a search whose choices differ from the best trial's
_FUTILE = (Outcome.ROUGH, Outcome.STALLED)


class AdaptiveHybrid(Hybrid):
    def __init__(self, settings: HybridSettings, cube: Cube) -> None:
        super().__init__(settings, cube)
        self._dimension = int(cube.ordered.sum())
        self._swarm_size = len(self._clpso.swarm.particles)
        self._models = Models(cube)

    def _tell_swarm(self, observation: Observation) -> None:
        if "slot" in observation.note:
            return
        self._models.tell(observation)
        if observation.note.get("role") != "model":
            self._clpso.tell(observation)

    # When and where local searches start.

    def _choose_start(self, number: int, movable: Mask) -> Observation | None:
        leader = self._leader
        if leader is None or not leader.usable or not (self._cube.continuous & movable).any():
            return None
        is_new = self._can_start(leader, movable)
        if not self._searches.endings:
            informed = leader.gradient is not None or not leader.note
            startup = self._swarm_size + (0 if informed else min(2 * self._dimension, 40))
            is_due = len(self._searches.trials) >= (self._settings.n_startup_trials or startup)
        else:
            is_urgent = is_new and (not leader.note or self._gathered_at() is not None)
            is_due = is_urgent or number >= self._next_search(is_new)
        if not is_due:
            return None
        return leader if is_new else self._new_region(movable)

    def _next_search(self, has_new_leader: bool) -> float:
        """Return the trial at which the next search is due."""
        searches = self._searches
        last = searches.current
        length, latest = (len(last.slots), last.latest) if last else (0, 0)
        pause = max(_PAUSE * length, self._swarm_size)
        index = searches.last_ended
        ending = searches.endings[index]
        if ending.outcome in _FUTILE:
            while index in searches.endings and searches.endings[index].outcome in _FUTILE:
                index, pause = index - 1, min(2 * pause, 1e6)
            return latest + pause
        start, end = searches.trials[ending.start], searches.trials[ending.end]
        if math.dist(start.x, end.x) < _DENT * math.sqrt(self._dimension):
            pause *= 3
        budget = self._settings.swarm.budget
        if has_new_leader and budget and latest < budget - length:
            return min(latest + pause, budget - length)
        return latest + pause

    def _new_region(self, movable: Mask) -> Observation | None:
        """Return a good trial that is far from where searches have begun and ended."""
        pool = sorted(self._good_trials(), key=rank_of)
        pool = [start for start in pool if self._can_start(start, movable)]
        searches = self._searches
        indices = range(searches.last_ended, searches.last_ended - _REMEMBERED, -1)
        recent = [searches.endings[index] for index in indices if index in searches.endings]
        visited = [searches.trials[n] for ending in recent for n in (ending.start, ending.end)]
        if not pool or not visited:
            return pool[0] if pool else None
        offsets = np.abs(positions(pool)[:, None] - positions(visited))
        offsets = np.where(self._cube.continuous, offsets, offsets > 0)
        offsets *= np.array([start.active for start in pool])[:, None]
        distances = np.sqrt((offsets**2).sum(axis=2)).min(axis=1)
        far = min(_TERRITORY * math.sqrt(self._dimension), 0.8 * distances.max())
        return pool[int(np.argmax(distances >= far))]

    def _good_trials(self) -> set[Observation]:
        bests = (best for particle in self._clpso.swarm.particles if (best := particle.best))
        return {seen for seen in (*bests, *self._models.sample) if seen.usable}

    def _plan(self, start: Observation) -> Note:
        plan = super()._plan(start)
        earlier = self._searches.endings.get(plan["index"] - 1)
        if earlier and earlier.outcome not in _FUTILE:
            return plan
        gaps = [min(abs(seen.merit - start.merit), 1e300) for seen in self._good_trials()]
        spread = float(np.quantile(gaps, 0.75, method="higher")) if gaps else 0.0
        return plan | {"spread": spread or abs(start.merit) or 1.0}

    def _descent(self, plan: Note, movable: Mask) -> Descent:
        start = self._searches.trials[plan["start"]]
        free = self._free(start, movable)
        return Descent(
            self._settings.descent, start, free, plan.get("spread"), self._known(plan["index"])
        )

    def _known(self, before: float = math.inf) -> list[Observation]:
        """Return the best optima that the searches before the given one have found."""
        searches = self._searches
        ends = [
            searches.trials.get(end) for index, end in searches.optima.items() if index < before
        ]
        return sorted((end for end in ends if end and not end.violation), key=rank_of)[:_REMEMBERED]

    # A search holds the discrete parameters, so it must not take all trials from them.

    def _is_due(self, replay: Replay, rng: np.random.Generator) -> bool:
        here = replay.descent.here
        share = (here.active & self._cube.continuous).sum() / max(here.active.sum(), 1)
        if self._leader and (self._leader.x != here.x)[here.active & ~self._cube.ordered].any():
            share *= _OUTSIDER_SHARE
        return bool(rng.random() < share)

    def _is_overtaken(self, replay: Replay) -> bool:
        leader, here = self._leader, replay.descent.here
        if leader is None or leader.number <= replay.search.plan["start"] or "slot" in leader.note:
            return False
        return bool((leader.x != here.x)[here.active & ~self._cube.continuous].any())

    # What happens between searches.

    def _explore(self, number: int, rng: np.random.Generator, running: Running) -> Proposal:
        models = self._models
        if rng.random() < models.plateau_share():
            return models.plateau_step(rng)
        epoch = max([models.epoch, *(note.get("epoch", 0) for note in running.values())])
        can_fit = epoch == models.epoch and len(models.sample) >= self._swarm_size
        proposal: Proposal | None
        if not (can_fit and self._dimension) or rng.random() < _PARTICLE_SHARE:
            proposal = super()._explore(number, rng, running)
            if "velocity" not in proposal.note and not self._searches.endings:
                # Users centre their ranges on what they expect, so first points favour the centre.
                proposal.x = (proposal.x + rng.random(self._cube.size)) / 2
        elif (proposal := models.quadratic_step(self._known, rng)) is None:
            epoch = number
            proposal = self._repulse(self._clpso.swarm.next_move(running)[1], number, rng)
        if epoch:
            proposal.note["epoch"] = epoch
        return proposal

    def _repulse(self, note: Note, number: int, rng: np.random.Generator) -> Proposal:
        return Proposal(rng.random(self._cube.size), note | {"born": number})
