"""How well the data determine a fit's parameters, from the trials that are stored anyway.

r   the m residuals at the optimum, and J their Jacobian for its n floats
C   the covariance, |r|² / (m - n) times the inverse of J' J (Nocedal and Wright, Section 10.1)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Cube, Mask, Observation, positions
from optuna_swarm.algorithms.local.method import ROUNDING
from optuna_swarm.algorithms.local.noise import LONGEST_PROBE

_NEAR, _MOST_BASES = 1e-3, 50  # a Jacobian from so near to the optimum stands for its own
_SINGULAR = 1e-6  # of the largest singular value: what differences cannot tell from 0
_INVOLVED = 1e-3  # a parameter's part in a singular direction, above the differences' errors
_SETTLED = 0.1  # of the variance: what a fit may have left to gain, if no search converged


class Uncertainty(NamedTuple):
    coordinates: Mask
    errors: Array
    """Standard errors on the cube. Infinite for a parameter that others can make up for."""
    correlations: Array


def uncertainty(
    optimum: Observation, trials: Sequence[Observation], cube: Cube, *, converged: bool
) -> Uncertainty | None:
    """Return None unless the trials give a Jacobian, and the point is a least-squares fit."""
    floats = optimum.active & cube.continuous
    if optimum.fit is None or not floats.any():
        return None
    r = optimum.fit().residuals
    jacobian = _jacobian(optimum, trials, floats, len(r))
    known = floats & ~np.isnan(jacobian).any(axis=0)  # a search leaves fixed parameters out
    if not (known.any() if converged else (known == floats).all()):
        return None
    jacobian = jacobian[:, known]
    norms = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    u, s, vt = np.linalg.svd(jacobian / norms, full_matrices=False)
    rank = int((s > _SINGULAR * s[0]).sum())
    variance = r @ r / (len(r) - rank) if len(r) > rank else math.inf
    if not converged and np.square(r @ u[:, :rank]).sum() > _SETTLED * min(variance, r @ r):
        return None

    root = vt[:rank].T / s[:rank]
    lengths = np.linalg.norm(root, axis=1)
    is_lost = 1 - np.square(vt[:rank]).sum(axis=0) > _INVOLVED**2
    with np.errstate(all="ignore"):
        errors = np.where(is_lost, np.inf, math.sqrt(variance) * lengths / norms)
        unit = np.where(is_lost[:, None], np.nan, root / lengths[:, None])
    correlations = (unit @ unit.T).clip(-1, 1)
    np.fill_diagonal(correlations, 1.0)
    return Uncertainty(known, errors, correlations)


def _jacobian(optimum: Observation, trials: Sequence[Observation], floats: Mask, m: int) -> Array:
    """Return J at the nearest of the trials at which the most of it is known, and else NaN."""
    alike = [seen for seen in trials if seen.fit and (seen.active == optimum.active).all()]
    x = np.where(optimum.active, positions(alike), 0.0)
    distances = np.abs(x - np.where(optimum.active, optimum.x, 0.0)).max(axis=1)
    is_step = np.array([seen is optimum or seen.note.role != "probe" for seen in alike])
    bases = [i for i in np.argsort(distances, kind="stable") if is_step[i]][:_MOST_BASES]
    best = np.full((m, len(floats)), np.nan)
    for base in (i for i in bases if distances[i] <= _NEAR):
        offsets = np.abs(x - x[base])
        on_axis = ((offsets > ROUNDING).sum(axis=1) == 1) & ~is_step
        on_axis &= offsets.max(axis=1) <= 1.01 * LONGEST_PROBE
        # Where noise made a search probe again, the longer probe is the better one.
        order = sorted(np.flatnonzero(on_axis), key=lambda i: offsets[i].max())
        probes = {int(offsets[i].argmax()): alike[i] for i in order}
        jacobian = _differenced(alike[base], probes, m)
        best = min(best, jacobian, key=lambda j: np.isnan(j[0, floats]).sum())
        if not np.isnan(best[:, floats]).any():
            break
    return best


def _differenced(base: Observation, probes: dict[int, Observation], m: int) -> Array:
    """Return the reported columns, overruled by differences: a search probes what it distrusts."""
    jacobian = np.full((m, len(base.x)), np.nan)
    if base.fit is None or len((fit := base.fit()).residuals) != m:
        return jacobian
    if fit.jacobian is not None:
        jacobian[:] = fit.jacobian
    for i, probe in probes.items():
        if probe.fit and len(probed := probe.fit().residuals) == m:
            jacobian[:, i] = (probed - fit.residuals) / (probe.x[i] - base.x[i])
    return jacobian
