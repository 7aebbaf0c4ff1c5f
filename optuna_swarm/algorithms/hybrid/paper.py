"""The published schedule (Li and Tan, Neurocomputing 73, 2010)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from optuna_swarm.algorithms.base import Context, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.local.replay import Replay

_FINAL_SEARCH = 0.7  # the share of the budget after which the best point gets its local search


@dataclass(frozen=True)
class PaperSchedule:
    """A search starts where the particles have gathered, and takes every trial until it ends."""

    budget: int | None
    n_startup_trials: int | None

    def tell(self, state: State, observation: Observation) -> None:
        state.swarm.clpso.tell(observation)

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        if state.can_start(best := state.swarm.gathered_at(), movable):
            return best
        leader = state.ledger.leader
        due = self.n_startup_trials or _FINAL_SEARCH * (self.budget or math.inf)
        # A point that the user gave has stood up to the first iteration of the swarm.
        has_moved = all(particle.moves for particle in state.swarm.particles)
        given = has_moved and leader is not None and leader.note.is_external
        if (len(state.ledger.trials) >= due or given) and state.can_start(leader, movable):
            return leader
        return None

    def goal(self, state: State, start: Observation) -> None:
        return None

    def spread(self, state: State, start: Observation) -> float | None:
        return None

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return ()

    def abandons(self, state: State, replay: Replay) -> bool:
        return False

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        return True

    def explore(self, state: State, context: Context) -> Proposal:
        return state.swarm.move(context)
