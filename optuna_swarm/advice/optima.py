"""The distinct optima that a study has found, with the standard errors of a fit."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import FloatDistribution
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.result import best_row
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Observation, rank_of
from optuna_swarm.algorithms.local.optima import distinct_optima
from optuna_swarm.algorithms.local.uncertainty import Uncertainty, uncertainty
from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.space import Space

# With a standard error of this share of the range, a 95% interval is as wide as the range.
_UNDETERMINED_SHARE = 0.25


@dataclass(frozen=True)
class LocalOptimum:
    """One of the optima that :func:`local_optima` returns."""

    params: dict[str, Any]
    value: float
    """What the trial scored. :func:`recommend` says what to expect of it under noise."""
    trial_number: int
    converged: bool = True
    """False for a best trial at which no local search has converged."""
    standard_errors: dict[str, float] | None = None
    """Of every float, at a least-squares fit whose trials called :func:`report_residuals`.
    NaN for one that the search held, such as a float with a step."""
    correlations: dict[str, dict[str, float]] | None = None
    """Between those floats' estimates. NaN for one whose standard error is not finite."""
    undetermined: tuple[str, ...] = ()
    """The floats that the data do not determine."""
    feasible: bool = True
    """Whether it meets every constraint. It is False only if no trial does."""


def local_optima(study: Study | StudyModel) -> list[LocalOptimum]:
    """Return the distinct optima that a study has found, best first.

    The first is the trial that :func:`recommend` names, and the others are the points at which
    local searches converged. A valley or plateau counts once. If any trial is feasible, so is every
    optimum. If reported residuals are noisy, an optimum is the trial that is best on average, and
    not the luckiest. Only the stored trials are needed: the study may have any sampler.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(lambda t: (t.suggest_float("x", -2, 2) ** 2 - 1) ** 2, n_trials=150)
    >>> sorted(round(optimum.params["x"], 3) for optimum in local_optima(study))
    [-1.0, 1.0]
    """
    model = study if isinstance(study, StudyModel) else StudyModel(study)
    if len(model.trials.signs) > 1:
        raise ValueError(
            "local_optima needs a single-objective study: with several objectives, the best trials "
            "form a front rather than separate optima. They are in study.best_trials."
        )
    trials, cube = model.trials, model.trials.space.cube
    if not trials.complete:
        return []
    best = trials.complete[best_row(model)]
    feasible = set(trials.numbers[model.limits.is_feasible].tolist())
    optima: list[LocalOptimum] = []
    fits: dict[int, Uncertainty] = {}  # by their places among the optima
    # The errors of a noisy fit are found from its luckiest trial, as the best one was.
    first = best if model.best_fit is None else min(trials.observed, key=rank_of)
    for end, converged in distinct_optima(trials.observed, cube, first):
        found = _uncertainty(trials, end, converged)
        if end is first:
            found = found if found and found.trial is best else None
        chosen = best if end is first else found.trial if found else end
        if optima and optima[0].feasible and chosen.number not in feasible:
            continue
        if (same := next((i for i, fit in fits.items() if fit.covers(chosen)), None)) is not None:
            optima[same] = replace(optima[same], converged=optima[same].converged or converged)
            continue
        trial = trials.stored[chosen.number]
        optimum = LocalOptimum(
            dict(trial.params),
            trial.values[0],
            trial.number,
            converged,
            feasible=trial.number in feasible,
        )
        if found:
            fits[len(optima)] = found
            optimum = _with_errors(optimum, trial, found, trials.space)
        optima.append(optimum)
    return optima


def _uncertainty(trials: Trials, end: Observation, converged: bool) -> Uncertainty | None:
    if not end.fit:
        return None
    absolute = arrays.read_residuals(trials.stored[end.number]).is_absolute
    with np.errstate(all="ignore"):
        return uncertainty(
            end, trials.observed, trials.space.cube, converged=converged, absolute=absolute
        )


def _with_errors(
    optimum: LocalOptimum, trial: FrozenTrial, found: Uncertainty, space: Space
) -> LocalOptimum:
    floats = {
        n: d for n, d in sorted(trial.distributions.items()) if isinstance(d, FloatDistribution)
    }
    errors = {name: 0.0 if held.single() else math.nan for name, held in floats.items()}
    correlations = {name: dict.fromkeys(floats, math.nan) | {name: 1.0} for name in floats}
    names, undetermined = list(itertools.compress(space.axes, found.coordinates)), []
    for name, share, row in zip(names, found.errors.tolist(), found.correlations, strict=True):
        axis, param = space.axes[name], optimum.params[name]
        errors[name] = share * axis.stretch(param)
        correlations[name] |= zip(names, row.tolist(), strict=True)
        if share > _UNDETERMINED_SHARE or (axis.log and errors[name] > param):
            undetermined.append(name)
    return replace(
        optimum, standard_errors=errors, correlations=correlations, undetermined=tuple(undetermined)
    )
