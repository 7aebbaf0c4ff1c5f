"""The local searches that are under way: begins them, hands out their steps, and ends them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Cube, Mask, Observation, Proposal, rank_of
from optuna_swarm.algorithms.local.base import Lattice, LocalMethod, Result, Surroundings
from optuna_swarm.algorithms.local.mixtures import Pivots
from optuna_swarm.algorithms.local.replay import Ledger, Replay, Search, order_of, without
from optuna_swarm.algorithms.notes import Ending, Note, SearchPlan


class OpenSlot(NamedTuple):
    """A point that a search wants, and that no live trial has claimed."""

    replay: Replay
    slot: int


@dataclass
class Review:
    """Where the searches stand when a trial is asked for."""

    context: Context
    movable: Mask | None
    """The coordinates that a search may move; None if the trial cannot be a step of one."""
    undecided: int = 0
    """How many earlier trials are being placed at this very moment."""
    replays: list[Replay] = field(default_factory=list)
    """The searches whose end no finished trial records, oldest first."""
    endings: list[Ending] = field(default_factory=list)
    open_slots: list[OpenSlot] = field(default_factory=list)

    @property
    def open_slot(self) -> OpenSlot | None:
        """This trial's slot. Workers that ask at once take slots in the order of their trials."""
        return next(iter(self.open_slots[self.undecided :]), None)


class LocalSearches:
    """A new search takes the first of ``methods`` that suits its start.

    As it stands, this is the published method's: a search runs until its method ends it. The
    default sampler and the one for fronts override the last three methods.
    """

    def __init__(
        self, cube: Cube, ledger: Ledger, methods: Sequence[LocalMethod], population: int
    ) -> None:
        self._cube = cube
        self._ledger = ledger
        self._methods = {method.name: method for method in methods}
        self._population = population
        self._cached: dict[object, Replay] = {}

    def review(self, context: Context) -> Review:
        ledger = self._ledger
        if context.movable is None or ledger.awaited:
            return Review(context, None)
        earlier = range(ledger.newest + 1, context.number)
        review = Review(context, context.movable, sum(n not in context.running for n in earlier))
        replays = self._under_way(context, context.movable)
        results = {replay: replay.advance() for replay in replays}
        live = [replay for replay in replays if not results[replay]]
        for replay in replays:
            self._add(review, replay, results[replay] or self._cut_short(replay, live))
        return review

    def begin(self, review: Review, start: Observation, **settings: Any) -> None:
        """Add a search to the review. ``settings`` are further fields of its plan."""
        assert review.movable is not None
        indices = [other.search.plan.index for other in review.replays]
        index = max([self._ledger.last_ended, *indices]) + 1
        method = next(name for name, method in self._methods.items() if method.suits(start))
        beside = index - min(indices, default=index)
        plan = SearchPlan(index, start.number, method, beside=beside, **settings)
        replay = self._replay(Search(plan), review.movable)
        self._add(review, replay, replay.advance() or self._cut_short(replay, []))

    def step(self, review: Review) -> Proposal | None:
        """Return this trial's step, if a search has one for it."""
        if (open_slot := review.open_slot) is None:
            return None
        step = open_slot.replay.propose(open_slot.slot, review.context)
        step.note.particle = self._ledger.trials[open_slot.replay.search.plan.start].particle(
            self._population
        )
        return step

    def annotate(self, review: Review, note: Note) -> None:
        """Write into a trial's note what later trials need to follow the searches.

        A search counts as under way until a trial that records its end has finished.
        """
        context = review.context
        recorded = {other.ended.index for other in context.running.values() if other.ended}
        note.ended = min(review.endings, key=lambda end: end.index in recorded, default=None)
        note.busy = max(context.number - len(self._ledger.trials), 0)

    def interrupted(self, movable: Mask) -> Observation | None:
        """Return the best trial of a superseded search from which no other has gone on yet."""
        ledger = self._ledger
        ends = (
            ledger.trials[ending.end]
            for ending in ledger.superseded.values()
            if ending.index == ledger.last_ended or ending.end not in ledger.starts
        )
        usable = (end for end in ends if end.usable and self.free(end, movable).any())
        return min(usable, key=rank_of, default=None)

    def free(self, start: Observation, movable: Mask) -> Mask:
        """Return the coordinates that a search from ``start`` would move."""
        return self._pivots(start, movable).free

    def _pivots(self, start: Observation, movable: Mask) -> Pivots:
        return Pivots(self._cube, start, start.active & self._cube.continuous & movable)

    def can_start(self, start: Observation | None, movable: Mask) -> bool:
        """Tell whether a trial is new to the searches, and has something to move."""
        return bool(start and self._ledger.is_new(start) and self.free(start, movable).any())

    def _add(self, review: Review, replay: Replay, result: Result | None) -> None:
        plan = replay.search.plan
        review.replays.append(replay)
        if result:
            review.endings.append(Ending(plan.index, plan.start, result.outcome, result.end.number))
        else:
            slots = replay.open_slots(review.context.running, self._ledger.workers)
            review.open_slots += [OpenSlot(replay, slot) for slot in slots]

    def _under_way(self, context: Context, movable: Mask) -> list[Replay]:
        ledger = self._ledger
        searches = dict(ledger.open)
        for plan in {note.claim.plan for note in context.running.values() if note.claim}:
            if plan.index in ledger.open:
                continue  # Finished trials have settled the plan, and a rival claim will give way.
            rival = searches.get(plan.index)
            is_new = rival is None or order_of(plan) > order_of(rival.plan)
            if is_new and plan.index not in ledger.endings and plan.start in ledger.trials:
                searches[plan.index] = Search(plan)
        keyed = {(s, s.revision, movable.tobytes()): s for _, s in sorted(searches.items())}
        self._cached = {
            key: self._cached.get(key) or self._replay(search, movable)
            for key, search in keyed.items()
        }
        return list(self._cached.values())

    def _replay(self, search: Search, movable: Mask) -> Replay:
        plan, cube, ledger = search.plan, self._cube, self._ledger
        start = without(ledger.trials[plan.start], plan.idle)
        method, pivots = self._methods.get(plan.method), self._pivots(start, movable)
        if not (method and start.usable and pivots.free.any() and method.suits(start)):
            return Replay(search, start, None)
        known = [
            without(optimum, plan.idle)
            for optimum in self.optima(plan.settled)
            if not ledger.is_outdated(optimum, plan.settled)
        ]
        integers = start.active & cube.sortable & ~cube.continuous & ~cube.amounts & movable
        lattice = Lattice(integers, cube.snap) if integers.any() else None
        curvature = self._curvature(ledger.trials[plan.start])
        surroundings = Surroundings(
            plan.spread, known, plan.goal, plan.width, lattice, cube.known_constraints, curvature
        )
        return Replay(search, start, pivots.run(method, surroundings))

    def optima(self, before: float = np.inf) -> Sequence[Observation]:
        """Return the optima, of searches of lower index than ``before``, not to find again."""
        return ()

    def _curvature(self, start: Observation) -> Array | None:
        """Return the Hessian at a start, if earlier trials suggest one."""
        return None

    def _cut_short(self, replay: Replay, live: Sequence[Replay]) -> Result | None:
        """Return a result for a search that is to end before its method has ended it."""
        return None
