"""Reads what is known of an output's noise, and takes that noise out of the settings' values.

An output is an objective or a constraint. Only repeats and reported errors decide whether it is
noisy. A model only helps to say by how much, since what it cannot fit is noise or roughness:

t    ``unfitted``, the deviation that the model cannot fit
s    ``noise``, the deviation of the noise
r    the roughness, which belongs to a setting and stays when it is run again: r^2 = t^2 - s^2
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from optuna_swarm.advice.trials import SettingMeans, without_nan
from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.gp.surrogate import Prediction, distances
from optuna_swarm.algorithms.noise import Noise, NoiseKind

# This many repeats that all tie are no accident, however coarse the scores are.
_CONVINCING_TIES = 3
# Two points this near on the unit cube are as good as the same setting. A local search makes such
# pairs when it probes for a finite difference.
_PROBE_DISTANCE = 1e-5
# Between such points, a smooth output changes by less than this share of its whole range.
_JUMP_SHARE = 1e-3
# Noise that spans more than this many of the scores' smallest steps gives a tie in under 2%.
_MOST_STEPS = 30
# The scale of the prior on log(s / t): on the tuning tasks s is mostly within 30% of t. Below t the
# prior is a Cauchy one, so that a repeat can show that the model's misses are roughness. Above t it
# is normal, since the model would have missed by more.
_PRIOR_SCALE = 0.3
# The posterior of s is taken on these multiples of the measured deviation. One repeat can
# understate the noise fiftyfold.
_RATIOS = np.exp(np.linspace(-2, 4, 61))
# The values of this many neighbouring trials span more than the noise in 98% of studies.
_NEIGHBOURS = 6
# Unknown noise is never taken to be less than this share of t, so that its error is not 0.
_LEAST_UNKNOWN_SHARE = 1e-9
# r^2 is at least this share of s^2, since a model smooths away some of what is real.
_LEAST_ROUGHNESS = 0.05


class MeasuredNoise(NamedTuple):
    """What repeats and reported errors say of one output's noise."""

    kind: NoiseKind = "unknown"
    deviation: float = 0.0
    """0 if it was not measured."""
    freedom: float = 0.0
    """The degrees of freedom of ``deviation``. Infinite if it was reported."""


def measure_noise(noise: Noise, output: int | str, x: Array, values: Array) -> MeasuredNoise:
    """Return what is known of the noise of an output that has ``values`` at the points ``x``."""
    kind = noise.kind(output)
    freedom = noise.freedom(output)
    if kind == "exact" and freedom < _CONVINCING_TIES and _may_tie_by_chance(x, values):
        return MeasuredNoise("unknown")
    return MeasuredNoise(kind, noise.deviation(output) or 0.0, freedom)


def _may_tie_by_chance(x: Array, values: Array) -> bool:
    """Tell whether scores are coarse, as an accuracy is, and jump between near-equal settings.

    An exact coarse score is flat around almost every setting, so its probes tie with their start.
    """
    if not x.shape[1]:
        return False
    x, first_runs = np.unique(without_nan(x), axis=0, return_index=True)
    values = values[first_runs]
    gaps, nearest = KDTree(x).query(x, k=[2], distance_upper_bound=_PROBE_DISTANCE)
    is_probe = np.isfinite(gaps[:, 0])
    is_coarse = len(np.unique(values[~is_probe])) < (~is_probe).sum()
    if not is_coarse:
        return False
    halves = values / 2  # No difference of halves overflows.
    jumps = np.abs(halves[is_probe] - halves[nearest[is_probe, 0]])
    if not jumps.any():
        return False
    smallest_step = np.diff(np.unique(values) / 2).min()
    return bool(_JUMP_SHARE * np.ptp(halves) < np.median(jumps) < _MOST_STEPS * smallest_step)


def estimate_noise(measured: MeasuredNoise, unfitted: float, upper_bound: float) -> float:
    """Return s. Noise that was not measured is taken to be all of t, up to ``upper_bound``."""
    if measured.kind == "exact":
        return 0.0
    if not measured.deviation:
        return max(min(unfitted, upper_bound), _LEAST_UNKNOWN_SHARE * unfitted)
    if measured.freedom == math.inf:
        return measured.deviation
    log_likelihood = -measured.freedom * (np.log(_RATIOS) + 0.5 / _RATIOS**2)
    z = (np.log(_RATIOS) + math.log(measured.deviation) - math.log(unfitted)) / _PRIOR_SCALE
    log_prior = -np.where(z > 0, z**2 / 2, np.log1p(z**2))
    posterior = softmax(log_likelihood + log_prior)
    return measured.deviation * math.sqrt(posterior @ _RATIOS**2)


def noise_upper_bound(cube: Cube, x: Array, values: Array, row: int) -> float:
    """Return a bound on the noise: the range of the values that were measured around a trial."""
    nearest = np.argsort(distances(cube, x, x[row]), kind="stable")[:_NEIGHBOURS]
    return float(values[nearest].max()) - float(values[nearest].min())


def remove_noise(
    means: SettingMeans, smooth: Prediction, unfitted: float, noise: float
) -> Prediction:
    """Return each setting's true value: between its runs' mean and the model's ``smooth`` value."""
    unit = max(unfitted, noise)  # Variances are in this unit, so that no square overflows.
    if means.reported_errors is None:
        roughness = max((unfitted / unit) ** 2 - (noise / unit) ** 2, 0.0)
        # A model that has fitted less noise than there is, is too sure by as much.
        model_deviation = smooth.deviation * (unit / unfitted)
    else:
        # The model was given the reported errors, so t is roughness alone.
        roughness = (unfitted / unit) ** 2
        model_deviation = smooth.deviation
    roughness += _LEAST_ROUGHNESS * (noise / unit) ** 2
    errors = means.errors(noise)
    variances = (errors / unit) ** 2
    model_weight = variances / (roughness + variances)
    mean = means.mean + model_weight * (smooth.mean - means.mean)
    deviation = np.hypot(model_weight * model_deviation, np.sqrt(1 - model_weight) * errors)
    return Prediction(mean, np.minimum(deviation, errors))
