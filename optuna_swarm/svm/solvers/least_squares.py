"""The least-squares SVM on a whole kernel matrix, and its residuals on rows that it left out.

It minimises |w|^2 / 2 + C sum_i weight_i |y_i - f(x_i)|^2 / 2, with a free bias.

=====  ========================================================================================
H      K + diag(ridge), where ridge_i = 1 / (C weight_i)
P      H^-1 - u u' / sum(u) with u = H^-1 1: the inverse of H bordered by ones, less its border
alpha  P Y, the rows' multipliers
=====  ========================================================================================

Without the rows G, the machine errs on them by (P_GG)^-1 alpha_G. Source: S. An, W. Liu and
S. Venkatesh, "Fast cross-validation algorithms for least squares support vector machine and kernel
ridge regression", 2007.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack

from optuna_swarm.data.arrays import Floats, Indices, blocks
from optuna_swarm.data.errors import SolverError
from optuna_swarm.svm.rows import MergedRows

# This, times the number of rows, is added to the ridge to outweigh the rounding error of K.
JITTER = 1e-12
SINGULAR = "The kernel matrix is singular to rounding. Use a smaller C or gamma."


def bordered_inverse(K: Floats, ridge: Floats) -> tuple[Floats, float]:
    """Return P, and the logarithm of det(H) sum(u), which is the bordered matrix's but for sign."""
    H = K.copy()
    H.flat[:: len(H) + 1] += ridge + JITTER * len(H)
    factor, failed = lapack.dpotrf(H.T, lower=True, overwrite_a=True)
    if failed:
        raise SolverError(SINGULAR)
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    u = lapack.dpotrs(factor, np.ones(len(K)), lower=True)[0]
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    P: Floats = blas.dsyr(-1 / u.sum(), u, lower=True, a=lower, overwrite_a=True).T
    for rows in blocks(len(P), 4 * len(P)):  # Only the upper triangle is filled.
        P[rows, rows] += np.triu(P[rows, rows], 1).T
        P[rows.stop :, rows] = P[rows, rows.stop :].T
    return P, float(log_determinant + np.log(u.sum()))


def by_size(units: Indices) -> Iterator[Indices]:
    """Yield, for each size of unit, a matrix with the rows of one such unit in each line."""
    order = np.argsort(units, kind="stable")
    sizes = np.bincount(units)[units[order]]
    for size in np.unique(sizes):
        yield order[sizes == size].reshape(-1, size)


def solve_units(P: Floats, units: Indices | None, B: Floats) -> Floats:
    """Return (P_GG)^-1 B_G for each unit G, in the rows of B. There must be two units or more."""
    if units is None:
        return B / P.diagonal()[:, None]
    solved = np.empty_like(B)
    for G in by_size(units):
        solved[G] = np.linalg.solve(P[G[:, :, None], G[:, None, :]], B[G])
    return solved


def held_out_residuals(K: Floats, C: float, targets: MergedRows) -> Floats:
    """Return each row's target less its prediction by a machine that lacks the row's unit."""
    centred: Floats = targets.Y - targets.Y.mean(axis=0)
    if targets.n_units < 2:
        return centred
    P = bordered_inverse(K, 1 / (C * targets.weights))[0]
    return solve_units(P, targets.units, P @ centred)
