"""The local searches that are under way: begins them, hands out their steps, and ends them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optuna_swarm.algorithms.base import Context, Mask, Observation, Proposal, rank_of
from optuna_swarm.algorithms.hybrid import trust_region, workers
from optuna_swarm.algorithms.hybrid.schedule import Schedule, State
from optuna_swarm.algorithms.local.base import Lattice, LocalMethod, Result, Surroundings
from optuna_swarm.algorithms.local.replay import Replay, Search, order_of
from optuna_swarm.algorithms.notes import Ending, SearchPlan, StopReason


class Vacancy(NamedTuple):
    """A point that a search wants, and that no live trial has claimed."""

    replay: Replay
    slot: int


class LocalSearches:
    def __init__(
        self, state: State, schedule: Schedule, methods: Sequence[LocalMethod], *, parallel: bool
    ) -> None:
        self._state = state
        self._schedule = schedule
        self._methods = {method.name: method for method in methods}
        self._parallel = parallel
        self._cached: dict[object, Replay] = {}

    def advance(self, context: Context) -> tuple[Vacancy | None, Ending | None]:
        """Return a vacancy of the oldest search that has one, or of a new one; and an ending."""
        movable, ledger = context.movable, self._state.ledger
        if movable is None or ledger.awaited:
            return None, None
        replays = self._under_way(context, movable)
        endings = {replay: self._ending(replay) for replay in replays}
        live = [replay for replay in replays if not endings[replay]]
        if self._parallel:
            endings |= {replay: self._ending(replay, live) for replay in live}

        def candidates() -> Iterator[Replay]:
            yield from replays
            if new := self._begin(context, movable, replays):
                endings[new] = self._ending(new)
                yield new

        vacancies = (
            Vacancy(replay, slot)
            for replay in candidates()
            if not endings[replay]
            for slot in replay.vacancies(context.running, ledger.workers)
        )
        # Workers that ask at the same moment take the slots in the order of their trials' numbers.
        undecided = sum(n not in context.running for n in range(ledger.newest + 1, context.number))
        vacancy = next(itertools.islice(vacancies, undecided, None), None)

        # A search counts as under way until a trial that records its end has finished.
        reported = {note.ended.index for note in context.running.values() if note.ended}
        ended = filter(None, endings.values())
        return vacancy, min(ended, key=lambda ending: ending.index in reported, default=None)

    def step(self, vacancy: Vacancy, context: Context) -> Proposal:
        step, state = vacancy.replay.propose(vacancy.slot, context), self._state
        start = state.ledger.trials[vacancy.replay.search.plan.start]
        step.note.particle = state.swarm.clpso.swarm.index_of(start)
        return step

    def _ending(self, replay: Replay, others: Sequence[Replay] = ()) -> Ending | None:
        plan, result = replay.search.plan, replay.advance()
        if result is None and self._schedule.abandons(self._state, replay):
            result = Result(StopReason.STALLED, replay.here)
        if result is None and self._parallel and workers.is_misfit(self._state, replay):
            result = Result(StopReason.SUPERSEDED, replay.best)
        if result is None and workers.has_joined(replay, others):
            result = Result(StopReason.KNOWN, replay.here)
        return Ending(plan.index, plan.start, result.outcome, result.end.number) if result else None

    def _under_way(self, context: Context, movable: Mask) -> list[Replay]:
        """Return the replays of the searches whose end no finished trial records, oldest first."""
        ledger = self._state.ledger
        searches = dict(ledger.open)
        for plan in {note.claim.plan for note in context.running.values() if note.claim}:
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

    def _begin(self, context: Context, movable: Mask, others: Sequence[Replay]) -> Replay | None:
        state, schedule = self._state, self._schedule
        if not others:
            start = self._heir(movable) or schedule.choose_start(state, context, movable)
        else:
            start = workers.another_start(state, movable, others) if self._parallel else None
        if start is None:
            return None
        indices = [other.search.plan.index for other in others]
        index = max([state.ledger.last_ended, *indices]) + 1
        _, spread, goal = schedule.start_at(state, start)
        plan = SearchPlan(
            index,
            start.number,
            next(name for name, method in self._methods.items() if method.suits(start)),
            spread,
            goal,
            width=workers.search_width(state, start) if self._parallel else 1,
            beside=index - min(indices, default=index),
        )
        return self._replay(Search(plan), movable)

    def _heir(self, movable: Mask) -> Observation | None:
        """Return the best trial of a superseded search from which no other has gone on yet."""
        ledger = self._state.ledger
        ends = (
            ledger.trials[ending.end]
            for ending in ledger.superseded.values()
            if ending.index == ledger.last_ended or ending.end not in ledger.starts
        )
        heirs = (end for end in ends if end.usable and self._state.free(end, movable).any())
        return min(heirs, key=rank_of, default=None)

    def _replay(self, search: Search, movable: Mask) -> Replay:
        plan, state, ledger = search.plan, self._state, self._state.ledger
        start, method = ledger.trials[plan.start], self._methods.get(plan.method)
        free = state.free(start, movable)
        if not (method and start.usable and free.any() and method.suits(start)):
            return Replay(search, start, None)
        optima = self._schedule.known(state, plan.settled)
        known = [seen for seen in optima if not ledger.is_outdated(seen, plan.settled)]
        cube = state.cube
        integers = start.active & cube.ordered & ~cube.continuous & movable
        lattice = Lattice(integers, cube.snap) if integers.any() else None
        curvature = trust_region.first_curvature(state, start)
        surroundings = Surroundings(
            plan.spread, known, plan.goal, plan.width, lattice, cube.known_constraints, curvature
        )
        return Replay(search, start, method.run(start, free, surroundings))
