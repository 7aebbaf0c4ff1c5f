"""Measures what each source of trials has gained.

A *record* is a trial that was better than all trials before it. Its gain is the fall in the value.
After an infeasible record, it is the share of the violation that was removed, times the change in
the value, which puts it in the units of later gains.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict

from optuna_swarm.algorithms.base import Observation, number_of
from optuna_swarm.algorithms.notes import Source

# Older records are not counted, which keeps the cost per trial flat.
_MOST_RECORDS = 200
# The long run reaches back to the middle of the study, and at least over this many records.
_LEAST_RECORDS = 8
# A source counts as having had this many more trials, so that one lucky trial decides little.
_PRIOR_TRIALS = 10
# It is also credited with this share of a typical gain, so that an untried source is tried.
_PRIOR_SUCCESSES = 0.3
# In the long run gains count by this power, between their sizes and their number. By size alone,
# the first few trials would outweigh all others.
_POWER = 0.5


class Gains:
    def __init__(self) -> None:
        self.records: list[Observation] = []
        """The records, oldest first."""
        self._trials: dict[Source | None, list[int]] = defaultdict(list)
        self._gains: dict[Source | None, list[tuple[int, float]]] | None = None  # only a cache
        self._oldest = 0  # the trial from which on there are enough records for the long run
        self._results: set[tuple[float, float]] = set()

    @property
    def is_level(self) -> bool:
        """Whether all trials have had one and the same result."""
        return len(self._results) == 1

    def tell(self, trial: Observation) -> None:
        if not trial.informative:
            return
        if len(self._results) < 2:
            self._results.add((trial.violation, trial.value if not trial.violation else 0.0))
        bisect.insort(self._trials[trial.note.source], trial.number)
        records = self.records
        place = bisect.bisect(records, trial.number, key=number_of)
        if trial.usable and (place == 0 or trial.rank < records[place - 1].rank):
            better = [later for later in records[place:] if later.rank < trial.rank]
            records[place:] = [trial, *better]
            self._gains = None

    def trials(self, source: Source, start: int = 0) -> int:
        """Count a source's informative trials from the number ``start`` on."""
        numbers = self._trials[source]
        return len(numbers) - bisect.bisect_left(numbers, start)

    def since(self, source: Source | None, start: int, power: float = 1.0) -> float:
        """Return what a source has gained from the trial ``start`` on."""
        gains = self._by_source().get(source, [])
        return sum(gain**power for _, gain in gains[bisect.bisect_left(gains, (start,)) :])

    def long_run_rate(self, source: Source, now: int) -> float:
        """Return what a source has gained for each of its trials, in the long run."""
        gains = self._by_source()
        start = min(now // 2, self._oldest)
        others = [s for s in gains if s is not Source.SEARCH]
        count = sum(self.since(s, start, 0) for s in others)
        typical = sum(self.since(s, start, _POWER) for s in others) / max(count, 1)
        gain = self.since(source, start, _POWER) + _PRIOR_SUCCESSES * typical
        return gain / (self.trials(source, start) + _PRIOR_TRIALS)

    def _by_source(self) -> dict[Source | None, list[tuple[int, float]]]:
        if self._gains is None:
            self._gains = defaultdict(list)
            numbers = []
            for before, after in itertools.pairwise(self.records[-_MOST_RECORDS:]):
                self._gains[after.note.source].append((after.number, _gain(before, after)))
                if not after.note.claim:
                    numbers.append(after.number)
            self._oldest = min(numbers[-_LEAST_RECORDS:], default=0)
        return self._gains


def _gain(before: Observation, after: Observation) -> float:
    fall = min(before.value - after.value, 1e300)
    if before.violation == 0:
        return fall
    return (1 - after.violation / before.violation) * abs(fall)
