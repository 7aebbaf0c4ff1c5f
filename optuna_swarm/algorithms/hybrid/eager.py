"""The schedule of a design or a fit: numbers only, with constraints or residuals.

Each trial then tells a local method far more than it tells a model of the values, so searches
start at once, take every trial, and follow each other closely. Any other study is left to the
schedule that this one wraps, and so is one that turns out to be rough.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Context, Elite, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.regions import new_region
from optuna_swarm.algorithms.hybrid.schedule import Schedule, State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Scalarization, StopReason

_STARTUP = 3  # trials, of which the best is the first start
_PAUSE = 3  # trials after a search, for each search so far: many searches point to many optima
_LONGEST_PAUSE = 4  # trials for each parameter
_MOST_FUTILE = 8  # searches, of which one must have converged
_MODELLED = 0.3  # of the trials between searches; a model keeps to the regions that it knows
_CROSSED = 0.5  # of the others, which keep half of the best trial's parameters
_POOL = 64


class EagerSchedule:
    def __init__(self, inner: Schedule, n_startup_trials: int | None) -> None:
        self._inner = inner
        self._startup = n_startup_trials
        self._good = Elite(_POOL)

    def tell(self, state: State, observation: Observation) -> None:
        self._inner.tell(state, observation)
        if observation.usable and not observation.note.claim:
            self._good.add(observation)

    def _applies(self, state: State) -> bool:
        ledger, cube, leader = state.ledger, state.cube, state.ledger.leader
        if leader is None or not (leader.constraints or leader.fit) or len(leader.values) != 1:
            return False
        if cube.choices.any() or 2 * cube.continuous.sum() < cube.size:
            return False
        last = ledger.endings.get(ledger.last_ended)
        if ledger.optima or last is None:
            return True
        end = ledger.trials.get(last.end, leader)
        # As by a constraint that is only a flag: a feasible search has found no way along it.
        is_blocked = last.outcome is StopReason.STALLED and end.constraints and not end.violation
        return not (
            is_blocked or last.outcome is StopReason.ROUGH or last.index + 1 >= _MOST_FUTILE
        )

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        ledger, leader = state.ledger, state.ledger.leader
        if leader is None or not self._applies(state):
            return self._inner.choose_start(state, number, movable)
        is_new = state.can_start(leader, movable)
        is_given = is_new and leader.note.is_external
        if ledger.current is None:
            is_due = len(ledger.trials) >= (self._startup or (1 if is_given else _STARTUP))
        else:
            pause = min(_PAUSE * len(ledger.endings), _LONGEST_PAUSE * state.cube.size)
            is_due = is_given or number > ledger.current.latest + pause
        if not is_due:
            return None
        return leader if is_new else new_region(state, self._good.members, movable)

    def goal(self, state: State, start: Observation) -> Scalarization | None:
        return self._inner.goal(state, start)

    def spread(self, state: State, start: Observation) -> float | None:
        """The test for smoothness also sets the length of the probes, so every search makes it."""
        spread = self._inner.spread(state, start)
        if spread is None and self._applies(state):
            return abs(self._good.members[-1].merit) + abs(start.merit) or 1.0
        return spread

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return self._inner.known(state, before)

    def abandons(self, state: State, replay: Replay) -> bool:
        return not self._applies(state) and self._inner.abandons(state, replay)

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        return self._applies(state) or self._inner.is_due(state, replay, context)

    def explore(self, state: State, context: Context) -> Proposal:
        rng, leader = context.rng, state.ledger.leader
        if not (leader and state.ledger.current and self._applies(state)):
            return self._inner.explore(state, context)
        if rng.random() < _MODELLED:
            return self._inner.explore(state, context)
        proposal = state.swarm.repulse(context)
        if rng.random() < _CROSSED:
            # Often one part of a model or a design has come out right, and another has not.
            kept = rng.permutation(state.cube.size) < state.cube.size // 2
            proposal.x = np.where(kept, leader.x, proposal.x)
        return proposal
