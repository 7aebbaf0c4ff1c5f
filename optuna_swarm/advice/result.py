"""A study's one result: the best setting, what to expect of it, and whether it is feasible.

``recommend``, ``local_optima``, the advice and the dashboard's panels all read it from here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import moocore
import numpy as np

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.noise import NoiseKind

# Deviations that count against a setting, so that a lone lucky trial does not win. The winner's
# estimate is too good by about as much, since it was chosen for it.
_CAUTION = 1.0
_OWN_SHARE = 0.1  # of a trial's own value counts in the choice, since some of the noise is real
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Recommendation:
    """A setting, and what to expect of it. With several objectives the numbers are tuples."""

    params: dict[str, Any]
    value: Any
    """The value to expect on average, allowing for the setting's having been chosen as the best."""
    error: Any
    """The standard error of ``value``. It is 0 only if ``noise`` is ``"exact"``."""
    number: int | None
    """A trial that ran this setting. Only ``given`` can lead to a setting that none has run."""
    noise: NoiseKind = "exact"
    """``"exact"``, ``"noisy"`` or ``"unknown"``. Running trial ``number`` again settles it."""
    feasible: bool = True
    """Whether the setting meets every constraint, with a margin for those that are noisy."""


def find_result(
    model: StudyModel, weights: Array | None = None, limits: Array | None = None
) -> Recommendation | None:
    """Return the best setting among those tried in today's ranges, or None if there is none.

    If no setting is feasible, it is the one that is nearest to being so. ``weights`` and ``limits``
    have an entry for each objective, with NaN for no limit. Only limits can raise ``ValueError``.
    """
    trials = model.trials
    if not trials.complete:
        return None
    bounds = np.full(len(trials.signs), np.nan) if limits is None else limits
    mean, deviation = model.estimates if model.is_possible else _without_model(trials.values)
    if model.is_possible:
        mean, deviation = mean + _CAUTION * deviation, math.hypot(1, _CAUTION) * deviation
    if trials.is_feasible.any():
        rows = np.flatnonzero(trials.is_feasible & ~(mean > trials.signs * bounds).any(axis=1))
        if not len(rows):
            best = trials.one_or_all(trials.signs * mean[trials.is_feasible].min(axis=0))
            raise ValueError(f"No feasible trial is within the limits. The best are {best}.")
        scaled = _along_front(mean + _OWN_SHARE * (trials.values - mean), trials.is_feasible)
        row = int(rows[_choose(scaled[rows], weights, np.isnan(bounds))])
    else:
        row = int(np.argmin([trial.violation for trial in trials.complete]))
    value, error = map(trials.one_or_all, (trials.signs * mean[row], deviation[row]))
    noise: NoiseKind = "noisy" if deviation[row].any() else "exact"
    number, feasible = trials.complete[row].number, bool(trials.is_feasible[row])
    return Recommendation(
        trials.params(row),
        value,
        error,
        number,
        noise if model.is_possible else "unknown",
        feasible,
    )


def _without_model(values: Array) -> tuple[Array, Array]:
    """So few trials cannot tell noise from signal, so all of their spread may be noise."""
    with np.errstate(over="ignore"):
        spread = values.std(axis=0, ddof=1) if len(values) > 1 else np.inf
    return values, np.full(values.shape, spread)


def _along_front(values: Array, is_feasible: Mask) -> Array:
    """Scale each objective to run from 0 to 1 along the front."""
    halves = values / 2 - values[is_feasible].min(axis=0) / 2
    extent = halves[is_feasible][moocore.is_nondominated(values[is_feasible])].max(axis=0)
    with np.errstate(over="ignore"):
        return np.asarray(halves / np.where(extent > 0, extent, 1.0))


def _choose(values: Array, weights: Array | None, is_free: Mask) -> int:
    front = np.flatnonzero(moocore.is_nondominated(values))
    scaled = values[front]
    if weights is not None:
        losses = scaled @ (weights / weights.max())
    else:
        losses = np.linalg.norm(scaled[:, is_free] if is_free.any() else scaled, axis=1)
    return int(front[np.argmin(losses + _TIE_BREAK * scaled.sum(axis=1))])
