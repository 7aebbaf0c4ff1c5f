"""The default schedule of CLPSO-BFGS, which needs no budget.

A local search starts early, from the best trial. Later ones start from the best trial if it is
new, and otherwise from a good one far from every earlier search. Between them, particle moves
alternate with model steps. Searches that stall or find the objective rough become rarer and rarer.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms import model
from optuna_swarm.algorithms.base import (
    Cube,
    Elite,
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
from optuna_swarm.algorithms.searches import Replay

A = dict(
    start=2.0,
    ratio=0.5,
    part=0.3,
    far=0.2,
    small=0.03,
    stag=8,
    dent=0.1,
    dentx=3,
    during=0.0,
    dent2=0,
)
_REMEMBERED = 32  # searches whose territories are avoided; a bound keeps the cost per trial flat


class AdaptiveHybrid(Hybrid):
    def __init__(self, settings: HybridSettings, cube: Cube) -> None:
        super().__init__(settings, cube)
        self._dimension = int(cube.ordered.sum())
        self._epoch = 0  # the trial at which the model last started afresh
        self._sample = Elite(model.sample_size(self._dimension))
        self._epoch_trials: list[int] = []

    def _tell_swarm(self, observation: Observation) -> None:
        note = observation.note
        if "slot" in note:
            return
        if note.get("role") != "model":
            self._clpso.tell(observation)
        if note.get("epoch", 0) > self._epoch:
            self._epoch = note["epoch"]
            self._sample = Elite(model.sample_size(self._dimension))
            self._epoch_trials = []
        if note.get("epoch", 0 if note else self._epoch) == self._epoch:
            self._epoch_trials.append(observation.number)
            if observation.usable or observation.progress[0] < math.inf:
                self._sample.add(observation)

    # When and where local searches start.

    def _choose_start(self, number: int, movable: Mask) -> Observation | None:
        leader, endings = self._leader, self._searches.endings
        if leader is None or not leader.usable:
            return None
        is_new = self._can_start(leader, movable)
        finished = len(self._searches.trials)
        swarm_size = len(self._clpso.swarm.particles)
        if not endings:
            informed = leader.gradient is not None or not leader.note
            startup = swarm_size + (0 if informed else min(A["start"] * self._dimension, 40))
            if finished < (self._settings.n_startup_trials or startup):
                return None
        elif not (is_new and not leader.note) and number < self._next_search(is_new):
            return None
        return leader if is_new else self._new_region(movable)

    def _next_search(self, has_new_leader: bool) -> float:
        """Return the trial at which the next search is due."""
        searches = self._searches
        last = searches.current
        length, latest = (len(last.slots), last.latest) if last else (0, 0)
        pause = max(A["ratio"] * length, len(self._clpso.swarm.particles))
        index = max(searches.endings)
        ending = searches.endings[index]
        if ending.outcome in (Outcome.ROUGH, Outcome.STALLED):
            while index in searches.endings and pause < 1e6:
                if searches.endings[index].outcome not in (Outcome.ROUGH, Outcome.STALLED):
                    break
                index, pause = index - 1, 2 * pause
            return latest + pause
        start, end = searches.trials[ending.start], searches.trials[ending.end]
        if math.dist(start.x, end.x) < A["dent"] * math.sqrt(self._dimension):
            pause *= A["dentx"]
        budget = self._settings.swarm.budget
        if has_new_leader and budget and latest < budget - length:
            return min(latest + pause, budget - length)
        return latest + pause

    def _new_region(self, movable: Mask) -> Observation | None:
        """Return a good trial that is far from where searches have begun and ended."""
        bests = [best for particle in self._clpso.swarm.particles if (best := particle.best)]
        pool = sorted({*bests, *self._sample.members}, key=rank_of)
        pool = [start for start in pool if self._can_start(start, movable)]
        searches = self._searches
        recent = [searches.endings[i] for i in sorted(searches.endings)[-_REMEMBERED:]]
        visited = [searches.trials[n] for e in recent for n in (e.start, e.end)]
        if not pool or not visited:
            return pool[0] if pool else None
        offsets = np.abs(positions(pool)[:, None] - positions(visited))
        offsets = np.where(self._cube.continuous, offsets, offsets > 0)
        offsets *= np.array([start.active for start in pool])[:, None]
        distances = np.sqrt((offsets**2).sum(axis=2)).min(axis=1)
        far = min(A["far"] * math.sqrt(self._dimension), 0.8 * distances.max())
        return pool[int(np.argmax(distances >= far))]

    def _plan(self, start: Observation) -> Note:
        plan = super()._plan(start)
        earlier = self._searches.endings.get(plan["index"] - 1)
        if earlier and earlier.outcome not in (Outcome.ROUGH, Outcome.STALLED):
            return plan
        bests = [best for particle in self._clpso.swarm.particles if (best := particle.best)]
        gaps = [abs(o.merit - start.merit) for o in {*bests, *self._sample.members} if o.usable]
        spread = float(np.quantile(gaps, 0.75, method="higher")) if gaps else 0.0
        return plan | {"spread": min(spread, 1e300) or abs(start.merit) or 1.0}

    def _descent(self, plan: Note, movable: Mask) -> Descent:
        start = self._searches.trials[plan["start"]]
        free = self._free(start, movable)
        return Descent(
            self._settings.descent, start, free, plan.get("spread"), self._known(plan["index"])
        )

    def _known(self, before: int) -> list[Observation]:
        """Return the optima that the searches before the given one have found."""
        searches = self._searches
        ends = [
            searches.trials[ending.end]
            for index, ending in searches.endings.items()
            if index < before and ending.outcome is Outcome.CONVERGED
        ]
        return sorted((end for end in ends if end.violation == 0), key=rank_of)[:_REMEMBERED]

    # A search holds the discrete parameters, so it must not take all trials from them.

    def _is_due(self, replay: Replay, rng: np.random.Generator) -> bool:
        active = replay.descent.here.active
        return bool(
            rng.random() * active.sum() < (active & self._cube.continuous).sum() * (1 - A["during"])
        )

    def _is_overtaken(self, replay: Replay) -> bool:
        leader, here = self._leader, replay.descent.here
        if leader is None or leader.number <= replay.search.plan["start"] or "slot" in leader.note:
            return False
        return bool((leader.x != here.x)[here.active & ~self._cube.continuous].any())

    # What happens between searches.

    def _explore(self, number: int, rng: np.random.Generator, running: Running) -> Proposal:
        epoch = max([self._epoch, *(note.get("epoch", 0) for note in running.values())])
        sample = self._sample.members if epoch == self._epoch else []
        x = positions(sample).reshape(len(sample), self._cube.size)[:, self._cube.ordered]
        swarm = self._clpso.swarm.particles
        if len(sample) < len(swarm) or not self._dimension or rng.random() < A["part"]:
            proposal = super()._explore(number, rng, running)
            if "velocity" not in proposal.note and not self._searches.endings:
                proposal.x = (proposal.x + rng.random(self._cube.size)) / 2
        elif self._is_exhausted(x):
            epoch = number
            proposal = self._repulse(self._clpso.swarm.next_move(running)[1], number, rng)
        else:
            proposal = Proposal(rng.random(self._cube.size), {"role": "model"})
            proposal.x[self._cube.ordered] = model.model_step(x, model.targets(sample), rng)
        if epoch:
            proposal.note["epoch"] = epoch
        return proposal

    def _is_exhausted(self, x) -> bool:
        """Tell whether the model has stopped improving, or is only closing in on an optimum."""
        top = self._sample.members[: model.region_size(self._dimension)]
        newest = max(seen.number for seen in top)
        patience = 20 + A["stag"] * self._dimension
        if len(self._epoch_trials) > patience and min(self._epoch_trials[-patience:]) > newest:
            return True
        centre, deviations = model.region(x)
        radius = math.sqrt((deviations**2).sum())
        if radius < 1e-6:
            return True
        if radius > A["small"] * math.sqrt(self._dimension) or not self._cube.continuous.all():
            return False
        known = self._known(len(self._searches.endings))
        return any(o.merit <= top[0].merit and math.dist(o.x, centre) < radius for o in known)

    def _repulse(self, note: Note, number: int, rng: np.random.Generator) -> Proposal:
        return Proposal(rng.random(self._cube.size), note | {"born": number})
