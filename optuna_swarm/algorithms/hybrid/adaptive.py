"""The default schedule of CLPSO-BFGS: each trial goes where the evidence says that it gains most.

A surrogate picks the trials while they are few, and a local search gets them while it gains.
A long study implies a cheap objective, so the surrogate gives way to particle moves and to a
quadratic trend, which cost a tenth as much.

A *design* is a study of numbers with constraints or residuals. Each of its trials tells a local
method far more than it tells a model of the values, so its searches start at once, take every
trial, and follow each other closely, unless it turns out to be rough.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Context, Mask, Observation, rank_of
from optuna_swarm.algorithms.hybrid import trust_region
from optuna_swarm.algorithms.hybrid.pace import is_gaining
from optuna_swarm.algorithms.hybrid.regions import REMEMBERED, new_region
from optuna_swarm.algorithms.hybrid.schedule import Source, Start, State
from optuna_swarm.algorithms.hybrid.workers import is_short_of_workers
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import StopReason

_GUIDED, _FADING = 200, 2.5  # past so many trials the surrogate's share falls by this power
_LAST_GUIDED = 800  # after which a step would be so rare that each needed a fit of its own
_AFTER_OPTIMUM = 0.3  # of its share, once a search has converged: it would keep to that valley
_PARTICLE_SHARE = 0.3  # of the other trials; the rest follow the trend
_OUTAGE = 4  # trials that fail in a row, after which a search waits for one that works

_PAUSE = 0.35  # trials between two searches, for each trial of the first
_SHORT_DESCENT = 0.1  # a search that ends this near to its start suggests a rugged objective
_OUTSIDER_SHARE = 0.25  # of its trials, for a search whose choices differ from the best trial's
_FUTILE = (StopReason.ROUGH, StopReason.STALLED)
_SLIGHT = 0.02  # of the distance from the median value to the best: a gain that counts as none
_PATIENCE = 25  # trials without a gain, for a space that is all discrete; less with more floats
_LONGEST_WAIT = 5  # times the patience, after which a search starts even if the model gains
_LEAST_SHARE = 0.15  # of the trials, for a search that has stopped gaining
_IDLE_ITERATIONS = 8  # in which a search must gain something

_DESIGN_STARTUP = 3  # trials, of which the best is a design's first start
_DESIGN_PAUSE = 3  # trials after a search, for each search so far: many point to many optima
_DESIGN_LONGEST_PAUSE = 4  # trials for each parameter
_DESIGN_MOST_FUTILE = 8  # searches, of which one must have converged
_DESIGN_MODELLED = 0.3  # of the trials between searches; a model keeps to the regions it knows


class AdaptiveSchedule:
    def __init__(self, budget: int | None, n_startup_trials: int | None) -> None:
        self._budget = budget
        self._n_startup_trials = n_startup_trials

    def allocate(self, state: State, context: Context, search: Replay | None) -> Source:
        rng, trials = context.rng, context.since(0)
        if search and rng.random() < self._share(state, context, search):
            return Source.LOCAL
        if self._trusts(state, context) and trust_region.wants_a_worker(state, context):
            return Source.TRUST_REGION
        if state.ledger.current and _is_design(state) and rng.random() > _DESIGN_MODELLED:
            return Source.RESTART
        if not state.can_model():
            return Source.RESTART if context.failing() > 1 else Source.DESIGN
        share = min((_GUIDED / (trials + 1)) ** _FADING, 1.0) * (trials < _LAST_GUIDED)
        if state.ledger.optima and state.cube.continuous.all():
            share *= _AFTER_OPTIMUM
        if rng.random() < share:
            return Source.MODEL
        has_trend = state.trend.is_ready(context.running, len(state.swarm.particles))
        return Source.TREND if has_trend and rng.random() > _PARTICLE_SHARE else Source.SWARM

    def tell(self, state: State, observation: Observation) -> None:
        if not observation.note.claim and observation.note.role != "model":
            state.swarm.clpso.tell(observation)

    def _trusts(self, state: State, context: Context) -> bool:
        """Tell whether steps in a trust region come first. A user may ask for a search instead."""
        best = state.ledger.incumbent
        if best is None or best.note.is_external or self._n_startup_trials:
            return False
        return trust_region.is_promising(state, context)

    def _share(self, state: State, context: Context, search: Replay) -> float:
        """Return the share of the trials that a search has earned."""
        here, ledger, floats = search.here, state.ledger, state.floats(search.here)
        if context.failing() >= _OUTAGE:
            return 0.0
        if is_short_of_workers(search, context.running):
            return 1.0
        start, iteration = ledger.trials[search.search.plan.start], floats + 2
        if not is_gaining(search, start, _IDLE_ITERATIONS * (iteration + search.search.plan.width)):
            return _LEAST_SHARE
        if _is_design(state):
            return 1.0
        # A search holds the discrete parameters, so it must not take all trials from them.
        share = floats / max(int(here.active.sum()), 1)
        if (
            ledger.incumbent
            and (ledger.incumbent.x != here.x)[here.active & ~state.cube.ordered].any()
        ):
            share *= _OUTSIDER_SHARE
        return share

    def abandons(self, state: State, replay: Replay) -> bool:
        best, here = state.ledger.incumbent, replay.here
        if best is None or best.number <= replay.search.plan.start or best.note.claim:
            return False
        is_elsewhere = (best.x != here.x)[here.active & ~state.cube.continuous].any()
        return bool(is_elsewhere) and not _is_design(state)

    def choose_start(self, state: State, context: Context, movable: Mask) -> Observation | None:
        best = state.ledger.incumbent
        if best is None or not best.usable or not (state.cube.continuous & movable).any():
            return None
        is_new = state.can_start(best, movable)
        if not self._is_due(state, context, best, is_new) or state.pool.resolution() is not None:
            return None
        has_few_workers = state.ledger.workers.count() <= 2 * trust_region.width(state)
        if has_few_workers and self._trusts(state, context):
            return None
        return best if is_new else new_region(state, _good_trials(state), movable)

    def _is_due(self, state: State, context: Context, best: Observation, is_new: bool) -> bool:
        """Tell whether it is time for a search. ``is_new`` if one could start from ``best``."""
        ledger, is_given = state.ledger, best.note.is_external
        finished, startup = len(ledger.trials) - len(context.wasted), self._n_startup_trials
        idle = context.since(ledger.current.latest) if ledger.current else finished
        if _is_design(state):
            if ledger.current is None:
                return finished >= (startup or (1 if is_new and is_given else _DESIGN_STARTUP))
            pauses = _DESIGN_PAUSE * len(ledger.endings), _DESIGN_LONGEST_PAUSE * state.cube.size
            return (is_new and is_given) or idle > min(pauses)
        is_informed = is_given or best.gradient is not None
        if not ledger.endings:
            is_due = finished >= (startup or len(state.swarm.particles))
            is_informed |= startup is not None
        else:
            is_urgent = is_new and (is_given or state.swarm.gathered_at() is not None)
            is_due = is_urgent or idle >= self._pause(state, is_new)
        return is_due and (is_informed or self._has_model_stalled(state, best, finished))

    def _has_model_stalled(self, state: State, best: Observation, finished: int) -> bool:
        latest, patience = state.pool.latest, _patience(state, best)
        if len(latest) < len(state.swarm.particles) + patience:
            return False
        if finished >= _LONGEST_WAIT * patience:
            return True
        typical = sorted(seen.value for seen in latest if seen.usable) or [best.value]
        gain = patience * state.records.pace(latest[-patience:])
        return gain <= _SLIGHT * (typical[len(typical) // 2] - best.value)

    def _pause(self, state: State, has_new_incumbent: bool) -> float:
        """Return how many trials come between the last search and the next."""
        ledger, last = state.ledger, state.ledger.current
        length, latest = (len(last.slots), last.latest) if last else (0, 0)
        pause = max(_PAUSE * length, len(state.swarm.particles))
        index = ledger.last_ended
        ending = ledger.endings[index]
        if ending.outcome in _FUTILE:
            while index in ledger.endings and ledger.endings[index].outcome in _FUTILE:
                index, pause = index - 1, min(2 * pause, 1e6)
            return pause
        start, end = ledger.trials[ending.start], ledger.trials[ending.end]
        if math.dist(start.x, end.x) < _SHORT_DESCENT * math.sqrt(state.cube.ordered.sum()):
            pause *= 3
        if has_new_incumbent and self._budget and latest < self._budget - length:
            return min(pause, self._budget - length - latest)
        return pause

    def start_at(self, state: State, trial: Observation) -> Start:
        earlier = state.ledger.endings.get(state.ledger.last_ended)
        # The test for smoothness also sets the length of a design's probes.
        if earlier and earlier.outcome not in _FUTILE and not _is_design(state):
            return Start(trial)
        gaps = [min(abs(seen.merit - trial.merit), 1e300) for seen in _good_trials(state)]
        spread = float(np.quantile(gaps, 0.75, method="higher")) if gaps else 0.0
        return Start(trial, spread or abs(trial.merit) or 1.0)

    def known(self, state: State, before: float) -> list[Observation]:
        ledger = state.ledger
        ends = [ledger.trials.get(end) for index, end in ledger.optima.items() if index < before]
        return sorted((end for end in ends if end and not end.violation), key=rank_of)[:REMEMBERED]


def _is_design(state: State) -> bool:
    ledger, cube, best = state.ledger, state.cube, state.ledger.incumbent
    if best is None or not (best.usable and (best.constraints or best.fit)):
        return False
    if cube.choices.any() or 2 * cube.continuous.sum() < cube.size:
        return False
    last = ledger.endings.get(ledger.last_ended)
    if ledger.optima or last is None:
        return True
    end = ledger.trials.get(last.end, best)
    # As by a constraint that is only a flag: a feasible search has found no way along it.
    is_blocked = last.outcome is StopReason.STALLED and end.constraints and not end.violation
    is_rough = last.outcome is StopReason.ROUGH
    return not (is_blocked or is_rough or last.index + 1 >= _DESIGN_MOST_FUTILE)


def _patience(state: State, trial: Observation) -> int:
    """Return the number of trials over which the model's gains are measured.

    It is about what one iteration of a search costs, and more the less a search can move.
    """
    used = max(int(trial.active.sum()), 1)
    return round(2 + used + _PATIENCE * math.sqrt(1 - state.floats(trial) / used))


def _good_trials(state: State) -> set[Observation]:
    """Return the particles' bests, and the best trials since the trend last restarted."""
    bests = (best for particle in state.swarm.particles if (best := particle.best))
    return {seen for seen in (*bests, *state.trend.sample) if seen.usable}
