"""The local searches of a study, as its finished trials describe them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.notes import Ending, SearchPlan, StopReason
from optuna_swarm.algorithms.workers import WorkerCount


@dataclass(eq=False)
class Search:
    """One local search and its finished trials."""

    plan: SearchPlan
    slots: dict[int, Observation] = field(default_factory=dict)
    latest: int = -1
    """The number of its last finished trial."""
    revision: int = 0
    """How often a slot's trial has been replaced, after which a replay must start again."""


class Ledger:
    def __init__(self) -> None:
        self.trials: dict[int, Observation] = {}
        self.incumbent: Observation | None = None
        """The best trial."""
        self.workers = WorkerCount()
        self.current: Search | None = None
        """The newest search, whether or not it has ended."""
        self.open: dict[int, Search] = {}
        """The searches whose end no finished trial records, by index."""
        self.starts: set[int] = set()
        self.endings: dict[int, Ending] = {}
        self.last_ended = -1
        self.optima: dict[int, int] = {}
        """The last trial of each search that converged, by the search's index."""
        self.superseded: dict[int, Ending] = {}
        self.awaited: set[int] = set()
        """Trials that finished ones refer to, but that were still running when they were read."""
        self._witnesses: dict[int, int] = {}  # search -> the first trial that records its end

    @property
    def newest(self) -> int:
        """The number of the last finished trial."""
        return self.workers.newest

    def tell(self, observation: Observation) -> None:
        number, claim = observation.number, observation.note.claim
        self.trials[number] = observation
        self.workers.tell(number, observation.note.busy)
        self.awaited.discard(number)
        if self.incumbent is None or observation.rank < self.incumbent.rank:
            self.incumbent = observation
        if observation.note.ended:
            self._record(observation.note.ended, number)
        if claim is None or not observation.active.any():  # or it never got to its point
            return
        self.starts.add(claim.plan.start)
        self._await(claim.plan.start)
        if search := self._search_of(claim.plan):
            search.latest = max(search.latest, number)
            rival = search.slots.get(claim.slot)
            if rival is None or rival.number < number:
                search.slots[claim.slot] = observation
                search.revision += rival is not None

    def is_outdated(self, seen: Observation, before: float = math.inf) -> bool:
        """Tell whether a trial has a parameter that the objective has since stopped suggesting.

        The evidence is a search, of lower index than ``before``, whose probe came back without it.
        """
        for ending in self.superseded.values():
            start, end = self.trials.get(ending.start), self.trials.get(ending.end)
            is_later = start and end and ending.index < before and seen.number < end.number
            if is_later and start and end and (seen.active & start.active & ~end.active).any():
                return True
        return False

    def _search_of(self, plan: SearchPlan) -> Search | None:
        """Return the search that follows a plan, unless nothing more is to be learnt of it."""
        current = self.current
        search = current if current and current.plan.index == plan.index else None
        search = search or self.open.get(plan.index)
        if search is None or order_of(plan) > order_of(search.plan):
            search = Search(plan)
            if plan.index not in self.endings:
                self.open[plan.index] = search
            if current is None or order_of(plan) > order_of(current.plan):
                self.current = search
        return search if search.plan == plan else None

    def _record(self, ending: Ending, witness: int) -> None:
        """Take in how a search ended. Where several trials say so, the first one counts."""
        self.starts.add(ending.start)
        self._await(ending.start, ending.end)
        if self._witnesses.get(ending.index, witness) < witness:
            return
        self.endings[ending.index], self._witnesses[ending.index] = ending, witness
        self.last_ended = max(self.last_ended, ending.index)
        for by_index in (self.open, self.optima, self.superseded):
            by_index.pop(ending.index, None)
        if ending.outcome is StopReason.CONVERGED:
            self.optima[ending.index] = ending.end
        if ending.outcome is StopReason.SUPERSEDED:
            self.superseded[ending.index] = ending

    def _await(self, *numbers: int) -> None:
        self.awaited.update(number for number in numbers if number not in self.trials)


def order_of(plan: SearchPlan) -> tuple[int, int, str, float, int, int, str]:
    """Of the plans that workers made at once, the last in this order is followed."""
    rest = plan.width, plan.beside, str(plan.goal)
    return plan.index, plan.start, plan.method, plan.spread or 0.0, *rest
