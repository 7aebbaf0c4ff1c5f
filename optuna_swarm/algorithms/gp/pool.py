"""Which of a study's trials a search models and starts from. Local searches' steps are left out.

Its lists are bounded, which keeps the cost per trial flat, and failures have one of their own, so
that no outage pushes out what is known.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Elite, Observation, Status, number_of, positions

MODELLED = 150
_BEST = 128
_FAILURES = 60
_OUTAGE = 6  # failures in a row; by chance, 1 run in 100 is as long when 40% of the trials crash
_LONGEST_RUN = 20  # failures in a row that are modelled
_FARTHEST = 2.5  # from the cube's middle; further out, the model's parabolas would decide all
_ROUNDED = 0.1  # of a range: the most by which a trial that stands in for a proposal misses it
_MARGIN = 1.4  # on the largest miss so far, which is less than half a step of the rounding


class TrialPool:
    def __init__(self) -> None:
        self.latest: list[Observation] = []
        """The last informative trials, oldest first."""
        self._best = Elite(_BEST)
        self._failed: list[Observation] = []
        self._outside: list[Observation] = []
        self._fit: tuple[int, Sequence[float]] = (-1, ())

    @property
    def best(self) -> list[Observation]:
        """The best informative trials, best first."""
        return self._best.members

    @property
    def last_fit(self) -> tuple[int, Sequence[float]]:
        """The newest trial for which the surrogate was fitted, and its hyperparameters."""
        return self._fit

    def tell(self, seen: Observation) -> None:
        if seen.note.gp_hyperparameters and seen.number > self._fit[0]:
            self._fit = seen.number, seen.note.gp_hyperparameters
        if seen.informative:
            self._best.add(seen)
            _append(self.latest, seen, MODELLED)
        elif seen.status is not Status.OUT_OF_RANGE:
            if seen.active.any():
                _append(self._failed, seen, _FAILURES)
        elif np.abs(seen.at_its_place.x - 0.5).max() <= _FARTHEST:
            _append(self._outside, seen, MODELLED)

    def sample(self, good: Iterable[Observation] = ()) -> list[Observation]:
        """Return the trials to model: ``good``, and then as many of the latest as fit."""
        others = sorted([*self.latest, *self.failures()], key=number_of)
        return list(dict.fromkeys([*good, *others[::-1], *self._outside[::-1]]))[:MODELLED]

    def failures(self) -> list[Observation]:
        """Return the failures that may be due to where they were.

        A long run of them is an outage instead, if the next two trials worked.
        """

        def place(seen: Observation) -> int:
            return bisect.bisect(self.latest, seen.number, key=number_of)

        runs = {at: list(run) for at, run in itertools.groupby(self._failed, place)}
        return [
            seen
            for at, run in runs.items()
            if len(run) < _OUTAGE or at == len(self.latest) or at + 1 in runs
            for seen in run[-_LONGEST_RUN:]
        ]

    def resolution(self) -> Array | None:
        """Return how near two points can be told apart, if the user runs others than proposed.

        A lab rounds each proposal to what it can set, fails the trial, and adds the one it ran.
        """
        added = list(itertools.takewhile(lambda seen: seen.note.is_external, self.latest[::-1]))
        asked = {seen.number: seen for seen in self._failed if not seen.note.is_external}
        asked = {n: seen for n, seen in asked.items() if added and n > added[-1].number - 2}
        if len(added) < 2 or len(asked) < 2:
            return None
        misses = np.abs(positions(added)[:, None] - positions(list(asked.values())))
        misses *= np.array([seen.active for seen in added])[:, None]
        nearest = misses[np.arange(len(added)), misses.max(axis=2).argmin(axis=1)]
        nearest = nearest[nearest.max(axis=1) <= _ROUNDED]
        return _MARGIN * nearest.max(axis=0) + 1e-9 if 2 * len(nearest) > len(added) else None


def _append(trials: list[Observation], seen: Observation, most: int) -> None:
    bisect.insort(trials, seen, key=number_of)
    del trials[:-most]
