"""The schedule of CLPSO-BFGS for several objectives.

Models pick the trials that should add most hypervolume. Between them, local searches push the
front's ends outward and fill its widest gaps. The less a search gets ahead of the front, the longer
the pause after it.

Where a local search goes on a Pareto front: past one of its ends, or into a wide gap.

Each aim has an *anchor*, a point in objective space that the search tries to beat. Its goal is 1
at the anchor, and falls by 1 for a gain of the front's whole length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Array, Context, Mask, Observation
from optuna_swarm.algorithms.hybrid.schedule import Source, Start, State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Scalarization

TOLERANCE = 1e-3
"""Of the front's length: a search ends when it expects to gain less."""

_FEW = 5  # members of the front, or aims
_GUIDED = 500  # past so many trials, particles take a growing share of them
_FIRST = 20  # iterations' worth of trials go to the models first, as they gain more for each
_ITERATIONS = 6  # after which a search ends: the models spread its gain along the front
_FAIR_LEAD = 0.05  # of the front's length: after such a search the pause is as long as it was
_PAUSES = (1.0, 10.0)  # the least and the most, for each trial of the search


class FrontSchedule:
    def __init__(self, n_startup_trials: int | None, *, guided: bool) -> None:
        self._n_startup_trials = n_startup_trials
        self._guided = guided

    def allocate(self, state: State, context: Context, search: Replay | None) -> Source:
        if search:
            return Source.LOCAL
        is_ready = self._guided and state.archive.members and state.can_model()
        is_early = context.rng.random() * context.since(0) <= _GUIDED
        return Source.MODEL if is_ready and is_early else Source.SWARM

    def tell(self, state: State, observation: Observation) -> None:
        if observation.note.claim or observation.note.role == "model":
            state.archive.tell(observation)
        else:
            state.swarm.clpso.tell(observation)

    def choose_start(self, state: State, context: Context, movable: Mask) -> Observation | None:
        members, last = state.archive.members, state.ledger.current
        idle = context.since(last.latest if last else 0)
        if not members or idle < self._pause(state, members[-1]):
            return None
        starts = (aim.start for aim in self._aims(state))
        return next((start for start in starts if state.free(start, movable).any()), None)

    def _pause(self, state: State, typical: Observation) -> float:
        """Return how many trials come between the last search and the next."""
        ledger, last, floats = state.ledger, state.ledger.current, state.floats(typical)
        if not floats:
            return float("inf")
        # A search holds the discrete parameters, so the more there are the longer it waits.
        wait = (int(typical.active.sum()) / floats) ** 2
        if last is None:
            first = max(_FIRST * _iteration(state, typical) * wait, len(state.swarm.particles))
            return self._n_startup_trials or first
        best = max(self._lead(state, ledger.last_ended - back) for back in (0, 1))
        pause = min(max(_FAIR_LEAD / max(best, 1e-9), _PAUSES[0]), _PAUSES[1])
        return pause * wait * max(len(last.slots), 2 * _iteration(state, typical))

    def _lead(self, state: State, index: int) -> float:
        ending = state.ledger.endings.get(index)
        end = state.ledger.trials[ending.end] if ending else None
        plan = end.note.claim.plan if end and end.usable and end.note.claim else None
        return lead(plan.goal, end) if end and plan and plan.goal and plan.index == index else 0.0

    def _aims(self, state: State) -> list[Aim]:
        ledger = state.ledger
        found = aims(state.archive, ledger.last_ended + 1)
        new = (aim for aim in found if aim.start.number not in ledger.starts)
        return [aim for aim, _ in zip(new, range(_FEW), strict=False)]

    def start_at(self, state: State, trial: Observation) -> Start:
        """The spread is the front's length, 1 in a goal's units, unless the front says little."""
        goals = (aim.goal for aim in self._aims(state) if aim.start is trial)
        goal = next(goals, None) or goal_at(state.archive, trial.values)
        if len(state.archive.members) >= _FEW:
            return Start(trial, 1.0, goal)
        bests = [best.values for p in state.swarm.particles if (best := p.best) and best.usable]
        with np.errstate(all="ignore"):
            gaps = np.abs(np.subtract([trial.values, *bests], trial.values) * goal.weights)
        return Start(trial, float(np.nan_to_num(gaps).max(initial=1)), goal)

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return ()

    def abandons(self, state: State, replay: Replay) -> bool:
        cost = _iteration(state, replay.here) + replay.search.plan.width
        return len(replay.search.slots) >= _ITERATIONS * cost


def _iteration(state: State, seen: Observation) -> int:
    """Return the trials that one iteration of a search takes."""
    has_gradients = len(seen.gradients) == len(seen.values)
    return 1 if has_gradients else 1 + state.floats(seen)


_ASIDE = 0.01  # the weight of the other objectives, at an end
_GAPS = 3  # of the widest, taken in turn: the very widest may be a true break in the front


class Aim(NamedTuple):
    start: Observation
    goal: Scalarization


def aims(archive: Archive, turn: int) -> Iterator[Aim]:
    """Yield the aims of the search with index ``turn``, the preferred one first."""
    ends = archive.ends()
    if turn % 2:
        objective = turn // 2 % len(ends)
        weights = np.where(np.arange(len(ends)) == objective, 1.0, _ASIDE)
        yield Aim(ends[objective], goal_at(archive, ends[objective].values, weights))
    pool = archive.pool()[0]
    u = archive.scaled(pool)
    tree = minimum_spanning_tree(cdist(u, u)).tocoo()
    widest = np.argsort(-tree.data, kind="stable")
    for gap in [*np.roll(widest[:_GAPS], -(turn // 2)), *widest[_GAPS:]]:
        sides = sorted([tree.row[gap], tree.col[gap]], key=lambda side: u[side].max())
        middle = np.sum([np.divide(pool[side].values, 2) for side in sides], axis=0)
        yield from (Aim(pool[side], goal_at(archive, middle)) for side in sides)
    yield Aim(pool[0], goal_at(archive, pool[0].values))


def goal_at(
    archive: Archive, anchor: Sequence[float] | Array, weights: Array | float = 1
) -> Scalarization:
    with np.errstate(over="ignore"):
        scaled, ideal = weights / archive.extent / 2, anchor - 2 * archive.extent
    return Scalarization(
        tuple(np.nan_to_num(scaled).tolist()), tuple(np.nan_to_num(ideal).tolist())
    )


def lead(goal: Scalarization, seen: Observation) -> float:
    """Return how far a trial is ahead of a goal's anchor, as a share of the front's length."""
    parts = zip(goal.weights, seen.values, goal.ideal, strict=True)
    return 1 - max(weight * (value - ideal) for weight, value, ideal in parts)
