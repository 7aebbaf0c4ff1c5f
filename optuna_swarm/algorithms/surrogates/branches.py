"""A bandit between the branches of a conditional space, such as the models of a model selection.

A model of the whole space takes a branch whose first trials were poor for a poor branch. But a
branch with many parameters needs many trials to show its best.
"""

from __future__ import annotations

import numpy as np

from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.surrogates.conditions import Conditions

_SHARE = 0.3  # at most, of the model steps, goes to other branches than the best trial's
_OPTIMISM = 1.5  # what a branch may yet gain at one trial per parameter, in deviations of y


def choose_branch(
    cube: Cube, conditions: Conditions, x: Array, y: Array, rng: np.random.Generator
) -> tuple[int, float] | None:
    """Return a categorical coordinate and where to hold it, or None to leave all to the model.

    ``x`` holds the finished trials, whose targets are ``y``, and then the pending ones.
    """
    roots = conditions.dependants * ~cube.ordered * conditions.always
    if not roots.any():
        return None
    switch = int(roots.argmax())
    choices, known = cube.choices[switch], ~np.isnan(x[:, switch])
    levels = (x[known, switch] * choices).astype(int)
    counts = np.bincount(levels, minlength=choices)
    if rng.random() > _SHARE and counts.min() > 0:
        return None
    y = y[known[: len(y)]]
    bests, sizes = np.full(choices, y.max()), np.ones(choices)
    np.minimum.at(bests, levels[: len(y)], y)
    np.maximum.at(sizes, levels, (~np.isnan(x[known])).sum(axis=1))
    hope = bests - _OPTIMISM * np.sqrt(sizes * np.log(len(x)) / (counts + 1e-9))
    hope[levels[y.argmin()]] = np.inf
    return (switch, (int(hope.argmin()) + 0.5) / choices) if hope.min() < y.min() else None
