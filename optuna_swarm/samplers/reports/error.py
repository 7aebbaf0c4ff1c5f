"""Lets an objective say how noisy its value is."""

from __future__ import annotations

import math

from numpy.typing import ArrayLike
from optuna import Study
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.samplers import records
from optuna_swarm.samplers.reports.arguments import Recipient, to_array

ERROR_KEY = "optuna_swarm:error"


def report_standard_error(
    trial: BaseTrial | int, error: ArrayLike, *, study: Study | None = None
) -> None:
    """Store the standard error of a running trial's value.

    The default sampler and :func:`recommend` then weigh each trial by it, and no trial is spent on
    finding out whether the objective is noisy. Other samplers ignore it.

    Parameters
    ----------
    trial : optuna.Trial, optuna.trial.FrozenTrial or int
        The trial. The last two need ``study``.
    error : float or sequence of float
        By how much the value would typically differ from its mean if the trial were run again, or
        one such number for each objective. 0 says that the value is exact.
    study : optuna.Study, optional
        The study of a trial that is frozen or known by its number, as in a remote ask and tell.

    Raises
    ------
    ValueError
        If an error is negative or not finite, or if there is not one for each objective.

    Examples
    --------
    >>> import numpy as np
    >>> def objective(trial):
    ...     x = trial.suggest_float("x", -5, 5)
    ...     runs = np.random.default_rng().normal(x**2, 0.1, size=5)
    ...     report_standard_error(trial, runs.std(ddof=1) / np.sqrt(len(runs)))
    ...     return runs.mean()
    """
    errors = to_array("The standard error", error).ravel().tolist()
    if not errors or not all(0 <= each < math.inf for each in errors):
        raise ValueError(f"The standard error must be finite and not negative, got {error!r}.")
    if stored := Recipient.find(trial, study).stored:
        owner, running = stored
        objectives = len(owner.directions)
        if errors == [0]:
            errors *= objectives
        if len(errors) != objectives:
            raise ValueError(
                f"Give one standard error for each of the study's {objectives} objectives, "
                f"got {len(errors)}."
            )
        records.write(owner, running, ERROR_KEY, {"errors": errors})


def read_errors(trial: FrozenTrial) -> tuple[float, ...]:
    """Return the standard errors that a trial reported: one for each objective, or none."""
    return tuple(records.read(trial, ERROR_KEY).get("errors", ()))
