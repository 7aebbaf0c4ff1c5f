"""Tells how many workers a study has, from its finished trials alone.

A trial's note says how many earlier ones were unfinished when it was placed. Those of them that
have finished since ran beside it. The others may be dead, and so they count for nothing.
"""

from __future__ import annotations

import bisect

_GENERATIONS = 3  # trials that ran one after another; the newest has seen few others finish yet


class WorkerCount:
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
