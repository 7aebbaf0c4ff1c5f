"""The L2-SVM's leave-one-out error from one fit, with a gradient.

If leaving a row out changes no other row's membership of the support set, its decision becomes
t_i - x_i / A_ii, where A inverts the support vectors' linear system. This is Vapnik and Chapelle's
span estimate ("Bounds on error expectation for support vector machines", 2000), and for
least-squares SVMs it is exact.

Notation: x is alpha * y, H is K + diag(ridge) on the support vectors, and ridge is 1 / (C weight).
Support vectors at one point act as one, with their summed weight and x, and their mean sign t.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices, Mask, submatrix
from optuna_swarm.svm.kernels import Gaussian
from optuna_swarm.svm.objectives.base import Direction, Evaluation
from optuna_swarm.svm.rows import RowsByClass
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.systems import DenseSystem


class SpanEstimate:
    """The mean squared slack and the accuracy of rows, each as if it had been left out.

    A row's slack is summed over its pairs of classes, and it counts as right if it wins them all.
    The rows must not be merged. Those with one number in ``copies`` leave together.
    """

    direction: Direction = "minimize"
    metric = "leave-one-out loss"
    has_gradient = True

    def __init__(self, rows: RowsByClass, class_weights: Floats, copies: Indices) -> None:
        self._X = rows.X
        self._copies = copies[np.argsort(rows.place)]
        self._weights = class_weights[rows.codes] * rows.weights
        self._pairs = list(rows.pairs())
        self._starts = [pair.signs for pair in self._pairs]

    def evaluate(self, *, C: float, gamma: Any, with_gradient: bool = True) -> Evaluation:
        """Return the estimate at one point. Without ``with_gradient``, its gradient is zero."""
        kernel = Gaussian(gamma)
        K = kernel.matrix(self._X)
        loss, by_C, by_gamma = 0.0, 0.0, 0.0 * gamma
        is_wrong = np.zeros(len(K), dtype=bool)
        solutions = []
        for pair, start in zip(self._pairs, self._starts, strict=True):
            weights, signs = self._weights[pair.rows], pair.signs
            system = DenseSystem(pair.block(K), 1 / (C * weights))
            solutions.append(machines.squared_hinge(system, signs, start).x)

            # Merge the support vectors that lie at one point.
            is_support = solutions[-1] != 0
            points, left, at = self._points(pair.rows, is_support)
            active = (weights * is_support)[left]
            x = np.bincount(at, solutions[-1][left]).astype(float)
            total = np.bincount(at, active)
            if len(points) < is_support.sum():
                system = DenseSystem(system.K, system.ridge.copy())
                system.ridge[points] = 1 / (C * total)
            A = system.inverse(points)
            a = A.diagonal() if len(points) > 1 else np.full(1, np.inf)

            decisions = np.bincount(at, active * signs[left]) / total - x / a
            slack = np.maximum(1 - signs[left] * decisions[at], 0.0)
            loss += weights[left] @ slack**2
            is_wrong[pair.rows[left]] |= slack > 1
            if with_gradient:
                by_ratio = np.bincount(at, 2 * (weights * signs)[left] * slack).astype(float)
                M = _by_matrix(A, a, x, by_ratio)
                support = pair.rows[points]
                by_C -= float(system.ridge[points] @ M.diagonal()) / C
                by_gamma += kernel.gradient(self._X[support], submatrix(K, support), M)
        self._starts = solutions
        whole = self._weights.sum()
        gradient = {"C": by_C / whole, "gamma": by_gamma / whole}
        accuracy = self._weights[~is_wrong].sum() / whole
        return Evaluation(float(loss / whole), gradient, float(accuracy))

    def _points(self, rows: Indices, is_support: Mask) -> tuple[Indices, Indices, Indices]:
        """Return one support vector at each point, all rows at those points, and their points."""
        ids, support = self._copies[rows], np.flatnonzero(is_support)
        points = support[np.sort(np.unique(ids[support], return_index=True)[1])]
        point_of = np.full(self._copies.max() + 1, -1)
        point_of[ids[points]] = np.arange(len(points))
        left = np.flatnonzero(point_of[ids] >= 0)
        return points, left, point_of[ids[left]]


def _by_matrix(A: Floats, a: Floats, x: Floats, by_ratio: Floats) -> Floats:
    """Return M, such that the loss moves by sum(dH * M), given its derivatives by x / a.

    As H moves, dx = -A dH x and dA = -A dH A.
    """
    u = A @ (by_ratio / a)
    c = by_ratio * x / a**2
    B = A * np.sqrt(np.maximum(c, 0.0))
    M: Floats = B @ B.T
    M -= np.c_[u, x] @ np.array([x, u]) / 2
    if (c < 0).any():
        M += (A[:, c < 0] * c[c < 0]) @ A[c < 0]
    return M
