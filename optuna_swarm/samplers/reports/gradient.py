"""Lets an objective hand its gradient to the sampler."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

from numpy.typing import ArrayLike
from optuna import Study
from optuna.trial import BaseTrial

from optuna_swarm.samplers import records
from optuna_swarm.samplers.checks import check_integer
from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.reports.arguments import Recipient, to_float

Gradient = Mapping[str, SupportsFloat] | ArrayLike


def report_gradient(
    trial: BaseTrial | int,
    gradient: Gradient,
    *,
    value: SupportsFloat | None = None,
    constraints: Mapping[str, Gradient] | Sequence[Gradient] | None = None,
    objective: int | None = None,
    study: Study | None = None,
) -> None:
    """Store the objective's gradient with a running trial.

    :class:`CLPSOBFGSSampler` uses it in place of finite differences. Other samplers ignore it.

    Parameters
    ----------
    trial : optuna.Trial, optuna.trial.FrozenTrial or int
        The trial, after its parameters have been suggested. The last two need ``study``.
    gradient : mapping of str to float, or array
        The derivative with respect to each number that ``suggest_float`` returned. The sampler
        accounts for log scales and for the study's direction. A derivative that is left out or
        infinite comes from a finite difference. A NumPy, JAX or torch array has one entry for
        each float, in the order in which they were suggested.
    value : float, optional
        The smooth quantity that the gradient belongs to, if that is not the trial's own value.
        It is minimised or maximised like the trial's value.
    constraints : mapping or sequence of gradients, optional
        The constraints' gradients: by the keys of ``trial.set_constraint``, or in the order of
        ``constraints_func``.
    objective : int, optional
        Which of several objectives the gradient belongs to, counted from 0. Call the function
        once for each.
    study : optuna.Study, optional
        The study of a trial that is frozen or known by its number, as in a remote ask and tell.

    Raises
    ------
    ValueError
        If a name is not a numeric parameter of the trial, a derivative is NaN, or the trial of a
        given study is not running.

    Notes
    -----
    Derivatives of integers and stepped floats are accepted and not used. Arrays may be on any
    device, and may require gradients. With ``study``, give the derivatives by name, since a storage
    does not keep the parameters' order.

    If you give ``value``, give it in every trial. The swarm still ranks trials by their own values.
    If each of several objectives has a gradient, local searches need no probes and start much
    earlier.

    Examples
    --------
    >>> def objective(trial):
    ...     x = trial.suggest_float("x", -5, 5)
    ...     report_gradient(trial, {"x": 2 * (x - 1)})
    ...     return (x - 1) ** 2
    """
    recipient = Recipient.find(trial, study)
    index = _objective_index(recipient, objective, has_value=value is not None)
    slopes = _slopes(recipient, "The gradient", gradient)
    merit = None if value is None else to_float("The gradient's value", value)
    if merit is not None and not math.isfinite(merit):
        raise ValueError(f"The gradient's value must be finite, got {merit}.")
    given: Any = {} if constraints is None else constraints
    constraint_slopes = {
        str(key): _slopes(recipient, f"The gradient of constraint {key!r}", derivatives)
        for key, derivatives in (given.items() if isinstance(given, Mapping) else enumerate(given))
    }
    if recipient.stored:
        owner, stored = recipient.stored
        records.write_gradient(stored, slopes, merit, owner, index)
        if constraint_slopes:
            arrays.write_constraint_gradients(owner, stored, constraint_slopes)


def _objective_index(recipient: Recipient, objective: int | None, *, has_value: bool) -> int:
    count = len(recipient.stored[0].directions) if recipient.stored else None
    if count and count > 1:
        if objective is None:
            raise ValueError(
                f"The study has {count} objectives. Say which one the gradient belongs to, with "
                f"objective=0 to {count - 1}."
            )
        if has_value:
            raise ValueError("value= needs a study with one objective.")
    last = count - 1 if count else math.inf
    return 0 if objective is None else check_integer("objective", objective, 0, last)


def _slopes(recipient: Recipient, what: str, gradient: Gradient) -> dict[str, float]:
    slopes = {}
    for name, derivative in recipient.by_name(what, gradient, ndim=1).items():
        slope = to_float(f"The derivative for {name!r}", derivative)
        if math.isnan(slope):
            raise ValueError(f"The derivative for {name!r} must be finite or infinite, got nan.")
        if math.isfinite(slope):
            slopes[name] = slope
    return slopes
