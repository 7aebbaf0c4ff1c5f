"""Finds regions of one or two parameters in which trials fail more often than chance allows."""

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
# At least this many must have failed, since fewer do not show that most of the region fails.
_FEWEST_FAILURES = 5
# At most this many bounds are tested on one coordinate, so that the cost does not grow.
_MOST_BOUNDS = 200

_RELATIONS = {"<=": np.less_equal, ">=": np.greater_equal, "=": np.equal}


class Cut(NamedTuple):
    """The points whose ``coordinate`` is at most, at least or exactly ``bound``."""

    coordinate: int
    relation: str
    bound: float

    def contains(self, x: Array) -> Mask:
        return np.asarray(_RELATIONS[self.relation](x[:, self.coordinate], self.bound))


class FailingRegion(NamedTuple):
    """The intersection of one or two cuts, and how the trials inside and outside it fared.

    Trials that an earlier region of the study contains count as outside.
    """

    cuts: list[Cut]
    n_inside: int
    failed_inside: int
    n_outside: int
    failed_outside: int

    def contains(self, x: Array) -> Mask:
        return np.asarray(np.all([cut.contains(x) for cut in self.cuts], axis=0))


def failing_regions(trials: Trials) -> Iterator[FailingRegion]:
    """Yield the regions in which most trials fail, the clearest first."""
    cube = trials.space.cube
    x, failed = _outcomes(trials)
    remaining = np.ones(len(x), dtype=bool)
    while first := _best_cut(cube, x, failed, remaining):
        cuts = [first]
        inside = remaining & first.contains(x)
        if second := _best_cut(cube, x, failed, inside):
            cuts.append(second)
            inside &= second.contains(x)
        if failed[inside].mean() < _LEAST_FAILED_SHARE or failed[inside].sum() < _FEWEST_FAILURES:
            return
        yield FailingRegion(
            cuts,
            n_inside=int(inside.sum()),
            failed_inside=int(failed[inside].sum()),
            n_outside=int((~inside).sum()),
            failed_outside=int(failed[~inside].sum()),
        )
        remaining &= ~inside


def _outcomes(trials: Trials) -> tuple[Array, Mask]:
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


def _best_cut(cube: Cube, x: Array, failed: Mask, among: Mask) -> Cut | None:
    """Return the cut that best separates the failures ``among`` some trials, if it is significant.

    That is Fisher's exact test, corrected for the number of parameters and cuts.
    """
    cuts = list(_cuts_through(cube, x[among & failed]))
    if not cuts:
        return None
    members = np.array([cut.contains(x) & among for cut in cuts])
    sizes = members.sum(axis=1)
    failures = (members & failed).sum(axis=1)
    n_trials = among.sum()
    n_failed = failed[among].sum()
    fails_more_often = failures * n_trials > sizes * n_failed
    # The least likely count picks the cut, and its tail probability decides on significance.
    surprise = -hypergeom.logpmf(failures, n_trials, n_failed, sizes)
    best = int(np.where(fails_more_often, surprise, 0.0).argmax())
    p_value = hypergeom.sf(failures[best] - 1, n_trials, n_failed, sizes[best])
    # Neighbouring cuts of a number contain much the same trials, so few count as separate tests.
    n_tests = np.maximum(cube.choices, 2 * np.log2(1 + n_failed)).sum()
    return cuts[best] if p_value * n_tests < _FALSE_ALARM else None


def _cuts_through(cube: Cube, x: Array) -> Iterator[Cut]:
    """Yield the cuts whose bound is a coordinate of one of the points."""
    for coordinate, column in enumerate(x.T):
        bounds = np.unique(column[~np.isnan(column)])
        relations = ["="] if cube.choices[coordinate] else ["<=", ">="]
        for bound in bounds[:: len(bounds) // _MOST_BOUNDS + 1].tolist():
            for relation in relations:
                yield Cut(coordinate, relation, bound)
