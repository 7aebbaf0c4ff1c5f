"""What the sources of the default sampler share, and the interface that each of them has."""

from __future__ import annotations

import functools
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from optuna_swarm.algorithms.base import Context, Cube, Observation, Proposal, positions
from optuna_swarm.algorithms.gp.pool import TrialPool
from optuna_swarm.algorithms.gp.trend import Trend
from optuna_swarm.algorithms.hybrid.gains import Gains
from optuna_swarm.algorithms.hybrid.idle import IdleParameters
from optuna_swarm.algorithms.local.replay import Ledger, Search, without
from optuna_swarm.algorithms.noise import Noise
from optuna_swarm.algorithms.notes import Source, StopReason

FIRST_GAIN = 0.02
"""The share of the values' spread that a search's first iteration is expected to gain."""

# In a space without floats, the window is this many trials longer. Gains come seldom there.
_DISCRETE_WINDOW = 25
# Beside a search, a rival has few trials, so its pace is measured over up to this many windows.
_WINDOWS_BESIDE_SEARCH = 4
# A pace is spread over at least this share of a window, so that one lucky trial decides little.
_LEAST_WINDOW_SHARE = 1 / 3
# A dent is a valley that is this many times more curved than the objective at large. Smooth
# functions stay below 5 however ill-conditioned they are, once a search has had these iterations.
_DENT_STEEPNESS, _DENT_ITERATIONS = 10, 5
# Noise below this share of the values' spread is left to the local methods, which allow for it.
_SLIGHT_NOISE = 3e-3


class Bid(NamedTuple):
    """What a source offers for a trial. Gains are in the objective's units, for each trial."""

    pace: float = 0.0
    """What it has gained in the last few trials, or credibly expects to gain in the next."""
    claim: float = 0.0
    """The share of the trials that it takes outright, if no other source has a higher pace."""
    rate: float = 0.0
    """What it has gained in the long run."""
    floor: float = 0.0
    """Its weight while it gains nothing. The source with the highest rate has 1 more."""


class Bidder(Protocol):
    def bid(self, context: Context) -> Bid | None:
        """Return None if the source has no use for the trial."""

    def propose(self, context: Context) -> Proposal | None:
        """Place the trial that was just bid for. Return None if nothing turns out to be left."""


@dataclass(frozen=True)
class State:
    """What the finished trials say, as each part has folded them."""

    cube: Cube
    population: int
    ledger: Ledger
    pool: TrialPool
    trend: Trend
    gains: Gains
    noise: Noise
    idle: IdleParameters

    def measured(self, source: Source, context: Context, floor: float, weight: float = 1) -> Bid:
        """Return the bid of a source that is judged by its records. ``weight`` scales its share."""
        if (best := self.ledger.incumbent) is None:
            return Bid(floor=weight * floor)
        window = self.window(best)
        start = context.back(window)
        if starts := [search.plan.start + 1 for search in self.ledger.open.values()]:
            start = min(start, max(min(starts), context.back(_WINDOWS_BESIDE_SEARCH * window)))
        trials = max(self.gains.trials(source, start), _LEAST_WINDOW_SHARE * window)
        pace = self.gains.since(source, start) / trials
        rate = self.gains.long_run_rate(source, context.number)
        return Bid(pace, 0.0, math.sqrt(weight) * rate, weight * floor)

    def pace_of(self, gain: float, best: Observation) -> float:
        """Return the pace of a source that expects to gain this share of the spread in a window."""
        return gain * self.spread(best) / self.window(best)

    def window(self, best: Observation) -> int:
        """Return the number of trials over which a pace is measured.

        It is about what one iteration of a search costs, and more the less a search can move.
        """
        longer = _DISCRETE_WINDOW * math.sqrt(1 - self.float_share(best))
        return round(2 + int(best.active.sum()) + longer)

    def float_share(self, trial: Observation) -> float:
        """Return the share of floats among the parameters that a trial has, and that matter."""
        used = trial.active & ~self.idle.mask(trial)
        return self.cube.floats(used) / max(int(used.sum()), 1)

    def spread(self, best: Observation) -> float:
        """Return how far the values of the latest trials typically are from the best."""
        gaps = [abs(trial.value - best.value) for trial in self.pool.latest if trial.usable]
        return min(statistics.median_high(gaps or [0.0]), 1e300)

    def is_noisy(self, constraint: str | None = None) -> bool:
        """Tell whether the value, or a constraint, is noisy enough to change which trials lead."""
        deviation, best = self.noise.deviation(constraint or 0), self.ledger.incumbent
        if not (deviation and best):
            return False
        if constraint is None:
            return deviation > _SLIGHT_NOISE * self.spread(best)
        sizes = [abs(trial.constraints.get(constraint, 0.0)) for trial in self.pool.latest]
        return deviation > _SLIGHT_NOISE * statistics.median_high(sizes or [0.0])

    def is_rugged(self) -> bool | None:
        """Tell whether the searches meet roughness or dents. It is None until one has shown."""
        if self.has_dents():
            return True
        last = self.ledger.last_ending
        return None if last is None else last.outcome is StopReason.ROUGH

    def has_dents(self) -> bool:
        """Tell whether the last search ended in a dent, or the best trial's search is in one."""
        ledger, best = self.ledger, self.ledger.incumbent
        if best is None or ledger.awaited:
            return False
        search = ledger.open.get(best.note.claim.plan.index) if best.note.claim else None
        if search and self.is_in_dent(search, best):
            return True
        last = ledger.last_ending
        if last is None or last.outcome is StopReason.ROUGH or last.start == last.end:
            return False
        return self._is_dent(ledger.trials[last.start], ledger.trials[last.end])

    def is_in_dent(self, search: Search, here: Observation) -> bool:
        """Tell whether a search that is under way has come down a dent, to ``here``."""
        is_early = len(search.slots) < _DENT_ITERATIONS * (self.cube.floats(here.active) + 3)
        return not is_early and self._is_dent(self.ledger.trials[search.plan.start], here)

    def _is_dent(self, start: Observation, end: Observation) -> bool:
        idle = end.note.claim.plan.idle if end.note.claim else ()
        return _steepness(start, end, tuple(self.pool.earliest), idle) > _DENT_STEEPNESS


@functools.lru_cache(maxsize=4)
def _steepness(
    start: Observation, end: Observation, others: tuple[Observation, ...], idle: tuple[int, ...]
) -> float:
    """Return the curvature from ``end`` to ``start``, over the median one to ``others``."""
    trials = [start, *(other for other in others if other.usable and other is not end)]
    offsets = (positions(trials) - end.x)[:, without(end, idle).active]
    with np.errstate(all="ignore"):
        rises = np.abs([trial.merit / 2 - end.merit / 2 for trial in trials])
        curvatures = np.nan_to_num(rises / (offsets**2).sum(axis=1), nan=np.inf)
        return float(curvatures[0] / np.median(curvatures[1:])) if len(trials) > 1 else 0.0
