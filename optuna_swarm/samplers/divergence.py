"""Tells values that stand for a crash, or that have blown up, from those that are only bad."""

from __future__ import annotations

import bisect
import math
from collections import Counter

_FAR = 32  # times the distance from the best value to a typical one
_FIRST = 12  # trials, which are spread over the space while later ones crowd round the best
_REPEATS = 3  # of the worst value, if it stands apart, after which it is taken for a sentinel


class Ceiling:
    """Finds the value of one minimised objective above which a trial counts as diverged."""

    def __init__(self) -> None:
        self.value = math.inf
        self._all: list[float] = []
        self._counts: Counter[float] = Counter()
        self._distinct: list[float] = []
        self._first: dict[float, int] = {}  # the first trial with each of the first values

    def learn(self, number: int, value: float, *, is_typical: bool) -> bool:
        """Take in a value. Tell whether an earlier one has changed sides.

        The steps of a local search are not typical: they say nothing of how values are spread.
        """
        below = bisect.bisect(self._all, self.value)
        if is_typical:
            if value not in self._counts:
                bisect.insort(self._distinct, value)
            self._counts[value] += 1
            self._first[value] = min(self._first.get(value, number), number)
            if len(self._first) > _FIRST:
                del self._first[max(self._first, key=self._first.__getitem__)]
            self.value = self._find()
        has_changed = bisect.bisect(self._all, self.value) != below
        bisect.insort(self._all, value)
        return has_changed

    def _find(self) -> float:
        values, first = self._distinct, sorted(self._first)
        if len(values) < 3:
            return math.inf
        best, typical = values[0], max(first[len(first) // 2], values[len(values) // 2])
        # A power of two moves seldom, and each move past a value makes a sampler read all again.
        reach = _FAR * (typical - best)
        ceiling = best + 2.0 ** math.ceil(math.log2(reach)) if reach < 1e307 else math.inf
        if self._counts[values[-1]] >= _REPEATS and values[-1] - values[-2] > values[-2] - best:
            return min(ceiling, values[-1] / 2 + values[-2] / 2)
        return ceiling
