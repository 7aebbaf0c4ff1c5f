"""A study's one result: the best setting, what to expect of it, and whether it is feasible.

``recommend``, ``local_optima``, the advice and the dashboard's panels all read it from here.
``weights`` and ``limits`` are those of ``recommend``, as arrays with NaN for no limit.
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
from optuna_swarm.labels import format_number

# A setting that was chosen for looking best is truly worse than its estimate by about this many
# deviations, and its estimate is less sure by this factor. Both were set on the tuning tasks.
_SELECTION_BIAS = 0.7
_SELECTION_WIDENING = 1.35
# The luckiest of a study's trials scores up to this many deviations of the noise too well.
_LARGEST_LUCK = 2.5
# That is allowed for if unknown noise may exceed this share of the distance from the best value to
# a typical one. Below it, the model's own estimate of the noise held the truth on the tuning tasks.
_LARGE_NOISE_SHARE = 0.1
# The sum of all objectives gets this weight, so that it breaks ties between points of a front.
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Recommendation:
    """A setting, and what to expect of it, as :func:`recommend` returns it.

    Attributes
    ----------
    params : dict
        The setting.
    value : float or tuple of float
        The value to expect on average, allowing for the setting's having been chosen as the best.
        If ``noise`` is unknown, two errors either side hold the truth both with and without noise.
        With several objectives it is a tuple.
    error : float or tuple of float
        The standard error of ``value``. It is 0 only if ``noise`` is ``"exact"``.
    number : int or None
        A trial that ran this setting. Only ``given`` can lead to a setting that none has run.
    noise : {"exact", "noisy", "unknown"}
        Whether the setting would score the same again. Running trial ``number`` again settles it.
    feasible : bool
        Whether the setting meets every constraint. :func:`recommend` returns no other.
    text : str
        The answer in a few sentences.
    """

    params: dict[str, Any]
    value: Any
    error: Any
    number: int | None
    noise: NoiseKind = "exact"
    feasible: bool = True
    text: str = field(default="", compare=False)


def find_result(
    model: StudyModel, weights: Array | None = None, limits: Array | None = None
) -> Recommendation | None:
    """Return the best setting among those tried, or None if no trial is complete.

    If no setting is feasible, it is the one that is nearest to being so. Only ``limits`` that no
    trial keeps can raise ``ValueError``.
    """
    if not model.trials.complete:
        return None
    return result_at(model, best_row(model, weights, limits))


def best_row(model: StudyModel, weights: Array | None = None, limits: Array | None = None) -> int:
    """Return the row of the result's trial. Without noise, this fits no model."""
    order = model.ranking(0)
    if not model.feasibility.is_feasible.any():
        return int(order[0])
    rows = order[model.tiers[order] == model.tiers[order[0]]]
    # With one objective the ranking decides, and this call only checks the limit.
    best = choose_best(model, model.cautious_values[rows], weights, limits)
    return int(rows[best] if model.trials.n_objectives > 1 else order[0])


def choose_best(
    model: StudyModel, values: Array, weights: Array | None, limits: Array | None
) -> int:
    """Return the position of the best of some settings, which each have minimised ``values``."""
    trials = model.trials
    if limits is None:
        limits = np.full(trials.n_objectives, np.nan)
    allowed = np.flatnonzero(~(values > trials.signs * limits).any(axis=1))
    if not len(allowed):
        best = trials.float_or_tuple(trials.signs * values.min(axis=0))
        raise ValueError(f"No feasible trial is within the limits. The best values are {best}.")
    if trials.n_objectives == 1:
        return int(allowed[values[allowed, 0].argmin()])
    scaled = _scaled_to_front(values)[allowed]
    return int(allowed[_choose_on_front(scaled, weights, is_unlimited=np.isnan(limits))])


def result_at(model: StudyModel, row: int) -> Recommendation:
    """Return what to expect of a trial's setting, if it was chosen as the best."""
    trials = model.trials
    expected = [_expected(model, row, objective) for objective in range(trials.n_objectives)]
    minimised, errors = np.transpose(expected)
    values = trials.signs * minimised
    kind = overall_noise_kind(model) if errors.any() else "exact"
    return Recommendation(
        params=trials.params(row),
        value=trials.float_or_tuple(values),
        error=trials.float_or_tuple(errors),
        number=int(trials.numbers[row]),
        noise=kind,
        feasible=bool(model.feasibility.is_feasible[row]),
        text=_describe(model, row, kind, format_estimates(values, errors)),
    )


def overall_noise_kind(model: StudyModel) -> NoiseKind:
    """Return one kind of noise for all objectives."""
    if "unknown" in model.noise_kinds:
        return "unknown"
    return "noisy" if "noisy" in model.noise_kinds else "exact"


def format_estimates(values: Array, errors: Array | None = None) -> str:
    """Return some values with their errors, each to the digits that its error warrants."""
    if errors is None:
        errors = np.zeros(len(values))
    texts = []
    for value, error in zip(values, errors, strict=True):
        digits = 6
        if value and 0 < error < math.inf:
            digits_above_error = math.floor(math.log10(abs(value)) - math.log10(error))
            digits = min(max(digits_above_error + 3, 2), 16)
        text = format_number(value, f".{digits}g")
        texts.append(f"{text} ± {format_number(error, '.2g')}" if error else text)
    return ", ".join(texts)


def _describe(model: StudyModel, row: int, kind: NoiseKind, expected: str) -> str:
    """Return the text of a `Recommendation`."""
    trials = model.trials
    number = trials.numbers[row]
    text = f"Trial {number} scored {format_estimates(trials.signs * trials.values[row])}"
    if kind == "exact":
        text += ", which is exact."
    elif kind == "noisy":
        text += f". Without its noise, expect {expected}."
    else:
        text += (
            f", and it is unknown if it would score the same again: {expected} covers both cases. "
            f"Run trial {number} again to find out."
        )
    if not model.feasibility.is_feasible[row]:
        text = f"No setting is feasible, and trial {number} comes nearest. {text}"
    elif not model.feasibility.has_margin[row]:
        text += " It is so near to a limit that noise may hide that it breaks it."
    if not trials.is_in_range[row]:
        text += " It lies outside today's ranges."
    return text


def _expected(model: StudyModel, row: int, objective: int) -> tuple[float, float]:
    """Return one objective's minimised value and its standard error."""
    scored = model.trials.values[row, objective]
    kind = model.noise_kinds[objective]
    if kind == "exact":
        return scored, 0.0
    denoised = model.denoised(objective)
    mean = denoised.mean[row]
    deviation = denoised.deviation[row]
    if not model.is_possible:
        return mean, deviation
    bias = _SELECTION_BIAS * deviation
    error = _SELECTION_WIDENING * deviation
    if kind == "noisy":
        return mean + bias, error
    # The noise is unknown. Take the shortest interval that holds the score, and also the truth if
    # there is noise. It is measured from the score, so that a small error survives rounding.
    low = -bias
    high = max(mean - scored, 0.0) + bias + 2 * error
    objective_model = model.objectives[objective]
    if objective_model.largest_noise > _LARGE_NOISE_SHARE * objective_model.scale:
        high = max(high, _LARGEST_LUCK * objective_model.largest_noise)
    return scored + (low + high) / 2, (high - low) / 4


def _scaled_to_front(values: Array) -> Array:
    """Scale each objective to run from 0 to 1 along the front."""
    halves = values / 2 - values.min(axis=0) / 2  # No difference of halves overflows.
    extent = halves[moocore.is_nondominated(values)].max(axis=0)
    with np.errstate(over="ignore"):
        return np.asarray(halves / np.where(extent > 0, extent, 1.0))


def _choose_on_front(scaled: Array, weights: Array | None, is_unlimited: Mask) -> int:
    """Return the position of the least weighted sum or, without weights, of the front's knee.

    The knee is nearest to the best of each objective, among those without a limit if there are any.
    """
    front = np.flatnonzero(moocore.is_nondominated(scaled))
    values = scaled[front]
    if weights is not None:
        losses = values @ (weights / weights.max())
    else:
        losses = np.linalg.norm(values[:, is_unlimited] if is_unlimited.any() else values, axis=1)
    return int(front[np.argmin(losses + _TIE_BREAK * values.sum(axis=1))])
