"""The L2-SVM's squared slack on held-out rows, with its gradient for C and all widths.

The bound and the leave-one-out estimate take rows to be independent. This loss takes any splits,
so it tunes the widths where whole groups or later periods must be predicted.

Source: S. Keerthi, V. Sindhwani and O. Chapelle, "An efficient method for gradient-based adaptation
of hyperparameters in SVM models", 2006.

    x   alpha * y, zero outside a fold's support vectors
    H   K + diag(ridge) on those
    g   the loss's derivative by the test rows' decisions
    z   the solution of H z + b = K g, with sum(z) = sum(g)

Then the loss moves by g' dK x - z' dH x.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from optuna.trial import BaseTrial

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Floats, Split, submatrix
from optuna_swarm.svm.data import ClassWeight, Pair, check_gamma, check_positive
from optuna_swarm.svm.objectives.base import SVMObjective, Widths
from optuna_swarm.svm.objectives.identity import width_names
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.systems import DenseSystem

# The penalty on unequal widths is added to the loss. As a factor it would fade with the loss, and
# the widths could then fit the held-out rows until none had any slack.
_PENALTY = 1.0
_FLOOR = 1e-3  # Added to a trial's value, so that gains on a separable table soon stop counting.


@dataclass(frozen=True)
class HeldOutResult:
    """Weighted means over the test rows. A row is right if it wins all its pairs of classes."""

    value: float
    gradient: dict[str, Any]
    accuracy: float


@dataclass(frozen=True)
class _Products:
    """The symmetric part of U' V, a run of rows at a time."""

    U: Floats
    V: Floats

    def __getitem__(self, rows: slice) -> Floats:
        return (self.U[:, rows].T @ self.V + self.V[:, rows].T @ self.U) / 2


class HeldOutLoss(SVMObjective):
    """To be minimised. ``n_independent`` is the number of rows that the penalty is divided by."""

    direction = "minimize"
    metric = "held-out loss"
    _name = "HeldOutLoss"
    _merges_rows = False

    def __init__(
        self,
        X: Floats,
        y: ArrayLike,
        splits: Sequence[Split],
        *,
        n_independent: float,
        widths: Widths = "shared",
        class_weight: ClassWeight = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(
            X,
            y,
            loss="squared_hinge",
            widths=widths,
            class_weight=class_weight,
            sample_weight=sample_weight,
            C_range=(2.0**-10, 2.0**15),
            gamma_range=None,
        )
        rows, parts = self._rows, [part for split in splits for part in split]
        self.identity = self.identity.extended(_PENALTY, round(n_independent), *parts)
        self._penalty = _PENALTY / round(n_independent)
        self._costs = self._weights[rows.codes] * rows.weights
        self._trains, self._tests = np.zeros((2, len(splits), len(rows.X)), dtype=bool)
        for k, (train, test) in enumerate(splits):
            self._trains[k, rows.place[train]] = self._tests[k, rows.place[test]] = True
        self._pairs = list(rows.pairs())
        self._starts = [np.tile(pair.signs, (len(splits), 1)) for pair in self._pairs]

    def __call__(self, trial: BaseTrial) -> float:
        C, gamma = self._suggest_point(trial)
        result = self.evaluate(C=C, gamma=gamma)
        value, gradient = result.value + _FLOOR, dict(result.gradient)
        if isinstance(gamma, np.ndarray):
            offsets = np.log(gamma) - np.log(gamma).mean()
            value += self._penalty * float(offsets @ offsets)
            by_gamma = gradient.pop("gamma") + 2 * self._penalty * offsets / gamma
            gradient |= zip(width_names(len(gamma)), by_gamma.tolist(), strict=True)
        trial.set_user_attr("accuracy", result.accuracy)
        report_gradient(trial, gradient)
        return value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> HeldOutResult:
        """Return the loss, without the penalty, for one width or for one for each feature."""
        C, widths = check_positive("C", C), check_gamma(gamma, self._n_features)
        kernel, K = self._kernel(widths)
        loss, by_C, by_gamma = 0.0, 0.0, 0.0 * widths
        wrong, solved = np.zeros_like(self._tests), []
        for pair, starts in zip(self._pairs, self._starts, strict=True):
            block, costs = pair.block(K), self._costs[pair.rows]
            x, slack, g, z = self._solve(block, pair, C * costs, starts)
            loss += np.sum(slack**2 * costs)
            wrong[:, pair.rows] |= slack >= 1
            by_C += np.sum(z * x / (C * costs)) / C
            distances = None if np.ndim(widths) else pair.block(self._distances)
            by_K = _Products(g - z, x)
            by_gamma += kernel.gradient(self._rows.X[pair.rows], block, by_K, distances=distances)
            solved.append(x)
        self._starts = solved
        total = np.sum(self._tests * self._costs)
        gradient = {"C": float(by_C / total), "gamma": by_gamma / total}
        accuracy = 1 - np.sum(wrong * self._costs) / total
        return HeldOutResult(float(loss / total), gradient, float(accuracy))

    def _solve(self, K: Floats, pair: Pair, costs: Floats, starts: Floats) -> Floats:
        """Return x, the slacks, g and z of one pair of classes, each with a row for each fold."""
        results, signs = np.zeros((4, *starts.shape)), pair.signs
        for k, (x, slack, g, z) in enumerate(results.swapaxes(0, 1)):
            train, test = np.flatnonzero(self._trains[k, pair.rows]), self._tests[k, pair.rows]
            if abs(signs[train].sum()) == len(train):  # The fold lacks a class, which always loses.
                slack[test] = 1 - signs[test] * np.sign(signs[train].sum())
                continue
            system = DenseSystem(submatrix(K, train), 1 / costs[train])
            x[train], bias = machines.squared_hinge(system, signs[train], starts[k, train])
            slack[test] = np.maximum(1 - signs * (K @ x + bias), 0.0)[test]
            g[:] = -2 * self._costs[pair.rows] * signs * slack
            support = np.flatnonzero(x[train])
            z[train[support]] = system.solve(support, (K @ g)[train[support]], g.sum())[0]
        return results
