"""A model step: of many cheap moves from good trials, the one with the highest acquisition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, Context, Cube, Mask, Observation, positions, reflect
from optuna_swarm.algorithms.gp.acquisition import Acquisition
from optuna_swarm.algorithms.gp.conditions import Conditions
from optuna_swarm.algorithms.gp.cost import log_price
from optuna_swarm.algorithms.gp.surrogate import Predictions, Surrogate

# The first round has this many mutants of good trials, and this many random points.
_MUTANTS, _RANDOM = 160, 40
# Under known constraints, this many of the mutants are random means of the good trials instead.
_BLENDS = 40
# Each later round keeps this many best candidates, and makes this many mutants of them.
_SURVIVORS, _LATER_MUTANTS = 5, 80
# How far mutations reach in each round. The best designs lie on limits, and take finer rounds.
_FIRST_REACH = 0.4
_LATER_REACHES = (0.3, 0.1)
_CONSTRAINED_REACHES = (0.3, 0.1, 0.1, 0.03, 0.03)
# The lengths of mutations are log-uniform between this share of the reach and the reach.
_SHORTEST = 0.1
# A shorter step than this in a whole number would mostly be rounded away.
_DISCRETE_REACH = 0.15
# A changed choice is a long step, so it is this much rarer than a changed number.
_CHOICE_ODDS = 0.5

# At most this share of the model steps goes to other branches than the best trial's.
_BRANCH_SHARE = 0.3
# What a branch may yet gain when it has had one trial for each parameter, in deviations of y.
_OPTIMISM = 1.5
# The model tries this many choices by itself. Of more, untried ones get up to this share of steps.
_FEW_CHOICES, _UNTRIED_SHARE = 8, 0.6


def optimize_acquisition(
    surrogate: Surrogate,
    acquisition: Acquisition,
    context: Context,
    pending: Array,
    parents: int,
    resolution: Array | None = None,
) -> Array:
    """Return a move of one of the first ``parents`` of the surrogate's trials.

    Those are ordered best first. A point within ``resolution`` of one of them counts as visited.
    """
    cube, trials, rng = surrogate.cube, surrogate.targets.trials, context.rng
    x = np.vstack([surrogate.x, pending])
    failed = surrogate.x[[not trial.informative for trial in trials]]
    if len(unknown := np.vstack([pending, failed])):
        surrogate = surrogate.assuming(unknown, acquisition.assume(surrogate.predict(unknown)))

    branch = choose_branch(cube, surrogate.conditions, x, acquisition.standing, rng)
    branch = branch or untried_choice(cube, x, rng)
    among = np.flatnonzero([trial.informative for trial in trials])
    among = acquisition.ranking(among)
    if branch and (within := np.abs(x[among, branch[0]] - branch[1]) < 1e-9).any():
        among = among[within]

    held = ~context.unfixed(cube)

    def judge(candidates: Points) -> tuple[Points, Array]:
        if branch:
            candidates.x[:, branch[0]] = branch[1]
        whole = cube.balanced(context.held(cube.snap(candidates.x)), held)
        used = surrogate.conditions.active(whole, candidates.active)
        predictions = surrogate.predict(points := np.where(used, whole, np.nan))
        scores = acquisition.score(predictions, among[0]) + _log_weights(surrogate, predictions)
        scores[_is_visited(points, x, resolution)] = -np.inf
        if cube.mixtures:
            scores[~cube.is_balanced(whole)] = -np.inf
        if cube.known_constraints:
            _bar_forbidden(surrogate, whole, scores)
        return Points(whole, used), scores

    reaches = _CONSTRAINED_REACHES if surrogate.targets.constraints else _LATER_REACHES
    return best_candidate(cube, _filled(trials).take(among[:parents]), judge, reaches, rng)


def _filled(trials: Sequence[Observation]) -> Points:
    """Give each trial the parameters that it lacks, from the best trial that has them."""
    x, active = positions(trials).clip(0.0, 1.0), np.array([trial.active for trial in trials])
    return Points(np.where(active, x, x[active.argmax(axis=0), np.arange(x.shape[1])]), active)


def _log_weights(surrogate: Surrogate, predictions: Predictions) -> Array | float:
    """Return the logarithm of the chance of not failing, over the price of a trial."""
    weights, targets = surrogate.log_success(predictions), surrogate.targets
    if "cost" in predictions:
        column = targets.columns["cost"]
        log_cost = column.scale * (predictions["cost"].mean - column.limit)
        weights = weights - log_price(log_cost, targets.trials)
    return weights


def _is_visited(points: Array, visited: Array, resolution: Array | None) -> Mask:
    points, visited = np.nan_to_num(points, nan=-9.0), np.nan_to_num(visited, nan=-9.0)
    if resolution is not None:
        return np.asarray(
            (cdist(points / resolution, visited / resolution, "chebyshev") <= 1).any(1)
        )
    weights = np.log(np.arange(points.shape[1]) + np.pi)  # give different rows different sums
    return np.asarray((np.abs((points @ weights)[:, None] - visited @ weights) < 1e-10).any(axis=1))


def _bar_forbidden(surrogate: Surrogate, x: Array, scores: Array) -> None:
    """Leave a score only to the best few points that the known constraints allow."""
    allowed = (i for i in np.argsort(-scores) if surrogate.cube.allows(x[i]))
    kept = list(islice(allowed, _SURVIVORS))
    scores[~np.isin(np.arange(len(x)), kept)] = -np.inf


class Points(NamedTuple):
    x: Array
    active: Mask

    def take(self, rows: NDArray[np.intp]) -> Points:
        return Points(self.x[rows], self.active[rows])


Judge = Callable[[Points], tuple[Points, Array]]
"""Returns the points as trials would take them, and a score for each. Higher is better."""


def best_candidate(
    cube: Cube,
    parents: Points,
    judge: Judge,
    reaches: Sequence[float],
    rng: np.random.Generator,
) -> Array:
    """Move ``parents`` in many ways, and refine the moves that ``judge`` likes best."""
    x, active = parents.take(rng.integers(len(parents.x), size=_MUTANTS + _RANDOM))
    x[:_MUTANTS] = _mutate(cube, Points(x[:_MUTANTS], active[:_MUTANTS]), _FIRST_REACH, rng)
    x[-_RANDOM:] = rng.random((_RANDOM, cube.size))
    x[-_RANDOM:] = cube.with_random_amounts(x[-_RANDOM:], np.zeros(cube.size, dtype=bool), rng)
    if cube.known_constraints:  # random points may all be forbidden, but blends seldom are
        blends = rng.dirichlet(np.ones(len(parents.x)), _BLENDS) @ parents.x
        x[:_BLENDS] = np.where(cube.ordered, blends, x[:_BLENDS])
    points, scores = judge(Points(x, active))
    for reach in reaches:
        kept = np.argsort(-scores)[:_SURVIVORS]
        rows = np.concatenate([kept, kept[rng.integers(len(kept), size=_LATER_MUTANTS)]])
        points = points.take(rows)
        points.x[len(kept) :] = _mutate(cube, points, reach, rng)[len(kept) :]
        points, scores = judge(points)
    return np.asarray(points.x[scores.argmax()])


def _mutate(cube: Cube, points: Points, reach: float, rng: np.random.Generator) -> Array:
    """Change a few of the active coordinates of each point, or many, by up to about ``reach``."""
    (x, active), n = points, len(points.x)
    used = np.maximum(active.sum(axis=1, keepdims=True), 1)
    share = used ** -rng.random((n, 1))  # from one coordinate to all of them
    draws = rng.random(x.shape) + ~active
    changes = draws < share * np.where(cube.ordered, 1.0, _CHOICE_ODDS)
    changes[np.arange(n), draws.argmin(axis=1)] = True
    lengths = reach * _SHORTEST ** rng.random((n, 1))
    if cube.box:
        lengths = lengths * (cube.box[1] - cube.box[0])
    lengths = np.where(cube.continuous, lengths, np.maximum(lengths, _DISCRETE_REACH))
    stepped = (x + lengths * rng.standard_normal(x.shape)).clip(0.0, 1.0)
    drawn = rng.random(x.shape)
    if cube.ranked:  # half of their changes are steps to a neighbour
        ranked = list(cube.ranked)
        steps = rng.choice([-1, 1], (n, len(ranked))) / cube.choices[ranked]
        neighbours = reflect(x[:, ranked] + steps)
        drawn[:, ranked] = np.where(rng.random(steps.shape) < 0.5, neighbours, drawn[:, ranked])
    return np.where(changes, np.where(cube.ordered, stepped, drawn), x)


def choose_branch(
    cube: Cube, conditions: Conditions, x: Array, y: Array, rng: np.random.Generator
) -> tuple[int, float] | None:
    """Return a categorical coordinate and where to hold it, or None to leave all to the model.

    This is a bandit between the branches of a conditional space, such as the models of a model
    selection. A model of the whole space takes a branch whose first trials were poor for a poor
    branch, but a branch with many parameters needs many trials to show its best.

    ``x`` holds the finished trials, whose targets are ``y``, and then the pending ones.
    """
    roots = conditions.dependants * ~cube.ordered * conditions.always
    if not roots.any():
        return None
    switch = int(roots.argmax())
    choices, known = cube.choices[switch], ~np.isnan(x[:, switch])
    levels = (x[known, switch] * choices).astype(int)
    counts = np.bincount(levels, minlength=choices)
    if rng.random() > _BRANCH_SHARE and counts.min() > 0:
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
