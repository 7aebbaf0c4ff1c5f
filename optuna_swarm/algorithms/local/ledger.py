"""The local searches of a study, as its finished trials describe them."""

from __future__ import annotations

from dataclasses import dataclass, field

from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.notes import Ending, Outcome, Plan


@dataclass(eq=False)
class Search:
    """One local search and its finished trials."""

    plan: Plan
    slots: dict[int, Observation] = field(default_factory=dict)
    latest: int = -1
    """The number of its last finished trial."""
    revision: int = 0
    """How often a slot's trial has been replaced, after which a replay must start again."""


class Ledger:
    def __init__(self) -> None:
        self.trials: dict[int, Observation] = {}
        self.leader: Observation | None = None
        """The best trial."""
        self.newest = -1
        self.current: Search | None = None
        """The newest search, whether or not it has ended."""
        self.starts: set[int] = set()
        self.endings: dict[int, Ending] = {}
        self.last_ended = -1
        self.optima: dict[int, int] = {}
        """The last trial of each search that converged, by the search's index."""
        self.awaited: set[int] = set()
        """Trials that finished ones refer to, but that were still running when they were read."""
        self._witnesses: dict[int, int] = {}  # search -> the first trial that records its end

    def tell(self, observation: Observation) -> None:
        number, claim = observation.number, observation.note.claim
        self.trials[number] = observation
        self.newest = max(self.newest, number)
        self.awaited.discard(number)
        if self.leader is None or observation.rank < self.leader.rank:
            self.leader = observation
        if observation.note.ended:
            self._record(observation.note.ended, number)
        if claim is None:
            return
        self.starts.add(claim.plan.start)
        self._await(claim.plan.start)
        if self.current is None or order_of(claim.plan) > order_of(self.current.plan):
            self.current = Search(claim.plan)
        if claim.plan == self.current.plan:
            self.current.latest = max(self.current.latest, number)
            rival = self.current.slots.get(claim.slot)
            if rival is None or rival.number < number:
                self.current.slots[claim.slot] = observation
                self.current.revision += rival is not None

    def _record(self, ending: Ending, witness: int) -> None:
        """Take in how a search ended. Where several trials say so, the first one counts."""
        self.starts.add(ending.start)
        self._await(ending.start, ending.end)
        if self._witnesses.get(ending.index, witness) < witness:
            return
        self.endings[ending.index], self._witnesses[ending.index] = ending, witness
        self.last_ended = max(self.last_ended, ending.index)
        self.optima.pop(ending.index, None)
        if ending.outcome is Outcome.CONVERGED:
            self.optima[ending.index] = ending.end

    def _await(self, *numbers: int) -> None:
        self.awaited.update(number for number in numbers if number not in self.trials)


def order_of(plan: Plan) -> tuple[int, int, str, float]:
    """Of the plans that workers made at once, the last in this order is followed."""
    return plan.index, plan.start, plan.method, plan.spread or 0.0
