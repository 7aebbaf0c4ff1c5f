"""Lets an objective that fits a model hand its residuals to the sampler."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.trial import BaseTrial

from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.reports.arguments import Recipient, to_array

MAX_RESIDUALS = 100_000
MAX_NUMBERS = 1_000_000
"""Of a trial, with its Jacobian. That is 11 MB, which Optuna keeps in every worker's memory."""


def report_residuals(
    trial: BaseTrial | int,
    residuals: ArrayLike,
    *,
    jacobian: Mapping[str, ArrayLike] | ArrayLike | None = None,
    study: Study | None = None,
) -> float:
    """Store a running trial's residuals, and return their sum of squares.

    :class:`CLPSOBFGSSampler` then descends by Levenberg-Marquardt, and :func:`local_optima` gives
    standard errors. Other samplers ignore the residuals.

    Parameters
    ----------
    trial : optuna.Trial, optuna.trial.FrozenTrial or int
        The trial, after its parameters have been suggested. The last two need ``study``.
    residuals : array-like
        The model minus the data, each divided by its uncertainty if those differ. Any shape, from
        NumPy, JAX or torch. If one is not finite, nor is the sum, and nothing is stored.
    jacobian : mapping of str to array-like, or array, optional
        The residuals' derivatives with respect to each number that ``suggest_float`` returned. A
        column that is left out or not finite comes from a finite difference. An array has the
        residuals' shape and one more axis, for the floats in the order they were suggested.
    study : optuna.Study, optional
        The study of a trial that is frozen or known by its number, as in a remote ask and tell.

    Raises
    ------
    ValueError
        If there are no residuals or more than 100,000, or more than 1,000,000 numbers with the
        Jacobian; if a column does not fit; or if the trial of a given study is not running.

    Examples
    --------
    >>> t, data = np.array([0.0, 1.0, 2.0]), np.array([1.0, 0.6, 0.4])
    >>> def objective(trial):
    ...     rate = trial.suggest_float("rate", 0, 5)
    ...     return report_residuals(trial, np.exp(-rate * t) - data)
    """
    recipient = Recipient.find(trial, study)
    _check_size(math.prod(getattr(residuals, "shape", (1,))), 0)  # before converting them
    values = to_array("residuals", residuals)
    _check_size(values.size, 0)
    columns = {}
    if jacobian is not None:
        given = recipient.by_name("The jacobian", jacobian, ndim=max(values.ndim, 1) + 1)
        _check_size(values.size, len(given))
        for name, numbers in given.items():
            column = to_array(f"The jacobian's column for {name!r}", numbers)
            if column.shape not in (values.shape, (values.size,), ()):
                raise ValueError(
                    f"The jacobian's column for {name!r} has shape {column.shape}, "
                    f"but the residuals have shape {values.shape}."
                )
            if np.isfinite(column).all():
                columns[name] = np.broadcast_to(column.ravel(), values.size)
    total = sum_of_squares(values.ravel())
    if recipient.stored and math.isfinite(total):
        arrays.write_residuals(*recipient.stored, arrays.Residuals(values.ravel(), columns))
    return total


def sum_of_squares(residuals: ArrayLike) -> float:
    with np.errstate(over="ignore"):
        return float(np.square(residuals).sum())


def _check_size(size: int, columns: int) -> None:
    if not 0 < size <= MAX_RESIDUALS:
        raise ValueError(f"A trial takes 1 to {MAX_RESIDUALS:,} residuals, got {size:,}.")
    if size * (1 + columns) > MAX_NUMBERS:
        raise ValueError(
            f"{size:,} residuals with {columns} columns of the jacobian exceed the limit of "
            f"{MAX_NUMBERS:,} numbers a trial. Leave the jacobian out, or use report_gradient."
        )
