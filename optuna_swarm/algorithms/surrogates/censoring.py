"""Estimates the value that a pruned trial would have come to, from the complete trials' curves.

A pruned trial has reported at some steps. What it reported there is summed up in two ways: by the
last report, which suits a learning curve, and by the mean, which suits the scores of separate
instances in any order. Whichever tells the complete trials' values better from the same steps is
carried over to the pruned trial, by a line that keeps their mean and their spread.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Curve, Mask, Observation

_REFERENCES = 40  # complete trials; a bound keeps the cost per trial flat
_HUGE = 1e150  # so that no square overflows
_RUNNER_UP = 0.15  # the quantile of the values behind the best, up to which estimates are raised
_TRUST = 1.0  # a slope of 1, as if a report were in the value's units, weighs as so many trials


def final_values(trials: Sequence[Observation], objectives: int) -> Array:
    """Return each trial's values, estimated if it was pruned, and NaN if it has none."""
    values = np.array([seen.values or [np.nan] * objectives for seen in trials], dtype=float)
    pruned = {i: c for i, seen in enumerate(trials) if seen.pruned and (c := seen.curve())}
    if not pruned:
        return values
    complete = [(i, c) for i, seen in enumerate(trials) if seen.usable and (c := seen.curve())]
    references = dict(complete[:: len(complete) // _REFERENCES + 1])
    steps = np.unique(np.concatenate([curve.steps for curve in pruned.values()]))
    weights = np.zeros((2, len(pruned), len(steps)))
    for row, curve in enumerate(pruned.values()):
        places = steps.searchsorted(curve.steps)
        weights[0, row, places[-1]], weights[1, row, places] = 1.0, 1 / len(places)

    for i, column in enumerate(values.T):
        own = (weights * _at(steps, list(pruned.values()), i)).sum(axis=2)
        if references:
            theirs = weights @ _at(steps, list(references.values()), i).T
            estimates = _carry_over(own, theirs, column[list(references)].clip(-_HUGE, _HUGE))
        else:
            estimates = own[0]
        column[list(pruned)] = estimates
    return values


def behind_best(values: Array, pruned: Mask, best: float) -> Array:
    """Return the values, with no pruned trial's as good as the best complete one's.

    However well it began, the pruner would stop its like again, so no gain is to be had there.
    """
    worse = values[values > best]
    least = np.quantile(worse, _RUNNER_UP, method="lower") if len(worse) else best
    return np.where(pruned, np.maximum(values, least), values)


def _at(steps: Array, curves: Sequence[Curve], objective: int) -> Array:
    reports = [np.interp(steps, curve.steps, curve.values[:, objective]) for curve in curves]
    return np.array(reports).clip(-_HUGE, _HUGE)


def _carry_over(own: Array, theirs: Array, finals: Array) -> Array:
    """``own`` is by summary and pruned trial, and ``theirs`` also by complete trial."""
    centre, spread, n = theirs.mean(axis=2), theirs.std(axis=2), len(finals)
    ratio = np.divide(finals.std(), spread, out=np.ones_like(spread), where=spread > 0)
    slope = ratio ** ((n - 1) / (n - 1 + _TRUST)) if finals.std() else np.ones_like(spread)
    misses = finals - finals.mean() - slope[..., None] * (theirs - centre[..., None])
    best = np.abs(misses).sum(axis=(1, 2)).argmin()
    return np.asarray(finals.mean() + slope[best] * (own[best] - centre[best]))
