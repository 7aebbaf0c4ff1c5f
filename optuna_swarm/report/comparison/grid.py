"""The grid that samplers are compared with: the finest one that fits in the budget."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial

from optuna_swarm.report.comparison.runs import spent_trials

Distributions = dict[str, BaseDistribution]


class NoGrid(ValueError):
    """The budget is too small for any grid over the space."""


class Grid(RandomSampler):
    """Visits a grid in an order that the seed shuffles, and draws other parameters at random.

    Optuna's ``GridSampler`` refuses conditional parameters that it was not told of, and never
    returns to a point whose trial was interrupted.
    """

    def __init__(self, space: Distributions, budget: int, seed: int) -> None:
        super().__init__(seed=seed)
        self._space = space
        self.axes = grid_axes(space, budget)
        points = list(product(*self.axes.values()))
        order = np.random.default_rng(seed).permutation(len(points))
        self.points = [dict(zip(self.axes, points[index], strict=True)) for index in order]
        self._point = self.points[0]

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._point = self.points[len(spent_trials(study)) % len(self.points)]

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if self._space.get(param_name) == param_distribution:
            return self._point[param_name]
        return super().sample_independent(study, trial, param_name, param_distribution)


def steady_space(trials: Iterable[FrozenTrial]) -> Distributions:
    """Return the parameters whose range is the same in every trial that has them."""
    seen: dict[str, set[BaseDistribution]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            seen.setdefault(name, set()).add(distribution)
    return {name: seen[name].pop() for name in sorted(seen) if len(seen[name]) == 1}


def grid_axes(space: Distributions, budget: int) -> dict[str, list[Any]]:
    """Return each parameter's values: every choice, and near-equal counts for the numbers."""
    if not space:
        raise NoGrid("the objective suggested no parameter with a fixed range")
    counts = {
        name: len(d.choices) if isinstance(d, CategoricalDistribution) else min(2, _size(d, budget))
        for name, d in space.items()
    }
    if math.prod(counts.values()) > budget:
        raise NoGrid(
            f"{budget:,} trials are too few to try two values of each number and every choice "
            f"of the {len(space)} parameters"
        )
    growing = [name for name, d in space.items() if not isinstance(d, CategoricalDistribution)]
    while growing:
        name = min(growing, key=counts.__getitem__)
        total = math.prod(counts.values()) // counts[name] * (counts[name] + 1)
        if total <= budget and counts[name] < _size(space[name], budget):
            counts[name] += 1
        else:
            growing.remove(name)
    return {name: _values(space[name], count) for name, count in counts.items()}


def _size(distribution: BaseDistribution, budget: int) -> int:
    """Return how many values a number can take; for a continuous one, more than the budget."""
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if distribution.step is None:
        return 1 if distribution.single() else budget + 1
    return round((distribution.high - distribution.low) / distribution.step) + 1


def _values(distribution: BaseDistribution, count: int) -> list[Any]:
    """Return the centres of equal cells, which leave no point as far from the grid as ends do."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    centres = [(index + 0.5) / count for index in range(count)]
    if distribution.log:
        values = [low * (high / low) ** centre for centre in centres]
    elif step is None:
        values = [low + (high - low) * centre for centre in centres]
    else:
        values = [low + step * int(_size(distribution, count) * centre) for centre in centres]
    if isinstance(distribution, IntDistribution):
        values = [round(value) for value in values]
    return list(dict.fromkeys(min(value, high) for value in values))
