"""Lets an objective that fits a model hand its residuals to the sampler."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna import Study
from optuna.trial import BaseTrial

from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.samplers.checks import check_flag
from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.reports.arguments import Recipient, to_array

MAX_RESIDUALS = 100_000
MAX_NUMBERS = 1_000_000
"""A trial's residuals and Jacobian then take 11 MB, which Optuna keeps in every worker."""
# After so many trials that are mostly NaN, the data are suspected rather than the model.
_FAILURES_BEFORE_HINT = 5


def report_residuals(
    trial: BaseTrial | int,
    residuals: ArrayLike,
    *,
    jacobian: Mapping[str, ArrayLike] | ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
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
        The model minus the data. Any shape, from NumPy, JAX or torch. One that has been NaN or
        masked in every trial is a missing measurement: it is left out, with one warning. If any
        other is not finite, nor is the sum, and nothing is stored. An array of a complex type
        counts as its real parts followed by its imaginary parts, so the sum is that of ``|r|**2``.
    jacobian : mapping of str to array-like, or array, optional
        The residuals' derivatives with respect to each number that ``suggest_float`` returned. A
        column that is left out or not finite comes from a finite difference. An array has the
        residuals' shape and one more axis, for the floats in the order they were suggested.
    sigma : float or array-like, optional
        The measurements' standard deviations, by which residuals and derivatives are divided.
        For complex residuals, a real deviation applies to both parts; a complex one gives one
        for each part.
    absolute_sigma : bool
        Whether those are the true deviations, as in ``scipy.optimize.curve_fit``. Otherwise only
        their ratios count, and the standard errors are scaled to the scatter of the residuals.
    study : optuna.Study, optional
        The study of a trial that is frozen or known by its number, as in a remote ask and tell.

    Raises
    ------
    ValueError
        If there are no residuals or more than 100,000, or more than 1,000,000 numbers with the
        Jacobian; if a column or ``sigma`` does not fit; if a deviation is not positive; or if the
        trial of a given study is not running.

    Notes
    -----
    A complex residual counts as two numbers toward the limits, and a NaN in either part leaves out
    both. If a model is complex only in places, as with ``numpy.roots``, cast its residuals with
    ``.astype(complex)``, so that their size is the same in every trial.

    Examples
    --------
    >>> t, data = np.array([0.0, 1.0, 2.0]), np.array([1.0, 0.6, 0.4])
    >>> def objective(trial):
    ...     rate = trial.suggest_float("rate", 0, 5)
    ...     return report_residuals(trial, np.exp(-rate * t) - data)
    """
    recipient = Recipient.find(trial, study)
    _check_size(math.prod(getattr(residuals, "shape", (1,))), 0)  # before converting them
    reported = to_array("residuals", residuals, masked=True, allow_complex=True)
    values = _stack_parts(reported.ravel())
    _check_size(values.size, 0)
    is_absolute = check_flag("absolute_sigma", absolute_sigma)
    deviations = _deviations(1.0 if sigma is None else sigma, reported)
    given: Mapping[str, ArrayLike] = {}
    if jacobian is not None:
        ndim = max(reported.ndim, 1) + 1
        is_complex = np.iscomplexobj(reported)
        given = recipient.by_name("The jacobian", jacobian, ndim, allow_complex=is_complex)
        _check_size(values.size, len(given))
    with np.errstate(all="ignore"):
        columns = {}
        for name, numbers in given.items():
            column = _one_per_residual(f"The jacobian's column for {name!r}", numbers, reported)
            columns[name] = _stack_parts(column.astype(reported.dtype)) / deviations
        values = values / deviations
        kept = ~_missing(recipient, values, is_masked=np.ma.is_masked(residuals))
        total = float(np.square(values[kept]).sum())
    if recipient.stored and math.isfinite(total):
        columns = {name: c[kept] for name, c in columns.items() if np.isfinite(c[kept]).all()}
        left_out = np.flatnonzero(~kept).tolist()
        report = arrays.Residuals(values[kept], columns, left_out, is_absolute)
        arrays.write_residuals(*recipient.stored, report)
    return total


def _stack_parts(numbers: NDArray[Any]) -> Array:
    """Return real numbers as they are, and complex ones as real parts and then imaginary parts."""
    if not np.iscomplexobj(numbers):
        return numbers
    # A missing complex measurement is usually nan + 0j, whose imaginary part is no data either.
    is_missing = np.isnan(numbers) & ~np.isinf(numbers)
    return np.where(is_missing, np.nan, [numbers.real, numbers.imag]).ravel()


def _deviations(sigma: ArrayLike, residuals: NDArray[Any]) -> Array:
    """Return the standard deviation of each residual, or of each part of complex residuals."""
    given = _one_per_residual("sigma", sigma, residuals)
    deviations = _stack_parts(given)
    if len(bad := np.flatnonzero((deviations <= 0) | (deviations == math.inf))):
        parts = " in both parts" if np.iscomplexobj(given) else ""
        first = given[bad[0] % len(given)]
        raise ValueError(f"sigma must be positive and finite{parts}, got {first}.")
    if np.iscomplexobj(residuals) and not np.iscomplexobj(given):
        return np.tile(deviations, 2)
    return deviations


def _one_per_residual(what: str, numbers: ArrayLike, residuals: NDArray[Any]) -> NDArray[Any]:
    """Return a flat array as long as the residuals. It may be complex only if they are."""
    array = to_array(what, numbers, masked=True, allow_complex=np.iscomplexobj(residuals))
    if array.shape not in (residuals.shape, (residuals.size,), ()):
        raise ValueError(
            f"{what} has shape {array.shape}, but the residuals have shape {residuals.shape}."
        )
    return np.broadcast_to(array.ravel(), residuals.size)


def _missing(recipient: Recipient, values: Array, *, is_masked: bool) -> Mask:
    """Return the residuals to leave out: the NaNs, if no trial has had a number for any of them.

    A model must not gain by failing, so in a first trial at most half may be NaN, unless masked.
    """
    missing = np.isnan(values)
    none = np.zeros_like(missing)
    if not missing.any() or np.isinf(values).any() or missing.all():
        return none
    trials = recipient.stored[0].get_trials(deepcopy=False) if recipient.stored else []
    if last := next(filter(arrays.has_residuals, reversed(trials)), None):
        earlier = arrays.read_residuals(last).left_out
        return missing if np.isin(np.flatnonzero(missing), earlier).all() else none
    count = f"{missing.sum()} of {len(values)}"
    is_credible = is_masked or missing.mean() <= 0.5
    if trials and is_credible:
        warnings.warn(
            f"{count} residuals are NaN or masked. They are left out as missing measurements, for "
            "as long as no trial has a number for them.",
            stacklevel=3,
        )
    elif trials and recipient.trial.number == _FAILURES_BEFORE_HINT:
        warnings.warn(
            f"{count} residuals are NaN, so this trial fails, as all before it have. If those "
            "measurements are missing, mask them with numpy.ma.masked_invalid(data).",
            stacklevel=3,
        )
    return missing if is_credible else none


def _check_size(size: int, columns: int) -> None:
    if not 0 < size <= MAX_RESIDUALS:
        raise ValueError(f"A trial takes 1 to {MAX_RESIDUALS:,} residuals, got {size:,}.")
    if size * (1 + columns) > MAX_NUMBERS:
        raise ValueError(
            f"{size:,} residuals with {columns} columns of the jacobian exceed the limit of "
            f"{MAX_NUMBERS:,} numbers a trial. Leave the jacobian out, or use report_gradient."
        )
