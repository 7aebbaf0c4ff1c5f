"""Checks of the samplers' arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from optuna_swarm.samplers.space import SpaceLearner

MAX_POPULATION = 10_000

ConstraintsFunc = Callable[[FrozenTrial], Sequence[float]]


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if not low <= int(value) <= high:
        limits = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {limits}, got {value!r}.")
    return int(value)


def check_count(name: str, value: object) -> int | None:
    return None if value is None else check_integer(name, value, 1)


def check_population(value: object, low: int) -> int | None:
    return None if value is None else check_integer("population_size", value, low, MAX_POPULATION)


def check_real(name: str, value: object, interval: str) -> float:
    """Return ``value`` if it lies in an interval written like ``"(0, 1]"`` or ``"[0, inf)"``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    low, high = map(float, interval[1:-1].split(","))
    number = float(value)
    on_closed_end = (number, interval[0]) == (low, "[") or (number, interval[-1]) == (high, "]")
    if not (low < number < high or on_closed_end):
        raise ValueError(f"{name} must be in {interval}, got {value!r}.")
    return number


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return value


def check_constraints_func(function: ConstraintsFunc | None) -> ConstraintsFunc | None:
    if function is not None and not callable(function):
        raise TypeError(f"constraints_func must be a function of a trial, got {function!r}.")
    return function


def check_search_space(search_space: object) -> dict[str, BaseDistribution]:
    if search_space is None:
        return {}
    if not isinstance(search_space, Mapping) or not all(
        isinstance(name, str) and isinstance(distribution, BaseDistribution)
        for name, distribution in search_space.items()
    ):
        raise TypeError(
            "search_space must map names to Optuna distributions, such as "
            f"{{'x': FloatDistribution(0, 1)}}, got {search_space!r}."
        )
    SpaceLearner(search_space).space()  # refuses too many parameters
    return dict(search_space)
