"""Finds a region of one or two parameters in which trials fail more often than chance allows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from optuna.trial import TrialState
from scipy.stats import hypergeom

from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array, Cube, Mask
from optuna_swarm.algorithms.gp.surrogate import points

# The chance that crashes which strike anywhere are blamed on a parameter.
_FALSE_ALARM = 0.01
# At least this share of the trials in a region must have failed.
_LEAST_FAILED_SHARE = 0.6
# And at least this many, since fewer do not show that most of the region fails.
_FEWEST_FAILURES = 5
# At most this many cuts are tested on one coordinate, so that the cost does not grow.
_MOST_CUTS = 200

_RELATIONS = {"<=": np.less_equal, ">=": np.greater_equal, "=": np.equal}


class Side(NamedTuple):
    """The points whose ``coordinate`` is at most, at least or just ``bound``."""

    coordinate: int
    relation: str
    bound: float

    def holds(self, x: Array) -> Mask:
        return np.asarray(_RELATIONS[self.relation](x[:, self.coordinate], self.bound))


def outcomes(trials: Trials) -> tuple[Array, Mask]:
    """Return the points of the trials that ran, and which of them failed.

    A trial that was pruned, or that gave up on a broken constraint, has not failed.
    """
    ran = [
        trial
        for trial in trials.finished
        if trial.active.any()
        and (trial.informative or trials.stored[trial.number].state != TrialState.PRUNED)
    ]
    failed = np.array([not trial.informative for trial in ran], dtype=bool)
    return points(ran).reshape(len(ran), trials.space.cube.size), failed


def failing_regions(cube: Cube, x: Array, failed: Mask) -> Iterator[tuple[list[Side], Mask]]:
    """Yield regions, each with the rows in it that no earlier region has."""
    left = np.ones(len(x), dtype=bool)
    while first := _best_side(cube, x, failed, left):
        sides, inside = [first[0]], first[1]
        if second := _best_side(cube, x, failed, inside):
            sides, inside = [*sides, second[0]], second[1]
        if failed[inside].mean() < _LEAST_FAILED_SHARE or failed[inside].sum() < _FEWEST_FAILURES:
            return
        yield sides, inside
        left = left & ~inside


def _best_side(cube: Cube, x: Array, failed: Mask, among: Mask) -> tuple[Side, Mask] | None:
    """Fisher's exact test of every cut, corrected for the number of parameters and sides."""
    if not failed[among].any():
        return None
    sides, members = [], []
    for index, column in enumerate(x.T):
        bounds = np.unique(column[among & failed & ~np.isnan(column)])
        for bound in bounds[:: len(bounds) // _MOST_CUTS + 1].tolist():
            for relation in ("=",) if cube.choices[index] else ("<=", ">="):
                sides.append(Side(index, relation, bound))
                members.append(sides[-1].holds(x) & among)
    if not sides:
        return None
    sizes, failures = np.sum(members, axis=1), np.sum(failed & members, axis=1)
    # The likeliest count decides among the sides, and its tail whether there is anything to say.
    whole = among.sum(), failed[among].sum()
    surprise = -hypergeom.logpmf(failures, *whole, sizes) * (failures * whole[0] > sizes * whole[1])
    best = int(surprise.argmax())
    chance = hypergeom.sf(failures[best] - 1, *whole, sizes[best])
    tests = np.maximum(cube.choices, 2 * np.log2(1 + whole[1])).sum()
    return (sides[best], members[best]) if chance * tests < _FALSE_ALARM else None
