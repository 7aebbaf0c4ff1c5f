"""Folds for cross-validation, and their SVMs, all from one kernel matrix."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, check_cv

from optuna_swarm.data.arrays import Floats, Indices, Split, submatrix
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.errors import OptionError, SmallClassWarning
from optuna_swarm.svm.data import Loss, Rows, class_weights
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

    def __init__(self, split: Split, rows: Rows, weights: Floats, *, rebalance: bool) -> None:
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
    K: Floats, rows: Rows, folds: Sequence[Fold], C: float, loss: Loss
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
