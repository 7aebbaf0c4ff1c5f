"""An SVM's cross-validated score as an Optuna objective."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.trial import BaseTrial
from sklearn.metrics import check_scoring

from optuna_swarm.data.arrays import Floats, Gamma, Indices, Split
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm.data import (
    MAX_MATRIX_ROWS,
    ClassWeight,
    Loss,
    check_choice,
    check_gamma,
    check_positive,
)
from optuna_swarm.svm.models.classifier import KernelSVC, class_scores
from optuna_swarm.svm.objectives.base import Range, SVMObjective, Widths, in_users_study
from optuna_swarm.svm.objectives.folds import Fold, make_splits, solve_folds
from optuna_swarm.svm.objectives.scorers import (
    Scoring,
    scorer_fingerprint,
    scorer_name,
    takes_weights,
)


@dataclass(frozen=True)
class CVResult:
    """The score at one point.

    Attributes
    ----------
    value : float
        The mean over the folds.
    scores : array of shape (n_folds,)
    """

    value: float
    scores: Floats


class LazilyCalibratedSVC(KernelSVC):
    """A fold's model, which pays for probabilities only if the scorer asks for them."""

    training_rows: Callable[[], tuple[Floats, NDArray[Any], Floats]]

    def predict_proba(self, X: Any) -> Floats:
        rows = self.training_rows()
        model = KernelSVC(**self.get_params()).fit(*rows).calibrate(*rows)
        with already_checked():
            probabilities: Floats = model.predict_proba(X)
        return probabilities


class CVAccuracy(SVMObjective):
    """An SVM's mean score over fixed folds, to be maximised.

    By default it equals ``cross_val_score(SVC(C=C, gamma=gamma), X, y, cv=folds).mean()``, but all
    folds share one kernel, and an exact solver takes over where LIBSVM would crawl.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Used as given, so scale it first.
    y : array of shape (n_samples,)
    cv : int, splitter or list of (train, test) indices, default=10
        A number means ``StratifiedKFold(cv, shuffle=True, random_state=seed)`` or, with equal
        rows or ``groups``, stratified folds that keep those together. Others are used as given.
    scoring : str or callable, default="accuracy"
        Any scikit-learn scorer.
    seed : int, default=0
    groups : array of shape (n_samples,), optional
        For a number of folds, or for a splitter that needs them.
    loss : {"hinge", "squared_hinge"}, default="hinge"
    widths : {"shared", "per_feature"}, default="shared"
        Whether a trial suggests ``"gamma"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    class_weight : dict or "balanced", optional
        Positive factors on C.
    sample_weight : array of shape (n_samples,), optional
        Positive factors on C, and weights for a scorer that takes them.
    equal_rows : {"together", "apart"}, default="together"
        Whether a number of folds keeps equal rows together.
    C_range : (float, float), default=(2**-5, 2**15)
    gamma_range : (float, float), optional
        By default 2**-12 to 2**8 times the reciprocal of the summed variances of X's columns.

    References
    ----------
    J. Blondin and A. Saad, "Metaheuristic techniques for support vector machine model
    selection", 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from optuna_swarm.svm import CVAccuracy
    >>> objective = CVAccuracy(*load_iris(return_X_y=True), cv=5)
    >>> objective.evaluate(C=1.0, gamma=0.5).value > 0.95
    True
    """

    direction, has_gradient = "maximize", False
    _name = "CVAccuracy"
    break_ties = False  # As in SVC.
    _merges_rows = False

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        cv: Any = 10,
        scoring: Scoring = "accuracy",
        seed: int = 0,
        groups: ArrayLike | None = None,
        loss: Loss = "hinge",
        widths: Widths = "shared",
        class_weight: ClassWeight = None,
        sample_weight: ArrayLike | None = None,
        equal_rows: Literal["together", "apart"] = "together",
        C_range: Range = (2.0**-5, 2.0**15),
        gamma_range: Range | None = None,
    ) -> None:
        check_choice("equal_rows", equal_rows, ("together", "apart"))
        super().__init__(
            X,
            y,
            loss=loss,
            widths=widths,
            class_weight=class_weight,
            sample_weight=sample_weight,
            C_range=C_range,
            gamma_range=gamma_range,
        )
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
        self._scorer = None if scoring == "accuracy" else check_scoring(scoring=scoring)
        self.metric = scorer_name(scoring)
        place = self._rows.place
        X, y = self._rows.X[place], self._classes[self._rows.codes[place]]
        dependence = None
        if isinstance(cv, Integral):
            dependence = Dependence.of(X, groups)
            if equal_rows == "apart":
                dependence = replace(dependence, copies=np.arange(len(y)))
        splits = make_splits(cv, X, y, groups, seed, dependence)
        is_balanced = class_weight == "balanced"
        # Weights that balance a fold would give away the class of test rows that have only one.
        leaks = is_balanced and any(len(set(y[test].tolist())) == 1 for _, test in splits)
        is_regrouped = dependence is not None and not dependence.is_plain
        if leaks or is_regrouped:
            with warnings.catch_warnings(action="ignore"), suppress(ValueError):
                plain = make_splits(cv, X, y, groups, seed) if is_regrouped else splits
                self.earlier = copy.copy(self)._with_folds(plain, scoring, is_balanced)
        self._with_folds(splits, scoring, is_balanced and not leaks)
        if leaks:
            self.identity = self.identity.extended("balanced on all rows")

    def _with_folds(self, splits: Sequence[Split], scoring: Scoring, rebalance: bool) -> Self:
        rows = self._rows
        self._folds = [
            Fold((rows.place[train], rows.place[test]), rows, self._weights, rebalance=rebalance)
            for train, test in splits
        ]
        parts = (part for split in splits for part in split)
        self.identity = self.identity.extended(scorer_fingerprint(scoring), *parts)
        return self

    @classmethod
    def paper(cls, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Return the objective on the paper's ranges: C in [2^-5, 2^20], gamma in [2^-20, 2^3]."""
        ranges: dict[str, Any] = {"C_range": (2.0**-5, 2.0**20), "gamma_range": (2.0**-20, 2.0**3)}
        options.setdefault("equal_rows", "apart")
        return cls(X, y, **ranges | options)

    @in_users_study
    def __call__(self, trial: BaseTrial) -> float:
        C, gamma = self._suggest_point(trial)
        return self.evaluate(C=C, gamma=gamma).value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> CVResult:
        """Return the score for one width, or for one for each feature."""
        C, widths = check_positive("C", C), check_gamma(gamma, self._n_features)
        X, codes = self._rows.X, self._rows.codes
        scores = []
        if len(X) > MAX_MATRIX_ROWS:
            for fold in self._folds:
                model = self._model(fold, C, widths)
                scores.append(self._score(model.fit(*model.training_rows()), fold))
        else:
            _, K = self._kernel(widths)
            solutions = solve_folds(K, self._rows, self._folds, C, self._loss)
            for fold, (alphas, biases, decisions) in zip(self._folds, solutions, strict=True):
                if self._scorer is None:
                    winners = class_scores(decisions, break_ties=self.break_ties).argmax(axis=1)
                    hits = fold.present[winners] == codes[fold.test]
                    scores.append(float(np.average(hits, weights=self._rows.weights[fold.test])))
                else:
                    model = self._model(fold, C, widths)
                    own_codes = np.searchsorted(fold.present, codes)
                    model.set_solution(self._classes[fold.present], X, own_codes, alphas, biases)
                    scores.append(self._score(model, fold))
        return CVResult(float(np.mean(scores)), np.array(scores))

    def _model(self, fold: Fold, C: float, gamma: Gamma) -> LazilyCalibratedSVC:
        labels = self._classes[fold.present].tolist()
        model = LazilyCalibratedSVC(
            C=C,
            gamma=gamma,
            loss=self._loss,
            class_weight=dict(zip(labels, fold.weights[fold.present], strict=True)),
            break_ties=self.break_ties,
        )
        model.training_rows = lambda: self._take(fold.train)
        return model

    def _take(self, part: Indices) -> tuple[Floats, NDArray[Any], Floats]:
        rows = self._rows
        return rows.X[part], self._classes[rows.codes[part]], rows.weights[part]

    def _score(self, model: LazilyCalibratedSVC, fold: Fold) -> float:
        X, y, weights = self._take(fold.test)
        with already_checked():
            if self._scorer is None:
                return float(model.score(X, y, weights))
            is_weighted = np.ptp(weights) > 0 and takes_weights(self._scorer)
            return float(
                self._scorer(model, X, y, **{"sample_weight": weights} if is_weighted else {})
            )
