"""The model of a study: a Gaussian process for each output of some trials."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr
from scipy.stats import qmc
from threadpoolctl import ThreadpoolController

from optuna_swarm.algorithms.base import Array, Cube, Mask, Observation, positions
from optuna_swarm.algorithms.gp import gp
from optuna_swarm.algorithms.gp.conditions import Conditions
from optuna_swarm.algorithms.gp.targets import Column, Output, Targets

# A fit that starts from the last one takes this many evaluations; one from the prior, twice that.
_EFFORT = 6
_THOROUGH_EFFORT = 40
# A second thorough fit starts with weights this many times higher, or waves are taken for noise.
_WAVY = 10.0
# So few trials cannot determine more hyperparameters than this, and a note must stay small.
_MOST_PARAMETERS = 1000
# Failures are expected to be this many times noisier than values: no smooth function fits labels.
_FAILURE_NOISE = 10.0
# Total effects are means over this many pairs of points.
_POINTS = 256
# The limit on BLAS threads is the whole process's, so our own threads take turns.
_BLAS_LOCK = threading.RLock()


class Prediction(NamedTuple):
    """One noise-free output of some points, in the units of its targets."""

    mean: Array
    deviation: Array


Predictions = Mapping[Output, Prediction]


class Surrogate:
    """Points are rows on the unit cube, with NaN for the parameters that they lack.

    Without ``stored`` it is fitted thoroughly. A search passes the hyperparameters of its last fit
    instead, or none, which are improved a little if ``refit`` or if they do not suit the outputs.
    """

    def __init__(
        self,
        cube: Cube,
        targets: Targets,
        stored: Sequence[float] | None = None,
        *,
        refit: bool = True,
        others: Array | None = None,
    ) -> None:
        """``others`` holds the points that may be passed to :meth:`assuming`, beside its trials."""
        self.cube, self.targets, trials = cube, targets, targets.trials
        self.x = points(trials)
        self.conditions = Conditions(cube, self.x[[trial.informative for trial in trials]])
        self.inputs = gp.FeatureMap(cube, self.x if others is None else np.vstack([self.x, others]))
        features = self.inputs.features(self.x)
        self._data = {output: _data(features, column) for output, column in targets.columns.items()}

        shape = len(self._data), len(self.inputs.ordered) + gp.AMPLITUDES
        is_warm = stored is not None and len(stored) == shape[0] * shape[1]
        starts = list(np.reshape(stored or (), shape)) if is_warm else [None] * shape[0]
        self.is_refitted = (refit or not is_warm) and shape[0] * shape[1] <= _MOST_PARAMETERS
        """Whether the hyperparameters are new, and few enough to be stored."""
        thetas = [
            self._fit_thoroughly(output) if stored is None else self._fit(output, start)
            for output, start in zip(self._data, starts, strict=True)
        ]
        self.hyperparameters = dict(zip(self._data, thetas, strict=True))
        self.processes = self._processes()

    def predict(self, x: Array) -> Predictions:
        features = self.inputs.features(x)
        return {output: Prediction(*p.predict(features)) for output, p in self.processes.items()}

    def log_success(self, predictions: Predictions) -> Array | float:
        """Return the logarithm of the chance that trials do not fail (GPML, section 6.5).

        Crashes that strike anywhere are fitted as noise, which makes the chance the same all over.
        """
        if "failure" not in predictions:
            return 0.0
        (mean, deviation), noise = predictions["failure"], self.processes["failure"].noise
        margin = self.targets.columns["failure"].limit - mean
        return np.asarray(log_ndtr(margin / np.sqrt(deviation**2 + noise)))

    def as_suggested(self, x: Array, inherited: Mask | None = None) -> Array:
        """Round whole points as trials would, and blank the parameters that they would not use."""
        x = self.cube.snap(x)
        used = np.ones(x.shape, dtype=bool) if inherited is None else inherited
        return np.where(self.conditions.active(x, used), x, np.nan)

    def assuming(self, x: Array, outcomes: Mapping[Output, Array]) -> Self:
        """Return the surrogate as it would be if some outputs had been seen at the points ``x``."""
        more, features = copy(self), self.inputs.features(np.vstack([self.x, x]))
        more._data = dict(self._data)
        for output, y in outcomes.items():
            column = self.targets.columns[output]
            longer = column._replace(
                y=np.concatenate([column.y, y]),
                estimated=np.pad(column.estimated, (0, len(y))),
                errors=None if column.errors is None else np.pad(column.errors, (0, len(y))),
            )
            more._data[output] = _data(features, longer)
        more.processes = self.processes | more._processes(list(outcomes))
        return more

    def _processes(self, outputs: Sequence[Output] = ()) -> dict[Output, gp.GaussianProcess]:
        return {o: self._process(o, self.hyperparameters[o]) for o in outputs or self._data}

    def _process(self, output: Output, theta: Array) -> gp.GaussianProcess:
        return gp.GaussianProcess(self.inputs, theta, self._data[output])

    def _prior(self, output: Output) -> gp.Prior:
        noise = _FAILURE_NOISE if output == "failure" else 1.0
        return gp.prior(self.cube, self.x, self.conditions.dependants > 0, noise)

    def _fit(self, output: Output, start: Array | None) -> Array:
        if not (self.is_refitted and self._data[output].y.size):
            return self._prior(output).mean if start is None else start
        prior = self._prior(output)
        start, effort = (prior.mean, 2 * _EFFORT) if start is None else (start, _EFFORT)
        return gp.fit(self.inputs, self._data[output], prior, start, effort).round(2)

    def _fit_thoroughly(self, output: Output) -> Array:
        prior, data = self._prior(output), self._data[output]
        weights = len(self.inputs.ordered)
        wavy = prior.mean + np.log([*[_WAVY] * weights, 1.0, 1 / _WAVY, 1 / _WAVY, 1.0])
        fits = (gp.fit(self.inputs, data, prior, s, _THOROUGH_EFFORT) for s in (prior.mean, wavy))
        return max(fits, key=lambda theta: self._process(output, theta).evidence)


def relevances(cube: Cube, stored: Sequence[float], among: Mask) -> Array:
    """Return each coordinate's weight in stored hyperparameters, over the highest of ``among``."""
    count = cube.size + len(cube.ranked)
    if len(stored) == 0 or len(stored) % (count + gp.AMPLITUDES):
        return np.ones(cube.size)
    weights = np.exp(stored[:count])
    weights[: cube.size][~cube.ordered] *= gp.CHOICE_AS_NUMBER
    weights[list(cube.ranked)] += weights[cube.size :]
    return np.asarray(weights[: cube.size] / weights[: cube.size][among].max(initial=1e-300))


def points(trials: Sequence[Observation]) -> Array:
    """Return where some trials are, as a surrogate takes them."""
    return np.where([trial.active for trial in trials], positions(trials), np.nan)


@contextmanager
def single_threaded() -> Iterator[None]:
    """On matrices this small, BLAS threads only fight with the objective's for the cores."""
    with _BLAS_LOCK, _thread_pools().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _data(features: gp.Features, column: Column) -> gp.Observations:
    rows = ~np.isnan(column.y)
    rated = gp.Features(features.columns[rows], features.terms[rows])
    variances = 0.0 if column.errors is None else column.errors[rows] ** 2
    return gp.Observations(rated, column.y[rows], column.estimated[rows], variances)


def total_effects(surrogate: Surrogate) -> Array:
    """Return each coordinate's total effect on the first objective, over the whole cube.

    For the surrogate's mean f, it is half the mean of (f(a) - f(a_i))^2, where a_i is a random
    point a with coordinate i taken from another, b (Jansen, Comput. Phys. Commun. 117, 1999). It
    includes the coordinate's interactions with others. In a mixture, the other amounts make way.
    """

    def f(x: Array) -> Array:
        return surrogate.predict(surrogate.as_suggested(x))[0].mean

    cube, size = surrogate.cube, surrogate.cube.size
    a, b = np.hsplit(qmc.Sobol(2 * size, seed=0).random(_POINTS), 2)
    rng, none = np.random.default_rng(0), np.zeros(size, dtype=bool)
    a, b = cube.with_random_amounts(a, none, rng), cube.with_random_amounts(b, none, rng)
    at_a = f(a)
    changed = (cube.balanced(np.where(i, b, a), i) for i in np.eye(size, dtype=bool))
    return np.array([np.mean((f(x) - at_a) ** 2) / 2 for x in changed])


def spread_out(cube: Cube, x: Array, first: int, least: float, most: int) -> list[int]:
    """Return rows that are each as far as can be from those before, so that a crowd counts once.

    There are at most ``most``, and they lie more than ``least`` apart.
    """
    kept, nearest = [first], distances(cube, x, x[first])
    while len(kept) < most and nearest.max() > least:
        kept.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distances(cube, x, x[kept[-1]]))
    return kept


def distances(cube: Cube, x: Array, origin: Array) -> Array:
    """Return how far each row is from a point. Unequal choices are 1 apart."""
    x, origin = np.nan_to_num(x, nan=0.5), np.nan_to_num(origin, nan=0.5)
    return np.asarray(np.linalg.norm(np.where(cube.ordered, x - origin, x != origin), axis=1))
