"""An SVM's cross-validated score as an Optuna objective."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.trial import BaseTrial
from sklearn.metrics import check_scoring

from optuna_swarm.svm.arrays import Floats, Gamma, Indices
from optuna_swarm.svm.data import MAX_MATRIX_ROWS, ClassWeight, Loss, check_gamma, check_positive
from optuna_swarm.svm.models.classifier import KernelSVC, class_scores
from optuna_swarm.svm.models.ranges import already_checked
from optuna_swarm.svm.objectives.base import Range, SVMObjective, Widths
from optuna_swarm.svm.objectives.folds import Fold, make_splits, solve_folds
from optuna_swarm.svm.objectives.scorers import Scoring, scorer_fingerprint, scorer_name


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

    training_rows: Callable[[], tuple[Floats, NDArray[Any]]]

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
        A number means ``StratifiedKFold(cv, shuffle=True, random_state=seed)``.
    scoring : str or callable, default="accuracy"
        Any scikit-learn scorer.
    seed : int, default=0
    groups : array of shape (n_samples,), optional
        For a splitter that needs them.
    loss : {"hinge", "squared_hinge"}, default="hinge"
    widths : {"shared", "per_feature"}, default="shared"
        Whether a trial suggests ``"gamma"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    class_weight : dict or "balanced", optional
        Positive factors on C.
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

    direction = "maximize"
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
        C_range: Range = (2.0**-5, 2.0**15),
        gamma_range: Range | None = None,
    ) -> None:
        super().__init__(
            X,
            y,
            loss=loss,
            widths=widths,
            class_weight=class_weight,
            C_range=C_range,
            gamma_range=gamma_range,
        )
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
        self._scorer = None if scoring == "accuracy" else check_scoring(scoring=scoring)
        self.metric = scorer_name(scoring)
        place, codes = self._rows.place, self._rows.codes
        splits = make_splits(cv, self._rows.X[place], self._classes[codes[place]], groups, seed)
        self._folds = [
            Fold((place[train], place[test]), codes, self._weights, class_weight)
            for train, test in splits
        ]
        parts = (part for split in splits for part in split)
        self.identity = self.identity.extended(scorer_fingerprint(scoring), *parts)

    @classmethod
    def paper(cls, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Return the objective on the paper's ranges: C in [2^-5, 2^20], gamma in [2^-20, 2^3]."""
        ranges: dict[str, Any] = {"C_range": (2.0**-5, 2.0**20), "gamma_range": (2.0**-20, 2.0**3)}
        return cls(X, y, **ranges | options)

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
                    scores.append(float(np.mean(fold.present[winners] == codes[fold.test])))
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

    def _take(self, rows: Indices) -> tuple[Floats, NDArray[Any]]:
        return self._rows.X[rows], self._classes[self._rows.codes[rows]]

    def _score(self, model: LazilyCalibratedSVC, fold: Fold) -> float:
        rows = self._take(fold.test)
        return float(self._scorer(model, *rows) if self._scorer else model.score(*rows))
