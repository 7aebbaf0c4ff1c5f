"""Many cheap moves from good points, among which a model chooses."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.algorithms.base import Array, Cube, Mask

_LEARNERS, _MUTANTS, _RANDOM = 53, 107, 40  # the candidates of the first round
_FIRST_REACH = 0.4
_LATER_REACHES = (0.3, 0.1)  # each later round mutates the best candidates so far
_LATER_MUTANTS, SURVIVORS = 80, 5
_SHORTEST = 0.1  # of the reach; the lengths of mutations are log-uniform from there
_DISCRETE_REACH = 0.15  # a shorter step would mostly be rounded away
_CHOICE_ODDS = 0.5  # a changed choice is a long step, so it is rarer than a changed number


class Points(NamedTuple):
    x: Array
    active: Mask

    def take(self, rows: NDArray[np.intp]) -> Points:
        return Points(self.x[rows], self.active[rows])


Judge = Callable[[Points], tuple[Points, Array]]
"""Returns the points as trials would take them, and a score for each. Higher is better."""


def best_candidate(
    cube: Cube, parents: Points, exemplars: Array, judge: Judge, rng: np.random.Generator
) -> Array:
    """Move ``parents`` in many ways, and refine the moves that ``judge`` likes best."""
    x, active = parents.take(rng.integers(len(parents.x), size=_LEARNERS + _MUTANTS + _RANDOM))
    learners, mutants = slice(_LEARNERS), slice(_LEARNERS, -_RANDOM)
    x[learners] = _learn(cube, x[learners], exemplars, rng)
    x[mutants] = _mutate(cube, Points(x[mutants], active[mutants]), _FIRST_REACH, rng)
    x[-_RANDOM:] = rng.random((_RANDOM, cube.size))
    points, scores = judge(Points(x, active))
    for reach in _LATER_REACHES:
        kept = np.argsort(-scores)[:SURVIVORS]
        rows = np.concatenate([kept, kept[rng.integers(len(kept), size=_LATER_MUTANTS)]])
        points = points.take(rows)
        points.x[len(kept) :] = _mutate(cube, points, reach, rng)[len(kept) :]
        points, scores = judge(points)
    return np.asarray(points.x[scores.argmax()])


def _learn(cube: Cube, x: Array, exemplars: Array, rng: np.random.Generator) -> Array:
    """Comprehensive learning, as in ``clpso``: some coordinates follow exemplars of their own.

    Each exemplar wins a tournament between two of ``exemplars``, which are ordered best first.
    A number moves toward the exemplar's, or past it; a choice is copied.
    """
    winners = (len(exemplars) * (1 - np.sqrt(1 - rng.random(x.shape)))).astype(int)
    p = exemplars[winners, np.arange(cube.size)]
    learns = rng.random(x.shape) < rng.uniform(0.05, 0.5, (len(x), 1))
    moved = np.where(cube.ordered, x + 1.5 * rng.random(x.shape) * (p - x), p)
    return np.where(learns, moved.clip(0.0, 1.0), x)


def _mutate(cube: Cube, points: Points, reach: float, rng: np.random.Generator) -> Array:
    """Change a few of the active coordinates of each point, or many, by up to about ``reach``."""
    (x, active), n = points, len(points.x)
    used = np.maximum(active.sum(axis=1, keepdims=True), 1)
    share = used ** -rng.random((n, 1))  # from one coordinate to all of them
    draws = rng.random(x.shape) + ~active
    changes = draws < share * np.where(cube.ordered, 1.0, _CHOICE_ODDS)
    changes[np.arange(n), draws.argmin(axis=1)] = True
    lengths = reach * _SHORTEST ** rng.random((n, 1))
    lengths = np.where(cube.continuous, lengths, np.maximum(lengths, _DISCRETE_REACH))
    stepped = (x + lengths * rng.standard_normal(x.shape)).clip(0.0, 1.0)
    return np.where(changes, np.where(cube.ordered, stepped, rng.random(x.shape)), x)
