"""Where a local search goes on a Pareto front: past one of its ends, or into a wide gap.

Each aim has an *anchor*, a point in objective space that the search tries to beat. Its goal is 1
at the anchor, and falls by 1 for a gain of the front's whole length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.notes import Scalarization
from optuna_swarm.algorithms.swarms.archive import Archive

_ASIDE = 0.01  # the weight of the other objectives, at an end
_GAPS = 3  # of the widest, taken in turn: the very widest may be a true break in the front


class Aim(NamedTuple):
    start: Observation
    goal: Scalarization


def aims(archive: Archive, turn: int) -> Iterator[Aim]:
    """Yield the aims of the search with index ``turn``, the preferred one first."""
    ends = archive.ends()
    if turn % 2:
        objective = turn // 2 % len(ends)
        weights = np.where(np.arange(len(ends)) == objective, 1.0, _ASIDE)
        yield Aim(ends[objective], goal_at(archive, ends[objective].values, weights))
    pool = archive.pool()[0]
    u = archive.scaled(pool)
    tree = minimum_spanning_tree(cdist(u, u)).tocoo()
    widest = np.argsort(-tree.data, kind="stable")
    for gap in [*np.roll(widest[:_GAPS], -(turn // 2)), *widest[_GAPS:]]:
        sides = sorted([tree.row[gap], tree.col[gap]], key=lambda side: u[side].max())
        middle = np.sum([np.divide(pool[side].values, 2) for side in sides], axis=0)
        yield from (Aim(pool[side], goal_at(archive, middle)) for side in sides)
    yield Aim(pool[0], goal_at(archive, pool[0].values))


def goal_at(
    archive: Archive, anchor: Sequence[float] | Array, weights: Array | float = 1
) -> Scalarization:
    with np.errstate(over="ignore"):
        scaled, ideal = weights / archive.extent / 2, anchor - 2 * archive.extent
    return Scalarization(
        tuple(np.nan_to_num(scaled).tolist()), tuple(np.nan_to_num(ideal).tolist())
    )


def lead(goal: Scalarization, seen: Observation) -> float:
    """Return how far a trial is ahead of a goal's anchor, as a share of the front's length."""
    parts = zip(goal.weights, seen.values, goal.ideal, strict=True)
    return 1 - max(weight * (value - ideal) for weight, value, ideal in parts)
