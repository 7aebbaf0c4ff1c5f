"""Turns the outcomes of trials into values that a Gaussian process fits well."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Curve, Mask, Observation
from optuna_swarm.algorithms.gp.cost import log_costs

# The warp is about linear up to this quantile of the values, and flat past the second.
_KNEE, _CAP = 0.4, 0.9
# No value counts as more than this many times the knee.
_WIDEST = 1e6
# Each constraint's model costs as much as the objective's, so no more than this many get their own.
_MOST_CONSTRAINTS = 12

# Pruned trials are compared with this many complete ones, which keeps the cost per trial flat.
_REFERENCES = 40
# Curves are clipped here, so that no square overflows.
_HUGE = 1e150
# A pruned trial's estimate is raised to this quantile of the values behind the best.
_RUNNER_UP = 0.15
# A slope of 1, as if reports were in the value's units, weighs as much as this many trials.
_TRUST = 1.0

Output = int | str
"""Something that is modelled: an objective by its place, a constraint, "failure" or "cost"."""


class Column(NamedTuple):
    """One output of some trials. Lower is better."""

    y: Array
    """Standardised, with NaN where a trial says nothing about it."""
    estimated: Mask
    """Marks the values that stand for what a pruned trial would have come to."""
    limit: float = 0.0
    """Of the constraint and of failure: above it, a trial is infeasible or has failed."""
    scale: float = 1.0
    """The deviation before it was standardised."""
    errors: Array | None = None
    """The standard errors of ``y``, if any trial reported one."""


class Warp:
    """Stretches the differences among good values and squeezes those among bad ones.

    ``y`` holds the standardised logarithms of the values' distances to the best, plus a constant.
    Values up to ``kept`` stay apart. NaN stays NaN.
    """

    def __init__(self, values: Array, kept: float = -np.inf) -> None:
        finite = np.isfinite(values)
        self._low = values[finite].min() if finite.any() else 0.0
        gaps = values / 2 - self._low / 2  # halved, so that no difference overflows
        ordered = np.sort(gaps[finite])
        positive = ordered[ordered > 0]
        self._knee = worst = 1.0
        if len(positive):
            self._knee = float(positive[int(_KNEE * len(positive))])
            worst = max(ordered[round(_CAP * (len(ordered) - 1))], self._knee)
        worst = max(worst, min(kept / 2 - self._low / 2, 2 * float(ordered.max(initial=0.0))))
        y = np.log1p(np.minimum(gaps, min(worst, _WIDEST * self._knee)) / self._knee)
        known = y[~np.isnan(y)] if finite.any() else np.zeros(1)
        self._mean, self._scale = known.mean(), known.std() or 1.0
        self.y: Array = (y - self._mean) / self._scale

    def errors(self, errors: Array) -> Array:
        """Return the standard errors of ``y``, for those of the values."""
        gaps = self._knee * np.expm1(np.nan_to_num(self.y) * self._scale + self._mean)
        return np.asarray(np.log1p(errors / 2 / (self._knee + gaps)) / self._scale)

    def values(self, y: Array) -> Array:
        """Undo the warp."""
        gaps = self._knee * np.expm1(np.minimum(y * self._scale + self._mean, np.log(_WIDEST)))
        with np.errstate(over="ignore"):
            return np.asarray(self._low + 2 * gaps)


class Targets:
    """What each of some trials says about each output. A trial out of range says what it measured.

    The objectives are always there. So are the constraints that some trial broke, failure
    if some failed, and the logarithm of the cost if it is wanted and known. Failed trials have no
    value, so that a crash says nothing of how good its neighbours are.
    """

    def __init__(
        self,
        trials: Sequence[Observation],
        objectives: int = 1,
        kept: Sequence[float] | Array | None = None,
        *,
        with_cost: bool = False,
        incumbent: Observation | None = None,
    ) -> None:
        """For each objective, values up to ``kept`` stay apart, however bad they are.

        A search passes its ``incumbent``, so that no pruned trial counts as better.
        """
        self.trials = [trial.at_its_place for trial in trials]
        self.values = final_values(self.trials, objectives)
        """A row for each trial, with estimates for pruned ones and NaN for failed ones."""
        self._pruned = np.array([trial.pruned for trial in self.trials], dtype=bool)
        if incumbent:
            self.values[:, 0] = behind_best(self.values[:, 0], self._pruned, incumbent.value)
        limits = [-np.inf] * objectives if kept is None else kept
        self.warps = [Warp(*pair) for pair in zip(self.values.T, limits, strict=True)]
        self.columns: dict[Output, Column] = {
            i: Column(warp.y, self._pruned, errors=self._errors(i))
            for i, warp in enumerate(self.warps)
        }
        constraints = {f"constraint {i}": c for i, c in enumerate(_constraints(self.trials))}
        self.constraints = list(constraints)
        """The outputs that are constraints."""
        self.columns.update(constraints.items())
        failed = np.array([not trial.informative for trial in self.trials])
        if failed.any():
            self.columns["failure"] = _standardised(failed.astype(float), 0.5)
        if with_cost and np.isfinite(costs := log_costs(self.trials)).any():
            self.columns["cost"] = _standardised(costs)._replace(estimated=self._pruned)

    def _errors(self, objective: int) -> Array | None:
        """A trial that reported no error is taken to be as noisy as the others typically are."""
        told = [trial.errors[objective] for trial in self.trials if trial.errors]
        if not any(told):
            return None
        typical = np.median(told)
        errors = [trial.errors[objective] if trial.errors else typical for trial in self.trials]
        return self.warps[objective].errors(np.array(errors))


def _standardised(y: Array, limit: float = 0.0) -> Column:
    mean, scale = np.nanmean(y), np.nanstd(y) or 1.0
    return Column((y - mean) / scale, np.zeros(len(y), bool), (limit - mean) / scale, float(scale))


def _constraints(trials: Sequence[Observation]) -> list[Column]:
    """Return the constraints that some trial broke, squeezed where they are far from their limit.

    Each has a model of its own, since their maximum has a kink wherever two meet (Eriksson and
    Poloczek, AISTATS 2021). Of very many, those that were broken least often share their maximum.
    """
    names = sorted({name for t in trials for name, c in t.constraints.items() if c > 0})
    if not names:
        return []
    is_rated = [bool(trial.usable or trial.constraints) for trial in trials]
    c = np.array([[t.constraints.get(n, 0.0) for n in names] for t in compress(trials, is_rated)])
    c = np.nan_to_num(c).clip(-1e150, 1e150)
    typical = np.array([np.median(np.abs(column[column != 0])) for column in c.T])
    c = np.arcsinh((c / np.maximum(typical, 1e-150)).clip(-_WIDEST, _WIDEST))
    if len(names) > _MOST_CONSTRAINTS:
        order = np.argsort(-(c > 0).sum(axis=0), kind="stable")
        own, shared = np.split(order, [_MOST_CONSTRAINTS - 1])
        c = np.column_stack([c[:, np.sort(own)], c[:, shared].max(axis=1)])
    columns = []
    for values in c.T:
        y = np.full(len(trials), np.nan)
        y[is_rated] = values
        # A constraint that is never below 0, such as a flag, has its limit halfway.
        limit = values[values > 0].min() / 2 if values.min() == 0 else 0.0
        columns.append(_standardised(y, limit))
    return columns


def final_values(trials: Sequence[Observation], objectives: int) -> Array:
    """Return each trial's values, estimated if it was pruned, and NaN if it has none.

    A pruned trial's reports are summed up in two ways: by the last one, which suits a learning
    curve, and by their mean, which suits the scores of separate instances in any order. Whichever
    tells the complete trials' values better from the same steps is carried over to the pruned
    trial, by a line that keeps their mean and their spread.
    """
    values = np.array([trial.values or [np.nan] * objectives for trial in trials], dtype=float)
    pruned = {i: c for i, trial in enumerate(trials) if trial.pruned and (c := trial.curve())}
    if not pruned:
        return values
    complete = [(i, c) for i, trial in enumerate(trials) if trial.usable and (c := trial.curve())]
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
