"""Asks for a search's trials: none that breaks a known constraint, and again for one that crashed.

A trial may fail because of where it is, or at random. Another trial right beside it tells which.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.method import ROUNDING, Answers, Batch, Steps, oblique
from optuna_swarm.algorithms.local.region import Region

_MOST_RETRIES = 5  # if 40% of trials crash, one point in 250 is given up
_RETREAT = {"probe": 0.05, "line": 1e-3}  # of its offset, so that a retry is a new point


class Evaluator:
    """Points are given by their coordinates ``free``. The others are those of ``here``."""

    def __init__(self, free: Mask, known: Callable[[Array], Array] | None) -> None:
        self.free, self._known = free, known
        self._failures = 0
        self._has_recovered = False  # a retry has succeeded, so trials crash at random

    def region(self, origin: Array) -> Region:
        return Region(origin, self.free, self._known)

    def step(self, here: Observation, point: Array) -> Steps[Observation | None]:
        """Evaluate the allowed point that is nearest to ``point``."""
        region = self.region(here.x)
        (seen,) = yield from self.evaluate("line", here, [region.whole(region.nearest(point))])
        return seen

    def probe(self, here: Observation, points: Sequence[Array]) -> Steps[Answers]:
        return self.evaluate("probe", here, list(map(self.region(here.x).whole, points)))

    def probe_once(self, here: Observation, lengths: Array | float) -> Steps[Observation | None]:
        """Probe in a direction that involves all coordinates."""
        points = self.region(here.x).probes((lengths * oblique(self.free.sum()))[None])
        return next(iter((yield from self.probe(here, points))), None)

    def step_and_probe(
        self, here: Observation, steps: Sequence[Array], offsets: Sequence[Array]
    ) -> Steps[tuple[Answers, dict[Observation, Answers]]]:
        """Evaluate steps together with probes at ``offsets[i]`` from the first few of them.

        Return the steps' trials, and the probes' trials by the trial that they surround.
        """
        region = self.region(here.x)
        points = [region.whole(region.nearest(step)) for step in steps]
        groups = [
            self.region(z).probes(rows, 0.9) for z, rows in zip(points, offsets, strict=False)
        ]
        bases = dict(enumerate((i for i, group in enumerate(groups) for _ in group), len(steps)))
        points += [region.whole(x) for group in groups for x in group]
        answers = yield from self._ask(Batch("line", points, here, bases))
        around = {
            seen: [answers[place] for place, base in bases.items() if base == i]
            for i, seen in enumerate(answers[: len(groups)])
            if seen and np.abs(seen.x - points[i])[self.free].max() <= ROUNDING  # not moved aside
        }
        answers[:1] = yield from self._retry(Batch("line", points[:1], here), answers[:1])
        return answers[: len(steps)], around

    def evaluate(self, role: str, here: Observation, points: list[Array]) -> Steps[Answers]:
        """Evaluate points that are given whole."""
        batch = Batch(role, points, here)
        return (yield from self._retry(batch, (yield from self._ask(batch))))

    def _ask(self, batch: Batch) -> Steps[Answers]:
        """A point is answered by None, without a trial, if it is not allowed or not new."""
        kept = [i for i, point in enumerate(batch.points) if self._is_wanted(batch.here, point)]
        kept = [i for i in kept if batch.ahead.get(i, i) in kept]
        ahead = {kept.index(i): kept.index(base) for i, base in batch.ahead.items() if i in kept}
        points = [batch.points[i] for i in kept]
        answers = (yield batch._replace(points=points, ahead=ahead)) if kept else []
        found = dict(zip(kept, answers, strict=True))
        return [found.get(i) for i in range(len(batch.points))]

    def _is_wanted(self, here: Observation, point: Array) -> bool:
        is_new = bool(np.isfinite(point).all() and (point != here.x).any())
        return is_new and self.region(point).allows(point[self.free])

    def _retry(self, batch: Batch, answers: Answers) -> Steps[Answers]:
        """Until a retry has succeeded, a step gets one only at its 1st, 2nd, 4th... failure."""
        role, points, here = batch.role, list(batch.points), batch.here
        for attempt in range(_MOST_RETRIES):
            failed = [
                i
                for i, seen in enumerate(answers)
                if not seen and self._is_wanted(here, points[i])
                if (points[i] != here.x)[self.free].any()
            ]
            if not failed:
                break
            self._failures += not attempt
            is_due = not attempt and (role == "probe" or self._failures.bit_count() == 1)
            if not (is_due or self._has_recovered):
                break
            for i in failed:
                points[i] = points[i] + _RETREAT[role] * self.free * (here.x - points[i])
            again = yield from self._ask(Batch(role, [points[i] for i in failed], here))
            self._has_recovered |= any(again)
            for i, seen in zip(failed, again, strict=True):
                answers[i] = seen
        return answers
