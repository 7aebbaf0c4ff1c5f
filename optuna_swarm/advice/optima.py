"""The distinct optima that a study has found, with the standard errors of a fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import FloatDistribution
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel, as_model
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
    """One of the optima that :func:`local_optima` returns.

    Attributes
    ----------
    params : dict
        The setting.
    value : float
        What its trial scored. :func:`recommend` says what to expect of it under noise.
    trial_number : int
        The trial that ran the setting.
    converged : bool
        False for a best trial at which no local search has converged.
    standard_errors : dict or None
        The standard error of each float parameter, at a least-squares fit whose trials called
        :func:`report_residuals`. It is NaN for one that the search held, such as one with a step.
    correlations : dict of dict, or None
        The correlations between those parameters' estimates. They are NaN for a parameter whose
        standard error is not finite.
    undetermined : tuple of str
        The float parameters that the data do not determine.
    feasible : bool
        Whether the setting meets every constraint. It is False only if no trial does.

    Notes
    -----
    The standard errors are the roots of the diagonal of s² (JᵀJ)⁻¹, where s² is the sum of squares
    over the degrees of freedom, as in ``scipy.optimize.curve_fit``. For a stochastic simulator they
    are widened by its own noise. They are None where the trials give no Jacobian, or are not yet at
    a least-squares fit.

    A parameter is undetermined if others can make up for it exactly, which makes its error
    infinite; if its error exceeds a quarter of its range; or if it is log-scaled and its error
    exceeds its value.
    """

    params: dict[str, Any]
    value: float
    trial_number: int
    converged: bool = True
    standard_errors: dict[str, float] | None = None
    correlations: dict[str, dict[str, float]] | None = None
    undetermined: tuple[str, ...] = ()
    feasible: bool = True


def local_optima(study: Study | StudyModel) -> list[LocalOptimum]:
    """Return the distinct optima that a study has found, best first.

    The first is the trial that :func:`recommend` names, and the others are the points at which
    local searches converged. A valley or plateau counts once. If any trial is feasible, so is every
    optimum. If reported residuals are noisy, an optimum is the trial that is best on average, and
    not the luckiest.

    Parameters
    ----------
    study : optuna.Study or StudyModel
        A study of one objective, or its model. Only the stored trials are needed, so it may have
        any sampler.

    Returns
    -------
    list of LocalOptimum
        The optima. It is empty if no trial is complete.

    Raises
    ------
    ValueError
        If the study has several objectives.

    Notes
    -----
    Two points are one optimum if they make the same choices and lie within 1% of the ranges of each
    other. A search that ends as low as a known optimum steps toward it, and if a descent from there
    does not come back, both lie in one valley. ``.paper()`` omits that test.

    An optimum that is worse than a known one is refined only to 1e-4 of the difference in value. On
    rough objectives and under other samplers, the best trial is the only entry.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(lambda t: (t.suggest_float("x", -2, 2) ** 2 - 1) ** 2, n_trials=150)
    >>> sorted(round(optimum.params["x"], 3) for optimum in local_optima(study))
    [-1.0, 1.0]
    """
    model = as_model(study)
    if model.trials.n_objectives > 1:
        raise ValueError(
            "local_optima needs a single-objective study: with several objectives, the best trials "
            "form a front rather than separate optima. They are in study.best_trials."
        )
    trials = model.trials
    if not trials.complete:
        return []
    feasible = set(trials.numbers[model.feasibility.is_feasible].tolist())
    optima: list[LocalOptimum] = []
    fits: dict[int, Uncertainty] = {}  # The keys are positions in `optima`.
    for observation, converged, fit in _candidates(model):
        is_feasible = observation.number in feasible
        if optima and optima[0].feasible and not is_feasible:
            continue
        # A fit that lies within the standard errors of a better one is the same optimum.
        same = next((i for i, better in fits.items() if better.covers(observation)), None)
        if same is not None:
            optima[same] = replace(optima[same], converged=optima[same].converged or converged)
            continue
        trial = trials.stored[observation.number]
        optimum = LocalOptimum(
            dict(trial.params), trial.values[0], trial.number, converged, feasible=is_feasible
        )
        if fit:
            fits[len(optima)] = fit
            optimum = _with_errors(optimum, trial, fit, trials.space)
        optima.append(optimum)
    return optima


class _Candidate(NamedTuple):
    """A trial that may be an optimum."""

    observation: Observation
    converged: bool
    fit: Uncertainty | None
    """The uncertainty of its parameters, if it is a least-squares fit."""


def _candidates(model: StudyModel) -> Iterator[_Candidate]:
    """Yield the recommended trial, and then the distinct ends of the local searches."""
    trials = model.trials
    best = trials.complete[best_row(model)]
    # The best trial of a noisy fit was found from its luckiest trial, and so are its errors.
    first = best if model.best_noisy_fit is None else min(trials.observed, key=rank_of)
    for end, converged in distinct_optima(trials.observed, trials.space.cube, first):
        fit = _uncertainty(trials, end, converged)
        if end is first:
            yield _Candidate(best, converged, fit if fit and fit.trial is best else None)
        else:
            yield _Candidate(fit.trial if fit else end, converged, fit)


def _uncertainty(trials: Trials, end: Observation, converged: bool) -> Uncertainty | None:
    """Return the uncertainty of the fit at which a search ended, if it reported residuals."""
    if not end.fit:
        return None
    absolute = arrays.read_residuals(trials.stored[end.number]).is_absolute
    with np.errstate(all="ignore"):
        return uncertainty(
            end, trials.observed, trials.space.cube, converged=converged, absolute=absolute
        )


def _with_errors(
    optimum: LocalOptimum, trial: FrozenTrial, fit: Uncertainty, space: Space
) -> LocalOptimum:
    """Add a fit's standard errors, converted from the unit cube to the parameters' own units."""
    errors = {
        name: 0.0 if distribution.single() else math.nan
        for name, distribution in sorted(trial.distributions.items())
        if isinstance(distribution, FloatDistribution)
    }
    correlations = {name: dict.fromkeys(errors, math.nan) | {name: 1.0} for name in errors}
    fitted = list(itertools.compress(space.axes, fit.coordinates))
    undetermined = []
    for name, share, row in zip(fitted, fit.errors.tolist(), fit.correlations, strict=True):
        axis = space.axes[name]
        value = optimum.params[name]
        errors[name] = share * axis.stretch(value)
        correlations[name] |= zip(fitted, row.tolist(), strict=True)
        if share > _UNDETERMINED_SHARE or (axis.log and errors[name] > value):
            undetermined.append(name)
    return replace(
        optimum, standard_errors=errors, correlations=correlations, undetermined=tuple(undetermined)
    )
