"""The setting to take from a study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study

from optuna_swarm.advice.given import best_given
from optuna_swarm.advice.model import StudyModel, as_model
from optuna_swarm.advice.result import Recommendation, find_result
from optuna_swarm.algorithms.base import Array
from optuna_swarm.samplers.checks import check_real


def recommend(
    study: Study | StudyModel,
    *,
    given: Mapping[str, Any] | None = None,
    weights: Sequence[float] | None = None,
    limits: Sequence[float | None] | None = None,
) -> Recommendation:
    """Return the feasible setting that is expected to be best.

    Without ``given``, it is one that was tried. Under noise the best trial is partly the luckiest,
    so each setting is judged with its neighbours by a :class:`StudyModel`, and must be inside a
    noisy constraint by a margin. If the objective is exact, or its noise is unknown, this is the
    best feasible trial.

    Parameters
    ----------
    study : optuna.Study or StudyModel
        Any study. Pass its model if you have one, to save fitting another.
    given : dict, optional
        The values of parameters that cannot be chosen, such as today's humidity. The answer is then
        the best setting with those values, tried or not. Under ``known_constraints``, or where a
        range depends on other parameters, it is always one that was tried.
    weights : sequence of float, optional
        How much each objective counts, when each runs from 0 to 1 along the Pareto front. By
        default the knee is taken: the setting that is nearest to the best of all objectives.
    limits : sequence of float or None, optional
        The worst value of each objective that you accept, or None for no limit. Unless there are
        weights, the objectives without a limit then decide.

    Returns
    -------
    Recommendation
        The setting, with the value to expect of it and that value's standard error.

    Raises
    ------
    ValueError
        If no complete trial is feasible and within the limits.

    Notes
    -----
    After you narrow a range, a trial outside it is taken only if none inside is feasible.

    The margin from a noisy constraint is two standard errors. If no setting has it, the safest one
    is taken, and ``text`` says so. A constraint whose noise is unknown gets the margin too, if it
    scatters visibly about a model of it.

    An untried setting keeps a margin from each constraint, and stays out of a region in which
    trials fail. It needs 8 complete trials. Where only a tried setting can be returned and none has
    the ``given`` values, ``ValueError`` is raised.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 1) ** 2, n_trials=30)
    >>> recommend(study).params == study.best_params
    True
    """
    model = as_model(study)
    n_objectives = model.trials.n_objectives
    weight_array = None
    if weights is not None:
        weight_array = _check_per_objective("weights", weights, n_objectives, "[0, inf)")
        if not (weight_array.any() and np.isfinite(weight_array).all()):
            raise ValueError(f"weights must be numbers, and not all 0, got {weights!r}.")
    limit_array = None
    if limits is not None:
        limit_array = _check_per_objective("limits", limits, n_objectives, "[-inf, inf]")
    if given is not None and given != {} and model.trials.complete:
        return best_given(model, given, weight_array, limit_array)
    result = find_result(model, weight_array, limit_array)
    if result is None:
        raise ValueError("The study has no complete trial with finite values yet.")
    if not result.feasible:
        raise ValueError(f"The study has no feasible trial yet. Trial {result.number} is nearest.")
    return result


def _check_per_objective(name: str, numbers: Any, count: int, interval: str) -> Array:
    """Return a number for each objective, with NaN for None."""
    if np.shape(numbers) != (count,):
        raise ValueError(
            f"{name} must have one entry for each objective: {count}, got {numbers!r}."
        )
    return np.array([np.nan if x is None else check_real(name, x, interval) for x in numbers])
