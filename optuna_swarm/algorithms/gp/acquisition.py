"""What a trial is expected to be worth, given what a surrogate predicts of it.

Expected improvement is weighted by the chance of being feasible (Gardner et al., ICML 2014) and of
not failing (Gelbart, Snoek and Adams, UAI 2014).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx, log_ndtr, ndtri

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.gp.surrogate import Predictions, Surrogate
from optuna_swarm.algorithms.gp.targets import Output, Targets, Warp

# A pending trial is assumed to come out this many deviations worse than expected.
_CAUTION = 0.5
# Every new context is uncertain, so full deviations would explore for ever. There they count
# by this share.
_CONTEXT_DARING = 0.3
# The gain in hypervolume is a mean over this many draws of the outcome, and directions for each.
_DRAWS, _DIRECTIONS = 8, 24
# The reference point lies beyond the front by a share of it that is log-uniform between these.
_MARGINS = (0.1, 1.0)
# It may also lie at this quantile of the trials, so that a short front can grow.
_FAR = 0.3

Rows = NDArray[np.intp]


class Acquisition(Protocol):
    """Scores what a surrogate predicts of some points."""

    @property
    def standing(self) -> Array:
        """One standardised number for each trial, by which branches are compared."""

    def ranking(self, rows: Rows) -> Rows:
        """Return some rows of the trials, best first. They are given in their measured order."""

    def score(self, predictions: Predictions, rival: int) -> Array:
        """Return the logarithm of each point's worth. ``rival`` is the trial to beat."""

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        """Return the outcomes to assume of points without any, so that new ones go elsewhere."""


class ExpectedImprovement:
    """Of one objective, over the rival's value.

    In a new context, the measured values are not what their settings would give. Then ``now``
    holds the trials' points in that context, and their predicted values count. Under noise the
    luckiest value stays the rival: the best predicted one makes the search too greedy.
    """

    def __init__(self, surrogate: Surrogate, now: Array | None = None) -> None:
        y = surrogate.targets.columns[0].y
        adjusted = (
            surrogate.targets.handicapped() if now is None else surrogate.predict(now)[0].mean
        )
        self._daring = 1.0 if now is None else _CONTEXT_DARING
        self._is_adjusted = adjusted is not None
        expected = y if adjusted is None else adjusted
        self.standing = np.where(np.isnan(y), np.nan_to_num(y).max(), expected)
        self._violations = np.array([trial.violation for trial in surrogate.targets.trials])

    def ranking(self, rows: Rows) -> Rows:
        if not self._is_adjusted:
            return rows
        return rows[np.lexsort((self.standing[rows], self._violations[rows]))]

    def score(self, predictions: Predictions, rival: int) -> Array:
        mean, deviation = predictions[0]
        return log_expected_improvement(self.standing[rival] - mean, self._daring * deviation)

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        mean, deviation = predictions[0]
        best = self.standing[self.ranking(np.arange(len(self.standing)))[0]]
        return {0: np.maximum(mean + _CAUTION * deviation, best)}


class Constrained:
    """Adds the chance of meeting every constraint. Any feasible trial beats an infeasible rival."""

    def __init__(self, inner: Acquisition, surrogate: Surrogate) -> None:
        self._inner = inner
        targets = surrogate.targets
        self._limits = {name: targets.columns[name].limit for name in targets.constraints}
        self._is_infeasible = np.array([0 < trial.violation < np.inf for trial in targets.trials])
        self.standing = np.where(self._is_infeasible, inner.standing.max(), inner.standing)

    def ranking(self, rows: Rows) -> Rows:
        return self._inner.ranking(rows)

    def score(self, predictions: Predictions, rival: int) -> Array:
        log_chance = np.zeros(len(predictions[0].mean))
        for name, limit in self._limits.items():
            log_chance += log_ndtr((limit - predictions[name].mean) / predictions[name].deviation)
        if self._is_infeasible[rival]:
            return log_chance
        return np.asarray(self._inner.score(predictions, rival) + log_chance)

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        return self._inner.assume(predictions) | {n: predictions[n].mean for n in self._limits}


def log_expected_improvement(gain: Array, deviation: Array) -> Array:
    """Return the logarithm of the mean of max(G, 0), for G normal around ``gain``."""
    z = (gain / deviation).clip(-1e4, 25)
    ratio = math.sqrt(math.pi / 2) * erfcx(-z / math.sqrt(2))  # Phi(z) / phi(z)
    log_phi = -(z * z + math.log(2 * math.pi)) / 2
    return np.asarray(np.log(deviation * np.maximum(1 + z * ratio, 1e-300)) + log_phi)


def reference_point(
    archive: Archive, trials: Sequence[Observation], rng: np.random.Generator
) -> Array:
    """Return a reference point. ``trials`` must include members of the archive."""
    u, (low, high) = archive.scaled([trial for trial in trials if trial.usable]), _MARGINS
    reach = np.maximum(archive.scaled(archive.pool()[0]).max(axis=0), np.quantile(u, _FAR, axis=0))
    return np.asarray(np.where(reach > 0, reach, 1.0) * (1 + low * (high / low) ** rng.random()))


class HypervolumeImprovement:
    """The hypervolume that a trial is expected to add to a front, for any number of objectives.

    u   objectives, scaled so that the front runs from 0 to 1; r is the reference point beyond it
    w   a direction with positive components, on the unit sphere
    s   how far a point dominates from r along -w: the least of (r - u) / w over the M objectives

    A front's hypervolume is proportional to the mean over w of its largest s^M (Golovin and Zhang,
    ICML 2020). So one sum over random directions, each with a draw of the outcome, gives the gain.
    """

    def __init__(
        self, archive: Archive, targets: Targets, reference: Array, rng: np.random.Generator
    ) -> None:
        self._archive, self._warps, self._reference = archive, targets.warps, reference
        front, m = archive.scaled(archive.pool()[0]), len(reference)
        w = np.abs(ndtri(0.5 + _stratified(_DRAWS * _DIRECTIONS, m, rng) / 2)) + 1e-9
        w /= np.linalg.norm(w, axis=1, keepdims=True)
        self._inverse = (1 / w.T).reshape(m, _DIRECTIONS, _DRAWS, 1).astype(np.float32)
        self._noise = ndtri(_stratified(_DRAWS, m, rng).clip(0.01, 0.99)).T[..., None]
        self._best = self._lengths(front.T[:, None]).max(axis=2, keepdims=True)
        self.standing = Warp(archive.lags(targets.trials)).y

    def ranking(self, rows: Rows) -> Rows:
        return rows

    def _lengths(self, u: Array) -> Array:
        """Return s by direction, draw and point, for u by objective, draw and point."""
        room = (1 - u / self._reference[:, None, None]).clip(-1e6, 1e6).astype(np.float32)
        lengths = room[0] * self._inverse[0]
        for objective in range(1, len(room)):
            np.minimum(lengths, room[objective] * self._inverse[objective], out=lengths)
        return np.asarray(lengths)

    def _scaled(self, y: Sequence[Array]) -> Array:
        """Return u for the warped objectives ``y``. Both run over the objectives first."""
        f = np.array([warp.values(part) for warp, part in zip(self._warps, y, strict=True)])
        return self._archive.scale(f.T).T

    def score(self, predictions: Predictions, rival: int) -> Array:
        noise = enumerate(self._noise)
        u = self._scaled([predictions[i].mean + z * predictions[i].deviation for i, z in noise])
        lead = (self._lengths(u) - self._best).reshape(-1, u.shape[2])
        slope = (self._best ** (len(u) - 1)).ravel()  # of s^M, up to a factor
        gain = slope @ np.maximum(lead, 0.0) / slope.sum()
        # Among points that add nothing, the nearest miss is best.
        return np.asarray(np.log(gain + 1e-9) + 1e-3 * lead.max(axis=0), dtype=float)

    def assume(self, predictions: Predictions) -> dict[Output, Array]:
        means = [predictions[i].mean for i in range(len(self._warps))]
        lengths = self._lengths(self._scaled(means)[:, None])
        self._best = np.maximum(self._best, lengths.max(axis=2, keepdims=True))
        return dict(enumerate(means))


def _stratified(n: int, m: int, rng: np.random.Generator) -> Array:
    """Return a Latin hypercube of n points in m dimensions."""
    return np.asarray((rng.random((n, m)).argsort(axis=0) + rng.random((n, m))) / n)
