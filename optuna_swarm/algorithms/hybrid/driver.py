"""The driver of CLPSO-BFGS: a swarm finds regions, and local methods descend them."""

from __future__ import annotations

from collections.abc import Sequence

from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.schedule import Schedule, State
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.local.ledger import Ledger, Search, order_of
from optuna_swarm.algorithms.local.method import LocalMethod, Result, Surroundings
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Ending, Outcome, Plan


class Hybrid:
    """A new search takes the first of ``methods`` that suits its start."""

    def __init__(
        self, cube: Cube, swarm: RepulsedSwarm, schedule: Schedule, methods: Sequence[LocalMethod]
    ) -> None:
        self._state = State(cube, swarm, Ledger())
        self._schedule = schedule
        self._methods = {method.name: method for method in methods}
        self._cached: tuple[object, Replay] | None = None

    def tell(self, observation: Observation) -> None:
        self._state.ledger.tell(observation)
        if observation.note.claim:
            self._state.swarm.tell_searched(observation)
        self._schedule.tell(self._state, observation)

    def ask(self, context: Context) -> Proposal:
        state, schedule, ledger = self._state, self._schedule, self._state.ledger
        if context.movable is None or ledger.awaited:
            return schedule.explore(state, context)
        replay = self._under_way(context, context.movable) or self._begin(context, context.movable)
        if replay is None:
            return schedule.explore(state, context)

        plan, result = replay.search.plan, replay.advance()
        if result is None and schedule.abandons(state, replay):
            result = Result(Outcome.STALLED, replay.here)
        if result:
            # The next search begins once this trial has stored the end of this one.
            proposal = schedule.explore(state, context)
            proposal.note.ended = Ending(plan.index, plan.start, result.outcome, result.end.number)
            return proposal
        if schedule.is_due(state, replay, context) and (
            step := replay.propose(context, ledger.newest)
        ):
            step.note.particle = state.swarm.clpso.swarm.index_of(ledger.trials[plan.start])
            return step
        return schedule.explore(state, context)

    def _under_way(self, context: Context, movable: Mask) -> Replay | None:
        """Return the replay of the newest search, unless a finished trial records its end."""
        ledger, search = self._state.ledger, self._state.ledger.current
        plans = [note.claim.plan for note in context.running.values() if note.claim]
        plan = max(plans, key=order_of, default=None)
        if plan and (search is None or order_of(plan) > order_of(search.plan)):
            search = Search(plan) if plan.start in ledger.trials else None
        if search is None or search.plan.index in ledger.endings:
            return None
        key = (search, search.revision, movable.tobytes())
        if self._cached is None or self._cached[0] != key:
            self._cached = key, self._replay(search, movable)
        return self._cached[1]

    def _begin(self, context: Context, movable: Mask) -> Replay | None:
        state, ledger = self._state, self._state.ledger
        start = self._heir(movable) or self._schedule.choose_start(state, context.number, movable)
        if start is None:
            return None
        method = next(method for method in self._methods.values() if method.suits(start))
        spread = self._schedule.spread(state, start)
        plan = Plan(ledger.last_ended + 1, start.number, method.name, spread)
        return self._replay(Search(plan), movable)

    def _heir(self, movable: Mask) -> Observation | None:
        """Return the best trial of the last search, if that was superseded."""
        ledger = self._state.ledger
        ending = ledger.endings.get(ledger.last_ended)
        if ending is None or ending.outcome is not Outcome.SUPERSEDED:
            return None
        best = ledger.trials[ending.end]
        return best if best.usable and self._state.free(best, movable).any() else None

    def _replay(self, search: Search, movable: Mask) -> Replay:
        plan, state = search.plan, self._state
        start, method = state.ledger.trials[plan.start], self._methods.get(plan.method)
        free = state.free(start, movable)
        if not (method and start.usable and free.any() and method.suits(start)):
            return Replay(search, start, None)
        surroundings = Surroundings(plan.spread, self._schedule.known(state, plan.index))
        return Replay(search, start, method.run(start, free, surroundings))
