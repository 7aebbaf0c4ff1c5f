"""The schedule of CLPSO-BFGS for several objectives.

Models pick the trials that should add most hypervolume. Between them, local searches push the
front's ends outward and fill its widest gaps. The less a search gets ahead of the front, the longer
the pause after it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.aims import Aim, aims, goal_at, lead
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Scalarization
from optuna_swarm.algorithms.surrogates.acquisition import with_constraints
from optuna_swarm.algorithms.surrogates.guide import STARTUP, Guide
from optuna_swarm.algorithms.surrogates.hypervolume import FrontGain
from optuna_swarm.algorithms.swarms.archive import Archive

TOLERANCE = 1e-3
"""Of the front's length: a search ends when it expects to gain less."""

_MEMBERS = 70  # of the front, that the models know beside the latest trials
_LEAST_PARENTS = 5
_GUIDED = 500  # past so many trials, particles take a growing share of them
_FIRST = 20  # iterations' worth of trials go to the models first, as they gain more for each
_ITERATIONS = 6  # after which a search ends: the models spread its gain along the front
_FAIR_LEAD = 0.05  # of the front's length: after such a search the pause is as long as it was
_PAUSES = (1.0, 10.0)  # the least and the most, for each trial of the search


class FrontSchedule:
    def __init__(self, cube: Cube, n_startup_trials: int | None, *, guided: bool) -> None:
        self._n_startup_trials = n_startup_trials
        self._guide = Guide(cube) if guided else None

    def tell(self, state: State, observation: Observation) -> None:
        swarm = state.swarm.clpso.swarm
        if observation.note.claim or observation.note.role == "model":
            swarm.archive.tell(observation)
        else:
            swarm.tell(observation)
        if self._guide and not observation.note.claim:
            self._guide.tell(observation)

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        members = _archive(state).members
        if not members or number < self._next_search(state, members[-1]):
            return None
        starts = (aim.start for aim in self._aims(state))
        return next((start for start in starts if state.free(start, movable).any()), None)

    def _next_search(self, state: State, typical: Observation) -> float:
        """Return the trial at which the next search is due."""
        ledger, last = state.ledger, state.ledger.current
        floats = int((typical.active & state.cube.continuous).sum())
        if not floats:
            return float("inf")
        # A search holds the discrete parameters, so the more there are the longer it waits.
        wait = (int(typical.active.sum()) / floats) ** 2
        if last is None:
            first = max(_FIRST * _iteration(state, typical) * wait, len(state.swarm.particles))
            return self._n_startup_trials or first
        best = max(self._lead(state, ledger.last_ended - back) for back in (0, 1))
        pause = min(max(_FAIR_LEAD / max(best, 1e-9), _PAUSES[0]), _PAUSES[1])
        return last.latest + pause * wait * max(len(last.slots), 2 * _iteration(state, typical))

    def _lead(self, state: State, index: int) -> float:
        ending = state.ledger.endings.get(index)
        end = state.ledger.trials[ending.end] if ending else None
        plan = end.note.claim.plan if end and end.usable and end.note.claim else None
        return lead(plan.goal, end) if end and plan and plan.goal and plan.index == index else 0.0

    def _aims(self, state: State) -> list[Aim]:
        ledger = state.ledger
        found = aims(_archive(state), ledger.last_ended + 1)
        new = (aim for aim in found if aim.start.number not in ledger.starts)
        return [aim for aim, _ in zip(new, range(_LEAST_PARENTS), strict=False)]

    def goal(self, state: State, start: Observation) -> Scalarization:
        goals = (aim.goal for aim in self._aims(state) if aim.start is start)
        return next(goals, None) or goal_at(_archive(state), start.values)

    def spread(self, state: State, start: Observation) -> float:
        """It is the front's length, 1 in a goal's units, unless so few trials say little of it."""
        if len(_archive(state).members) >= _LEAST_PARENTS:
            return 1.0
        bests = [best.values for p in state.swarm.particles if (best := p.best) and best.usable]
        with np.errstate(all="ignore"):
            gaps = np.subtract([start.values, *bests], start.values)
            return float(
                np.nan_to_num(np.abs(gaps * self.goal(state, start).weights)).max(initial=1)
            )

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return ()

    def abandons(self, state: State, replay: Replay) -> bool:
        cost = _iteration(state, replay.here) + replay.search.plan.width
        return len(replay.search.slots) >= _ITERATIONS * cost

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        return True

    def explore(self, state: State, context: Context) -> Proposal:
        archive, rng, guide = _archive(state), context.rng, self._guide
        is_ready = guide and guide.informative >= STARTUP and archive.members and state.cube.size
        if not (guide and is_ready) or rng.random() * context.number > _GUIDED:
            return state.swarm.move(context)
        members = archive.draw(rng, _MEMBERS)
        others = guide.sample(members)[len(members) :]
        lags = dict(zip(others, archive.lags(others), strict=True))
        others.sort(key=lambda seen: (seen.violation, lags[seen], seen.number))
        trials = [*members, *others]
        worth = with_constraints(FrontGain(archive, trials, rng), trials)
        return guide.step(context, trials, worth, max(len(members), _LEAST_PARENTS))


def _archive(state: State) -> Archive:
    return state.swarm.clpso.swarm.archive


def _iteration(state: State, seen: Observation) -> int:
    """Return the trials that one iteration of a search takes."""
    has_gradients = len(seen.gradients) == len(seen.values)
    return 1 if has_gradients else 1 + int((seen.active & state.cube.continuous).sum())
