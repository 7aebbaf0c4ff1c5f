"""Replays a local search from its stored trials, and hands out the slots that are still free.

Nobody waits: a worker that finds no free slot does something else.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal, Running, rank_of
from optuna_swarm.algorithms.local.ledger import Search
from optuna_swarm.algorithms.local.method import Batch, Result, Steps
from optuna_swarm.algorithms.local.target import oblique
from optuna_swarm.algorithms.notes import Claim, Note, Outcome

_MISS = 0.05  # a trial answers a slot if it misses the point by less than this share of the step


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

    def advance(self) -> Result | None:
        """Take in the trials that have finished. Return how the search ended, if it has."""
        slots = self.search.slots
        while self._steps and not self._result:
            wanted = range(self._first_slot, self._first_slot + len(self._batch.points))
            if not all(slot in slots for slot in wanted):
                return None
            self._first_slot = wanted.stop
            self._answer([slots[slot] for slot in wanted])
        if self._result and self._first_slot not in slots:
            return self._result
        # The trials are those of another method, other settings or other ranges.
        return Result(Outcome.SUPERSEDED, min([self._start, *slots.values()], key=rank_of))

    def propose(self, context: Context, newest: int) -> Proposal | None:
        """Return a step that no live trial has claimed. ``newest`` is the last finished trial."""
        plan, running, origin = self.search.plan, context.running, self.here.x
        claims = {n: c.slot for n, note in running.items() if (c := note.claim) and c.plan == plan}
        lapsed = sorted(number for number in claims if _has_lapsed(number, running, newest))
        live = {slot for number, slot in claims.items() if number not in lapsed}
        for slot, point in enumerate(self._batch.points, self._first_slot):
            if slot not in self.search.slots and slot not in live:
                replaces = [number for number in lapsed if claims[number] == slot]
                claim = Claim(plan, slot, self._aim(point), replaces)
                # A lapsed claim may yet finish, so its point is not repeated exactly.
                shift = context.rng.uniform(0.001, 0.01) if replaces else 0.0
                x = point + shift * (origin - point)
                return Proposal(x, Note(self._batch.role, claim=claim), origin)
        return None

    def _answer(self, trials: list[Observation]) -> None:
        answers: list[Observation | None] = []
        for seen, point in zip(trials, self._batch.points, strict=True):
            miss = np.abs(seen.x - point)[self._start.active].max()
            on_target = miss <= _MISS * np.abs(point - self.here.x).max()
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


def _has_lapsed(number: int, running: Running, newest: int) -> bool:
    """Presume a trial dead once every worker has had time to overtake it twice."""
    later = sum(number < other <= newest for other in running)
    workers = 1 + sum(other > number for other in running)
    return newest - number - later > 2 + 2 * workers
