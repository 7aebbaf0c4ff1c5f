"""A Gaussian process for each outcome of some trials, and the fits that are stored with trials.

Each fit starts from the last one. That would be hidden state, so it is kept in a trial's note.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Cube, Mask, Observation
from optuna_swarm.algorithms.surrogates import gaussian_process as gp
from optuna_swarm.algorithms.surrogates.acquisition import Belief

_GROWTH = 15  # a fit serves until the study has grown by one part in this many
_EFFORT = 6  # evaluations for a fit that starts from the last one; twice that from the prior
_MOST_PARAMETERS = 1000  # so few trials cannot determine more, and a note must stay small


class Forecast:
    """``x`` holds the trials. For each outcome, ``thetas`` and ``targets`` hold a row."""

    def __init__(self, inputs: gp.Inputs, thetas: Array, x: Array, targets: Sequence[Array]):
        self._inputs = inputs
        features = inputs.features(x)
        self._models = [
            gp.GaussianProcess(inputs, theta, *_rated(features, y))
            for theta, y in zip(thetas, targets, strict=True)
        ]

    def predict(self, x: Array) -> list[Belief]:
        features = self._inputs.features(x)
        return [Belief(*model.predict(features)) for model in self._models]


class Fits:
    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._last: tuple[int, Sequence[float]] = (-1, ())

    def tell(self, observation: Observation) -> None:
        if observation.note.kernel and observation.number > self._last[0]:
            self._last = observation.number, observation.note.kernel

    def thetas(
        self,
        context: Context,
        inputs: gp.Inputs,
        x: Array,
        targets: Sequence[Array],
        switches: Mask,
    ) -> tuple[Array, bool]:
        """Return the parameters for each outcome, and whether they are new, to be stored."""
        running = ((number, note.kernel) for number, note in context.running.items() if note.kernel)
        number, stored = max([self._last, *running], key=lambda fit: fit[0])
        shape = len(targets), self._cube.size + 3
        is_warm = len(stored) == shape[0] * shape[1]
        if is_warm and context.number - number <= len(targets) * context.number // _GROWTH:
            return np.reshape(stored, shape), False
        prior = gp.prior(self._cube, x, switches)
        starts = np.reshape(stored, shape) if is_warm else np.broadcast_to(prior.mean, shape)
        if starts.size > _MOST_PARAMETERS:
            return starts, False
        features, effort = inputs.features(x), _EFFORT if is_warm else 2 * _EFFORT
        fits = [
            gp.fit(inputs, *_rated(features, y), prior, start, effort)
            for start, y in zip(starts, targets, strict=True)
        ]
        return np.round(fits, 2), True


def _rated(features: gp.Features, y: Array) -> tuple[gp.Features, Array]:
    rows = ~np.isnan(y)
    return gp.Features(features.columns[rows], features.terms[rows]), y[rows]
