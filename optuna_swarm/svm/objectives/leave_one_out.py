"""The L2-SVM's leave-one-out error from one fit, with a gradient.

If leaving a row out changes no other row's membership of the support set, its decision becomes
t_i - x_i / A_ii, where A inverts the support vectors' linear system. This is Vapnik and Chapelle's
span estimate ("Bounds on error expectation for support vector machines", 2000), and for
least-squares SVMs it is exact.

Notation: x is alpha * y, H is K + diag(ridge) on the support vectors, and ridge is 1 / (C weight).
Support vectors at one point act as one, with their summed weight and x, and their mean sign t.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices, submatrix
from optuna_swarm.svm.data import Rows
from optuna_swarm.svm.kernels.base import Kernel
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.systems import DenseSystem


class Estimate(NamedTuple):
    """Weighted means over the rows, each as if it had been left out."""

    loss: float  # The squared slack, summed over the row's pairs of classes.
    accuracy: float  # A row counts if it wins all its pairs.
    slopes: Floats  # Of the loss, by ln C and by the logarithm of a factor on all widths.


class LeaveOneOut:
    """The estimate for unmerged rows. Those with one number in ``copies`` leave together."""

    def __init__(self, rows: Rows, class_weights: Floats, copies: Indices) -> None:
        self.n_rows = len(rows.place)
        self._rows = rows
        self._copies = copies[np.argsort(rows.place)]
        self._weights = class_weights[rows.codes] * rows.weights
        self._pairs = list(rows.pairs())
        self._starts = [pair.signs for pair in self._pairs]

    def evaluate(self, C: float, kernel: Kernel, *, slopes: bool = False) -> Estimate:
        """Return the estimate. Its slopes are zero unless they are asked for."""
        K = kernel.matrix(self._rows.X)
        loss, gradient, wrong, solved = 0.0, np.zeros(2), np.zeros(len(K), dtype=bool), []
        for pair, start in zip(self._pairs, self._starts, strict=True):
            weights, signs = self._weights[pair.rows], pair.signs
            system = DenseSystem(pair.block(K), 1 / (C * weights))
            solved.append(machines.squared_hinge(system, signs, start).x)
            is_support = solved[-1] != 0
            points, left, at = self._points(pair.rows, is_support)
            active = (weights * is_support)[left]
            x, total = np.bincount(at, solved[-1][left]), np.bincount(at, active)
            if len(points) < is_support.sum():
                system = DenseSystem(system.K, system.ridge.copy())
                system.ridge[points] = 1 / (C * total)
            A = system.inverse(points)
            a = A.diagonal() if len(points) > 1 else np.full(1, np.inf)

            decisions = np.bincount(at, active * signs[left]) / total - x / a
            slack = np.maximum(1 - signs[left] * decisions[at], 0.0)
            loss += weights[left] @ slack**2
            wrong[pair.rows[left]] |= slack > 1
            if slopes:
                # As H moves, dx = -A dH x and dA = -A dH A, so the loss moves by sum(dH * M).
                by_ratio = np.bincount(at, 2 * (weights * signs)[left] * slack) / a
                u, c = A @ by_ratio, by_ratio * x / a
                B = A * np.sqrt(np.maximum(c, 0.0))
                M = B @ B.T
                M -= np.c_[u, x] @ np.array([x, u]) / 2
                if (c < 0).any():
                    M += (A[:, c < 0] * c[c < 0]) @ A[c < 0]
                members = pair.rows[points]
                by_gamma = kernel.gradient(self._rows.X[members], submatrix(K, members), M)
                gradient += -system.ridge[points] @ M.diagonal(), np.sum(by_gamma * kernel.gamma)
        self._starts = solved
        whole = self._weights.sum()
        return Estimate(loss / whole, float(self._weights[~wrong].sum() / whole), gradient / whole)

    def _points(self, rows: Indices, is_support: np.ndarray) -> tuple[Indices, Indices, Indices]:
        """Return one support vector at each point, all rows at those points, and their points."""
        ids, support = self._copies[rows], np.flatnonzero(is_support)
        points = support[np.sort(np.unique(ids[support], return_index=True)[1])]
        point_of = np.full(self._copies.max() + 1, -1)
        point_of[ids[points]] = np.arange(len(points))
        left = np.flatnonzero(point_of[ids] >= 0)
        return points, left, point_of[ids[left]]
