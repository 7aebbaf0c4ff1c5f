"""Reads what is known of an output's noise, and takes that noise out of the settings' values.

An output is an objective or a constraint. Only repeats and reported errors decide whether it is
noisy. A model only helps to say by how much, since what it cannot fit is noise or roughness:

t    the deviation that the model cannot fit
s    the deviation of the noise
r    the roughness, which belongs to a setting and stays when it is run again: r^2 = t^2 - s^2
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.gp.surrogate import Prediction, distances
from optuna_swarm.algorithms.noise import Noise, NoiseKind

# This many repeats that all tie are no accident, however coarse the scores are.
_CONVINCING_TIES = 3
# Two points this near on the unit cube are as good as the same setting, like a probe and its start.
_PROBE_DISTANCE = 1e-5
# Between such points, a smooth output changes by less than this share of its whole range.
_JUMP_SHARE = 1e-3
# Noise that spans more than this many of the scores' smallest steps gives a tie in under 2%.
_MOST_STEPS = 30
# The scale of the prior on log(s / t): on the tuning tasks s is mostly within 30% of t. Below t the
# prior is a Cauchy one, so that a repeat can show that the model's misses are roughness. Above t it
# is normal, since the model would have missed by more.
_PRIOR_SCALE = 0.3
# Values of s over the measured deviation. One repeat can understate the noise fiftyfold.
_RATIOS = np.exp(np.linspace(-2, 4, 61))
# The values of this many neighbouring trials span more than the noise in 98% of studies.
_NEIGHBOURS = 6
# Unknown noise is never taken to be less than this share of t, so that its error is not 0.
_LEAST_UNKNOWN_SHARE = 1e-9
# r^2 is at least this share of s^2, since a model smooths away some of what is real.
_LEAST_ROUGHNESS = 0.05


class Measurement(NamedTuple):
    """What repeats and reported errors say of one output's noise."""

    kind: NoiseKind = "unknown"
    deviation: float = 0.0
    """0 if it was not measured."""
    freedom: float = 0.0
    """The degrees of freedom of ``deviation``. Infinite if it was reported."""


class Runs(NamedTuple):
    """For each trial, a summary of all runs of its setting."""

    mean: Array
    counts: Array
    reported: Array | None = None
    """The standard error of ``mean``, if trials reported theirs."""

    def errors(self, noise: float) -> Array:
        return noise / np.sqrt(self.counts) if self.reported is None else self.reported


def measure(noise: Noise, output: int | str, x: Array, values: Array) -> Measurement:
    """Return what is known of the noise of an output that has ``values`` at the points ``x``."""
    kind, freedom = noise.kind(output), noise.freedom(output)
    if kind == "exact" and freedom < _CONVINCING_TIES and _may_tie_by_chance(x, values):
        return Measurement()
    return Measurement(kind, noise.deviation(output) or 0.0, freedom)


def _may_tie_by_chance(x: Array, values: Array) -> bool:
    """Tell whether scores are coarse, as an accuracy is, and jump between near-equal settings.

    An exact coarse score is flat around almost every setting, so its probes tie with their start.
    """
    if not x.shape[1]:
        return False
    x, firsts = np.unique(np.nan_to_num(x, nan=-9.0), axis=0, return_index=True)
    values = values[firsts]
    gaps, others = KDTree(x).query(x, k=[2], distance_upper_bound=_PROBE_DISTANCE)
    is_probe = np.isfinite(gaps[:, 0])
    if len(np.unique(values[~is_probe])) == (~is_probe).sum():
        return False
    jumps = np.abs(values[is_probe] / 2 - values[others[is_probe, 0]] / 2)
    if not jumps.any():
        return False
    step = np.diff(np.unique(values) / 2).min()
    return bool(_JUMP_SHARE * np.ptp(values / 2) < np.median(jumps) < _MOST_STEPS * step)


def likely_deviation(measured: Measurement, unfitted: float, most: float) -> float:
    """Return s, for t = ``unfitted``. Noise that was not measured is at ``most`` so large."""
    if measured.kind == "exact":
        return 0.0
    if not measured.deviation:
        return max(min(unfitted, most), _LEAST_UNKNOWN_SHARE * unfitted)
    if measured.freedom == math.inf:
        return measured.deviation
    likelihood = -measured.freedom * (np.log(_RATIOS) + 0.5 / _RATIOS**2)
    z = (np.log(_RATIOS) + math.log(measured.deviation) - math.log(unfitted)) / _PRIOR_SCALE
    weights = softmax(likelihood - np.where(z > 0, z**2 / 2, np.log1p(z**2)))
    return measured.deviation * math.sqrt(weights @ _RATIOS**2)


def largest_possible(cube: Cube, x: Array, values: Array, row: int) -> float:
    """Return a bound on the noise: the range of the values that were measured around a trial."""
    nearest = np.argsort(distances(cube, x, x[row]), kind="stable")[:_NEIGHBOURS]
    return float(values[nearest].max()) - float(values[nearest].min())


def without_noise(runs: Runs, smooth: Prediction, unfitted: float, noise: float) -> Prediction:
    """Return each setting's true value: between its runs' mean and the model's ``smooth`` value."""
    unit = max(unfitted, noise)  # so that no square overflows
    if runs.reported is None:
        roughness = max((unfitted / unit) ** 2 - (noise / unit) ** 2, 0.0)
    else:  # the model was given the reported errors, so t is roughness alone
        roughness = (unfitted / unit) ** 2
    roughness += _LEAST_ROUGHNESS * (noise / unit) ** 2
    errors = runs.errors(noise)
    variances = (errors / unit) ** 2
    trust = variances / (roughness + variances)  # in the model
    # A model that has fitted less noise than there is, is too sure by as much.
    doubt = smooth.deviation * (unit / unfitted if runs.reported is None else 1.0)
    deviation = np.hypot(trust * doubt, np.sqrt(1 - trust) * errors)
    return Prediction(runs.mean + trust * (smooth.mean - runs.mean), np.minimum(deviation, errors))
