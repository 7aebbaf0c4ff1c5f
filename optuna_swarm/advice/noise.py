"""Tells a noisy objective from an exact one, however rough that is."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.gp.surrogate import Surrogate, distances

_TIES = 3  # repeats that agree, where scores are so coarse that other settings tie too
_MEDIAN_MISS = 0.675  # of a normal error, in deviations
_NOISY_SHARE = 1 / 3  # the tuning tasks have at most about this when exact, and more with noise
_NEAR, _HAIR = 1e-3, 1e-5  # on the unit cube
_STEEPEST = 500  # slope of an exact objective, in distances from the best value to a typical one
_NEGLIGIBLE, _SLIGHT = 1e-5, 1e-4  # of the distance from the best value to a typical one


def keys(x: Array) -> list[bytes]:
    """Return a key for each point, which is the same for trials of the same setting."""
    return [row.tobytes() for row in np.nan_to_num(x, nan=-9.0)]


def shown_by_repeats(cube: Cube, x: Array, values: Array, scale: float) -> bool | None:
    """Tell whether there is noise, if settings were repeated or nearly so."""
    runs: dict[bytes, list[float]] = {}
    for key, value in zip(keys(x), values.tolist(), strict=True):
        runs.setdefault(key, []).append(value)
    repeats = [run for run in runs.values() if len(run) > 1]
    if any(max(run) - min(run) > _NEGLIGIBLE * scale for run in repeats):
        return True
    if len(values) - len(runs) >= _TIES or any((values == r[0]).sum() == len(r) for r in repeats):
        return False
    # A local search ends with trials that are as good as the same.
    near = values[distances(cube, x, x[values.argmin()]) < _NEAR]
    if (near - values.min() <= _NEGLIGIBLE * scale).sum() >= _TIES:
        return False
    # Its probes lie a hair from their trial, and differ from it by a hair unless there is noise.
    x = np.nan_to_num(x, nan=-9.0)
    gaps, others = (each[:, -1] for each in KDTree(x).query(x, k=2, distance_upper_bound=_HAIR))
    rows = np.flatnonzero((gaps > 0) & (gaps < _HAIR))
    changes = np.abs(values[rows] - values[others[rows]]) / scale
    if 2 * (changes > _STEEPEST * _HAIR).sum() > len(rows):
        return True
    # Noise may give a tie by chance, if scores are coarse, but hardly so slight a change.
    is_slight = (changes > 0) & (changes < _SLIGHT)
    return False if is_slight.any() or len(rows) >= 2 * _TIES else None


def shown_by_model(surrogate: Surrogate) -> bool:
    """Tell whether noise is much of the reason why left-out trials are missed.

    A model fits some noise to any objective that is rougher than it expects. But then it is unsure
    mostly for lack of neighbours, and where there are neighbours it misses by less than it claims.
    """
    process, column = surrogate.processes[0], surrogate.targets.columns[0]
    mean, deviation = (each[~column.estimated] for each in process.leave_one_out())
    shares = process.noise / deviation**2
    misses = np.abs(column.y[~column.estimated] - mean) / deviation
    typical = np.median(misses[shares >= np.median(shares)]) / _MEDIAN_MISS
    return bool(shares.mean() * typical > _NOISY_SHARE)
