"""What a local search learns from trials very near to its point: slopes and scales.

x   the point, and g the gradient there
s   the offsets of the probes from x, one to a row
B   the current Hessian: a probe rises by s g + s B s / 2
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.bfgs.target import Target
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.method import Steps, oblique
from optuna_swarm.algorithms.local.noise import LONGEST_PROBE, resolution

_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
_SHORTEST_INEXACT = 5e-6  # some hundred times the spacing of float32 inputs
_AGREEMENT = 1e-3  # the curvature spoils a first difference by much less than this
_UNEVEN = 20  # the ratio of the slopes' quartiles; it is about 4 if no parameter is special


def gradient(
    target: Target, here: Observation, hessian: Hessian | None, gain: float
) -> Steps[Array | None]:
    """Return the reported gradient, completed by forward differences.

    ``gain`` is that of the last iteration: while it is large, probes may be longer.
    """
    offsets = stencil(target, here, here.x[target.free], hessian, gain)
    found: dict[int, Observation] = {}
    for attempt in (1.0, -1.0, 0.7, -0.7, 0.4):
        if not (wanted := [i for i in range(len(offsets)) if i not in found]):
            break
        points = [target.inward(here, attempt * offsets[i], 0.9) for i in wanted]
        answers = yield target.batch("probe", here, points)
        found |= {i: seen for i, seen in zip(wanted, answers, strict=True) if seen}
    return completed(target, here, list(found.values()), hessian)


def completed(
    target: Target, here: Observation, probes: Sequence[Observation], hessian: Hessian | None
) -> Array | None:
    """Return the gradient, given one probe for each derivative that was not reported."""
    g = target.reported(here).copy()
    missing = np.isnan(g)
    if len(probes) != missing.sum():
        return None
    if not probes:
        return g
    s = (positions(probes) - here.x)[:, target.free]
    rise = np.array([target.value(seen) for seen in probes]) - target.value(here)
    if hessian is not None:
        rise -= 0.5 * ((s @ hessian.matrix) * s).sum(axis=1) * (rise != 0)
    try:
        g[missing] = np.linalg.solve(s[:, missing], rise)
    except np.linalg.LinAlgError:  # the parameters cannot resolve so short a step
        return None
    return g if np.isfinite(g).all() else None


def stencil(
    target: Target, here: Observation, x: Array, hessian: Hessian | None, gain: float
) -> Array:
    """Return one offset from ``x`` for each derivative that ``here`` has not reported.

    They lie along conjugate directions and are scaled by the curvature. Differences along the
    axes lose most of their digits on an ill-conditioned objective; these do not.
    """
    missing, error, noise = np.isnan(target.reported(here)), target.rounding(here), target.noise
    shortest, longest = (
        (_SHORTEST_INEXACT, LONGEST_PROBE) if noise else (_SHORTEST_PROBE, _LONGEST_PROBE)
    )
    if hessian is None or not missing.any():
        length = (
            min(max(math.sqrt(error / noise.scale), shortest), longest) if noise else _FIRST_PROBE
        )
        return length * np.eye(len(x))[missing]
    inner = missing & (np.abs(x - 0.5) < 0.5 - _LONGEST_PROBE)
    directions = hessian.directions(inner)[missing]
    reach = np.abs(directions).max(axis=1, keepdims=True)
    size = max(math.sqrt(10 * error), 1e-6 * math.sqrt(gain))
    return np.asarray(directions / reach * (size * reach).clip(shortest, longest))


def relative_curvatures(target: Target, here: Observation, g: Array) -> Steps[Array]:
    """Return the relative curvatures along the axes, if the slopes differ enough to ask.

    It costs one trial per parameter, where BFGS would spend many iterations on each.
    """
    equal = np.ones(len(g))
    low, high = np.quantile(np.abs(g), [0.25, 0.75])
    if len(g) < 4 or high <= _UNEVEN * low or not np.isnan(target.reported(here)).all():
        return equal
    points = [target.inward(here, -0.01 * row) for row in np.diag(equal)]
    answers = yield target.batch("probe", here, points)
    if len(found := [seen for seen in answers if seen]) < len(g):
        return equal
    s = (positions(found) - here.x)[:, target.free].diagonal()
    rise = np.array([target.value(seen) for seen in found]) - target.value(here)
    curvatures = np.maximum(np.abs(2 * (rise - g * s) / s**2), np.abs(g))
    scales = np.maximum(curvatures / curvatures.max(), 1e-8)
    return scales if np.isfinite(scales).all() else equal


def contradicts(target: Target, here: Observation, g: Array, probe: Observation) -> bool:
    """Tell whether a trial very near to ``here`` departs from what the gradient says."""
    terms = g * (probe.x - here.x)[target.free]
    error = abs(target.value(probe) - target.value(here) - terms.sum())
    return bool(error > _AGREEMENT * np.abs(terms).sum() + 100 * target.rounding(here))


def is_misled(target: Target, here: Observation, tolerance: float) -> Steps[bool]:
    """Test, with one trial, whether the reported gradient contradicts the values."""
    reported = ~np.isnan(target.reported(here))
    if not reported.any():
        return False
    point = target.inward(here, 1e-5 * oblique(len(reported)) * reported)
    (seen,) = yield target.batch("probe", here, [point])
    if seen is None:
        return False
    s = (seen.x - here.x)[target.free]
    terms = np.nan_to_num([target.reported(here) * s, target.reported(seen) * s]) / 2
    error = abs(seen.merit - here.merit - terms.sum())
    floor = max(tolerance, 1e-10) * abs(here.merit) + 4 * min(
        map(resolution, (here.merit, seen.merit))
    )
    return bool(error > 0.1 * np.abs(terms).sum() + floor)
