"""How well the data determine a fit's parameters, from the trials that are stored anyway.

r   the m residuals at the optimum, and J their Jacobian for its n floats
C   the covariance, |r|² / (m - n) times the inverse of J' J (Nocedal and Wright, Section 10.1)

If the residuals are noisy, r is their mean, and the optimum is the trial at which that is least.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Cube, Mask, Observation
from optuna_swarm.algorithms.local.mixtures import Pivots
from optuna_swarm.algorithms.local.noisy_fit import Neighbours, Regression, is_alike

# Differences cannot tell a singular value below this share of the largest from 0.
_LEAST_SINGULAR_SHARE = 1e-6
# A parameter with a larger component in the null space of J is undetermined.
_MOST_NULL_COMPONENT = 1e-3
# If no search converged, a point is a fit only if at most so many variances are left to gain.
# Under noise the limit is wide, because the remaining step is added to the errors.
_MOST_GAIN_LEFT, _MOST_NOISY_GAIN_LEFT = 0.1, 9
# The data may be as noisy as a trial if |r|² is within this factor of one trial's squared noise.
_DATA_NOISE_FACTOR = 4


class Uncertainty(NamedTuple):
    trial: Observation
    coordinates: Mask
    errors: Array
    """Standard errors on the cube. Infinite for a parameter that others can make up for."""
    correlations: Array
    is_noisy: bool

    def covers(self, other: Observation) -> bool:
        """Tell whether noise alone may have set another optimum apart from this one."""
        offset = np.abs(other.x - self.trial.x)[self.coordinates]
        is_within = bool((offset <= 3 * self.errors).all())
        return self.is_noisy and is_within and is_alike(self.trial, other, self.coordinates)


def uncertainty(
    optimum: Observation,
    trials: Sequence[Observation],
    cube: Cube,
    *,
    converged: bool,
    absolute: bool,
) -> Uncertainty | None:
    """Return None unless the trials give a Jacobian, and the point is a least-squares fit.

    With ``absolute``, the residuals of the true parameters are known to have unit variance.
    """
    floats = optimum.active & cube.continuous
    if not cube.mixtures:
        return _uncertainty(optimum, trials, floats, converged, absolute)
    pivots = Pivots(cube, optimum, floats)
    views = {trial: pivots.hidden_in(trial) for trial in (optimum, *trials)}
    found = _uncertainty(views[optimum], [*views.values()], pivots.free.copy(), converged, absolute)
    if found is None:
        return None
    trial = next(trial for trial, view in views.items() if view is found.trial)
    return _propagated(found, pivots.slopes()[:, found.coordinates])._replace(trial=trial)


def _propagated(found: Uncertainty, slopes: Array) -> Uncertainty:
    """Return the uncertainty of the coordinates that depend on the fitted ones by ``slopes``."""
    coordinates = np.asarray(slopes.any(axis=1))
    slopes, is_known = slopes[coordinates], np.isfinite(found.errors)
    scaled = slopes * np.where(is_known, found.errors, 0.0)
    covariance = scaled @ np.nan_to_num(found.correlations) @ scaled.T
    errors = np.sqrt(covariance.diagonal().clip(0.0))
    is_lost = slopes[:, ~is_known].any(axis=1)
    units = np.where(is_lost, np.nan, errors)
    correlations = (covariance / np.outer(units, units)).clip(-1, 1)
    np.fill_diagonal(correlations, 1.0)
    errors[is_lost] = np.inf
    return found._replace(coordinates=coordinates, errors=errors, correlations=correlations)


def _uncertainty(
    optimum: Observation,
    trials: Sequence[Observation],
    floats: Mask,
    converged: bool,
    absolute: bool,
) -> Uncertainty | None:
    if optimum.fit is None or not floats.any():
        return None
    around = Neighbours(optimum, trials, floats)
    fit = None
    r, jacobian = optimum.fit().residuals, around.exact_jacobian()
    if noisy := around.least_on_average():
        optimum, fit = noisy
        r, jacobian = fit.residuals, np.where(around.varied, _without_noise(fit), np.nan)
    known = ~np.isnan(jacobian).any(axis=0)  # a search leaves fixed parameters out
    if not (known.any() and (known | ~around.varied).all()):
        return None

    norms = np.maximum(np.linalg.norm(jacobian[:, known], axis=0), 1e-300)
    u, s, vt = np.linalg.svd(jacobian[:, known] / norms, full_matrices=False)
    rank = int((s > _LEAST_SINGULAR_SHARE * s[0]).sum())
    u, root = u[:, :rank], vt[:rank].T / s[:rank]
    variance = float(r @ r) / (len(r) - rank) if len(r) > rank else math.inf
    allowed = _MOST_GAIN_LEFT * min(variance, float(r @ r))
    spread = math.sqrt(1.0 if absolute else min(variance, 1e300)) * root
    if fit:
        # The data may be as noisy as a trial, and in the same way: uneven, and correlated.
        along = fit.scatter @ u
        across = max(fit.noise**2 - np.square(along).sum(), 1e-300)
        share = min(_DATA_NOISE_FACTOR * float(r @ r) / across, 1)
        simulated = math.sqrt(share) * root @ along.T
        widest = np.linalg.norm(simulated, axis=1) / np.linalg.norm(spread, axis=1)
        spread = np.c_[np.fmax(widest, 1)[:, None] * spread, root @ (r @ u)]
        allowed = _MOST_NOISY_GAIN_LEFT * max(variance, np.square(along).sum())
    if not converged and np.square(r @ u).sum() > allowed:
        return None

    lengths = np.linalg.norm(spread, axis=1)
    is_lost = 1 - np.square(vt[:rank]).sum(axis=0) > _MOST_NULL_COMPONENT**2
    errors = np.where(is_lost | (variance == math.inf and not absolute), np.inf, lengths / norms)
    shape = spread if fit else root
    unit = np.where(is_lost[:, None], np.nan, shape / np.linalg.norm(shape, axis=1, keepdims=True))
    correlations = (unit @ unit.T).clip(-1, 1)
    np.fill_diagonal(correlations, 1.0)
    floats[floats] = known
    return Uncertainty(optimum, floats, errors, correlations, fit is not None)


def _without_noise(fit: Regression) -> Array:
    """Return J without the slope that noise lends to every direction."""
    root = np.linalg.qr(fit.slope_root.T, mode="r")
    u, s, vt = np.linalg.svd(fit.jacobian @ np.linalg.inv(root) / fit.noise, full_matrices=False)
    s = np.sqrt((s * s - 1 - math.sqrt(8 / len(u))).clip(1e-3))
    return np.asarray(fit.noise * (u * s) @ vt @ root)
