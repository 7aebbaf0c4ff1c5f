"""Writes numbers with as many digits as they warrant."""

from __future__ import annotations

import math

from optuna.distributions import BaseDistribution, FloatDistribution

from optuna_swarm.advice.optima import LocalOptimum

_FLOAT_DIGITS = 15
# The decimal places that are written out. Beyond them a number gets an exponent.
_PLAIN_PLACES = range(-6, 10)


def with_error(value: float, error: float) -> str:
    """Return an error with two digits, after the value rounded to the same decimal place.

    Examples
    --------
    >>> with_error(1550.14702, 0.00098)
    '1550.14702 ± 0.00098'
    """
    if not 0 < error < math.inf:
        return f"{value:.6g}"
    last_place = _exponent(float(f"{error:.2g}")) - 1
    digits = _exponent(value) - last_place + 1 if value else 1
    if -last_place not in _PLAIN_PLACES or digits > _FLOAT_DIGITS:
        return f"{value:.{min(max(digits, 1), _FLOAT_DIGITS)}g} ± {error:.2g}"
    places = max(-last_place, 0)
    return f"{round(value, -last_place):z.{places}f} ± {round(error, -last_place):.{places}f}"


def parameter(value: object, distribution: BaseDistribution) -> str:
    """Return a parameter's value: six digits, and more where its range is narrow for its size."""
    if not (isinstance(value, float) and isinstance(distribution, FloatDistribution)):
        return str(value)
    width = distribution.high - distribution.low
    digits = 6 + shared_digits(value, width) if width else _FLOAT_DIGITS
    return f"{value:.{min(digits, _FLOAT_DIGITS)}g}"


def estimate(optimum: LocalOptimum, name: str, distribution: BaseDistribution) -> str:
    """Return a parameter's value, with its standard error if a fit has measured one."""
    if name in optimum.undetermined:
        return "not determined"
    value = optimum.params[name]
    error = (optimum.standard_errors or {}).get(name, math.nan)
    return with_error(value, error) if 0 < error < math.inf else parameter(value, distribution)


def shared_digits(size: float, spread: float) -> int:
    """Return how many leading digits are the same in numbers of this size and spread."""
    if not 0 < spread < abs(size) < math.inf:
        return 0
    return _exponent(size) - _exponent(spread)


def _exponent(number: float) -> int:
    return math.floor(math.log10(abs(number)))
