"""Finds a region of one or two parameters in which trials fail more often than chance allows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from optuna_swarm.algorithms.base import Array, Cube, Mask

_FALSE_ALARM = 0.01  # the chance that crashes which strike anywhere are blamed on a parameter
_MOSTLY = 0.6  # of the trials in a region must have failed
_CUTS = 200  # on one coordinate; the bound keeps the cost flat


class Side(NamedTuple):
    """The points whose ``coordinate`` is at most, at least or just ``bound``."""

    coordinate: int
    relation: str
    bound: float


def failing_regions(cube: Cube, x: Array, failed: Mask) -> Iterator[tuple[list[Side], Mask]]:
    """Yield regions, each with the rows in it that no earlier region has."""
    left = np.ones(len(x), dtype=bool)
    while first := _best_side(cube, x, failed, left):
        sides, inside = [first[0]], first[1]
        if second := _best_side(cube, x, failed, inside):
            sides, inside = [*sides, second[0]], second[1]
        if failed[inside].mean() < _MOSTLY:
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
        for bound in bounds[:: len(bounds) // _CUTS + 1].tolist():
            cuts = {"<=": column <= bound, ">=": column >= bound}
            for relation, rows in ({"=": column == bound} if cube.choices[index] else cuts).items():
                sides.append(Side(index, relation, bound))
                members.append(rows & among)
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
