"""Where a running trial's curve will end, by a local regression on the complete trials' curves.

For one objective, and each complete trial j:

u_j    how far its curve stands above the running one at this step
v_j    how much further it would yet rise, if each went on as it has lately
y_j    where it ended: y + a u_j + b v_j + e_j, for the running trial's end y
e_j    normal, with the variance s^2 + t^2 (u_j^2 + v_j^2), so that curves alike count most

a and b have normal priors, and s and t are averaged over a grid by their evidence. Noisy curves
raise s. Curves that cross lower a, or turn it round, and slow starters raise b.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from optuna_swarm.algorithms.base import Array

# The priors at the start of a curve. Towards its end, a goes to 1 and t to 0.
_A, _B, _SLOPE_DEVIATION = 0.7, 0.8, 0.6
_T = np.array([0.1, 0.3, 1.0])
_S = np.array([1e-4, 0.01, 0.03, 0.1, 0.3, 1.0])  # in how far the complete curves had yet to move
_S_ODDS = np.array([0.1, 0.3, 0.5, 1.0, 2.0, 1.0])
_LEAST_REACH = 0.25  # of a straight line's, though the complete curves may have levelled out
_BLOWN_UP = 3.0  # in the same unit: a later rise beyond this must not decide the regression
_FARTHEST = 1e6  # likewise, so that no square overflows
_DRAWS = 256


class Standing(NamedTuple):
    """Curves at one step. The running one comes last. Lower is better."""

    levels: Array
    changes: Array
    """How they have moved lately."""
    reach: float
    """How many times as long as that stretch the rest of a curve is."""
    rest: float
    """The share of a whole curve that is left."""


def draw_ends(standing: Standing, finals: Array) -> Array:
    """Return a fixed sample of where the running curve ends. Each objective has a column."""
    levels, changes, reach, rest = standing
    draws = _uniform(2 * finals.shape[1]).T.reshape(-1, 2, _DRAWS)
    ends = []
    for level, change, final, (which, where) in zip(
        levels.T, changes.T, finals.T, draws, strict=True
    ):
        weights, mean, deviation = _regress(level, change, final, reach, rest)
        part = np.searchsorted(weights.cumsum()[:-1], which)
        ends.append(mean[part] + deviation[part] * ndtri(where))
    return np.transpose(ends)


def _regress(
    levels: Array, changes: Array, finals: Array, reach: float, rest: float
) -> tuple[Array, Array, Array]:
    """Return the weight, and the mean and deviation of y, for each pair of s and t."""
    moves, moved = finals - levels[:-1], changes[:-1] != 0
    ratio = np.median(moves[moved] / changes[:-1][moved]) if moved.any() else reach / 2
    trends = changes * np.clip(ratio, _LEAST_REACH * reach, reach)
    u, v = levels[:-1] - levels[-1], trends[:-1] - trends[-1]
    unit = max(np.median(np.abs(moves)), abs(moves[finals.argmin()]))
    unit = max(unit, np.hypot(u, v).min() / _FARTHEST**0.5) or np.abs(u).max() / _FARTHEST or 1.0

    u, v = ((each / unit).clip(-_FARTHEST, _FARTHEST) for each in (u, v))
    y = u + (moves / unit).clip(-_FARTHEST, _BLOWN_UP)  # measured from the running curve's level
    a, loose = 1 - (1 - _A) * rest, np.sqrt(rest)
    x = np.column_stack([np.ones(len(u)), _SLOPE_DEVIATION * loose * u, _SLOPE_DEVIATION * v])
    y -= a * u + _B * v

    s, t = (each.reshape(-1, 1) for each in np.meshgrid(_S, _T * loose))
    variances = s**2 + t**2 * (u**2 + v**2)
    precision = (x.T / variances[:, None]) @ x + np.diag([0.0, 1.0, 1.0])
    covariance = np.linalg.inv(precision)
    fitted = np.einsum("gij,gj->gi", covariance, (y / variances) @ x)
    misfit = ((y - fitted @ x.T) ** 2 / variances).sum(axis=1) + (fitted[:, 1:] ** 2).sum(axis=1)
    evidence = -(misfit + np.log(variances).sum(axis=1) + np.linalg.slogdet(precision)[1]) / 2
    weights = softmax(evidence + np.tile(np.log(_S_ODDS), len(_T)))
    deviation = np.sqrt(np.abs(covariance[:, 0, 0]) + variances.min(axis=1))
    return weights, levels[-1] + unit * fitted[:, 0], unit * deviation


@functools.cache
def _uniform(size: int) -> Array:
    return np.asarray(qmc.Sobol(size, seed=0).random(_DRAWS))
