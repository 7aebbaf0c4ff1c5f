"""Steps for objectives, such as an accuracy, on which many trials tie.

The best value then lies in a small patch somewhere on a wide plateau, and no trend points at it.
So these steps fill the gaps between good trials, led by a Gaussian process on the trials' ranks.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, reflect

_CENTRES = 12  # candidates lie around this many of the best trials, and any that tie with them
_NEAR, _ANYWHERE = 32, 8  # candidates
_LENGTH_SCALE = 0.2
_NUGGET = 0.02
_PESSIMISM = 0.5  # how much worse than the given trials an unknown place is expected to be
_CURIOSITY = 5.0  # the weight of the deviation against the mean


def plateau_step(x: Array, levels: Array, rng: np.random.Generator) -> Array:
    """Return a promising point. ``x`` is ordered best first; its ``levels`` rise or tie."""
    n, dimension = x.shape
    below, up_to = levels.searchsorted(levels), levels.searchsorted(levels, side="right")
    centres = x[rng.integers(up_to[min(_CENTRES, n) - 1], size=_NEAR)]
    near = centres + 10 ** rng.uniform(-1.7, -0.5, (_NEAR, 1)) * rng.standard_normal(centres.shape)
    candidates = np.vstack([reflect(near), rng.random((_ANYWHERE, dimension))])

    ranks = below + up_to
    y = (ranks - ranks.mean()) / (ranks.std() or 1.0) - _PESSIMISM
    distances = cdist(np.vstack([x, candidates]), x)
    kernel = np.exp(-distances / (_LENGTH_SCALE * math.sqrt(dimension)))
    weights = lapack.dposv(kernel[:n] + _NUGGET * np.eye(n), kernel[n:].T)[1].T
    deviation = np.sqrt(np.abs(1 - (weights * kernel[n:]).sum(axis=1)))
    return np.asarray(candidates[np.argmin(weights @ y - _CURIOSITY * deviation)])
