"""The local searches of a study, replayed from its stored trials.

A replay hands out the slots that are still free. Nobody waits: a worker that finds no free slot
does something else.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal, Running, rank_of
from optuna_swarm.algorithms.local.base import ROUNDING, Batch, Result, Steps, oblique
from optuna_swarm.algorithms.notes import Claim, Ending, Note, SearchPlan, StopReason

# A trial answers a slot if it misses the point by less than this share of the step.
_MISS = 0.05
# A step this short is taken not to switch a conditional parameter off.
_BESIDE = 1e-4
# Workers are counted over this many trials that ran one after another, since few others have
# finished yet beside the newest.
_GENERATIONS = 3


class Replay:
    """Feeds a search the trials that answer its slots. ``steps`` is None for an unknown method."""

    def __init__(self, search: Search, start: Observation, steps: Steps[Result] | None) -> None:
        self.search = search
        self._start = start
        self._steps = steps
        self._first_slot = 0
        self._batch = Batch("", [], start)
        self._result: Result | None = None
        self._send(None)

    @property
    def here(self) -> Observation:
        return self._batch.here

    @property
    def best(self) -> Observation:
        return min([self._start, *self.search.slots.values()], key=rank_of)

    def advance(self) -> Result | None:
        """Take in the trials that have finished. Return how the search ended, if it has."""
        slots = self.search.slots
        while self._steps and not self._result:
            wanted = range(self._first_slot, self._first_slot + len(self._batch.points))
            trials = [without(slots[s], self.search.plan.idle) for s in wanted if s in slots]
            if result := self._verdict(trials):
                return result
            if len(trials) < len(wanted):
                return None
            self._first_slot = wanted.stop
            self._answer(trials)
        if self._result and self._first_slot not in slots:
            return self._result
        # The trials are those of another method, other settings or other ranges.
        return Result(StopReason.SUPERSEDED, self.best)

    def open_slots(self, running: Running, workers: WorkerCount) -> list[int]:
        """Return the slots that are wanted now, and that no live trial has claimed."""
        live = {slot for n, slot in self._claims(running).items() if not workers.has_lapsed(n)}
        wanted = range(self._first_slot, self._first_slot + len(self._batch.points))
        return [slot for slot in wanted if slot not in self.search.slots and slot not in live]

    def propose(self, slot: int, context: Context) -> Proposal:
        """Return the step of an open slot."""
        point = self._batch.points[slot - self._first_slot]
        replaces = sorted(n for n, held in self._claims(context.running).items() if held == slot)
        claim = Claim(self.search.plan, slot, self._aim(point), replaces)
        # A lapsed claim may yet finish, so its point is not repeated exactly.
        shift = context.rng.uniform(0.001, 0.01) if replaces else 0.0
        role, origin = self._part(slot - self._first_slot)
        return Proposal(point + shift * (origin - point), Note(role, claim=claim), origin)

    def _claims(self, running: Running) -> dict[int, int]:
        plan = self.search.plan
        return {n: c.slot for n, note in running.items() if (c := note.claim) and c.plan == plan}

    def _part(self, place: int) -> tuple[str, Array]:
        """Return the role of one of the batch's points, and the point that it steps from."""
        base = self._batch.ahead.get(place)
        return (
            (self._batch.role, self.here.x) if base is None else ("probe", self._batch.points[base])
        )

    def _verdict(self, trials: list[Observation]) -> Result | None:
        """End the search if a probe shows that the rest of its batch would be wasted."""
        for trial in trials if self._batch.role == "probe" else ():
            if trial.pruned:  # the pruner judges by trials like it, so a retry fares no better
                return Result(StopReason.STALLED, self.here)
            is_beside = np.abs(trial.x - self.here.x)[trial.active].max(initial=0.0) < _BESIDE
            if trial.usable and is_beside and (self.here.active & ~trial.active).any():
                return Result(StopReason.SUPERSEDED, trial)  # a parameter is no longer suggested
        return None

    def _answer(self, trials: list[Observation]) -> None:
        answers: list[Observation | None] = []
        for place, (trial, point) in enumerate(zip(trials, self._batch.points, strict=True)):
            miss = np.abs(trial.x - point)[self._start.active].max()
            on_target = miss <= max(_MISS * np.abs(point - self._part(place)[1]).max(), ROUNDING)
            if not (on_target or self._was_sent_to(trial, point)):
                self._steps = None
                return
            answers.append(trial if trial.usable and on_target else None)
        self._send(answers)

    def _was_sent_to(self, trial: Observation, point: Array) -> bool:
        """A trial strays from its point if it dies early, or if a range depends on others."""
        aim = trial.note.claim.aim if trial.note.claim else None
        return (
            not trial.usable if aim is None else math.isclose(aim, self._aim(point), rel_tol=1e-3)
        )

    def _aim(self, point: Array) -> float:
        step = (point - self.here.x)[self._start.active]
        return float(f"{step @ oblique(len(step)):.6g}")

    def _send(self, answers: list[Observation | None] | None) -> None:
        if self._steps is None:
            return
        try:
            with np.errstate(all="ignore"):  # a method checks for overflow where it matters
                self._batch = next(self._steps) if answers is None else self._steps.send(answers)
        except StopIteration as stop:
            self._result = stop.value


def without(trial: Observation, idle: Sequence[int]) -> Observation:
    """Return a trial as a search sees it, which does not know of the coordinates ``idle``."""
    if not idle:
        return trial
    is_idle = np.isin(np.arange(len(trial.x)), idle)
    return replace(trial, x=np.where(is_idle, 0.5, trial.x), active=trial.active & ~is_idle)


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
    """The finished trials, and the searches that they describe."""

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

    @property
    def last_ending(self) -> Ending | None:
        """How the search with the index ``last_ended`` ended, if any has."""
        return self.endings.get(self.last_ended)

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

    def is_new(self, trial: Observation) -> bool:
        """Tell whether a trial could be a start, and no search has started from it or made it."""
        is_used = trial.note.claim or trial.number in self.starts
        return trial.usable and not is_used and not self.is_outdated(trial)

    def is_outdated(self, trial: Observation, before: float = math.inf) -> bool:
        """Tell whether a trial has a parameter that the objective has since stopped suggesting.

        The evidence is a search, of lower index than ``before``, whose probe came back without it.
        """
        for ending in self.superseded.values():
            start, end = self.trials.get(ending.start), self.trials.get(ending.end)
            is_later = start and end and ending.index < before and trial.number < end.number
            if is_later and start and end and (trial.active & start.active & ~end.active).any():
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
    rest = plan.width, plan.beside, f"{plan.goal}{plan.idle}"
    return plan.index, plan.start, plan.method, plan.spread or 0.0, *rest


class WorkerCount:
    """Tells how many workers a study has, from its finished trials alone.

    A trial's note says how many earlier ones were unfinished when it was placed. Those of them that
    have finished since ran beside it. The others may be dead, and so they count for nothing.
    """

    def __init__(self) -> None:
        self._finished: list[tuple[int, int]] = []  # number and busy, in order

    @property
    def newest(self) -> int:
        return self._finished[-1][0] if self._finished else -1

    def tell(self, number: int, busy: int) -> None:
        bisect.insort(self._finished, (number, busy))

    def count(self) -> int:
        """Return how many trials have lately run side by side."""
        most, place = 1, len(self._finished) - 1
        for _ in range(_GENERATIONS):
            if place < 0:
                break
            number, busy = self._finished[place]
            together = max(1 + busy - (number - place), 1)
            most, place = max(most, together), place - together
        return most

    def has_lapsed(self, number: int) -> bool:
        """Presume a running trial dead once every live worker has overtaken it twice."""
        overtaken = len(self._finished) - bisect.bisect(self._finished, (number, 0))
        return overtaken > 2 + 2 * self.count()
