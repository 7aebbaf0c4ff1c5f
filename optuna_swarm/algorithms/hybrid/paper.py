"""The published schedule (Li and Tan, Neurocomputing 73, 2010)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Context, Mask, Observation, positions, rank_of
from optuna_swarm.algorithms.hybrid.schedule import Source, Start, State
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.local.replay import Replay

_FINAL_SEARCH = 0.7  # the share of the budget after which the best point gets its local search
_TIE = 1e-4  # the paper's tolerance, as a share of the value
_APART = 0.1  # of a range: twice the distance at which the paper takes particles to have gathered


@dataclass(frozen=True)
class PaperSchedule:
    """A search starts where the particles have gathered, and takes every trial until it ends."""

    budget: int | None
    n_startup_trials: int | None

    def allocate(self, state: State, context: Context, search: Replay | None) -> Source:
        if search:
            return Source.LOCAL
        return Source.RESTART if _is_stranded(state.swarm, context) else Source.SWARM

    def tell(self, state: State, observation: Observation) -> None:
        state.swarm.clpso.tell(observation)

    def choose_start(self, state: State, context: Context, movable: Mask) -> Observation | None:
        if state.can_start(best := state.swarm.gathered_at(), movable):
            return best
        incumbent = state.ledger.incumbent
        due = self.n_startup_trials or _FINAL_SEARCH * (self.budget or math.inf)
        # A point that the user gave has stood up to the first iteration of the swarm.
        has_moved = all(particle.moves for particle in state.swarm.particles)
        given = has_moved and incumbent is not None and incumbent.note.is_external
        finished = len(state.ledger.trials) - len(context.wasted)
        if (finished >= due or given) and state.can_start(incumbent, movable):
            return incumbent
        return None

    def start_at(self, state: State, trial: Observation) -> Start:
        return Start(trial)

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return ()

    def abandons(self, state: State, replay: Replay) -> bool:
        return False


def _is_stranded(swarm: RepulsedSwarm, context: Context) -> bool:
    """Tell whether the next particle is on a plateau that holds the three best personal bests.

    The paper has no rule for ties. Exemplars that tie far apart lead nowhere, yet keep the
    particles from gathering, so that none is ever thrown off the plateau.
    """
    last = swarm.clpso.swarm.next_move(context.running)[0].last
    bests = sorted((p.best for p in swarm.particles if p.best and p.best.usable), key=rank_of)[:3]
    if last is None or len(bests) < 3 or any(seen.violation for seen in (last, *bests)):
        return False
    ties = all(math.isclose(seen.value, bests[0].value, rel_tol=_TIE) for seen in (last, *bests))
    return ties and bool(np.ptp(positions(bests), axis=0).max(initial=0.0) > _APART)
