"""Shares a study's workers out: how many one search keeps busy, and how many searches run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from optuna_swarm.algorithms.base import Mask, Observation, Running
from optuna_swarm.algorithms.hybrid.regions import new_region
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import StopReason

_SPARE_STEPS = 2  # beside a step and its probes. More hardly help, and plain BFGS gains by none.
_EXPLORING = 1 / 8  # of the workers, which further searches leave to the swarm
_MISFIT = 3  # a search begins again if it should be this many times wider or narrower
_JOINED = 0.005  # on the unit cube; neither is at its end yet, so it is less than for an optimum


def search_width(state: State, start: Observation) -> int:
    """Return the workers for a search. Their share is that of the parameters that it moves."""
    floats = state.floats(start)
    workers = state.ledger.workers.count() * floats // max(int(start.active.sum()), 1)
    is_plain = not (start.gradients or start.constraints or start.fit or start.values[1:])
    return max(min(workers, 1 + floats + (0 if is_plain else _SPARE_STEPS)), 1)


def is_short_of_workers(replay: Replay, running: Running) -> bool:
    """Tell whether a search is short of its workers. Half a round would be of no use to it."""
    plan = replay.search.plan
    working = sum(bool(note.claim and note.claim.plan == plan) for note in running.values())
    return working < plan.width > 1


def is_misfit(state: State, replay: Replay) -> bool:
    """Tell whether so many workers have come or gone that a search should begin again."""
    plan = replay.search.plan
    width = search_width(state, state.ledger.trials[plan.start])
    return max(width, plan.width) >= _MISFIT * min(width, plan.width)


def has_joined(replay: Replay, others: Sequence[Replay]) -> bool:
    """Tell whether a search has come so near to a better one that both would end alike."""
    here = replay.here
    return not here.violation and any(
        (other.here.rank, other.search.plan.index) < (here.rank, replay.search.plan.index)
        and (other.here.active == here.active).all()
        and math.dist(other.here.x[here.active], here.x[here.active]) < _JOINED
        for other in others
    )


def another_start(state: State, movable: Mask, others: Sequence[Replay]) -> Observation | None:
    """Return a start for workers that the searches under way have no use for."""
    ledger = state.ledger
    last, plans = ledger.endings.get(ledger.last_ended), [r.search.plan for r in others]
    if plans[0].goal or (last and last.outcome is StopReason.ROUGH):
        return None
    starts = [ledger.trials[plan.start] for plan in plans]
    needs = [
        max(plan.width, state.floats(start), _SPARE_STEPS + 1)
        for plan, start in zip(plans, starts, strict=True)
    ]
    floats = state.cube.continuous.mean()
    if sum(needs) + max(needs) > (1 - _EXPLORING) * floats * ledger.workers.count():
        return None
    return new_region(state, state.pool.best, movable, [*starts, *(r.here for r in others)])
