"""What `SwarmSVC` tunes on: the rows, the folds, and the objectives made from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from optuna_swarm.data.arrays import Floats, Gamma, Indices, Split
from optuna_swarm.data.errors import OptionError, SubsampleWarning, warn
from optuna_swarm.svm.data import ClassWeight, Loss, Rows, class_weights, encode
from optuna_swarm.svm.objectives.base import MAX_WIDTHS, SVMObjective, Widths
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.folds import make_splits
from optuna_swarm.svm.objectives.held_out import HeldOutLoss
from optuna_swarm.svm.objectives.identity import Identity, fingerprint
from optuna_swarm.svm.objectives.leave_one_out import LeaveOneOut
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
from optuna_swarm.svm.objectives.refinement import (
    FoldRefinement,
    LeaveOneOutRefinement,
    Refinement,
    Verdict,
)
from optuna_swarm.svm.objectives.scorers import Scoring, scorer_fingerprint
from optuna_swarm.svm.tuning.screening import screen
from optuna_swarm.svm.tuning.training import Training

_FOLDS = 5
_FEW_ROWS = 1000  # Up to here, twice the folds cost little and steady the held-out loss.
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


def tuned_rows(strata: Indices, size: int, seed: int) -> Indices:
    """Return the rows for the search, and warn if they are not all."""
    rows = subsample(strata, size, seed)
    if len(rows) < len(strata):
        warn(
            f"Tuning on a stratified subsample of {len(rows):,} of the {len(strata):,} rows, "
            "then refitting on all of them. Set max_samples to tune on more.",
            SubsampleWarning,
        )
    return rows


class _TieBreakingCV(CVAccuracy):
    break_ties = True  # As the refitted classifier does.


@dataclass
class Criteria:
    """The rows to tune on, and the settings that give trials their values."""

    training: Training
    rows: Indices
    objective: str
    loss: Loss
    widths: str
    class_weight: ClassWeight
    scoring: Scoring
    cv: Any
    seed: int

    def __post_init__(self) -> None:
        training, rows = self.training, self.rows
        self.X, self.y = training.X[rows], training.y[rows]
        self._dependence = training.dependence.take(rows)
        weights = training.weights
        self._weights = None if weights is None else weights[rows] / weights[rows].mean()
        self._classes, self._codes = encode(self.y)
        one_hot = np.eye(len(self._classes))[self._codes]

        is_dependent = self._dependence.has_groups or self._dependence.is_ordered
        if is_dependent and self.objective == "bound":
            self.objective = "held-out"
        self.n_independent = self._dependence.effective_rows(one_hot) if is_dependent else len(rows)
        is_usual = (self.loss, self.scoring) == ("squared_hinge", "accuracy")
        # Whether the objective's own minimum is the result.
        self.is_final = self.objective == "cv" or (self.objective == "held-out" and is_usual)
        leaves_one_out = is_usual and self.objective == "bound" and self.cv is None
        self.splits = None if leaves_one_out else self._splits()

        self._screen, self.columns = None, np.arange(self.X.shape[1])
        is_wide = len(self.columns) > MAX_WIDTHS
        if self.widths == "auto" and (self.objective == "cv" or len(self.columns) == 1):
            self.widths = "shared"
        if is_wide and self.widths != "shared":
            if not training.is_as_released:
                self._screen = screen(
                    self.X,
                    one_hot,
                    self._screening_splits,
                    self._weights,
                    may_keep_all=self.widths == "auto",
                )
            if self._screen:
                self.columns = self._screen.columns
                self.X = self.X[:, self.columns]
            else:
                self.widths = "shared"

    @cached_property
    def shared(self) -> SVMObjective:
        """The objective for one width."""
        return self._objective("shared")

    @cached_property
    def per_feature(self) -> SVMObjective:
        """The objective for a width for each feature."""
        objective = self._objective("per_feature")
        names = [self.training.names[k] for k in self.columns]
        return objective.with_identity(replace(objective.identity, features=names))

    @cached_property
    def identity(self) -> Identity:
        """That of the refinement, which depends on all settings."""
        shared, folds = (
            self.shared.identity,
            [part for split in self.splits or () for part in split],
        )
        settings = [shared.settings, self.objective, scorer_fingerprint(self.scoring)]
        if self.splits is not None and self._folds.earlier:
            settings.append("balanced on all rows")
        elif self.splits is None and self._dependence.has_copies:
            settings.append("equal rows leave together")
        return Identity("Refinement", shared.data, fingerprint(*settings, *folds))

    @property
    def mean_cost(self) -> float:
        """The mean factor on C, from the rows' raw weights and their classes'."""
        return float(
            np.mean(self.training.raw_weights[self.rows] * self._class_factors[self._codes])
        )

    def refinement(self, C: float, gamma: Gamma) -> Refinement:
        """Return the objective that validates points, around the given one."""
        if self.splits is None:
            return LeaveOneOutRefinement(self._leave_one_out, C, gamma, self.identity)
        return FoldRefinement(self._folds, C, gamma, self.identity)

    def all_widths(self, gamma: Gamma) -> Gamma:
        """Return widths for all features, with 0 for those that were screened out."""
        if self._screen is None:
            return gamma
        widths = np.zeros(self.training.X.shape[1])
        widths[self.columns] = gamma
        return widths

    def fair_score(self, point: Verdict) -> float:
        """Return the point's score or, after screening, one from folds that screen for themselves.

        The kept features fit these rows, so on pure noise the former can be perfect.
        """
        score = point.score
        if self.splits is None:
            # Without a signal, leaving a row out tips the model toward the other classes, and the
            # estimate can fall to zero. No guess is worse than always naming the rarest class.
            sizes = np.bincount(self._codes, self._weights) * self._class_factors
            score = max(score, float(sizes.min() / sizes.sum()))
        if self._screen is None:
            return score
        X, scores = self.training.X[self.rows], []
        for split, columns in zip(self._screening_splits, self._screen.by_split, strict=True):
            folds = self._cross_validation("shared", X[:, columns], [split])
            scores.append(folds.evaluate(C=point.C, gamma=np.mean(point.gamma)).value)
        return float(np.nanmin([score, np.mean(scores)]))

    def _splits(self) -> list[Split]:
        cv = self.cv
        if cv is None:
            many = self.objective == "held-out" and len(self.y) <= _FEW_ROWS
            cv = max(2, min(2 * _FOLDS if many else _FOLDS, np.bincount(self._codes).max()))
        if isinstance(cv, Integral):
            return make_splits(cv, self.X, self.y, None, self.seed, self._dependence)
        return self.training.splits(self.rows, cv, self.seed, self._codes)

    @cached_property
    def _screening_splits(self) -> list[Split]:
        if self.splits is not None:
            return self.splits
        splits = self._dependence.folds(2 * _FOLDS, self._codes, self.seed)
        return [split for split in splits if np.ptp(self._codes[split[0]])]

    @cached_property
    def _class_factors(self) -> Floats:
        return class_weights(self.class_weight, self._classes, self._codes, self._weights)

    @cached_property
    def _leave_one_out(self) -> LeaveOneOut:
        rows = Rows.arrange(self.X, self._codes, self._weights, merge=False)
        return LeaveOneOut(rows, self._class_factors, self._dependence.copies)

    @cached_property
    def _folds(self) -> CVAccuracy:
        return self._cross_validation("shared", self.X, self.splits)

    def _objective(self, widths: Widths) -> SVMObjective:
        objective: SVMObjective
        options: dict[str, Any] = {
            "class_weight": self.class_weight,
            "sample_weight": self._weights,
        }
        if self.objective == "cv":
            objective = self._cross_validation(widths, self.X, self.splits)
        elif self.objective == "held-out":
            assert self.splits
            objective = HeldOutLoss(
                self.X,
                self.y,
                self.splits,
                n_independent=self.n_independent,
                widths=widths,
                **options,
            )
        else:  # Copies are merged already.
            objective = RadiusMarginBound(
                self.X, self.y, loss=self.loss, widths=widths, equal_rows="apart", **options
            )
        identity = objective.identity.extended(self._preparation)
        return objective.with_identity(replace(identity, data=self._data))

    @cached_property
    def _data(self) -> str:
        return self.training.data

    @cached_property
    def _preparation(self) -> str:
        screened = ["screened", self.columns] if self._screen else []
        is_scaled = self.training.inputs.scaler is not None
        return fingerprint(is_scaled, self.rows, *self.training.departures, *screened)

    def _cross_validation(self, widths: Widths, X: Floats, splits: Any) -> CVAccuracy:
        folds = _TieBreakingCV(
            X,
            self.y,
            cv=splits,
            scoring=self.scoring,
            loss=self.loss,
            widths=widths,
            class_weight=self.class_weight,
            sample_weight=self._weights,
        )
        return (self.training.is_as_released and folds.earlier) or folds
