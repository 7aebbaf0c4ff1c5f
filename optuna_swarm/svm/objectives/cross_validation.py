"""An SVM's cross-validated score as an Optuna objective. All folds share one kernel matrix."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.trial import BaseTrial
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import StratifiedKFold, check_cv

from optuna_swarm.data.arrays import Floats, Gamma, Indices, Split, submatrix
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.errors import OptionError, SmallClassWarning
from optuna_swarm.svm.checks import (
    MAX_MATRIX_ROWS,
    ClassWeight,
    Loss,
    check_choice,
    check_gamma,
    check_positive,
    class_weights,
)
from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.models.classifier import KernelSVC, class_scores
from optuna_swarm.svm.objectives.base import (
    Direction,
    Range,
    SVMObjective,
    Widths,
    failing_if_unsolved,
)
from optuna_swarm.svm.objectives.identity import (
    Scoring,
    scorer_fingerprint,
    scorer_name,
    takes_weights,
)
from optuna_swarm.svm.rows import RowsByClass
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.qp import Solution
from optuna_swarm.svm.solvers.systems import DenseSystem


def make_splits(
    cv: Any, X: Any, y: NDArray[Any], groups: Any, seed: int, dependence: Dependence | None = None
) -> list[Split]:
    """Return checked training and test indices. A number of folds heeds the ``dependence``."""
    if isinstance(cv, Integral):
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        if not 2 <= int(cv) <= counts.max():
            raise OptionError(
                "cv",
                int(cv),
                "is not a possible number of folds: it must be at least 2, and at most the number "
                f"of rows in the largest class, {counts.max()}.",
            )
        cv = StratifiedKFold(cv, shuffle=True, random_state=seed)
        if counts.min() < cv.n_splits:
            warnings.warn(
                f"Class {classes.tolist()[counts.argmin()]!r} has only {counts.min()} rows, fewer "
                f"than the {cv.n_splits} folds, so some folds cannot test it.",
                SmallClassWarning,
                stacklevel=3,
            )
        if dependence and not dependence.is_plain:
            splits = dependence.folds(cv.n_splits, codes, seed)
            if usable := [split for split in splits if np.ptp(codes[split[0]])]:
                return usable
            raise ValueError(
                "No fold has two classes to train on: each class needs rows in several groups, "
                "rows early in time, and several distinct rows."
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        parts = list(check_cv(cv, y, classifier=True).split(X, y, groups))
    if not parts or not all(len(train) and len(test) for train, test in parts):
        raise ValueError("cv must give at least one split, with training and test rows in each.")
    everything = np.arange(len(y))
    try:
        return [(everything[np.asarray(a)], everything[np.asarray(b)]) for a, b in parts]
    except IndexError as error:
        raise ValueError(f"cv has a split that does not index the {len(y)} rows.") from error


class Fold:
    """A split of the arranged rows, with the classes and class weights of its training part."""

    def __init__(
        self, split: Split, rows: RowsByClass, weights: Floats, *, rebalance: bool
    ) -> None:
        self.train, self.test = split
        self.present, own_codes = np.unique(rows.codes[self.train], return_inverse=True)
        if len(self.present) < 2:
            raise ValueError(
                "A fold's training rows hold only one class: the other classes are too small for "
                "these folds."
            )
        self.weights = weights.copy()
        if rebalance:
            own = rows.weights[self.train]
            self.weights[self.present] = class_weights("balanced", self.present, own_codes, own)


class FoldSolution(NamedTuple):
    """A fold's SVMs, as `KernelSVC` holds them, and their decisions on its test rows."""

    alphas: Floats
    biases: Floats
    decisions: Floats


class _PairSolver:
    """Solves one pair of classes in fold after fold, each from the solution before it."""

    def __init__(self, K: Floats, signs: Floats, loss: Loss) -> None:
        self._K, self._signs, self._loss = K, signs, loss
        self._last = signs.copy() if loss == "squared_hinge" else np.zeros(len(K))
        self._libsvm_crawls = False

    def solve(self, rows: Indices, costs: Floats) -> Solution:
        K, signs = submatrix(self._K, rows), self._signs[rows]
        if self._loss == "squared_hinge":
            solution = machines.squared_hinge(DenseSystem(K, 1 / costs), signs, self._last[rows])
        elif self._libsvm_crawls:
            solution = machines.hinge_from(K, signs, costs, self._last[rows])
        else:
            solution, converged = machines.hinge_like_svc(K, signs, costs)
            if not converged:
                self._libsvm_crawls = True
                solution = machines.hinge_from(K, signs, costs, solution.x)
        self._last[rows] = solution.x
        return solution


def solve_folds(
    K: Floats, rows: RowsByClass, folds: Sequence[Fold], C: float, loss: Loss
) -> list[FoldSolution]:
    """Train every fold on the classes that it has."""
    solutions = [
        FoldSolution(np.zeros((len(K), k)), np.zeros((k, k)), np.zeros((len(fold.test), k, k)))
        for fold in folds
        for k in [len(fold.present)]
    ]
    for pair in rows.pairs():
        solver = _PairSolver(pair.block(K), pair.signs, loss)
        in_pair = np.full(len(K), -1)
        in_pair[pair.rows] = np.arange(len(pair.rows))
        for fold, (alphas, biases, _) in zip(folds, solutions, strict=True):
            members = fold.train[in_pair[fold.train] >= 0]
            codes = rows.codes[members]
            if len(members) and codes.min() != codes.max():
                a, b = np.searchsorted(fold.present, [pair.first, pair.second])
                costs = C * fold.weights[codes] * rows.weights[members]
                x, biases[a, b] = solver.solve(in_pair[members], costs)
                np.add.at(alphas, (members, np.where(codes == pair.first, b, a)), np.abs(x))

    for fold, (alphas, biases, decisions) in zip(folds, solutions, strict=True):
        tested = K[fold.test]
        for own, code in enumerate(fold.present):
            part = slice(*np.searchsorted(rows.codes, [code, code + 1]))
            decisions[:, own] = tested[:, part] @ alphas[part] + biases[own]
        decisions -= decisions.transpose(0, 2, 1).copy()
    return solutions


@dataclass(frozen=True)
class CVResult:
    """The score at one point.

    Attributes
    ----------
    value : float
        The mean over the folds.
    scores : array of shape (n_folds,)
        Each fold's score.
    """

    value: float
    scores: Floats


class LazilyCalibratedSVC(KernelSVC):
    """A fold's model, which pays for probabilities only if the scorer asks for them."""

    training_rows: Callable[[], tuple[Floats, NDArray[Any], Floats]]

    def predict_proba(self, X: Any) -> Floats:
        rows = self.training_rows()
        model = KernelSVC(**self.get_params()).fit(*rows).calibrate(*rows)
        probabilities: Floats = model.unchecked().predict_proba(X)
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
        The labels.
    cv : int, splitter or list of (train, test) indices, default=10
        A number means ``StratifiedKFold(cv, shuffle=True, random_state=seed)`` or, with equal
        rows or ``groups``, stratified folds that keep those together. Others are used as given.
    scoring : str or callable, default="accuracy"
        Any scikit-learn scorer.
    seed : int, default=0
        For a number of folds.
    groups : array of shape (n_samples,), optional
        For a number of folds, or for a splitter that needs them.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        The penalty on a row that is inside the margin. ``SVC`` has the hinge loss.
    widths : {"shared", "per_feature"}, default="shared"
        Whether a trial suggests ``"gamma"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    class_weight : dict or "balanced", optional
        Positive factors on C.
    sample_weight : array of shape (n_samples,), optional
        Positive factors on C, and weights for a scorer that takes them.
    equal_rows : {"together", "apart"}, default="together"
        Whether a number of folds keeps equal rows together.
    C_range : (float, float), default=(2**-5, 2**15)
        The range in which a trial suggests C.
    gamma_range : (float, float), optional
        By default 2**-12 to 2**8 times the reciprocal of the summed variances of X's columns.

    Notes
    -----
    A class with fewer rows than there are folds gets a warning. If a fold tests only one class, as
    in leave-one-out, ``class_weight="balanced"`` is computed on all rows, since a fold's own
    weights would give that class away.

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

    direction: Direction = "maximize"
    has_gradient = False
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
        rebalance = is_balanced and not leaks
        self._folds = [
            Fold((place[train], place[test]), self._rows, self._weights, rebalance=rebalance)
            for train, test in splits
        ]
        parts = (part for split in splits for part in split)
        self.identity = self.identity.extended(scorer_fingerprint(scoring), *parts)
        if leaks:
            self.identity = self.identity.extended("balanced on all rows")

    @classmethod
    def paper(cls, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Return the objective on the paper's ranges: C in [2^-5, 2^20], gamma in [2^-20, 2^3]."""
        ranges: dict[str, Any] = {"C_range": (2.0**-5, 2.0**20), "gamma_range": (2.0**-20, 2.0**3)}
        options.setdefault("equal_rows", "apart")
        return cls(X, y, **ranges | options)

    @failing_if_unsolved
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
        return _score(self._scorer or get_scorer("accuracy"), model, X, y, weights)


class MembersScore:
    """The cross-validated score of an average of ``members``, with factors on their C and widths.

    ``model`` is the class of the average, with any options but ``members``.
    """

    direction: Direction = "maximize"
    has_gradient = False

    def __init__(
        self,
        model: Callable[..., Any],
        X: Floats,
        y: NDArray[Any],
        weights: Floats,
        groups: Indices | None,
        splits: Sequence[Split],
        scoring: Scoring,
    ) -> None:
        self.members: Sequence[Member] = ()
        self.scoring = scoring
        self.metric = scorer_name(scoring)
        self._scorer = get_scorer(scoring)
        self._model = model
        self._rows = X, y, weights, groups
        self._splits = splits

    def evaluate(self, *, C: float, gamma: float) -> CVResult:
        """Return the score with the factors ``C`` and ``gamma``."""
        X, y, weights, groups = self._rows
        model = self._model(members=[member.scaled(C, gamma) for member in self.members])
        scores = []
        for train, test in self._splits:
            own_groups = None if groups is None else groups[train]
            model.fit(X[train], y[train], weights[train], groups=own_groups)
            if isinstance(model, KernelSVC):
                model.calibrate(X[train], y[train])
            scores.append(_score(self._scorer, model, X[test], y[test], weights[test]))
        return CVResult(float(np.mean(scores)), np.array(scores))


def _score(scorer: Any, model: Any, X: Floats, y: NDArray[Any], weights: Floats) -> float:
    """Apply a scorer, with the weights if they differ and it takes them."""
    is_weighted = np.ptp(weights) > 0 and takes_weights(scorer)
    options = {"sample_weight": weights} if is_weighted else {}
    return float(scorer(model.unchecked(), X, y, **options))
