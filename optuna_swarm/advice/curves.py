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

# The most runs that are kept of each kind: the latest, the latest complete, and those on the front.
_SAMPLE_SIZE = 100
# This stands for NaN and infinities, and still leaves room for sums.
_DIVERGED = 1e100


@dataclass(frozen=True, eq=False)
class Run:
    """A trial's learning curve, with a column for each objective. Lower is better."""

    number: int
    steps: Array
    values: Array
    gaps: Array
    """The steps that are left out because they had no finite value, though a later step has."""
    finals: tuple[float, ...]
    """The values that the trial returned. Empty unless it is complete."""
    is_feasible: bool
    costs: tuple[float, float]
    """The reported cost and the duration in seconds. NaN for a cost that was not reported."""

    @classmethod
    def of(cls, study: Study, trial: FrozenTrial) -> Run:
        signs = np.array([-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions])
        curve = read_curve(trial)
        steps = np.array(list(curve), dtype=float)
        values = np.reshape(list(curve.values()), (-1, len(signs))) * signs
        is_number = np.abs(values) < _DIVERGED
        is_whole = is_number.all(axis=1)
        is_gap = ~is_whole & (steps < steps[is_whole].max(initial=-1))
        is_complete = trial.state == TrialState.COMPLETE
        finals = (signs * trial.values).clip(-_DIVERGED, _DIVERGED) if is_complete else ()
        cost = read_cost(trial)
        end = trial.datetime_complete or datetime.now()
        seconds = (end - (trial.datetime_start or end)).total_seconds()
        return cls(
            number=trial.number,
            steps=steps[~is_gap],
            values=np.where(is_number, values, _DIVERGED)[~is_gap],
            gaps=steps[is_gap],
            finals=tuple(finals),
            is_feasible=not records.violation(trial),
            costs=(np.nan if cost is None else cost, seconds),
        )

    @property
    def has_diverged(self) -> bool:
        return bool(self.values[-1].max() == _DIVERGED)

    @property
    def is_rival(self) -> bool:
        """Whether a trial has to beat this run in order to be the best."""
        return bool(self.finals) and self.is_feasible and not self.has_diverged


@dataclass(frozen=True)
class Spending:
    """What some runs cost together. Each array has an entry for each of ``Run.costs``."""

    known: Array = field(default_factory=lambda: np.zeros(2))
    """The sum of the costs that are known."""
    n_unknown: Array = field(default_factory=lambda: np.zeros(2))
    """The number of runs whose cost is not known."""
    unknown_steps: Array = field(default_factory=lambda: np.zeros(2))
    """The sum of those runs' last steps."""

    def plus(self, runs: list[Run]) -> Spending:
        costs = np.reshape([run.costs for run in runs], (-1, 2))
        is_unknown = ~(costs > 0)
        return Spending(
            self.known + np.where(is_unknown, 0.0, costs).sum(axis=0),
            self.n_unknown + is_unknown.sum(axis=0),
            self.unknown_steps + np.array([run.steps[-1] for run in runs]) @ is_unknown,
        )


@dataclass(frozen=True)
class Sample:
    """What the pruner knows of a study's finished trials. Runs are in the order of the trials."""

    latest: list[Run] = field(default_factory=list)
    """The latest complete or pruned runs."""
    complete: list[Run] = field(default_factory=list)
    """The latest complete runs, and those on the front, thinned evenly if it is long."""
    n_complete: int = 0
    spent: Spending = field(default_factory=Spending)
    spent_since_complete: Spending = field(default_factory=Spending)
    """What the runs after the last complete one have cost."""


def read_sample(study: Study, own: int) -> Sample:
    """Return the sample of a study as it is now, for judging the trial numbered ``own``."""
    return _READERS.setdefault(study, _Reader()).read(study, own)


def front_of(runs: Iterable[Run]) -> list[Run]:
    """Return the rivals that no other rival dominates. With one objective that is the best."""
    return _nondominated([run for run in runs if run.is_rival])


class _Reader:
    """Keeps one study's sample up to date. It is only a cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_number = 0
        self._unfinished: set[int] = set()
        self._front: list[Run] = []
        self._latest_complete: list[Run] = []
        self._sample = Sample()

    def read(self, study: Study, own: int) -> Sample:
        with self._lock:
            trials = internals.read_trials(study, self._unfinished - {own}, self._next_number, own)
            states = TrialState.COMPLETE, TrialState.PRUNED
            runs = [Run.of(study, trial) for trial in trials if trial.state in states]
            if runs := [run for run in runs if len(run.steps)]:
                self._add(runs)
            end = max(self._next_number, own + 1, *(trial.number + 1 for trial in trials[-1:]))
            self._unfinished.update(range(self._next_number, end))
            self._unfinished -= {trial.number for trial in trials if trial.state.is_finished()}
            self._next_number = end
            return self._sample

    def _add(self, runs: list[Run]) -> None:
        before = self._sample
        new_complete = [run for run in runs if run.finals]
        last_complete = self._last_complete_number()
        self._latest_complete = _in_order([*self._latest_complete, *new_complete])[-_SAMPLE_SIZE:]
        complete = before.complete
        if new_complete:
            self._front = _nondominated(_in_order([*self._front, *front_of(new_complete)]))
            complete = _in_order({*_thinned(self._front), *self._latest_complete})

        latest = _in_order([*before.latest, *runs])
        since, uncounted = before.spent_since_complete, runs
        if self._last_complete_number() > last_complete:
            last_complete = self._last_complete_number()
            since, uncounted = Spending(), latest
        self._sample = Sample(
            latest=latest[-_SAMPLE_SIZE:],
            complete=complete,
            n_complete=before.n_complete + len(new_complete),
            spent=before.spent.plus(runs),
            spent_since_complete=since.plus([r for r in uncounted if r.number > last_complete]),
        )

    def _last_complete_number(self) -> int:
        return self._latest_complete[-1].number if self._latest_complete else -1


# A reader belongs to a study and not to a pruner, since ``should_prune`` may have no pruner to keep
# it in. The key is the object: SQLite gives the id of a deleted study to the next one.
_READERS: weakref.WeakKeyDictionary[Study, _Reader] = weakref.WeakKeyDictionary()


def _in_order(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: run.number)


def _nondominated(runs: list[Run]) -> list[Run]:
    if not runs:
        return []
    return list(itertools.compress(runs, moocore.is_nondominated([run.finals for run in runs])))


def _thinned(front: list[Run]) -> list[Run]:
    """Return runs that are evenly spaced along a front. A thinner front is easier to reach."""
    along = sorted(front, key=lambda run: run.finals)
    places = np.linspace(0, len(along) - 1, min(len(along), _SAMPLE_SIZE))
    return [along[place] for place in places.round().astype(int)]
