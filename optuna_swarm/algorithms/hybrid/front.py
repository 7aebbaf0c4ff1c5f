"""CLPSO-BFGS for several objectives.

Models pick the trials that should add most hypervolume. Between them, local searches push the
front's ends outward and fill its widest gaps. The less a search gets ahead of the front, the longer
the pause after it.

Each search has an *anchor*, a point in objective space that it tries to beat. Its goal is 1 at the
anchor, and falls by 1 for a gain of the front's whole length.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Array, Context, Cube, Mask, Observation, Proposal
from optuna_swarm.algorithms.clpso import CLPSO
from optuna_swarm.algorithms.hybrid.model import StudySurrogate
from optuna_swarm.algorithms.hybrid.paper import RepulsedSwarm
from optuna_swarm.algorithms.hybrid.repeats import Repeats, repeat
from optuna_swarm.algorithms.hybrid.searches import LocalSearches, Review
from optuna_swarm.algorithms.local.base import LocalMethod, Result
from optuna_swarm.algorithms.local.replay import Ledger, Replay
from optuna_swarm.algorithms.notes import Scalarization, StopReason

TOLERANCE = 1e-3
"""A search ends when it expects to gain less than this share of the front's length."""

# A front with fewer members than this says little about the scale of the objectives.
_FEW_MEMBERS = 5
_MOST_AIMS = 5
# Past this many trials, particles take a growing share of them, as they cost less than a model.
_MODELLED_TRIALS = 500
# The models get as many trials as this many iterations first, since they gain more for each.
_FIRST_WAIT = 20
# A search ends after this many iterations, and the models spread its gain along the front.
_ITERATIONS = 6
# After a search that gets ahead by this share of the front's length, the pause is as long as it.
_FAIR_LEAD = 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0
# The weight of the other objectives, in a search past one end of the front.
_OTHER_WEIGHT = 0.01
# This many of the widest gaps are taken in turn, since the widest may be a true break.
_GAPS = 3


class Aim(NamedTuple):
    start: Observation
    goal: Scalarization


class _ShortSearches(LocalSearches):
    def _cut_short(self, replay: Replay, live: Sequence[Replay]) -> Result | None:
        cost = _iteration(self._cube, replay.here) + replay.search.plan.width
        is_over = len(replay.search.slots) >= _ITERATIONS * cost
        return Result(StopReason.STALLED, replay.here) if is_over else None


class FrontHybrid:
    """Unless it is ``guided``, there is no model, and particles take its trials."""

    def __init__(
        self,
        cube: Cube,
        clpso: CLPSO,
        methods: Sequence[LocalMethod],
        n_startup_trials: int | None,
        *,
        guided: bool,
        cost_aware: bool,
    ) -> None:
        self._cube = cube
        self._clpso = clpso
        self._archive = clpso.swarm.archive
        self._swarm = RepulsedSwarm(clpso, cube, forgetful=guided)
        self._ledger = Ledger()
        self._model = StudySurrogate(cube, self._ledger, cost_aware=cost_aware)
        self._searches = _ShortSearches(cube, self._ledger, methods, len(self._swarm.particles))
        self._n_startup_trials = n_startup_trials
        self._guided = guided
        self._repeats = Repeats(cube)

    def tell(self, observation: Observation) -> None:
        note = observation.note
        self._ledger.tell(observation)
        self._model.tell(observation)
        self._repeats.tell(observation)
        if note.claim:
            self._swarm.tell_searched(observation)
        if note.claim or note.role in ("model", "repeat"):
            self._archive.tell(observation)
        else:
            self._clpso.tell(observation)

    def ask(self, context: Context) -> Proposal:
        review = self._searches.review(context)
        if review.movable is not None and not review.replays:
            self._begin_search(review, review.movable)
        best = self._ledger.incumbent
        if self._guided and best and self._repeats.is_test_due(context, best):
            proposal = repeat(best)
        else:
            proposal = self._searches.step(review) or self._explore(context)
        self._searches.annotate(review, proposal.note)
        return proposal

    def _explore(self, context: Context) -> Proposal:
        is_early = context.rng.random() * context.since(0) <= _MODELLED_TRIALS
        if self._guided and is_early and self._archive.members and self._model.is_ready():
            return self._model.extend_front(context, self._archive)
        return self._swarm.move(context)

    def _begin_search(self, review: Review, movable: Mask) -> None:
        members, last = self._archive.members, self._ledger.current
        start = self._searches.interrupted(movable)
        waited = review.context.since(last.latest if last else 0)
        if start is None and members and waited >= self._pause(members[-1]):
            starts = (aim.start for aim in self._new_aims())
            start = next((s for s in starts if self._searches.free(s, movable).any()), None)
        if start:
            goals = (aim.goal for aim in self._new_aims() if aim.start is start)
            goal = next(goals, None) or goal_at(self._archive, start.values)
            self._searches.begin(review, start, spread=self._spread(start, goal), goal=goal)

    def _pause(self, typical: Observation) -> float:
        """Return how many trials come between the last search and the next."""
        last, floats = self._ledger.current, self._cube.floats(typical.active)
        if not floats:
            return math.inf
        # A search holds the discrete parameters, so the more there are the longer it waits.
        wait = (int(typical.active.sum()) / floats) ** 2
        iteration = _iteration(self._cube, typical)
        if last is None:
            first = max(_FIRST_WAIT * iteration * wait, len(self._swarm.particles))
            return self._n_startup_trials or first
        lead = max(self._lead(self._ledger.last_ended - back) for back in (0, 1))
        pause = min(max(_FAIR_LEAD / max(lead, 1e-9), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return pause * wait * max(len(last.slots), 2 * iteration)

    def _lead(self, index: int) -> float:
        """Return how far a search ended ahead of its anchor, as a share of the front's length."""
        ending = self._ledger.endings.get(index)
        end = self._ledger.trials[ending.end] if ending else None
        plan = end.note.claim.plan if end and end.usable and end.note.claim else None
        if not (end and plan and plan.goal and plan.index == index):
            return 0.0
        parts = zip(plan.goal.weights, end.values, plan.goal.ideal, strict=True)
        return 1 - max(weight * (value - ideal) for weight, value, ideal in parts)

    def _new_aims(self) -> Iterator[Aim]:
        found = aims(self._archive, self._ledger.last_ended + 1)
        new = (aim for aim in found if aim.start.number not in self._ledger.starts)
        return itertools.islice(new, _MOST_AIMS)

    def _spread(self, start: Observation, goal: Scalarization) -> float:
        """Return the front's length, which is 1 in a goal's units, unless the front says little."""
        if len(self._archive.members) >= _FEW_MEMBERS:
            return 1.0
        bests = [best.values for p in self._swarm.particles if (best := p.best) and best.usable]
        with np.errstate(all="ignore"):
            gaps = np.abs(np.subtract([start.values, *bests], start.values) * goal.weights)
        return float(np.nan_to_num(gaps).max(initial=1))


def _iteration(cube: Cube, trial: Observation) -> int:
    """Return the trials that one iteration of a search takes."""
    has_gradients = len(trial.gradients) == len(trial.values)
    return 1 if has_gradients else 1 + cube.floats(trial.active)


def aims(archive: Archive, turn: int) -> Iterator[Aim]:
    """Yield the aims of the search with index ``turn``, the preferred one first."""
    ends = archive.ends()
    if turn % 2:
        objective = turn // 2 % len(ends)
        weights = np.where(np.arange(len(ends)) == objective, 1.0, _OTHER_WEIGHT)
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
