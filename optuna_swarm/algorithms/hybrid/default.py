"""The default schedule of CLPSO-BFGS, which needs no budget.

A model picks the first trials. A local search starts from the best of them once the model stops
gaining, or at once if derivatives are known, and gets trials while it gains more than the model.
Later searches start from the best trial if it is new, and otherwise from a good one far from every
earlier search. Searches that stall or find the objective rough become rarer and rarer.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import (
    Context,
    Cube,
    Mask,
    Observation,
    Proposal,
    rank_of,
)
from optuna_swarm.algorithms.hybrid.explorer import Explorer
from optuna_swarm.algorithms.hybrid.pace import Records, search_pace
from optuna_swarm.algorithms.hybrid.regions import REMEMBERED, new_region
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import StopReason

_PAUSE = 0.35  # trials between two searches, for each trial of the first
_SHORT_DESCENT = 0.1  # a search that ends this near to its start suggests a rugged objective
_OUTSIDER_SHARE = 0.25  # of its trials, for a search whose choices differ from the best trial's
_FUTILE = (StopReason.ROUGH, StopReason.STALLED)
_SLIGHT = 0.02  # of the distance from the median value to the best: a gain that counts as none
_PATIENCE = 25  # trials without a gain, for a space that is all discrete; less with more floats
_LONGEST_WAIT = 5  # times the patience, after which a search starts even if the model gains
_LEAST_SHARE = 0.15  # of the trials, for a search that gains less than the model


class DefaultSchedule:
    def __init__(self, cube: Cube, budget: int | None, n_startup_trials: int | None) -> None:
        self._budget = budget
        self._n_startup_trials = n_startup_trials
        self._dimension = int(cube.ordered.sum())
        self._explorer = Explorer(cube)
        self._records = Records()

    def tell(self, state: State, observation: Observation) -> None:
        self._records.tell(observation)
        if not observation.note.claim:
            self._explorer.tell(state.swarm, observation)

    # When and where local searches start.

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        ledger, leader = state.ledger, state.ledger.leader
        if leader is None or not leader.usable or not (state.cube.continuous & movable).any():
            return None
        is_new, is_given = state.can_start(leader, movable), leader.note.is_external
        is_informed = is_given or leader.gradient is not None
        if not ledger.endings:
            is_due = len(ledger.trials) >= (self._n_startup_trials or len(state.swarm.particles))
            is_informed |= self._n_startup_trials is not None
        else:
            is_urgent = is_new and (is_given or state.swarm.gathered_at() is not None)
            is_due = is_urgent or number >= self._next_search(state, is_new)
        is_due = is_due and (is_informed or self._has_model_stalled(state, leader))
        if not is_due:
            return None
        return leader if is_new else new_region(state, self._good_trials(state), movable)

    def _patience(self, state: State, trial: Observation) -> int:
        """Return the number of trials over which the model's gains are measured.

        It is about what one iteration of a search costs, and more the less a search can move.
        """
        floats, used = (trial.active & state.cube.continuous).sum(), max(trial.active.sum(), 1)
        return round(2 + used + _PATIENCE * math.sqrt(1 - floats / used))

    def _has_model_stalled(self, state: State, leader: Observation) -> bool:
        latest, patience = self._explorer.latest, self._patience(state, leader)
        if len(latest) < len(state.swarm.particles) + patience:
            return False
        if len(state.ledger.trials) >= _LONGEST_WAIT * patience:
            return True
        typical = sorted(seen.value for seen in latest if seen.usable) or [leader.value]
        gain = patience * self._records.pace(latest[-patience:])
        return gain <= _SLIGHT * (typical[len(typical) // 2] - leader.value)

    def _next_search(self, state: State, has_new_leader: bool) -> float:
        """Return the trial at which the next search is due."""
        ledger, last = state.ledger, state.ledger.current
        length, latest = (len(last.slots), last.latest) if last else (0, 0)
        pause = max(_PAUSE * length, len(state.swarm.particles))
        index = ledger.last_ended
        ending = ledger.endings[index]
        if ending.outcome in _FUTILE:
            while index in ledger.endings and ledger.endings[index].outcome in _FUTILE:
                index, pause = index - 1, min(2 * pause, 1e6)
            return latest + pause
        start, end = ledger.trials[ending.start], ledger.trials[ending.end]
        if math.dist(start.x, end.x) < _SHORT_DESCENT * math.sqrt(self._dimension):
            pause *= 3
        if has_new_leader and self._budget and latest < self._budget - length:
            return min(latest + pause, self._budget - length)
        return latest + pause

    def _good_trials(self, state: State) -> set[Observation]:
        bests = (best for particle in state.swarm.particles if (best := particle.best))
        return {seen for seen in (*bests, *self._explorer.good) if seen.usable}

    def goal(self, state: State, start: Observation) -> None:
        return None

    def spread(self, state: State, start: Observation) -> float | None:
        earlier = state.ledger.endings.get(state.ledger.last_ended)
        if earlier and earlier.outcome not in _FUTILE:
            return None
        gaps = [min(abs(seen.merit - start.merit), 1e300) for seen in self._good_trials(state)]
        spread = float(np.quantile(gaps, 0.75, method="higher")) if gaps else 0.0
        return spread or abs(start.merit) or 1.0

    def known(self, state: State, before: float) -> list[Observation]:
        ledger = state.ledger
        ends = [ledger.trials.get(end) for index, end in ledger.optima.items() if index < before]
        return sorted((end for end in ends if end and not end.violation), key=rank_of)[:REMEMBERED]

    # A search holds the discrete parameters, so it must not take all trials from them.

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        here, leader, cube = replay.here, state.ledger.leader, state.cube
        share = (here.active & cube.continuous).sum() / max(here.active.sum(), 1)
        if leader and (leader.x != here.x)[here.active & ~cube.ordered].any():
            share *= _OUTSIDER_SHARE
        return bool(context.rng.random() < share * self._merited_share(state, replay))

    def _merited_share(self, state: State, replay: Replay) -> float:
        """Compare the search's gain per trial with the model's, once it has had two iterations."""
        here, start = replay.here, state.ledger.trials[replay.search.plan.start]
        window = 2 * (int((here.active & state.cube.continuous).sum()) + 2)
        if here.gradient is not None or here.violation or len(replay.search.slots) < window:
            return 1.0
        rival = self._records.pace(self._explorer.latest[-self._patience(state, here) :])
        return 1.0 if not rival or search_pace(replay, start, window) >= rival else _LEAST_SHARE

    def abandons(self, state: State, replay: Replay) -> bool:
        leader, here = state.ledger.leader, replay.here
        if leader is None or leader.number <= replay.search.plan.start or leader.note.claim:
            return False
        return bool((leader.x != here.x)[here.active & ~state.cube.continuous].any())

    def explore(self, state: State, context: Context) -> Proposal:
        return self._explorer.step(state, context, lambda: self.known(state, math.inf))
