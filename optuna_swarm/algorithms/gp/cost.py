"""What a trial's cost is modelled as, and how much it counts against the trial."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation

_NEGLIGIBLE = 0.015  # of what has been spent; a trial that costs less is about as good as free
_CHEAPEST = 1e-3  # of the mean cost, since nothing is free and some storages count whole seconds
_PROPORTIONAL = 3.0  # the weight of a growth of 1: about that of a trial pruned at a sixth
_GROWTHS = 0.2, 1.5  # beyond these, the fit more likely tells of which trials get pruned
_FIRST_SPREAD = 0.1  # of each range


def near_middle(x: Array) -> Array:
    """Return where a first trial goes, which can be neither priced nor pruned.

    Costs mostly rise or fall with each number, so the middle costs about their median. A random
    place can cost a hundred times that.
    """
    return 0.5 + _FIRST_SPREAD * (x - 0.5)


def growth(costs: Array, lengths: Array) -> float:
    """Return the power of a trial's length by which its cost grows.

    It is below 1 where a trial first pays for loading data, or for the sampler's own time.
    """
    known = costs > 0
    x, y = np.log(lengths[known]), np.log(costs[known])
    x -= x.mean()
    return float(np.clip((x @ y + _PROPORTIONAL) / (x @ x + _PROPORTIONAL), *_GROWTHS))


def log_costs(trials: Sequence[Observation]) -> Array:
    """Return the logarithm of each trial's cost, with a pruned one's carried on to the end."""
    costs = np.array([seen.cost if seen.usable or seen.pruned else np.nan for seen in trials])
    if not (costs > 0).any():
        return np.full(len(trials), np.nan)
    lengths = np.array([len(c.steps) if (c := seen.curve()) else 1 for seen in trials])
    stretches = np.where([seen.pruned for seen in trials], lengths.max() / lengths, 1.0)
    costs *= stretches ** growth(costs, lengths)
    return np.asarray(np.log(np.maximum(costs, _CHEAPEST * np.nanmean(costs))))


def log_price(log_cost: Array, trials: Sequence[Observation]) -> Array:
    """Return the logarithm of what a trial's expected improvement is divided by.

    No budget is known, but a study is likely to go on for about as long as it has run. So the more
    has been spent, the less a given cost counts: cheap trials come early, and dear ones later.
    """
    spent = np.nansum([seen.cost for seen in trials])
    return np.asarray(np.logaddexp(log_cost, np.log(_NEGLIGIBLE * spent)))
