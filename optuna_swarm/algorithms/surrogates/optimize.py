"""A model step: of the swarm's candidates, the one that an acquisition function scores highest."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, Context, Mask, Observation, positions
from optuna_swarm.algorithms.surrogates.acquisition import Acquisition
from optuna_swarm.algorithms.surrogates.branches import choose_branch, untried_choice
from optuna_swarm.algorithms.surrogates.cost import log_price
from optuna_swarm.algorithms.surrogates.surrogate import Predictions, Surrogate
from optuna_swarm.algorithms.swarms.candidates import SURVIVORS, Points, best_candidate

_EXEMPLARS = 12
_GUESS_WIDTH = 0.25  # of a range
_GUESS_WEIGHT = 10.0  # trials, at which the guess counts as a density does; then ever less
_OTHER_CHOICE = 1.5  # widths, by which another choice than the guessed one counts as off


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
    failed = surrogate.x[[not seen.informative for seen in trials]]
    if len(unknown := np.vstack([pending, failed])):
        surrogate = surrogate.assuming(unknown, acquisition.assume(surrogate.predict(unknown)))

    branch = choose_branch(cube, surrogate.conditions, x, acquisition.standing, rng)
    branch = branch or untried_choice(cube, x, rng)
    among = np.flatnonzero([seen.informative for seen in trials])
    if branch and (within := np.abs(x[among, branch[0]] - branch[1]) < 1e-9).any():
        among = among[within]

    def judge(candidates: Points) -> tuple[Points, Array]:
        if branch:
            candidates.x[:, branch[0]] = branch[1]
        whole = context.held(cube.snap(candidates.x))
        used = surrogate.conditions.active(whole, candidates.active)
        predictions = surrogate.predict(points := np.where(used, whole, np.nan))
        scores = acquisition.score(predictions, among[0]) + _log_weights(surrogate, predictions)
        if context.guess is not None:
            scores += _log_guess(surrogate, points - context.guess) / max(context.since(0), 1)
        scores[_is_visited(points, x, resolution)] = -np.inf
        if cube.known_constraints:
            _bar_forbidden(surrogate, whole, scores)
        return Points(whole, used), scores

    sources = _filled(trials)
    exemplars = sources.x[among[: max(parents, _EXEMPLARS)]]
    return best_candidate(cube, sources.take(among[:parents]), exemplars, judge, rng)


def _filled(trials: Sequence[Observation]) -> Points:
    """Give each trial the parameters that it lacks, from the best trial that has them."""
    x, active = positions(trials).clip(0.0, 1.0), np.array([seen.active for seen in trials])
    return Points(np.where(active, x, x[active.argmax(axis=0), np.arange(x.shape[1])]), active)


def _log_weights(surrogate: Surrogate, predictions: Predictions) -> Array | float:
    """Return the logarithm of the chance of not failing, over the price of a trial."""
    weights, targets = surrogate.log_success(predictions), surrogate.targets
    if "cost" in predictions:
        column = targets.columns["cost"]
        log_cost = column.scale * (predictions["cost"].mean - column.limit)
        weights = weights - log_price(log_cost, targets.trials)
    return weights


def _log_guess(surrogate: Surrogate, offsets: Array) -> Array:
    """Return the prior of Hvarfner et al. (ICLR 2022), which fades as one over the trials."""
    offsets = np.abs(np.nan_to_num(offsets))
    z = np.where(surrogate.cube.ordered, offsets / _GUESS_WIDTH, _OTHER_CHOICE * (offsets > 1e-9))
    return np.asarray(-_GUESS_WEIGHT * (z * z).sum(axis=1) / 2)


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
    kept = list(islice(allowed, SURVIVORS))
    scores[~np.isin(np.arange(len(x)), kept)] = -np.inf
