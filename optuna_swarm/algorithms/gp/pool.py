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
"""The most trials that a model step is fitted to."""

_BEST, _FAILURES, _EARLIEST = 128, 60, 30
# This many failures in a row are an outage. Even if 40% of the trials crash, 1 run in 100 is.
_OUTAGE = 6
# Of a longer run of failures, only this many are modelled.
_LONGEST_RUN = 20
# Trials out of range count up to this far from the cube's middle. Beyond, parabolas decide all.
_FARTHEST = 2.5
# A trial that stands in for a proposal misses it by at most this share of a range.
_ROUNDED = 0.1
# The largest miss so far is less than half a step of the rounding, so it is widened by this factor.
_MARGIN = 1.4


class TrialPool:
    def __init__(self) -> None:
        self.latest: list[Observation] = []
        """The last informative trials, oldest first."""
        self.earliest: list[Observation] = []
        """The first informative trials, which lie all over the space."""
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

    def tell(self, trial: Observation) -> None:
        if trial.note.gp_hyperparameters and trial.number > self._fit[0]:
            self._fit = trial.number, trial.note.gp_hyperparameters
        if trial.informative:
            self._best.add(trial)
            _append(self.latest, trial, MODELLED)
            bisect.insort(self.earliest, trial, key=number_of)
            del self.earliest[_EARLIEST:]
        elif trial.status is not Status.OUT_OF_RANGE:
            if trial.active.any():
                _append(self._failed, trial, _FAILURES)
        elif np.abs(trial.at_its_place.x - 0.5).max() <= _FARTHEST:
            _append(self._outside, trial, MODELLED)

    def sample(self, good: Iterable[Observation] = ()) -> list[Observation]:
        """Return the trials to model: ``good``, and then as many of the latest as fit."""
        others = sorted([*self.latest, *self.failures()], key=number_of)
        return list(dict.fromkeys([*good, *others[::-1], *self._outside[::-1]]))[:MODELLED]

    def failures(self) -> list[Observation]:
        """Return the failures that may be due to where they were.

        A long run of them is an outage instead, if the next two trials worked.
        """

        def place(trial: Observation) -> int:
            return bisect.bisect(self.latest, trial.number, key=number_of)

        runs = {at: list(run) for at, run in itertools.groupby(self._failed, place)}
        return [
            trial
            for at, run in runs.items()
            if len(run) < _OUTAGE or at == len(self.latest) or at + 1 in runs
            for trial in run[-_LONGEST_RUN:]
        ]

    def resolution(self) -> Array | None:
        """Return how near two points can be told apart, if the user runs others than proposed.

        A lab rounds each proposal to what it can set, fails the trial, and adds the one it ran.
        """
        added = list(itertools.takewhile(lambda trial: trial.note.is_external, self.latest[::-1]))
        asked = {trial.number: trial for trial in self._failed if not trial.note.is_external}
        asked = {n: trial for n, trial in asked.items() if added and n > added[-1].number - 2}
        if len(added) < 2 or len(asked) < 2:
            return None
        misses = np.abs(positions(added)[:, None] - positions(list(asked.values())))
        misses *= np.array([trial.active for trial in added])[:, None]
        nearest = misses[np.arange(len(added)), misses.max(axis=2).argmin(axis=1)]
        nearest = nearest[nearest.max(axis=1) <= _ROUNDED]
        return _MARGIN * nearest.max(axis=0) + 1e-9 if 2 * len(nearest) > len(added) else None


def _append(trials: list[Observation], trial: Observation, most: int) -> None:
    bisect.insort(trials, trial, key=number_of)
    del trials[:-most]
