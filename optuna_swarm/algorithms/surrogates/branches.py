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
_FEW_CHOICES = 8  # so many the model tries by itself
_UNTRIED_SHARE = 0.6  # of the model steps, while no choice has been tried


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


def untried_choice(cube: Cube, x: Array, rng: np.random.Generator) -> tuple[int, float] | None:
    """Return, at times, a choice that no trial has made, in a parameter of the best one, ``x[0]``.

    A model sees nothing in one such choice that it does not see in all the others, and stops
    trying them long before it has found the best of many.
    """
    for i in np.flatnonzero((cube.choices > _FEW_CHOICES) & ~np.isnan(x[0])).tolist():
        choices = cube.choices[i]
        untried = np.setdiff1d(np.arange(choices), np.floor(x[:, i] * choices))
        if rng.random() < _UNTRIED_SHARE * len(untried) / choices:
            return i, (rng.choice(untried) + 0.5) / choices
    return None
