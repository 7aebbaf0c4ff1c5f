"""The local searches of a study: those that have ended, and the replay of the one under way.

Every point that a descent asks for is a *slot*, numbered in order. A trial claims a slot in its
note. Nobody waits: a worker that finds no free slot does something else.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Note, Observation, Proposal, Running
from optuna_swarm.algorithms.bfgs import Descent, Outcome
from optuna_swarm.algorithms.probes import Batch

_MISS = 0.05  # a trial answers a slot if it misses the point by less than this share of the step


@dataclass
class Search:
    """One local search, as its trials describe it."""

    plan: Note
    """``index`` (its place among the searches), ``start`` (a trial number) and ``spread``."""
    slots: dict[int, Observation] = field(default_factory=dict)
    latest: int = -1
    """The number of its last finished trial."""


@dataclass(frozen=True)
class Ending:
    start: int
    outcome: Outcome
    end: int
    witness: int
    """The trial whose note records the ending."""


def conflicts(note: Note, other: Note) -> bool:
    """Tell whether two trials claim the same slot, or begin the same search in two places."""
    if "slot" not in other or other["search"]["index"] != note["search"]["index"]:
        return False
    return bool(other["slot"] == note["slot"] or other["search"] != note["search"])


class Replay:
    """Feeds a descent the trials that answer its slots."""

    def __init__(self, search: Search, descent: Descent) -> None:
        self.search = search
        self.descent = descent
        self.outcome: Outcome | None = None
        self.first_slot = 0
        self._steps = descent.run()
        self._batch = Batch("", [], descent.here.x)
        self._send(None)

    def advance(self) -> None:
        slots = self.search.slots
        while self.outcome is None:
            wanted = range(self.first_slot, self.first_slot + len(self._batch.points))
            if not all(slot in slots for slot in wanted):
                return
            self.first_slot = wanted.stop
            points = zip(wanted, self._batch.points, strict=True)
            self._send([self._answer(slots[slot], point) for slot, point in points])

    def propose(
        self, claimed: set[int], lapsed: set[int], rng: np.random.Generator
    ) -> Proposal | None:
        for slot, point in enumerate(self._batch.points, self.first_slot):
            if slot not in self.search.slots and slot not in claimed:
                origin = self._batch.origin
                # The lapsed claim may yet finish, so its point is not repeated exactly.
                shift = rng.uniform(0.001, 0.01) if slot in lapsed else 0.0
                note = {"role": self._batch.role, "search": self.search.plan, "slot": slot}
                return Proposal(point + shift * (origin - point), note, origin)
        return None

    def _send(self, answers: list[Observation | None] | None) -> None:
        try:
            with np.errstate(all="ignore"):  # the descent checks for overflow where it matters
                self._batch = next(self._steps) if answers is None else self._steps.send(answers)
        except StopIteration as stop:
            self.outcome = stop.value

    def _answer(self, seen: Observation, point: Array) -> Observation | None:
        """Return ``seen`` unless it is not what was asked for.

        That happens where a parameter was fixed, or a range or a setting has changed.
        """
        miss = np.abs(seen.x - point)[self.descent.here.active].max()
        on_target = miss <= _MISS * np.abs(point - self._batch.origin).max()
        return seen if seen.usable and on_target else None


class Searches:
    def __init__(self, make_descent: Callable[[Note, Mask], Descent]) -> None:
        self.trials: dict[int, Observation] = {}
        self.endings: dict[int, Ending] = {}
        self.optima: dict[int, int] = {}
        """The last trial of each search that converged, by the search's index."""
        self.last_ended = -1
        self.awaited: set[int] = set()
        """Trials that finished ones refer to, but that were still running when they were read."""
        self.current: Search | None = None
        self._make_descent = make_descent
        self._replay: Replay | None = None
        self._newest = -1

    def tell(self, observation: Observation) -> None:
        note = observation.note
        self.trials[observation.number] = observation
        self._newest = max(self._newest, observation.number)
        self.awaited.discard(observation.number)
        if "ended" in note:
            self._record(observation.number, *note["ended"])
        if "slot" not in note:
            return
        self._await(note["search"]["start"])
        if self.current is None or _order(note["search"]) > _order(self.current.plan):
            self.current, self._replay = Search(note["search"]), None
        if note["search"] != self.current.plan:
            return
        self.current.latest = max(self.current.latest, observation.number)
        rival = self.current.slots.get(note["slot"])
        if rival is None or rival.number < observation.number:
            self.current.slots[note["slot"]] = observation
            if rival is not None:
                self._replay = None

    def _record(self, witness: int, index: int, start: int, outcome: str, end: int) -> None:
        """Take in how a search ended. Where several trials say so, the first one counts."""
        self._await(start, end)
        if index in self.endings and self.endings[index].witness < witness:
            return
        self.endings[index] = Ending(start, Outcome(outcome), end, witness)
        self.last_ended = max(self.last_ended, index)
        self.optima.pop(index, None)
        if outcome == Outcome.CONVERGED:
            self.optima[index] = end

    def _await(self, *numbers: int) -> None:
        self.awaited.update(number for number in numbers if number not in self.trials)

    def under_way(self, running: Running, movable: Mask) -> Replay | None:
        """Return the replay of the newest search, unless a finished trial records its end."""
        plans = [note["search"] for note in running.values() if "slot" in note]
        plan = max(plans, key=_order, default=None)
        if plan and (self.current is None or _order(plan) > _order(self.current.plan)):
            return self.begin(plan, movable) if plan["start"] in self.trials else None
        if self.current is None or self.current.plan["index"] in self.endings:
            return None
        if self._replay is None:
            self._replay = Replay(self.current, self._make_descent(self.current.plan, movable))
        self._replay.advance()
        return self._replay

    def begin(self, plan: Note, movable: Mask) -> Replay:
        return Replay(Search(plan), self._make_descent(plan, movable))

    def free_slot(
        self, replay: Replay, running: Running, rng: np.random.Generator
    ) -> Proposal | None:
        """Return a step that no live trial has claimed, and note the lapsed claims it ignores."""
        claims = {
            number: note["slot"]
            for number, note in running.items()
            if note.get("search") == replay.search.plan
        }
        lapsed = sorted(number for number in claims if self._has_lapsed(number, running))
        live = {slot for number, slot in claims.items() if number not in lapsed}
        proposal = replay.propose(live, {claims[number] for number in lapsed}, rng)
        if proposal and (replaced := [n for n in lapsed if claims[n] == proposal.note["slot"]]):
            proposal.note["replaces"] = replaced
        return proposal

    def _has_lapsed(self, number: int, running: Running) -> bool:
        """Presume a trial dead once every worker has had time to overtake it twice."""
        later = sum(number < other <= self._newest for other in running)
        workers = 1 + sum(other > number for other in running)
        return self._newest - number - later > 2 + 2 * workers


def _order(plan: Note) -> tuple[int, int]:
    return plan["index"], plan["start"]
