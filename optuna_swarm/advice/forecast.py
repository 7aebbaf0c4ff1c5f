"""Where a running trial's curve will end, by a local regression on the complete trials' curves.

For one objective, and each complete trial j:

u_j    how far its curve stands above the running one at this step
v_j    how much further it would yet rise, if each went on as it has lately
y_j    where it ended: y + a u_j + b v_j + e_j, for the running trial's end y
e_j    normal, with the variance s^2 + t^2 (u_j^2 + v_j^2), so that curves alike count most

a and b have normal priors, and s and t are averaged over a grid by their evidence. Noisy curves
raise s. Curves that cross lower a, or turn it round, and slow starters raise b. The regression's
*unit* is how far the complete curves typically moved from this step to their end.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from optuna_swarm.advice.curves import LearningCurve
from optuna_swarm.algorithms.base import Array

# The forecast is fitted to the front, and to the latest other complete curves up to this number.
_MOST_CURVES = 40
# A curve's level is its mean over this share of the steps so far, which averages out noise.
_SMOOTHING_SHARE = 0.2
# A curve must win by this share of its recent change. Otherwise it only repeats an earlier trial.
_LEAST_LEAD = 1e-3

# The priors of a and b at the start of a curve. Towards its end, a goes to 1 and t to 0.
_PRIOR_A = 0.7
_PRIOR_B = 0.8
_PRIOR_DEVIATION = 0.6
# The grid of t, the grid of s in units, and the prior odds of each s.
_GRID_T = np.array([0.1, 0.3, 1.0])
_GRID_S = np.array([1e-4, 0.01, 0.03, 0.1, 0.3, 1.0])
_ODDS_S = np.array([0.1, 0.3, 0.5, 1.0, 2.0, 1.0])
# A curve is expected to go on by at least this share of a straight line's change, even if the
# complete curves levelled out.
_LEAST_TREND_SHARE = 0.25
# A complete curve that later blew up counts as rising by at most this many units, or it would
# decide the regression.
_LARGEST_RISE = 3.0
# All distances are cut off at this many units, so that no square overflows.
_LARGEST_DISTANCE = 1e6
# The forecast is a quasi-random sample of this size.
_DRAWS = 256


class _Progress(NamedTuple):
    """Curves at the running one's last step. Arrays have a row for each, the running one last."""

    levels: Array
    changes: Array
    """How far each curve has moved over the latter half of the steps so far."""
    horizon: float
    """The number of steps left, divided by the number over which ``changes`` were measured."""
    share_left: float
    """The share of a whole curve that is left."""


class _Posterior(NamedTuple):
    """The running curve's end as a mixture of normals, with one for each pair of s and t."""

    weights: Array
    means: Array
    deviations: Array


def chance_of_front(
    running: LearningCurve,
    complete: list[LearningCurve],
    front: list[LearningCurve],
    steps_left: float,
    share_left: float,
) -> float:
    """Return the chance that no curve of the front will dominate the running one at its end."""
    on_front = set(front)
    others = [curve for curve in reversed(complete) if curve not in on_front]
    compared = [*front, *others[: max(_MOST_CURVES - len(front), 0)]]
    returned = np.array([curve.returned for curve in compared])
    curves = _as_returned([*compared, running], returned)
    progress = _progress(curves, steps_left, share_left)

    # What a trial returns may be in other units than what it reports, so only its rank is used:
    # the trial with the k-th best returned value ends at the k-th best of the last reports.
    last_reports = np.sort([curve.values[-1] for curve in curves[:-1]], axis=0)
    ranks = (returned[:, None] > returned).sum(axis=1)
    ends = np.take_along_axis(last_reports, ranks, axis=0)
    draws = _draw_ends(progress, ends) + _LEAST_LEAD * np.abs(progress.changes[-1])
    beats_in_some_objective = (draws[:, None] < ends[: len(front)]).any(axis=2)
    return float(beats_in_some_objective.all(axis=1).mean())


def _as_returned(curves: list[LearningCurve], returned: Array) -> list[LearningCurve]:
    """Return curves of what each trial would have returned, had it ended at each step.

    That is its report or, where trials return their best report as with early stopping, the best
    so far. ``returned`` has a row for each curve but the last, which is the running one.
    """
    last_reports = [curve.values[-1] for curve in curves[:-1]]
    returns_last = np.isclose(returned, last_reports, atol=0).all(axis=0)
    if returns_last.all():
        return curves
    bests = [np.minimum.accumulate(curve.values) for curve in curves]
    returns_best = np.isclose(returned, [best[-1] for best in bests[:-1]], atol=0).all(axis=0)
    return [
        replace(curve, values=np.where(returns_best & ~returns_last, best, curve.values))
        for curve, best in zip(curves, bests, strict=True)
    ]


def _progress(curves: list[LearningCurve], steps_left: float, share_left: float) -> _Progress:
    """Compare all curves at the steps of the last one, which is the running one.

    Between its reports a curve is taken to be straight, and after its end to be flat.
    """
    steps = curves[-1].steps
    halfway = steps[(len(steps) - 1) // 2]
    recent = steps[-math.ceil(_SMOOTHING_SHARE * len(steps)) :]
    wanted = np.append(halfway, recent)
    # The axes are the curve, the objective and the step.
    values = np.array(
        [[np.interp(wanted, curve.steps, column) for column in curve.values.T] for curve in curves]
    )
    levels = values[..., 1:].mean(axis=2)
    horizon = steps_left / (recent.mean() - halfway or math.inf)
    return _Progress(levels, levels - values[..., 0], horizon, share_left)


def _draw_ends(progress: _Progress, ends: Array) -> Array:
    """Return a fixed sample of where the running curve ends. Each objective has a column."""
    n_objectives = ends.shape[1]
    uniform = _sobol(2 * n_objectives)
    draws = np.empty((_DRAWS, n_objectives))
    for objective in range(n_objectives):
        weights, means, deviations = _regress(progress, ends, objective)
        components = np.searchsorted(weights.cumsum()[:-1], uniform[:, 2 * objective])
        normal = ndtri(uniform[:, 2 * objective + 1])
        draws[:, objective] = means[components] + deviations[components] * normal
    return draws


def _regress(progress: _Progress, ends: Array, objective: int) -> _Posterior:
    """Return the posterior of y in one objective, given the ``ends`` of the complete curves."""
    levels = progress.levels[:, objective]
    moves = ends[:, objective] - levels[:-1]
    trends = _trends(progress.changes[:, objective], moves, progress.horizon)
    u = levels[:-1] - levels[-1]
    v = trends[:-1] - trends[-1]
    unit = _unit(moves, ends[:, objective], u, v)
    u = (u / unit).clip(-_LARGEST_DISTANCE, _LARGEST_DISTANCE)
    v = (v / unit).clip(-_LARGEST_DISTANCE, _LARGEST_DISTANCE)
    # Ends are measured from the running curve's level.
    y = u + (moves / unit).clip(-_LARGEST_DISTANCE, _LARGEST_RISE)

    # The coefficients are the running curve's end, which has a flat prior, and the departures of a
    # and b from their priors, in prior deviations.
    a = 1 - (1 - _PRIOR_A) * progress.share_left
    looseness = np.sqrt(progress.share_left)
    y -= a * u + _PRIOR_B * v
    design = np.column_stack(
        [np.ones(len(u)), _PRIOR_DEVIATION * looseness * u, _PRIOR_DEVIATION * v]
    )
    prior_precision = np.diag([0.0, 1.0, 1.0])

    # From here on, the first axis runs over the grid of s and t.
    s, t = np.meshgrid(_GRID_S, _GRID_T * looseness)
    variances = s.reshape(-1, 1) ** 2 + t.reshape(-1, 1) ** 2 * (u**2 + v**2)
    precision = (design.T / variances[:, None]) @ design + prior_precision
    covariance = np.linalg.inv(precision)
    coefficients = np.einsum("gij,gj->gi", covariance, (y / variances) @ design)
    misfit = ((y - coefficients @ design.T) ** 2 / variances).sum(axis=1)
    misfit += (coefficients[:, 1:] ** 2).sum(axis=1)
    log_evidence = -(misfit + np.log(variances).sum(axis=1) + np.linalg.slogdet(precision)[1]) / 2
    weights = softmax(log_evidence + np.tile(np.log(_ODDS_S), len(_GRID_T)))
    deviations = np.sqrt(np.abs(covariance[:, 0, 0]) + variances.min(axis=1))
    return _Posterior(weights, levels[-1] + unit * coefficients[:, 0], unit * deviations)


def _trends(changes: Array, moves: Array, horizon: float) -> Array:
    """Extrapolate each curve's recent change, by a factor that fits the complete curves."""
    has_changed = changes[:-1] != 0
    if has_changed.any():
        factor = np.median(moves[has_changed] / changes[:-1][has_changed])
    else:
        factor = horizon / 2
    return np.asarray(changes * np.clip(factor, _LEAST_TREND_SHARE * horizon, horizon))


def _unit(moves: Array, ends: Array, u: Array, v: Array) -> float:
    """Return the larger of the typical move and the best curve's move. It is never 0."""
    unit = max(np.median(np.abs(moves)), abs(moves[ends.argmin()]))
    # The nearest curve must lie well within the distance at which u and v are cut off.
    unit = max(unit, np.hypot(u, v).min() / _LARGEST_DISTANCE**0.5)
    return float(unit or np.abs(u).max() / _LARGEST_DISTANCE or 1.0)


@functools.cache
def _sobol(n_dimensions: int) -> Array:
    return np.asarray(qmc.Sobol(n_dimensions, seed=0).random(_DRAWS))
