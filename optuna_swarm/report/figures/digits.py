"""Writes numbers with as many digits as they warrant."""

from __future__ import annotations

import math

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution

from optuna_swarm.advice.optima import LocalOptimum
from optuna_swarm.advice.result import format_estimates
from optuna_swarm.labels import format_number

# A float has at most this many significant digits.
_FLOAT_DIGITS = 15


def format_value(value: object, spec: str = ".6g") -> str:
    """Return a float in the given format, and any other value as it prints."""
    return format_number(value, spec) if isinstance(value, float) else str(value)


def format_parameter(value: object, distribution: BaseDistribution) -> str:
    """Return a parameter's value: six digits, and more where its range is narrow for its size."""
    if not (isinstance(value, float) and isinstance(distribution, FloatDistribution)):
        return str(value)
    width = distribution.high - distribution.low
    digits = 6 + shared_digits(value, width) if width else _FLOAT_DIGITS
    return format_number(value, f".{min(digits, _FLOAT_DIGITS)}g")


def format_fitted(optimum: LocalOptimum, name: str, distribution: BaseDistribution) -> str:
    """Return a parameter's value, with its standard error if a fit has measured one."""
    if name in optimum.undetermined:
        return "not determined"
    value = optimum.params[name]
    error = (optimum.standard_errors or {}).get(name, math.nan)
    if 0 < error < math.inf:
        return format_estimates(np.array([value]), np.array([error]))
    return format_parameter(value, distribution)


def shared_digits(size: float, spread: float) -> int:
    """Return how many leading digits are the same in numbers of this size and spread."""
    if not 0 < spread < abs(size) < math.inf:
        return 0
    return _exponent(size) - _exponent(spread)


def _exponent(number: float) -> int:
    return math.floor(math.log10(abs(number)))
