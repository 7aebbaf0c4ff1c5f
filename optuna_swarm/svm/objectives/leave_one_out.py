"""The L2-SVM's leave-one-out error from one fit, with a gradient.

If leaving a row out changes no other row's membership of the support set, its slack becomes
alpha_i / A_ii, where A inverts the support vectors' linear system. This is Vapnik and Chapelle's
span estimate ("Bounds on error expectation for support vector machines", 2000), and for
least-squares SVMs it is exact.

Notation: x is alpha * y, H is K + diag(ridge) on the support vectors, and ridge is 1 / (C weight).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optuna_swarm.svm.arrays import Floats, submatrix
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
    """The estimate for given rows and class weights."""

    def __init__(self, rows: Rows, class_weights: Floats) -> None:
        self.n_rows = len(rows.place)
        self._rows = rows
        self._weights = class_weights[rows.codes] * rows.counts
        self._pairs = list(rows.pairs())
        self._starts = [pair.signs for pair in self._pairs]

    def evaluate(self, C: float, kernel: Kernel, *, slopes: bool = False) -> Estimate:
        """Return the estimate. Its slopes are zero unless they are asked for."""
        K = kernel.matrix(self._rows.X)
        loss, gradient, wrong, solved = 0.0, np.zeros(2), np.zeros(len(K), dtype=bool), []
        for pair, start in zip(self._pairs, self._starts, strict=True):
            system = DenseSystem(pair.block(K), 1 / (C * self._weights[pair.rows]))
            solved.append(machines.squared_hinge(system, pair.signs, start).x)
            support = np.flatnonzero(solved[-1])
            members, x, ridge = pair.rows[support], solved[-1][support], system.ridge[support]
            A = system.inverse(support)

            # Of m equal rows only one is left out, so m - 1 still hold the model in place.
            counts, own = self._rows.counts[members], ridge * A.diagonal()
            held = counts - 1 + own
            slack = np.abs(x) * ridge * counts / held
            losses = self._weights[members] * slack**2
            loss += losses.sum()
            wrong[members] |= slack > 1
            if slopes:
                # As H moves, dx = -A dH x and dA = -A dH A. So, beside the ridge's
                # own part in the slack, the loss moves by sum(dH * (B B' - u x')).
                u = A @ (2 * losses / x)
                B = A * np.sqrt(2 * losses * ridge / held)
                by_ridge = ridge @ (np.einsum("ij,ij->i", B, B) - u * x)
                gradient[0] -= by_ridge + 2 * losses @ (1 - own / held)
                by_K = B @ B.T - np.outer(u / 2, x) - np.outer(x, u / 2)
                by_gamma = kernel.gradient(self._rows.X[members], submatrix(K, members), by_K)
                gradient[1] += np.sum(by_gamma * kernel.gamma)
        self._starts = solved
        total = self._weights.sum()
        return Estimate(loss / total, float(self._weights[~wrong].sum() / total), gradient / total)
