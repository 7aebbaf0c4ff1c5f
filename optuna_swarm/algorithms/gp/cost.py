"""What a trial's cost is modelled as, and how much it counts against the trial."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation

# A trial that costs less than this share of what has been spent is about as good as free.
_NEGLIGIBLE_SHARE = 0.015
# Costs are at least this share of their mean, since some storages count only whole seconds.
_LEAST_COST_SHARE = 1e-3
# The prior that cost is proportional to length weighs about as much as a trial pruned at a sixth.
_PRIOR_WEIGHT = 3.0
# A fitted power outside this range more likely reflects which trials get pruned.
_GROWTH_RANGE = 0.2, 1.5
_FIRST_TRIAL_SPREAD = 0.1


def near_middle(x: Array) -> Array:
    """Return where a first trial goes, which can be neither priced nor pruned.

    Costs mostly rise or fall with each number, so the middle costs about their median. A random
    place can cost a hundred times that.
    """
    return 0.5 + _FIRST_TRIAL_SPREAD * (x - 0.5)


def growth(costs: Array, lengths: Array) -> float:
    """Return the power of a trial's length by which its cost grows.

    It is below 1 where a trial first pays for loading data, or for the sampler's own time.
    """
    known = costs > 0
    x, y = np.log(lengths[known]), np.log(costs[known])
    x -= x.mean()
    return float(np.clip((x @ y + _PRIOR_WEIGHT) / (x @ x + _PRIOR_WEIGHT), *_GROWTH_RANGE))


def log_costs(trials: Sequence[Observation]) -> Array:
    """Return the logarithm of each trial's cost, extrapolated to the end if it was pruned."""
    costs = np.array([trial.cost if trial.usable or trial.pruned else np.nan for trial in trials])
    if not (costs > 0).any():
        return np.full(len(trials), np.nan)
    lengths = np.array([len(c.steps) if (c := trial.curve()) else 1 for trial in trials])
    stretches = np.where([trial.pruned for trial in trials], lengths.max() / lengths, 1.0)
    costs *= stretches ** growth(costs, lengths)
    return np.asarray(np.log(np.maximum(costs, _LEAST_COST_SHARE * np.nanmean(costs))))


def log_price(log_cost: Array, trials: Sequence[Observation]) -> Array:
    """Return the logarithm of what a trial's expected improvement is divided by.

    No budget is known, but a study is likely to go on for about as long as it has run. So the more
    has been spent, the less a given cost counts: cheap trials come early, expensive ones later.
    """
    spent = np.nansum([trial.cost for trial in trials])
    return np.asarray(np.logaddexp(log_cost, np.log(_NEGLIGIBLE_SHARE * spent)))
