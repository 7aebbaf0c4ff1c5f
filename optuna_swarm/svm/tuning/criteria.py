"""What `SwarmSVC` tunes on: the rows, the folds, and the objectives made from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.svm.arrays import Floats, Gamma, Indices, Split
from optuna_swarm.svm.data import ClassWeight, Loss, Rows, class_weights, encode
from optuna_swarm.svm.errors import OptionError
from optuna_swarm.svm.objectives.base import SVMObjective, Widths
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.folds import make_splits
from optuna_swarm.svm.objectives.identity import Identity, fingerprint
from optuna_swarm.svm.objectives.leave_one_out import LeaveOneOut
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
from optuna_swarm.svm.objectives.refinement import (
    FoldRefinement,
    LeaveOneOutRefinement,
    Refinement,
)
from optuna_swarm.svm.objectives.scorers import Scoring, scorer_fingerprint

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
        raise OptionError(
            "max_samples", size, f"is less than the number of classes, {len(counts)}."
        )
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


class _TieBreakingCV(CVAccuracy):
    break_ties = True  # As the refitted classifier does.


@dataclass
class Criteria:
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

    @cached_property
    def shared(self) -> SVMObjective:
        """The objective for one width."""
        return self._objective("shared")

    @cached_property
    def per_feature(self) -> SVMObjective:
        """The objective for a width for each feature."""
        objective = self._objective("per_feature")
        return objective.with_identity(replace(objective.identity, features=self.names))

    @cached_property
    def identity(self) -> Identity:
        """That of the refinement, which depends on all settings."""
        folds = [part for split in self.splits or () for part in split]
        settings = self.shared.identity.settings, self.objective, scorer_fingerprint(self.scoring)
        return Identity("Refinement", self.data, fingerprint(*settings, *folds))

    def __post_init__(self) -> None:
        self._refinement: Callable[[float, Gamma, Identity], Refinement]
        if self.splits is None:
            classes, codes = encode(self.y)
            weights = class_weights(self.class_weight, classes, codes)
            estimate = LeaveOneOut(Rows.arrange(self.X, codes, merge=True), weights)
            self._refinement = partial(LeaveOneOutRefinement, estimate)
        else:
            self._refinement = partial(FoldRefinement, self._cross_validation("shared"))

    def refinement(self, C: float, gamma: Gamma) -> Refinement:
        """Return the objective that validates points, around the given one."""
        return self._refinement(C, gamma, self.identity)

    def _objective(self, widths: Widths) -> SVMObjective:
        objective: SVMObjective
        if self.objective == "cv":
            objective = self._cross_validation(widths)
        else:
            objective = RadiusMarginBound(
                self.X, self.y, loss=self.loss, widths=widths, class_weight=self.class_weight
            )
        identity = objective.identity.extended(self.preparation)
        return objective.with_identity(replace(identity, data=self.data))

    def _cross_validation(self, widths: Widths) -> CVAccuracy:
        return _TieBreakingCV(
            self.X,
            self.y,
            cv=self.splits,
            scoring=self.scoring,
            loss=self.loss,
            widths=widths,
            class_weight=self.class_weight,
        )
