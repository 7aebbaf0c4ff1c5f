"""What `SwarmSVC` tunes on: the rows, the folds, and the objectives made from them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.svm import stored
from optuna_swarm.svm.cross_validation import CVAccuracy
from optuna_swarm.svm.data import ClassWeight, Loss
from optuna_swarm.svm.folds import Split, make_splits
from optuna_swarm.svm.kernel import Floats, Gamma, Indices
from optuna_swarm.svm.leave_one_out import LeaveOneOut
from optuna_swarm.svm.objective import SVMObjective, Widths
from optuna_swarm.svm.radius_margin import RadiusMarginBound
from optuna_swarm.svm.refinement import Verdict
from optuna_swarm.svm.scorers import Scoring, scorer_fingerprint

_FOLDS = 5
_FEWEST_OF_A_CLASS = 10


def subsample(codes: Indices, size: int, seed: int) -> Indices:
    """Return at most ``size`` rows, in order, with the classes in proportion.

    A class keeps ten rows if it has them and ``size`` leaves room.
    """
    if len(codes) <= size:
        return np.arange(len(codes))
    counts = np.bincount(codes)
    if size < len(counts):
        raise ValueError(f"max_samples={size} is less than the number of classes, {len(counts)}.")
    order = np.random.default_rng(seed).permutation(len(codes))
    ranks = np.empty(len(codes))
    ranks[order[np.argsort(codes[order], kind="stable")]] = np.concatenate(
        [np.arange(count) for count in counts]
    )
    is_kept = ranks < min(_FEWEST_OF_A_CLASS, size // len(counts))
    urgency = np.where(is_kept, 0.0, (ranks + 0.5) / counts[codes])
    return np.sort(np.argsort(urgency, kind="stable")[:size])


def splits_within(
    rows: Indices, cv: Any, X: Floats, y: NDArray[Any], groups: Any, seed: int
) -> list[Split]:
    """Return folds of the given rows. A splitter sees all rows, since it may know their indices."""
    if cv is None:
        cv = max(2, min(_FOLDS, np.unique(y[rows], return_counts=True)[1].max()))
    if isinstance(cv, Integral):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them as cv, such as GroupKFold().")
        return make_splits(cv, X[rows], y[rows], None, seed)
    place = np.full(len(y), -1)
    place[rows] = np.arange(len(rows))
    moved = ((place[train], place[test]) for train, test in make_splits(cv, X, y, groups, seed))
    kept = ((train[train >= 0], test[test >= 0]) for train, test in moved)
    return [(train, test) for train, test in kept if len(train) and len(test)]


@dataclass
class Problem:
    """The scaled rows to tune on, and the settings that give trials their values."""

    X: Floats
    y: NDArray[Any]
    names: list[str]
    objective: str
    loss: Loss
    class_weight: ClassWeight
    scoring: Scoring
    splits: list[Split] | None  # None stands for leaving one out.
    data: str  # A fingerprint of all rows as given, which no machine's rounding changes.
    preparation: str  # A fingerprint of their scaling and subsampling.
    validator: LeaveOneOut | CVAccuracy = field(init=False)  # What judges the bound's optima.

    def __post_init__(self) -> None:
        if self.splits is None:
            self.validator = LeaveOneOut(self.shared._rows, self.shared._weights)
        else:
            self.validator = self._cross_validation("shared")

    @cached_property
    def shared(self) -> SVMObjective:
        """The objective for one width."""
        return self._objective("shared")

    @cached_property
    def per_feature(self) -> SVMObjective:
        """The objective for a width for each feature."""
        objective = self._objective("per_feature")
        objective._record["features"] = self.names
        return objective

    @cached_property
    def record(self) -> stored.Record:
        """Fingerprints of the data, and of the settings of the objective and the validator."""
        folds = [part for split in self.splits or () for part in split]
        settings = self.shared._record["settings"], self.objective, scorer_fingerprint(self.scoring)
        return {"data": self.data, "settings": stored.fingerprint(*settings, *folds)}

    def judge(self, C: float, gamma: Gamma) -> Verdict:
        """Return what the validator makes of a point."""
        if isinstance(self.validator, LeaveOneOut):
            estimate = self.validator.evaluate(C, gamma)
            deviation = np.sqrt(max(estimate.accuracy * (1 - estimate.accuracy), 0) / len(self.X))
            return Verdict(C, gamma, estimate.accuracy, estimate.loss, doubt=deviation / 2)
        return Verdict(C, gamma, self.validator.evaluate(C=C, gamma=gamma).value)

    def _objective(self, widths: Widths) -> SVMObjective:
        objective: SVMObjective
        if self.objective == "cv":
            objective = self._cross_validation(widths)
        else:
            objective = RadiusMarginBound(
                self.X, self.y, loss=self.loss, widths=widths, class_weight=self.class_weight
            )
        objective._record["data"] = self.data
        objective._add_settings(self.preparation)
        return objective

    def _cross_validation(self, widths: Widths) -> CVAccuracy:
        objective = CVAccuracy(
            self.X,
            self.y,
            cv=self.splits,
            scoring=self.scoring,
            loss=self.loss,
            widths=widths,
            class_weight=self.class_weight,
        )
        objective._break_ties = True  # As the refitted classifier does.
        return objective
