"""The setting to take from a study."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import moocore
import numpy as np
from optuna import Study

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.samplers.checks import check_real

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
    """The expected value, without noise, and allowing for its having been chosen as the best."""
    error: Any
    """One standard deviation of ``value``. It is 0 for an exact objective."""
    number: int
    """A trial that ran this setting."""


def recommend(
    study: Study | StudyModel,
    *,
    weights: Sequence[float] | None = None,
    limits: Sequence[float | None] | None = None,
) -> Recommendation:
    """Return the feasible setting that is expected to be best, among those that were tried.

    Under noise the best trial is partly the luckiest, so each setting is judged with its neighbours
    by a :class:`StudyModel`. For an exact objective this is the best feasible trial.

    Parameters
    ----------
    study : optuna.Study or StudyModel
        Any study. Pass its model if you have one, to save fitting another.
    weights : sequence of float, optional
        How much each objective counts, when each runs from 0 to 1 along the Pareto front. By
        default the knee is taken: the setting that is nearest to the best of all objectives.
    limits : sequence of float or None, optional
        The worst value of each objective that you accept, or None for no limit. Unless there are
        weights, the objectives without a limit then decide.

    Raises
    ------
    ValueError
        If no complete trial is feasible and within the limits.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 1) ** 2, n_trials=30)
    >>> recommend(study).params == study.best_params
    True
    """
    model = study if isinstance(study, StudyModel) else StudyModel(study)
    trials, count = model.trials, len(model.trials.signs)
    shares = None if weights is None else _each("weights", weights, count, "[0, inf)")
    if shares is not None and not (shares.any() and np.isfinite(shares).all()):
        raise ValueError(f"weights must be numbers, and not all 0, got {weights!r}.")
    bounds = _each("limits", [None] * count if limits is None else limits, count, "[-inf, inf]")
    if not trials.is_feasible.any():
        kind = "feasible" if trials.complete else "complete"
        raise ValueError(f"The study has no {kind} trial with finite values yet.")

    mean, deviation = model.estimates if model.is_possible else _without_model(trials.values)
    if model.is_possible:
        mean, deviation = mean + _CAUTION * deviation, math.hypot(1, _CAUTION) * deviation
    rows = np.flatnonzero(trials.is_feasible & ~(mean > trials.signs * bounds).any(axis=1))
    if not len(rows):
        best = trials.one_or_all(trials.signs * mean[trials.is_feasible].min(axis=0))
        raise ValueError(f"No feasible trial is within the limits {limits}. The best are {best}.")
    scaled = _along_front(mean + _OWN_SHARE * (trials.values - mean), trials.is_feasible)
    row = rows[_choose(scaled[rows], shares, np.isnan(bounds))]
    value, error = map(trials.one_or_all, (trials.signs * mean[row], deviation[row]))
    return Recommendation(trials.params(row), value, error, trials.complete[row].number)


def _each(name: str, given: Any, count: int, interval: str) -> Array:
    """Return a number for each objective, with NaN for None."""
    if np.shape(given) != (count,):
        raise ValueError(f"{name} must have one entry for each objective: {count}, got {given!r}.")
    return np.array([np.nan if x is None else check_real(name, x, interval) for x in given])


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
