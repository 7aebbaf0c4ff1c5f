"""Picks the features that get a width, where there are too many to give one to each.

Features are ranked by their squared correlation with the targets, which for classes is the order of
the F test. How many to keep is cross-validated with the ranking repeated inside every fold, since
among thousands of useless features some fit any rows by chance (Ambroise and McLachlan, 2002).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from optuna_swarm.data.arrays import Floats, Indices, Split
from optuna_swarm.data.errors import ScreeningWarning, warn
from optuna_swarm.svm.kernels import Gaussian
from optuna_swarm.svm.objectives.base import MAX_WIDTHS, variances

# The numbers of features that are compared.
_SIZES = (2, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, MAX_WIDTHS)
# The model that compares them need only be rough, so it trains on at most this many rows.
_MOST_ROWS = 600


class Screening(NamedTuple):
    """The kept columns, and those that each split's training rows alone would keep."""

    columns: Indices
    by_split: list[tuple[Split, Indices]]


def _ranking(X: Floats, Y: Floats, weights: Floats) -> Indices:
    """Return the columns in the order of their squared correlation with Y, the largest first."""
    shares = weights / weights.sum()
    X, Y = X - X[0], Y - shares @ Y
    X -= shares @ X
    spreads = np.einsum("i,ij,ij->j", shares, X, X)
    Y = Y / np.sqrt(np.maximum(shares @ Y**2, 1e-300))
    explained = np.sum((X.T @ (Y * shares[:, None])) ** 2, axis=1)
    return np.argsort(-(explained / np.maximum(spreads, 1e-300)).round(12), kind="stable")


def _ridge_predictions(X: Floats, Y: Floats, X_test: Floats) -> Floats:
    """Return an untuned kernel ridge regression's deviations from the mean."""
    kernel = Gaussian(0.5 / (variances(X).sum() or 1.0))
    factor = cho_factor(kernel.matrix(X) + 0.5 * np.eye(len(X)), check_finite=False)
    return kernel.times(X_test, X, cho_solve(factor, Y - Y.mean(axis=0), check_finite=False))


def screen(
    X: Floats, Y: Floats, weights: Floats, splits: Sequence[Split], may_keep_all: bool
) -> Screening | None:
    """Return the features to keep, or None if all together predict Y better. Warn of either."""
    sizes = [*_SIZES, X.shape[1]] if may_keep_all else _SIZES
    rankings = []
    agreement = np.zeros(len(sizes))
    spread = np.full(len(sizes), 1e-300)
    for train, test in splits:
        rankings.append(_ranking(X[train], Y[train], weights[train]))
        few = train[:: math.ceil(len(train) / _MOST_ROWS)]
        truth = Y[test] - Y[train].mean(axis=0)
        for k, size in enumerate(sizes):
            kept = rankings[-1][:size]
            found = _ridge_predictions(X[np.ix_(few, kept)], Y[few], X[np.ix_(test, kept)])
            agreement[k] += weights[test] @ np.sum(found * truth, axis=1)
            spread[k] += weights[test] @ np.sum(found**2, axis=1)
    size = sizes[np.argmax(agreement / np.sqrt(spread))]  # A correlation forgives the fixed ridge.

    is_screened = size <= MAX_WIDTHS
    outcome = (
        f"The model uses the {size} that say most about the target, each taken alone."
        if is_screened
        else "No selection validated better than all of them, so they share one width."
    )
    message = f"There are {X.shape[1]:,} features, and at most {MAX_WIDTHS} can have a width each."
    warn(f"{message} {outcome}", ScreeningWarning)
    if not is_screened:
        return None
    by_split = [(split, ranking[:size]) for split, ranking in zip(splits, rankings, strict=True)]
    return Screening(np.sort(_ranking(X, Y, weights)[:size]), by_split)
