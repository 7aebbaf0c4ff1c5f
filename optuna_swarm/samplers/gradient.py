"""Lets an objective hand its gradient to the sampler."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import SupportsFloat

from optuna.distributions import CategoricalDistribution
from optuna.trial import BaseTrial, Trial

from optuna_swarm.samplers import internals, records


def report_gradient(
    trial: BaseTrial, gradient: Mapping[str, SupportsFloat], *, value: SupportsFloat | None = None
) -> None:
    """Store the objective's gradient with a running trial.

    :class:`CLPSOBFGSSampler` uses it in place of finite differences. Other samplers ignore it.

    Parameters
    ----------
    trial : optuna.Trial
        The trial, after its parameters have been suggested.
    gradient : mapping of str to float
        The derivative with respect to each number that ``suggest_float`` returned. The sampler
        accounts for log scales and for the study's direction. Parameters may be left out.
    value : float, optional
        The smooth quantity that the gradient belongs to, if that is not the trial's own value.
        It is minimised or maximised like the trial's value.

    Raises
    ------
    ValueError
        If a name is not a numeric parameter of the trial, or a number is not finite.

    Examples
    --------
    >>> def objective(trial):
    ...     x = trial.suggest_float("x", -5, 5)
    ...     report_gradient(trial, {"x": 2 * (x - 1)})
    ...     return (x - 1) ** 2
    """
    if not isinstance(gradient, Mapping):
        raise TypeError(
            f"gradient must map parameter names to derivatives, got {type(gradient).__name__}."
        )
    distributions = internals.distributions_of(trial)
    for name in gradient:
        if name not in distributions:
            raise ValueError(
                f"The gradient names {name!r}, which this trial has not suggested. "
                f"Its parameters are {sorted(distributions)}."
            )
        if isinstance(distributions[name], CategoricalDistribution):
            raise ValueError(f"The gradient names {name!r}, which is categorical.")
    slopes = {name: _finite(f"The derivative for {name!r}", d) for name, d in gradient.items()}
    merit = None if value is None else _finite("The gradient's value", value)
    if isinstance(trial, Trial):  # a FixedTrial or FrozenTrial belongs to no search
        records.write_gradient(trial, slopes, merit)


def _finite(what: str, number: SupportsFloat) -> float:
    try:
        result = float(number)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a number, got {number!r}.") from None
    if not math.isfinite(result):
        raise ValueError(f"{what} must be finite, got {result}.")
    return result
