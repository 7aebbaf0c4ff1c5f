"""Replays a local search from its stored trials, and hands out the slots that are still free.

Nobody waits: a worker that finds no free slot does something else.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal, Running, rank_of
from optuna_swarm.algorithms.local.ledger import Search
from optuna_swarm.algorithms.local.method import ROUNDING, Batch, Result, Steps, oblique
from optuna_swarm.algorithms.notes import Claim, Note, StopReason
from optuna_swarm.algorithms.workers import WorkerCount

_MISS = 0.05  # a trial answers a slot if it misses the point by less than this share of the step
_BESIDE = 1e-4  # a step this short is taken not to switch a conditional parameter off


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
            if result := self._verdict([slots[slot] for slot in wanted if slot in slots]):
                return result
            if not all(slot in slots for slot in wanted):
                return None
            self._first_slot = wanted.stop
            self._answer([slots[slot] for slot in wanted])
        if self._result and self._first_slot not in slots:
            return self._result
        # The trials are those of another method, other settings or other ranges.
        return Result(StopReason.SUPERSEDED, self.best)

    def vacancies(self, running: Running, workers: WorkerCount) -> list[int]:
        """Return the slots that are wanted now, and that no live trial has claimed."""
        live = {slot for n, slot in self._claims(running).items() if not workers.has_lapsed(n)}
        wanted = range(self._first_slot, self._first_slot + len(self._batch.points))
        return [slot for slot in wanted if slot not in self.search.slots and slot not in live]

    def propose(self, slot: int, context: Context) -> Proposal:
        """Return the step of a vacant slot."""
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
        for seen in trials if self._batch.role == "probe" else ():
            if seen.pruned:  # the pruner judges by trials like it, so a retry fares no better
                return Result(StopReason.STALLED, self.here)
            is_beside = np.abs(seen.x - self.here.x)[seen.active].max(initial=0.0) < _BESIDE
            if seen.usable and is_beside and (self.here.active & ~seen.active).any():
                return Result(StopReason.SUPERSEDED, seen)  # a parameter is no longer suggested
        return None

    def _answer(self, trials: list[Observation]) -> None:
        answers: list[Observation | None] = []
        for place, (seen, point) in enumerate(zip(trials, self._batch.points, strict=True)):
            miss = np.abs(seen.x - point)[self._start.active].max()
            on_target = miss <= max(_MISS * np.abs(point - self._part(place)[1]).max(), ROUNDING)
            if not (on_target or self._was_sent_to(seen, point)):
                self._steps = None
                return
            answers.append(seen if seen.usable and on_target else None)
        self._send(answers)

    def _was_sent_to(self, seen: Observation, point: Array) -> bool:
        """A trial strays from its point if it dies early, or if a range depends on others."""
        aim = seen.note.claim.aim if seen.note.claim else None
        return not seen.usable if aim is None else math.isclose(aim, self._aim(point), rel_tol=1e-3)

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
