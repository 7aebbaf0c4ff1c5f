"""Turns the outcomes of trials into values that a Gaussian process fits well."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation

_KNEE = 0.4  # the quantile of the values up to which their scale is about linear
_CAP = 0.9  # values past this quantile, and failures, all count as that one
_WIDEST = 1e6  # times the knee


class Warp:
    """Stretches the differences among good values and squeezes those among bad ones.

    ``y`` holds the standardised logarithms of the values' distances to the best, plus a constant.
    Values up to ``kept`` stay apart.
    """

    def __init__(self, values: Array, kept: float = -np.inf) -> None:
        finite = np.isfinite(values)
        self._low = values.min() if finite.any() else 0.0
        gaps = values / 2 - self._low / 2  # halved, so that no difference overflows
        ordered = np.sort(gaps[finite])
        positive = ordered[ordered > 0]
        self._knee = worst = 1.0
        if len(positive):
            self._knee = float(positive[int(_KNEE * len(positive))])
            worst = max(ordered[round(_CAP * (len(ordered) - 1))], self._knee)
        worst = max(worst, min(kept / 2 - self._low / 2, 2 * ordered.max(initial=0.0)))
        y = np.log1p(np.minimum(gaps, min(worst, _WIDEST * self._knee)) / self._knee)
        self._mean, self._scale = y.mean(), y.std() or 1.0
        self.y: Array = (y - self._mean) / self._scale

    def values(self, y: Array) -> Array:
        """Undo the warp."""
        gaps = self._knee * np.expm1(np.minimum(y * self._scale + self._mean, np.log(_WIDEST)))
        return np.asarray(self._low + 2 * gaps)


def objective_targets(trials: Sequence[Observation]) -> Array:
    """Return a standardised target for each trial.

    Pruned trials have no value, but they do have an order. So where there are any, ranks are used.
    """
    if not any(seen.pruned for seen in trials):
        return Warp(np.array([seen.value for seen in trials])).y
    keys = [(seen.value, seen.progress) for seen in trials]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    levels = np.cumsum([0, *(keys[a] != keys[b] for a, b in pairwise(order))])
    ranks = np.empty(len(keys))
    ranks[order] = levels.searchsorted(levels) + levels.searchsorted(levels, side="right")
    return Warp(ranks).y


def constraint_targets(trials: Sequence[Observation]) -> tuple[Array, float]:
    """Return a standardised target for each trial's worst constraint, and the feasible limit.

    Some trial must be infeasible. Trials that gave no value get NaN.
    """
    rated = [seen for seen in trials if seen.usable]
    names = sorted({name for seen in rated for name in seen.constraints})
    c = np.array([[seen.constraints.get(name, 0.0) for name in names] for seen in rated])
    c = np.nan_to_num(c).clip(-1e150, 1e150)
    sizes = np.sort(np.abs(c), axis=0)
    middle = (len(c) + (sizes == 0).sum(axis=0) - 1) // 2 + (sizes[0] == 0)
    typical = sizes[middle.clip(max=len(c) - 1), np.arange(len(names))]  # of those that are not 0
    worst = np.arcsinh((c / np.maximum(typical, 1e-150)).max(axis=1).clip(-_WIDEST, _WIDEST))
    # A constraint that is only ever 0 or 1 has its limit halfway.
    is_flag = not (worst < 0).any() and (worst == 0).any() and worst.any()
    limit = worst[worst > 0].min() / 2 if is_flag else 0.0
    mean, scale = worst.mean(), worst.std() or 1.0
    y = np.full(len(trials), np.nan)
    y[[seen.usable for seen in trials]] = (worst - mean) / scale
    return y, (limit - mean) / scale
