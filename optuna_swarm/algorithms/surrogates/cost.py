"""What a trial's cost is modelled as, and how much it counts against the trial."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation

_NEGLIGIBLE = 0.02  # of what has been spent; a trial that costs less is about as good as free
_CHEAPEST = 1e-3  # of the mean cost, since nothing is free and some storages count whole seconds


def log_costs(trials: Sequence[Observation]) -> Array:
    """Return the logarithm of each trial's cost, with a pruned one's carried on to the end."""
    costs = np.array([seen.cost if seen.usable or seen.pruned else np.nan for seen in trials])
    if not (costs > 0).any():
        return np.full(len(trials), np.nan)
    lengths = np.array([len(c.steps) if (c := seen.curve()) else 1 for seen in trials])
    costs *= np.where([seen.pruned for seen in trials], lengths.max() / lengths, 1.0)
    return np.asarray(np.log(np.maximum(costs, _CHEAPEST * np.nanmean(costs))))


def log_price(log_cost: Array, trials: Sequence[Observation]) -> Array:
    """Return the logarithm of what a trial's expected improvement is divided by.

    No budget is known, but a study is likely to go on for about as long as it has run. So the more
    has been spent, the less a given cost counts: cheap trials come early, and dear ones later.
    """
    spent = np.nansum([seen.cost for seen in trials])
    return np.asarray(np.logaddexp(log_cost, np.log(_NEGLIGIBLE * spent)))
