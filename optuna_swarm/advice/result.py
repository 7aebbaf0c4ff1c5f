"""A study's one result: the best setting, what to expect of it, and whether it is feasible.

``recommend``, ``local_optima``, the advice and the dashboard's panels all read it from here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import moocore
import numpy as np

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.noise import NoiseKind

# A setting that was chosen for looking best is truly worse than its estimate by about this many
# deviations, and its estimate is less sure by this factor. Both were set on the tuning tasks.
_SELECTION_BIAS = 0.7
_SELECTION_WIDENING = 1.35
# Among settings that are equal in what was asked for, the one that is better in the rest wins.
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Recommendation:
    """A setting, and what to expect of it. With several objectives the numbers are tuples."""

    params: dict[str, Any]
    value: Any
    """The value to expect on average, allowing for the setting's having been chosen as the best.
    If ``noise`` is unknown, two errors either side hold the truth both with and without noise."""
    error: Any
    """The standard error of ``value``. It is 0 only if ``noise`` is ``"exact"``."""
    number: int | None
    """A trial that ran this setting. Only ``given`` can lead to a setting that none has run."""
    noise: NoiseKind = "exact"
    """``"exact"``, ``"noisy"`` or ``"unknown"``. Running trial ``number`` again settles it."""
    feasible: bool = True
    """Whether the setting meets every constraint. :func:`recommend` returns no other."""
    text: str = field(default="", compare=False)
    """The answer in a few sentences."""


def find_result(
    model: StudyModel, weights: Array | None = None, limits: Array | None = None
) -> Recommendation | None:
    """Return the best setting among those tried, or None if no trial is complete.

    If no setting is feasible, it is the one that is nearest to being so. ``weights`` and ``limits``
    have an entry for each objective, with NaN for no limit. Only limits can raise ``ValueError``.
    """
    if not model.trials.complete:
        return None
    return result_at(model, best_row(model, weights, limits))


def best_row(model: StudyModel, weights: Array | None = None, limits: Array | None = None) -> int:
    """Return the row of the result's trial. Without noise, this fits no model."""
    order = model.ranking(0)
    if not model.limits.is_feasible.any():
        return int(order[0])
    rows = order[model.tiers[order] == model.tiers[order[0]]]
    best = choose(model, model.merits[rows], weights, limits)
    return int(rows[best if len(model.trials.signs) > 1 else 0])


def choose(model: StudyModel, merits: Array, weights: Array | None, limits: Array | None) -> int:
    """Return which of some settings is best. Each has a row of minimised values in ``merits``."""
    signs = model.trials.signs
    limits = np.full(len(signs), np.nan) if limits is None else limits
    rows = np.flatnonzero(~(merits > signs * limits).any(axis=1))
    if not len(rows):
        best = model.trials.one_or_all(signs * merits.min(axis=0))
        raise ValueError(f"No feasible trial is within the limits. The best values are {best}.")
    if len(signs) == 1:
        return int(rows[merits[rows, 0].argmin()])
    return int(rows[_on_front(_scaled_to_front(merits)[rows], weights, np.isnan(limits))])


def result_at(model: StudyModel, row: int) -> Recommendation:
    """Return what to expect of a trial's setting, if it was chosen as the best."""
    trials = model.trials
    value, error = np.transpose(
        [_expected(model, row, place) for place in range(len(trials.signs))]
    )
    kind = "exact" if not error.any() else overall_kind(model)
    number, is_feasible = int(trials.numbers[row]), bool(model.limits.is_feasible[row])
    scored = in_words(trials.signs * trials.values[row])
    expected = in_words(trials.signs * value, error)
    text = {
        "exact": f"Trial {number} scored {scored}, which is exact.",
        "noisy": f"Trial {number} scored {scored}. Without its noise, expect {expected}.",
        "unknown": f"Trial {number} scored {scored}, and it is unknown if it would score the same "
        f"again: {expected} covers both cases. Run trial {number} again to find out.",
    }[kind]
    if not is_feasible:
        text = f"No setting is feasible, and trial {number} comes nearest. {text}"
    elif not model.limits.has_margin[row]:
        text += " It is so near to a limit that noise may hide that it breaks it."
    if not trials.is_in_range[row]:
        text += " It lies outside today's ranges."
    value, error = trials.one_or_all(trials.signs * value), trials.one_or_all(error)
    return Recommendation(trials.params(row), value, error, number, kind, is_feasible, text)


def overall_kind(model: StudyModel) -> NoiseKind:
    """Return one kind of noise for all objectives."""
    if "unknown" in model.kinds:
        return "unknown"
    return "noisy" if "noisy" in model.kinds else "exact"


def in_words(values: Array, errors: Array | None = None) -> str:
    """Return some values with their errors, each to the digits that its error warrants."""
    words = []
    for value, error in zip(values, 0 * values if errors is None else errors, strict=True):
        digits = 6
        if value and 0 < error < math.inf:
            digits = min(max(math.floor(math.log10(abs(value)) - math.log10(error)) + 3, 2), 16)
        words.append(f"{value:.{digits}g}" + (f" ± {error:.2g}" if error else ""))
    return ", ".join(words)


def _expected(model: StudyModel, row: int, place: int) -> tuple[float, float]:
    """Return one objective's minimised value and its standard error."""
    scored, kind = model.trials.values[row, place], model.kinds[place]
    if kind == "exact":
        return scored, 0.0
    mean, deviation = (each[row] for each in model.if_noisy(place))
    if not model.is_possible:
        return mean, deviation
    bias, error = _SELECTION_BIAS * deviation, _SELECTION_WIDENING * deviation
    if kind == "noisy":
        return mean + bias, error
    # The shortest interval that holds the score, and also the truth if there is noise. It is
    # measured from the score, so that a small error does not vanish in rounding.
    low, high = -bias, max(mean - scored, 0.0) + bias + 2 * error
    return scored + (low + high) / 2, (high - low) / 4


def _scaled_to_front(values: Array) -> Array:
    """Scale each objective to run from 0 to 1 along the front."""
    halves = values / 2 - values.min(axis=0) / 2
    extent = halves[moocore.is_nondominated(values)].max(axis=0)
    with np.errstate(over="ignore"):
        return np.asarray(halves / np.where(extent > 0, extent, 1.0))


def _on_front(values: Array, weights: Array | None, is_free: Mask) -> int:
    """Return the row of the least weighted sum, or else of the knee in the free objectives."""
    front = np.flatnonzero(moocore.is_nondominated(values))
    scaled = values[front]
    if weights is not None:
        losses = scaled @ (weights / weights.max())
    else:
        losses = np.linalg.norm(scaled[:, is_free] if is_free.any() else scaled, axis=1)
    return int(front[np.argmin(losses + _TIE_BREAK * scaled.sum(axis=1))])
