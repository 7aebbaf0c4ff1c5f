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


def fixed_ranges(trials: Iterable[FrozenTrial]) -> Distributions:
    """Return the parameters whose range is the same in every trial that has them."""
    ranges: dict[str, set[BaseDistribution]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            ranges.setdefault(name, set()).add(distribution)
    return {name: ranges[name].pop() for name in sorted(ranges) if len(ranges[name]) == 1}


def grid_axes(space: Distributions, budget: int) -> dict[str, list[Any]]:
    """Return each parameter's values: every choice, and near-equal counts for the numbers."""
    if not space:
        raise NoGrid("the objective suggested no parameter with a fixed range")
    counts = {}
    growing = []  # These numeric parameters may yet get more values.
    for name, distribution in space.items():
        if isinstance(distribution, CategoricalDistribution):
            counts[name] = len(distribution.choices)
        else:
            counts[name] = int(min(2, _n_values(distribution)))
            growing.append(name)
    if math.prod(counts.values()) > budget:
        raise NoGrid(
            f"{budget:,} trials are too few to try two values of each number and every choice "
            f"of the {len(space)} parameters"
        )
    while growing:
        name = min(growing, key=counts.__getitem__)
        size_with_one_more = math.prod(counts.values()) // counts[name] * (counts[name] + 1)
        if size_with_one_more <= budget and counts[name] < _n_values(space[name]):
            counts[name] += 1
        else:
            growing.remove(name)
    return {name: _grid_values(space[name], count) for name, count in counts.items()}


def _n_values(distribution: BaseDistribution) -> float:
    """Return how many values a numeric parameter can take, which is infinite without a step."""
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if distribution.step is None:
        return 1 if distribution.single() else math.inf
    return round((distribution.high - distribution.low) / distribution.step) + 1


def _grid_values(distribution: BaseDistribution, count: int) -> list[Any]:
    """Return the centres of ``count`` equal cells.

    They cover a range better than as many points that include its ends.
    """
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low = distribution.low
    high = distribution.high
    centres = [(index + 0.5) / count for index in range(count)]
    if distribution.log:
        values = [low * (high / low) ** centre for centre in centres]
    elif distribution.step is None:
        values = [low + (high - low) * centre for centre in centres]
    else:
        n_values = _n_values(distribution)
        values = [low + distribution.step * int(n_values * centre) for centre in centres]
    if isinstance(distribution, IntDistribution):
        values = [round(value) for value in values]
    return list(dict.fromkeys(min(value, high) for value in values))
