"""The default sampler's local searches as a source: what they bid, and where they start.

A search pays for a round of probes before it gains, and its late gains are tiny but exact. So it
is not judged by its successes. It bids what it has gained over its last iterations or, before it
has begun, what a first iteration should gain. It keeps the trials while no rival gains faster.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Context,
    Mask,
    Observation,
    Proposal,
    positions,
    rank_of,
)
from optuna_swarm.algorithms.hybrid import trust_region
from optuna_swarm.algorithms.hybrid.searches import LocalSearches, Review
from optuna_swarm.algorithms.hybrid.state import FIRST_GAIN, Bid, State
from optuna_swarm.algorithms.local.base import LocalMethod, Result
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import StopReason

# A search begins after this many windows, even if a rival still seems to gain faster.
_LONGEST_WAIT = 5
# With residuals or constraints, the first search starts from the best of this many trials.
_INFORMED_STARTUP = 3

# A search's pace is measured over this many iterations and this many further trials.
_PACE_ITERATIONS, _PACE_TRIALS = 3, 30
# A search that has gained nothing in this many iterations claims no more trials.
_IDLE_ITERATIONS = 8
# The weight of a search that is not the fastest source.
_FLOOR = 0.08
# Past this many probes for a gradient, each further one leaves the rivals this share of the
# trials, up to a limit. Otherwise their pace would be unknown for hundreds of trials.
_CHEAP_PROBES, _SHARE_FOR_A_PROBE, _MOST_SHARE_FOR_PROBES = 10, 1 / 150, 0.2
# A search with other choices than the best trial's seldom wins, and claims this much less.
_OUTSIDER_SHARE = 0.25
# A search that crawls along a dent claims only this share, since the trend would soon pass it.
_DENT_SHARE = 0.2
# It does not crawl if its last two iterations have made less than this share of four's gain.
_FAST_SHRINKAGE = 0.03
# A gain of less than this share of the value is rounding.
_ROUNDING = 1e-12
# After this many failures in a row, a search waits for a trial that works.
_OUTAGE = 4

# Trials between two searches, for each trial of the first; and at most this many for each search
# so far, since many searches point to many optima.
_PAUSE, _PAUSE_FOR_EACH_SEARCH = 0.35, 3
# Among dents, one more search gains little, so the pause is this many times longer.
# It is longer still if the rivals have since done better than the last search.
_DENT_PAUSE, _OVERTAKEN_PAUSE = 3, 7
# A start in a new region is this share of the diagonal away from earlier starts and ends.
_TERRITORY = 0.2
# Only this many searches and optima are avoided, which keeps the cost per trial flat.
_REMEMBERED = 32

# Workers, beside those for a step and its probes. More hardly help, and plain BFGS gains by none.
_SPARE_STEPS = 2
# Further searches leave this share of the workers to the other sources.
_EXPLORING_WORKERS = 1 / 8
# A search begins again if it should have this many times more workers, or fewer.
_WRONG_WIDTH = 3
# Two searches this near to each other, on the unit cube, would end alike.
_JOINED = 0.005


class Descents(LocalSearches):
    def __init__(
        self, state: State, methods: Sequence[LocalMethod], n_startup_trials: int | None
    ) -> None:
        super().__init__(state.cube, state.ledger, methods, state.population)
        self._state = state
        self._n_startup_trials = n_startup_trials
        self.current: Review
        """Where the searches stood at the last bid."""

    def bid(self, context: Context) -> Bid | None:
        self.current = review = self.review(context)
        best = self._ledger.incumbent
        if review.movable is None or best is None or context.failing() >= _OUTAGE:
            return None
        if review.open_slot is None:
            if start := self._urgent_start(review, review.movable):
                self._begin_at(start)
            elif not review.replays:
                return self._bid_to_begin(context, best, review.movable)
        if review.open_slot is None:
            return None
        return self._bid_to_go_on(review.open_slot.replay, context)

    def propose(self, context: Context) -> Proposal | None:
        review, best = self.current, self._ledger.incumbent
        if not review.replays and review.movable is not None:
            is_new = self.can_start(best, review.movable)
            start = best if is_new else self._new_region(self._state.trend.sample, review.movable)
            if start:
                self._begin_at(start)
        return self.step(review)

    def _bid_to_go_on(self, replay: Replay, context: Context) -> Bid:
        plan, here, spent = replay.search.plan, replay.here, len(replay.search.slots)
        working = sum(bool(n.claim and n.claim.plan == plan) for n in context.running.values())
        if working < plan.width > 1:  # half a round would be of no use to it
            return Bid(pace=math.inf, claim=1.0)
        floats = self._cube.floats(here.active)
        iteration = floats + 2 + plan.width
        patience = _IDLE_ITERATIONS * iteration
        if spent > patience and not self._pace(replay, patience):
            return Bid(floor=_FLOOR)

        # A search holds the discrete parameters, so it must not take all trials from them.
        claim = self._state.float_share(here)
        best, choices = self._ledger.incumbent, here.active & ~self._cube.ordered
        if best and (best.x != here.x)[choices & ~self._state.idle.mask(best)].any():
            claim *= _OUTSIDER_SHARE
        probes = floats if here.gradient is None and here.fit is None else 0
        left = max(probes - _CHEAP_PROBES, 0) * _SHARE_FOR_A_PROBE
        claim *= 1 - min(left, _MOST_SHARE_FOR_PROBES)

        is_informed = self._is_informed(here)
        if spent <= (patience if is_informed else iteration + _PACE_TRIALS // 2):
            return Bid(math.inf, claim, floor=_FLOOR)
        is_in_dent = not is_informed and self._state.is_in_dent(replay.search, here)
        if is_in_dent and not self._is_fast(replay, iteration):
            claim = min(claim, _DENT_SHARE)
        window = min(_PACE_ITERATIONS * iteration + _PACE_TRIALS, spent)
        return Bid(self._pace(replay, window), claim, floor=_FLOOR)

    def _is_fast(self, replay: Replay, iteration: int) -> bool:
        """Tell whether a search's gains shrink so fast that it is about to end."""
        last, both = (n * self._pace(replay, n) for n in (2 * iteration, 4 * iteration))
        return last <= _FAST_SHRINKAGE * both

    def _pace(self, replay: Replay, window: int) -> float:
        """Return what a search's last ``window`` trials have each gained on as many before them.

        A search that closes in on a constraint from outside gains by halving its violation.
        """
        slots = replay.search.slots
        trials = [
            t for slot in range(len(slots) - 2 * window, len(slots)) if (t := slots.get(slot))
        ]
        earlier = [self._ledger.trials[replay.search.plan.start], *trials[:-window]]
        bar = min((trial.merit for trial in earlier if not trial.violation), default=math.inf)
        bar = min(bar * (1 - _ROUNDING), bar * (1 + _ROUNDING))
        before, now = (
            min(((t.violation, t.merit) for t in part if t.merit < bar), default=(math.inf, bar))
            for part in (earlier, trials[-window:])
        )
        return (bar - now[1]) / window if now[0] < before[0] / 2 else 0.0

    def _bid_to_begin(self, context: Context, best: Observation, movable: Mask) -> Bid | None:
        state, last = self._state, self._ledger.current
        if not (best.usable and self.free(best, movable).any()):
            return None
        is_new = self.can_start(best, movable)
        is_given = is_new and best.note.is_external
        waited = context.since(last.latest if last else 0)
        if last is None:
            if len(self._ledger.trials) - len(context.wasted) < self._startup(best, is_given):
                return None
        elif not is_given and waited < self._pause(is_new):
            return None
        if state.pool.resolution() is not None:
            return None
        is_asked_for = is_given or (self._n_startup_trials and last is None)
        if is_asked_for or self._is_informed(best) or waited >= _LONGEST_WAIT * state.window(best):
            return Bid(pace=sys.float_info.max, claim=1.0)  # only the trust region goes first
        return Bid(pace=state.pace_of(FIRST_GAIN, best), claim=1.0)

    def _startup(self, best: Observation, is_given: bool) -> int:
        """Return how many trials finish before the first search."""
        if self._n_startup_trials:
            return self._n_startup_trials
        if best.gradient is None and self._is_informed(best):
            return 1 if is_given else _INFORMED_STARTUP
        return self._state.population

    def _is_informed(self, trial: Observation) -> bool:
        """Tell whether a trial tells a local method far more than it tells the model."""
        if trial.gradient is not None:
            return True
        last = self._ledger.last_ending
        if last and last.outcome is StopReason.ROUGH and not self._ledger.optima:
            return False
        return bool(trial.fit or (trial.constraints and self._state.float_share(trial) == 1))

    def _futile_searches(self) -> int:
        """Count the last searches, in a row, that met roughness or, before any optimum, stalled."""
        ledger = self._ledger
        futile = [StopReason.ROUGH] if ledger.optima else [StopReason.ROUGH, StopReason.STALLED]
        for count in range(_REMEMBERED):
            ending = ledger.endings.get(ledger.last_ended - count)
            if ending is None or ending.outcome not in futile:
                return count
        return _REMEMBERED

    def _pause(self, is_overtaken: bool) -> float:
        """Return how many trials come between the last search and the next."""
        ledger = self._ledger
        length = len(ledger.current.slots) if ledger.current else 0
        pause = max(_PAUSE * length, self._state.population)
        factor = 2.0 ** self._futile_searches()
        if self._state.has_dents():
            factor = max(factor, _OVERTAKEN_PAUSE if is_overtaken else _DENT_PAUSE)
        if factor > 1:
            return factor * pause
        return min(pause, _PAUSE_FOR_EACH_SEARCH * len(ledger.endings))

    def _urgent_start(self, review: Review, movable: Mask) -> Observation | None:
        """Return where an interrupted search goes on, or a start for workers that are left over."""
        ledger, replays = self._ledger, review.replays
        if not replays:
            return self.interrupted(movable)
        last = ledger.last_ending
        if last and last.outcome is StopReason.ROUGH:
            return None
        starts = [ledger.trials[replay.search.plan.start] for replay in replays]
        needs = [
            max(replay.search.plan.width, self._cube.floats(start.active), _SPARE_STEPS + 1)
            for replay, start in zip(replays, starts, strict=True)
        ]
        workers = (1 - _EXPLORING_WORKERS) * self._cube.continuous.mean() * ledger.workers.count()
        if sum(needs) + max(needs) > workers:
            return None
        return self._new_region(
            self._state.pool.best, movable, [*starts, *(r.here for r in replays)]
        )

    def _new_region(
        self, good: Iterable[Observation], movable: Mask, busy: Sequence[Observation] = ()
    ) -> Observation | None:
        """Return the first of ``good`` that is far from ``busy``, and from searches that ended."""
        ledger, cube = self._ledger, self._cube
        starts = [trial for trial in good if trial not in busy and self.can_start(trial, movable)]
        indices = range(ledger.last_ended, ledger.last_ended - _REMEMBERED, -1)
        recent = [ledger.endings[index] for index in indices if index in ledger.endings]
        visited = [*busy, *(ledger.trials[n] for end in recent for n in (end.start, end.end))]
        if not starts or not visited:
            return starts[0] if starts else None
        offsets = np.abs(positions(starts)[:, None] - positions(visited))
        offsets = np.where(cube.continuous, offsets, offsets > 0)
        offsets *= np.array([start.active for start in starts])[:, None]
        distances = np.sqrt((offsets**2).sum(axis=2)).min(axis=1)
        far = min(_TERRITORY * math.sqrt(cube.ordered.sum()), 0.8 * distances.max())
        return starts[int(np.argmax(distances >= far))]

    def _begin_at(self, start: Observation) -> None:
        spread, width, idle = self._spread(start), self._width(start), self._idle(start)
        self.begin(self.current, start, spread=spread, width=width, idle=idle)

    def _spread(self, start: Observation) -> float | None:
        """Return the scale for a test of smoothness, or None if the last search has passed one.

        With constraints or residuals, the test also sets the length of the probes.
        """
        state, last = self._state, self._ledger.last_ending
        is_smooth = last and last.outcome not in (StopReason.ROUGH, StopReason.STALLED)
        if is_smooth and not (start.constraints or start.fit):
            return None
        good = {*state.trend.sample, *state.pool.best[: state.population]}
        gaps = [min(abs(trial.merit - start.merit), 1e300) for trial in good if trial.usable]
        spread = float(np.quantile(gaps, 0.75, method="higher")) if gaps else 0.0
        return spread or abs(start.merit) or 1.0

    def _idle(self, start: Observation) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._state.idle.mask(start)).tolist())

    def _width(self, start: Observation) -> int:
        """Return the workers for a search. Their share is that of the parameters that it moves."""
        floats = self._cube.floats(start.active)
        workers = self._ledger.workers.count() * floats // max(int(start.active.sum()), 1)
        is_plain = not (start.gradients or start.constraints or start.fit)
        return max(min(workers, 1 + floats + (0 if is_plain else _SPARE_STEPS)), 1)

    def optima(self, before: float = math.inf) -> list[Observation]:
        ledger = self._ledger
        ends = [ledger.trials.get(end) for index, end in ledger.optima.items() if index < before]
        return sorted((end for end in ends if end and not end.violation), key=rank_of)[:_REMEMBERED]

    def _curvature(self, start: Observation) -> Array | None:
        return trust_region.first_curvature(self._state, start)

    def _cut_short(self, replay: Replay, live: Sequence[Replay]) -> Result | None:
        plan, here, best = replay.search.plan, replay.here, self._ledger.incumbent
        if best and best.number > plan.start and not best.note.claim:  # a rival has overtaken it
            is_elsewhere = (best.x != here.x)[here.active & ~self._cube.continuous].any()
            if is_elsewhere or self._state.is_in_dent(replay.search, here):
                return Result(StopReason.STALLED, here)
        start = self._ledger.trials[plan.start]
        narrow, wide = sorted([self._width(start), plan.width])
        if wide >= _WRONG_WIDTH * narrow or self._idle(start) != plan.idle:
            return Result(StopReason.SUPERSEDED, replay.best)
        has_joined = not here.violation and any(
            (other.here.rank, other.search.plan.index) < (here.rank, plan.index)
            and (other.here.active == here.active).all()
            and math.dist(other.here.x[here.active], here.x[here.active]) < _JOINED
            for other in live
        )
        return Result(StopReason.KNOWN, here) if has_joined else None
