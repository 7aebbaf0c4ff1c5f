"""Prediction intervals from the residuals of rows that were left out.

They are the jackknife intervals of R. Barber, E. Candès, A. Ramdas and R. Tibshirani, "Predictive
inference with the jackknife+", 2021: of n absolute residuals, the ceil((n + 1) coverage)-th.
"""

from __future__ import annotations

import math
import warnings
from numbers import Real

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.errors import SVMWarning

_MOST_ERRORS = 10_000


def sorted_errors(residuals: Floats, weights: Floats) -> Floats:
    """Return absolute residuals in order, repeated or thinned so that all weigh alike."""
    order = np.argsort(np.abs(residuals))
    count = min(round(weights.sum() ** 2 / (weights @ weights)), _MOST_ERRORS)
    ends = np.cumsum(weights[order]) / weights.sum()
    return np.abs(residuals[order[np.searchsorted(ends, (np.arange(count) + 0.5) / count)]])


def half_width(errors: Floats, coverage: float) -> float:
    """Return the error that so many new rows stay within."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be a share between 0 and 1, as 0.9; got {coverage!r}.")
    rank = math.ceil((len(errors) + 1) * coverage)
    if rank > len(errors):
        warnings.warn(
            f"The model has only {len(errors):,} residuals, which support a coverage of at most "
            f"{len(errors) / (len(errors) + 1):.2%}. The intervals have that coverage.",
            SVMWarning,
            stacklevel=3,
        )
    return float(errors[min(rank, len(errors)) - 1])
