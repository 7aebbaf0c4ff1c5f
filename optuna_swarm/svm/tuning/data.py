"""What a search tunes on: a sample of the training rows, the columns to keep, and the folds."""

from __future__ import annotations

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from optuna_swarm.data.arrays import Gamma, Indices, Split
from optuna_swarm.data.errors import OptionError, SubsampleWarning, warn
from optuna_swarm.svm.checks import ClassWeight, class_weights, encode_classes
from optuna_swarm.svm.objectives.base import MAX_WIDTHS
from optuna_swarm.svm.objectives.cross_validation import make_splits
from optuna_swarm.svm.objectives.identity import Scoring
from optuna_swarm.svm.rows import one_hot
from optuna_swarm.svm.tuning.screening import Screening, screen
from optuna_swarm.svm.tuning.training import TrainingData

_FOLDS = 5
# Screening compares a dozen numbers of features, and more folds steady that choice.
_SCREENING_FOLDS = 10
# A subsample keeps this many rows of a rare class, so that the class can still be validated.
_FEWEST_OF_A_CLASS = 10
# A numeric target is cut into strata of this many sampled rows each.
_ROWS_IN_A_STRATUM = 200


class TuningData:
    """The rows and columns on which trials are evaluated.

    Attributes
    ----------
    training : TrainingData
        All rows, on which the model is fitted in the end.
    all_Y, all_costs
        For all rows: the targets, with a column for each class, and the factors on C that come from
        the rows' and the classes' weights. Those have a mean of 1 on the tuned rows.
    rows, columns
        The tuned rows and the kept columns, as positions in ``training.X``.
    X, y, Y, costs, dependence
        Of the tuned rows. X has only the kept columns.
    codes
        Each tuned row's class as a number, or None for a numeric target.
    is_per_feature : bool
        Whether each feature may get a width of its own.
    """

    def __init__(
        self,
        training: TrainingData,
        *,
        is_classification: bool,
        max_samples: int,
        widths: str,
        cv: Any,
        scoring: Scoring | None,
        seed: int,
        class_weight: ClassWeight = None,
    ) -> None:
        self.training = training
        self.widths = widths
        self.cv = cv
        self.scoring = scoring
        self.seed = seed
        self.class_weight = class_weight

        if is_classification:
            classes, strata = encode_classes(training.y)
            self.all_Y = one_hot(strata, len(classes))
            factors = class_weights(class_weight, classes, strata, training.weights)[strata]
        else:
            strata = _strata_of_numbers(training.y, max_samples)
            self.all_Y = training.y[:, None]
            factors = np.ones(len(strata))
        self.rows = rows = _tuned_rows(strata, max_samples, seed)
        self.codes = strata[rows] if is_classification else None
        self.class_factors = factors[rows]
        self.mean_cost = float(np.mean(training.weights[rows] * self.class_factors))
        self.all_costs = training.weights * factors / self.mean_cost
        self.X = training.X[rows]
        self.y = training.y[rows]
        self.Y = self.all_Y[rows]
        self.costs = self.all_costs[rows]
        self.dependence = training.dependence.take(rows)
        # Refuse an unknown scorer, or a single group or time, before any study begins.
        get_scorer(scoring)
        if self.dependence.has_groups_or_times and not self.dependence.units.any():
            raise self.dependence.too_few_units()

        self.screening: Screening | None = None
        self.columns = np.arange(self.X.shape[1])
        if len(self.columns) > MAX_WIDTHS and widths != "shared":
            may_keep_all = widths == "auto"
            self.screening = screen(
                self.X, self.Y, self.costs, self._screening_splits(), may_keep_all
            )
        if self.screening:
            self.columns = self.screening.columns
            self.X = self.X[:, self.columns]
        fewest = 1 if widths == "per_feature" else 2
        self.is_per_feature = widths != "shared" and fewest <= len(self.columns) <= MAX_WIDTHS

    @property
    def names(self) -> list[str]:
        """For each kept column, the name under which its relevance is reported."""
        names = self.training.preprocessor.reported_names
        return [names[k] or "(trend)" for k in self.columns]

    @cached_property
    def splits(self) -> list[Split]:
        """The user's folds or else five, as positions among the tuned rows."""
        if not (self.cv is None or isinstance(self.cv, Integral)):
            return self.training.users_splits(self.rows, self.cv, self.seed, self.codes)
        n_folds = _FOLDS if self.cv is None else int(self.cv)
        if self.codes is None:
            return self.dependence.folds(n_folds, None, self.seed)
        if self.cv is None:
            n_folds = max(2, min(n_folds, np.bincount(self.codes).max()))
        return make_splits(n_folds, self.X, self.y, None, self.seed, self.dependence)

    def all_widths(self, gamma: Gamma) -> Gamma:
        """Return widths for all features, with 0 for those that were screened out."""
        if self.screening is None:
            return gamma
        widths = np.zeros(self.training.X.shape[1])
        widths[self.columns] = gamma
        return widths

    def _screening_splits(self) -> list[Split]:
        if self.cv is not None:
            return self.splits
        if self.codes is None:
            return self.dependence.folds(_FOLDS, None, self.seed)
        splits = self.dependence.folds(_SCREENING_FOLDS, self.codes, self.seed)
        return [(train, test) for train, test in splits if np.ptp(self.codes[train])]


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
    rank_in_class = np.empty(len(codes))
    by_class = order[np.argsort(codes[order], kind="stable")]
    rank_in_class[by_class] = np.concatenate([np.arange(count) for count in counts])
    is_guaranteed = rank_in_class < min(_FEWEST_OF_A_CLASS, size // len(counts))
    priority = np.where(is_guaranteed, 0.0, (rank_in_class + 0.5) / counts[codes])
    return np.sort(np.argsort(priority, kind="stable")[:size])


def _tuned_rows(strata: Indices, size: int, seed: int) -> Indices:
    """Return the rows for the search, and warn if they are not all."""
    rows = subsample(strata, size, seed)
    if len(rows) < len(strata):
        warn(
            f"Tuning on a stratified subsample of {len(rows):,} of the {len(strata):,} rows, "
            "then refitting on all of them. Set max_samples to tune on more.",
            SubsampleWarning,
        )
    return rows


def _strata_of_numbers(y: Any, max_samples: int) -> Indices:
    """Cut the sorted targets into equal runs, and return the number of each row's run."""
    n_strata = max(1, min(max_samples, len(y)) // _ROWS_IN_A_STRATUM)
    return np.argsort(np.argsort(y, kind="stable")) * n_strata // len(y)
