"""The driver of CLPSO-BFGS: a swarm finds regions, and local methods descend them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation, Proposal, rank_of
from optuna_swarm.algorithms.hybrid.crew import Crew
from optuna_swarm.algorithms.hybrid.schedule import Schedule, State
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.local.ledger import Ledger, Search, order_of
from optuna_swarm.algorithms.local.method import Lattice, LocalMethod, Result, Surroundings
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Ending, SearchPlan, StopReason


class Hybrid:
    """A new search takes the first of ``methods`` that suits its start.

    Without a ``crew``, one search runs at a time, and it is the same for any number of workers.
    """

    def __init__(
        self,
        cube: Cube,
        swarm: RepulsedSwarm,
        schedule: Schedule,
        methods: Sequence[LocalMethod],
        crew: Crew | None = None,
    ) -> None:
        self._crew = crew
        self._state = State(cube, swarm, Ledger())
        self._schedule = schedule
        self._methods = {method.name: method for method in methods}
        self._cached: dict[object, Replay] = {}

    def tell(self, observation: Observation) -> None:
        self._state.ledger.tell(observation)
        if observation.note.claim:
            self._state.swarm.tell_searched(observation)
        self._schedule.tell(self._state, observation)
        if self._crew:
            self._crew.tell(observation)

    def ask(self, context: Context) -> Proposal:
        ledger = self._state.ledger
        if context.movable is None or ledger.awaited:
            proposal = self._schedule.explore(self._state, context)
        else:
            proposal = self._place(context, context.movable)
        proposal.note.busy = max(context.number - len(ledger.trials), 0)
        return proposal

    def _place(self, context: Context, movable: Mask) -> Proposal:
        """Give the trial to the oldest search that has a use for it, or to a new one."""
        replays = self._under_way(context, movable)
        endings = {replay: self._ending(replay) for replay in replays}
        endings |= self._joined([replay for replay in replays if not endings[replay]])

        def vacancies() -> Iterator[tuple[Replay, int]]:
            for replay in replays:
                yield from () if endings[replay] else self._vacancies(replay, context)
            if new := self._begin(context, movable, replays):
                endings[new] = self._ending(new)
                yield from () if endings[new] else self._vacancies(new, context)

        # Workers that ask at the same moment take the slots in the order of their trials' numbers.
        earlier = range(self._state.ledger.newest + 1, context.number)
        undecided = sum(number not in context.running for number in earlier)
        vacancy = next(itertools.islice(vacancies(), undecided, None), None)
        proposal = self._step(*vacancy, context) if vacancy else None
        proposal = proposal or self._schedule.explore(self._state, context)

        # A search counts as under way until a trial that records its end has finished.
        reported = {note.ended.index for note in context.running.values() if note.ended}
        ended = filter(None, endings.values())
        proposal.note.ended = min(ended, key=lambda ending: ending.index in reported, default=None)
        return proposal

    def _ending(self, replay: Replay) -> Ending | None:
        plan, result = replay.search.plan, replay.advance()
        if result is None and self._schedule.abandons(self._state, replay):
            result = Result(StopReason.STALLED, replay.here)
        if result is None and self._crew and self._crew.is_misfit(self._state, replay):
            result = Result(StopReason.SUPERSEDED, replay.best)
        return Ending(plan.index, plan.start, result.outcome, result.end.number) if result else None

    def _joined(self, replays: Sequence[Replay]) -> dict[Replay, Ending]:
        """Return an ending for each search that only follows another."""
        return {
            r: Ending(r.search.plan.index, r.search.plan.start, StopReason.KNOWN, r.here.number)
            for r in replays
            if self._crew and self._crew.has_joined(r, replays)
        }

    def _vacancies(self, replay: Replay, context: Context) -> list[tuple[Replay, int]]:
        is_owed = self._crew and self._crew.is_owed(replay, context.running)
        if not (is_owed or self._schedule.is_due(self._state, replay, context)):
            return []
        slots = replay.vacancies(context.running, self._state.ledger.attendance)
        return [(replay, slot) for slot in slots]

    def _step(self, replay: Replay, slot: int, context: Context) -> Proposal:
        step, state = replay.propose(slot, context), self._state
        start = state.ledger.trials[replay.search.plan.start]
        step.note.particle = state.swarm.clpso.swarm.index_of(start)
        return step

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
        state, schedule, crew = self._state, self._schedule, self._crew
        if not others:
            start = self._heir(movable) or schedule.choose_start(state, context.number, movable)
        else:
            start = crew.another_start(state, movable, others) if crew else None
        if start is None:
            return None
        indices = [other.search.plan.index for other in others]
        index = max([state.ledger.last_ended, *indices]) + 1
        plan = SearchPlan(
            index,
            start.number,
            next(name for name, method in self._methods.items() if method.suits(start)),
            schedule.spread(state, start),
            schedule.goal(state, start),
            width=crew.width(state, start) if crew else 1,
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
        surroundings = Surroundings(plan.spread, known, plan.goal, plan.width, lattice)
        return Replay(search, start, method.run(start, free, surroundings))
