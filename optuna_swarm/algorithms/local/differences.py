"""What a local search learns from trials very near to its point: slopes, scales and smoothness.

x   the point, and g the gradient there
s   the offsets of the probes from x, one to a row
B   the current Hessian: a probe rises by s g + s B s / 2
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation, positions
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.method import Steps, oblique
from optuna_swarm.algorithms.local.target import Target

_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
_UNEVEN = 20  # the ratio of the slopes' quartiles; it is about 4 if no parameter is special


def gradient(
    target: Target, here: Observation, hessian: Hessian | None, gain: float
) -> Steps[Array | None]:
    """Return the reported gradient, completed by forward differences.

    ``gain`` is that of the last iteration: while it is large, probes may be longer.
    """
    g, x = target.reported(here).copy(), here.x[target.free]
    missing = np.isnan(g)
    if not missing.any():
        return g
    size = max(math.sqrt(10 * target.rounding(here)), 1e-6 * math.sqrt(gain))
    offsets = np.zeros((missing.sum(), len(x)))
    offsets[:, missing] = _stencil(x, missing, hessian, size)
    found: dict[int, Observation] = {}
    for attempt in (1.0, -1.0, 0.7, -0.7, 0.4):
        wanted = [i for i in range(len(offsets)) if i not in found]
        points = [target.inward(here, attempt * offsets[i], 0.9) for i in wanted]
        answers = yield target.batch("probe", here, points)
        found |= {i: seen for i, seen in zip(wanted, answers, strict=True) if seen}
        if len(found) == len(offsets):
            break
    else:
        return None
    s = np.array([seen.x[target.free] for seen in found.values()]) - x
    rise = np.array([target.value(seen) for seen in found.values()]) - target.value(here)
    if hessian is not None:
        rise -= 0.5 * ((s @ hessian.matrix) * s).sum(axis=1) * (rise != 0)
    try:
        g[missing] = np.linalg.solve(s[:, missing], rise)
    except np.linalg.LinAlgError:  # the parameters cannot resolve so short a step
        return None
    return g if np.isfinite(g).all() else None


def _stencil(x: Array, missing: Mask, hessian: Hessian | None, size: float) -> Array:
    """Return one offset per missing coordinate.

    They lie along conjugate directions and are scaled by the curvature. Differences along the
    axes lose most of their digits on an ill-conditioned objective; these do not.
    """
    if hessian is None:
        return _FIRST_PROBE * np.eye(missing.sum())
    inner = missing & (np.abs(x - 0.5) < 0.5 - _LONGEST_PROBE)
    directions = np.diag(np.abs(hessian.matrix.diagonal()) ** -0.5)
    if inner.any():
        directions[np.ix_(inner, inner)] = hessian.conjugate_directions(inner)
    directions = directions[missing][:, missing]
    reach = np.abs(directions).max(axis=1, keepdims=True)
    return np.asarray(directions / reach * (size * reach).clip(_SHORTEST_PROBE, _LONGEST_PROBE))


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


def is_smooth(target: Target, here: Observation, spread: float | None) -> Steps[bool]:
    """Test, with one trial, whether a tiny step changes the value by a tiny amount."""
    missing = np.isnan(target.reported(here))
    if spread is None or not missing.any():
        return True
    (seen,) = yield target.batch("probe", here, [target.inward(here, 5e-7 * oblique(len(missing)))])
    if seen is None or target.restoring:
        return True
    return 0 < abs(seen.merit - here.merit) < 3e-4 * max(spread, 1e-2 * abs(seen.merit))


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
    floor = max(tolerance, 1e-10) * abs(here.merit)
    return bool(error > 0.1 * np.abs(terms).sum() + floor)
