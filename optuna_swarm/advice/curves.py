"""The learning curves that the pruner compares a trial with: a sample of bounded size.

Each finished trial is read once. Only the best and the latest curves are kept, with the totals of
what all trials have cost, so a decision takes no longer in a long study than in a short one.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

import moocore
import numpy as np
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Array
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.reports.cost import read_cost
from optuna_swarm.samplers.reports.steps import read_curve

REPORTED_COST = 0
SECONDS = 1
"""The positions of the two measures of cost in `LearningCurve.costs` and in `Spending`."""

# The most curves that are kept of each kind: the latest, the latest complete, and the front's.
_SAMPLE_SIZE = 100
# This stands for NaN and infinities, and still leaves room for sums.
_DIVERGED = 1e100


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """What one trial has reported, returned and cost."""

    number: int
    steps: Array
    values: Array
    """The minimised values, with a row for each step and a column for each objective."""
    gaps: Array
    """The steps that are left out because they had no finite value, though a later step has."""
    returned: tuple[float, ...]
    """The minimised values that the trial returned. Empty unless it is complete."""
    is_feasible: bool
    costs: tuple[float, float]
    """The reported cost and the duration in seconds. NaN for a cost that was not reported."""

    @classmethod
    def of(cls, study: Study, trial: FrozenTrial) -> LearningCurve:
        signs = np.array([-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions])
        reports = read_curve(trial)
        steps = np.array(list(reports), dtype=float)
        values = np.reshape(list(reports.values()), (-1, len(signs))) * signs
        is_finite = np.abs(values) < _DIVERGED
        is_usable_step = is_finite.all(axis=1)
        is_gap = ~is_usable_step & (steps < steps[is_usable_step].max(initial=-1))
        is_complete = trial.state == TrialState.COMPLETE
        returned = (signs * trial.values).clip(-_DIVERGED, _DIVERGED) if is_complete else ()
        cost = read_cost(trial)
        end = trial.datetime_complete or datetime.now()
        seconds = (end - (trial.datetime_start or end)).total_seconds()
        return cls(
            number=trial.number,
            steps=steps[~is_gap],
            values=np.where(is_finite, values, _DIVERGED)[~is_gap],
            gaps=steps[is_gap],
            returned=tuple(returned),
            is_feasible=not records.violation(trial),
            costs=(np.nan if cost is None else cost, seconds),
        )

    @property
    def is_complete(self) -> bool:
        return bool(self.returned)

    @property
    def has_diverged(self) -> bool:
        return bool(self.values[-1].max() == _DIVERGED)


@dataclass(frozen=True)
class Spending:
    """What some trials cost together. Each array has an entry for each measure of cost."""

    known: Array = field(default_factory=lambda: np.zeros(2))
    """The sum of the costs that are known."""
    n_unknown: Array = field(default_factory=lambda: np.zeros(2))
    """The number of trials whose cost is not known."""
    unknown_steps: Array = field(default_factory=lambda: np.zeros(2))
    """The sum of those trials' last steps."""

    def plus(self, curves: list[LearningCurve]) -> Spending:
        costs = np.reshape([curve.costs for curve in curves], (-1, 2))
        is_unknown = ~(costs > 0)
        return Spending(
            self.known + np.where(is_unknown, 0.0, costs).sum(axis=0),
            self.n_unknown + is_unknown.sum(axis=0),
            self.unknown_steps + np.array([curve.steps[-1] for curve in curves]) @ is_unknown,
        )


@dataclass(frozen=True)
class CurveSample:
    """What the pruner knows of a study's finished trials. Curves are in the trials' order."""

    latest: list[LearningCurve] = field(default_factory=list)
    """The latest complete or pruned curves."""
    complete: list[LearningCurve] = field(default_factory=list)
    """The latest complete curves, and those on the front, thinned evenly if it is long."""
    n_complete: int = 0
    """The number of complete curves in the whole study."""
    spent: Spending = field(default_factory=Spending)
    """What all trials have cost."""
    spent_since_complete: Spending = field(default_factory=Spending)
    """What the trials after the last complete one have cost."""


def read_sample(study: Study, running_number: int) -> CurveSample:
    """Return the sample of a study as it is now, for judging the running trial of that number."""
    return _CACHES.setdefault(study, _SampleCache()).read(study, running_number)


def front_of(curves: Iterable[LearningCurve]) -> list[LearningCurve]:
    """Return the feasible curves that no other dominates. With one objective that is the best."""
    usable = [
        curve
        for curve in curves
        if curve.is_complete and curve.is_feasible and not curve.has_diverged
    ]
    if not usable:
        return []
    is_on_front = moocore.is_nondominated([curve.returned for curve in usable])
    return list(itertools.compress(usable, is_on_front))


class _SampleCache:
    """Keeps one study's sample up to date, by reading only the trials that are new to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_number = 0
        self._unfinished: set[int] = set()
        self._front: list[LearningCurve] = []
        self._latest_complete: list[LearningCurve] = []
        self._sample = CurveSample()

    def read(self, study: Study, running_number: int) -> CurveSample:
        with self._lock:
            others = self._unfinished - {running_number}
            trials = internals.read_trials(study, others, self._next_number, running_number)
            curves = [
                LearningCurve.of(study, trial)
                for trial in trials
                if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
            ]
            if curves := [curve for curve in curves if len(curve.steps)]:
                self._add(curves)
            last_read = trials[-1].number if trials else -1
            next_number = max(self._next_number, running_number + 1, last_read + 1)
            self._unfinished.update(range(self._next_number, next_number))
            self._unfinished -= {trial.number for trial in trials if trial.state.is_finished()}
            self._next_number = next_number
            return self._sample

    def _add(self, curves: list[LearningCurve]) -> None:
        before = self._sample
        last_complete_before = self._last_complete_number()
        new_complete = [curve for curve in curves if curve.is_complete]
        complete = before.complete
        if new_complete:
            latest_complete = _by_number([*self._latest_complete, *new_complete])
            self._latest_complete = latest_complete[-_SAMPLE_SIZE:]
            self._front = front_of(_by_number([*self._front, *new_complete]))
            complete = _by_number({*_thinned(self._front), *self._latest_complete})

        latest = _by_number([*before.latest, *curves])
        last_complete = self._last_complete_number()
        if last_complete > last_complete_before:  # The count starts again.
            spent_since_complete = Spending().plus(_after(latest, last_complete))
        else:
            spent_since_complete = before.spent_since_complete.plus(_after(curves, last_complete))
        self._sample = CurveSample(
            latest=latest[-_SAMPLE_SIZE:],
            complete=complete,
            n_complete=before.n_complete + len(new_complete),
            spent=before.spent.plus(curves),
            spent_since_complete=spent_since_complete,
        )

    def _last_complete_number(self) -> int:
        return self._latest_complete[-1].number if self._latest_complete else -1


# A cache belongs to a study and not to a pruner, since ``should_prune`` may have no pruner to keep
# it in. The key is the object: SQLite gives the id of a deleted study to the next one.
_CACHES: weakref.WeakKeyDictionary[Study, _SampleCache] = weakref.WeakKeyDictionary()


def _by_number(curves: Iterable[LearningCurve]) -> list[LearningCurve]:
    return sorted(curves, key=lambda curve: curve.number)


def _after(curves: list[LearningCurve], number: int) -> list[LearningCurve]:
    return [curve for curve in curves if curve.number > number]


def _thinned(front: list[LearningCurve]) -> list[LearningCurve]:
    """Return curves that are evenly spaced along a front.

    A trial reaches a thinned front more easily, so thinning errs on the side of not pruning.
    """
    ordered = sorted(front, key=lambda curve: curve.returned)
    positions = np.linspace(0, len(ordered) - 1, min(len(ordered), _SAMPLE_SIZE))
    return [ordered[position] for position in positions.round().astype(int)]
