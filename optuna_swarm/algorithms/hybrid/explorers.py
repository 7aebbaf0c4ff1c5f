"""The sources that look for better regions: scattered trials, two models and the best particle.

Their floors say what each is worth before anything has been measured.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Mask, Observation, Proposal, positions
from optuna_swarm.algorithms.best_particle import BestParticle
from optuna_swarm.algorithms.gp.cost import near_middle
from optuna_swarm.algorithms.hybrid.model import StudySurrogate
from optuna_swarm.algorithms.hybrid.paper import local_diversity
from optuna_swarm.algorithms.hybrid.state import Bid, State
from optuna_swarm.algorithms.notes import Note, Source

_MODEL_FLOOR = 0.4
# The gain, in spreads for each window, that the model is credited with until it has been tried.
_UNTRIED_MODEL_GAIN = 0.1
# A long study implies a cheap objective, so the model gives way to the trend, which costs a tenth
# as much. Past the first number of trials its weight falls by the power, and at the last it is 0.
_FULL_MODEL_TRIALS, _FADING_POWER, _LAST_MODEL_TRIAL = 200, 2.5, 800
# After a search has converged or met a dent, the model would keep proposing points beside it.
_MODEL_WEIGHT_AFTER_CONVERGENCE = 0.15

# Where valleys are narrow the trend does best, but it needs many trials before its first record.
_TREND_FLOOR, _RUGGED_TREND_FLOOR = 0.3, 2.0
# With more parameters than this, a quadratic is fitted too poorly for the higher floor.
_MANY_PARAMETERS = 15

# The best particle starts after this many trials, and steps after this many for each number. It
# keeps to one valley, so the model has to find a good one first.
_PARTICLE_START, _TRIALS_FOR_A_NUMBER = 30, 2.5
# Past this many parameters, the best particle's floor grows with their square, up to 1. A model
# learns ever less from each trial there.
_PARTICLE_FLOOR, _FEW_PARAMETERS = 0.03, 8

_RESTART_FLOOR = 0.6
# This share of the restarts keep half of the best trial's parameters, which are often right
# where the others are not.
_CROSSED_SHARE = 0.5
# On a plateau, a trial is the one of this many random points that is farthest from all others.
_SPREAD_CANDIDATES = 30

Optima = Callable[[], Sequence[Observation]]


@dataclass
class Scatter:
    """Random points: the first trials, an even spread over a plateau, and starts for searches."""

    state: State
    model: StudySurrogate
    cost_aware: bool

    def bid(self, context: Context) -> Bid:
        state = self.state
        if self._is_level():
            return Bid(pace=math.inf, claim=1.0)
        if not self.model.is_ready():
            return Bid(floor=_RESTART_FLOOR)
        return Bid(floor=_RESTART_FLOOR if state.is_rugged() is False else 0.0)

    def propose(self, context: Context) -> Proposal:
        state, rng, size = self.state, context.rng, self.state.cube.size
        x, best = rng.random(size), state.ledger.incumbent
        iteration, particle = divmod(context.number, state.population)
        note = Note("particle", particle, iteration)
        if self._is_level():
            return Proposal(self._farthest(context), note, is_whole=True)
        if best and state.ledger.current:
            if rng.random() < _CROSSED_SHARE:
                return Proposal(np.where(rng.permutation(size) < size // 2, best.x, x), note)
        elif context.failing() <= 1:
            x = _near_centre(x, context)
            if self.cost_aware and context.number == 0:
                x = near_middle(x)
        return Proposal(x, note, is_random=True)

    def _is_level(self) -> bool:
        """Tell whether all trials have had the same result, so that no model can learn anything."""
        best = self.state.pool.best
        if not self.state.gains.is_level or len(best) < 2 or not best[-1].usable:
            return False
        return self.model.is_ready()

    def _farthest(self, context: Context) -> Array:
        """Distances wrap round the cube, or the farthest points would all lie on its walls."""
        cube, rng = self.state.cube, context.rng
        candidates = context.held(cube.snap(rng.random((_SPREAD_CANDIDATES, cube.size))))
        candidates = cube.with_random_amounts(candidates, ~context.unfixed(cube), rng)
        visited = positions([*self.state.pool.sample(), *context.pending()])
        offsets = np.abs(candidates[:, None] - visited)
        offsets = np.where(cube.ordered, np.minimum(offsets, 1 - offsets), 0.5 * (offsets > 1e-9))
        return np.asarray(candidates[(offsets**2).sum(axis=2).min(axis=1).argmax()])


@dataclass
class ModelSteps:
    """The Gaussian process picks among many moves of the best trials."""

    state: State
    model: StudySurrogate
    optima: Optima

    def bid(self, context: Context) -> Bid | None:
        state, best = self.state, self.state.ledger.incumbent
        weight = _model_weight(state, context)
        if not (weight and best and self.model.is_ready()):
            return None
        bid = state.measured(Source.MODEL, context, _MODEL_FLOOR, weight)
        is_untried = len(state.pool.latest) < state.population + state.window(best)
        if is_untried and best.usable and not state.ledger.current:
            return bid._replace(pace=max(bid.pace, state.pace_of(_UNTRIED_MODEL_GAIN, best)))
        return bid

    def propose(self, context: Context) -> Proposal:
        state = self.state
        proposal = self.model.improve(context, self.optima(), is_noisy=state.is_noisy())
        if len(latest := state.pool.latest[-state.population :]) == state.population:
            proposal.note.diversity = round(local_diversity(latest, state.cube), 6)
        return proposal


@dataclass
class TrendSteps:
    """A quadratic picks among points of the region where the best trials lie."""

    state: State
    optima: Optima

    def bid(self, context: Context) -> Bid | None:
        state = self.state
        numbers = int(state.cube.ordered.sum())
        weight = (1 - _model_weight(state, context)) * numbers / max(state.cube.size, 1)
        if not weight:
            return None
        is_rugged = state.is_rugged() and state.cube.size <= _MANY_PARAMETERS
        floor = _RUGGED_TREND_FLOOR if is_rugged else _TREND_FLOOR
        return state.measured(Source.TREND, context, floor, weight)

    def propose(self, context: Context) -> Proposal:
        trend, rng = self.state.trend, context.rng
        note = Note("model")
        if trend.is_ready(context.running, self.state.population):
            if (x := trend.step(self.optima, rng)) is not None:
                return Proposal(x, note)
            note.restart = context.number
        return Proposal(rng.random(self.state.cube.size), note, is_random=True)


@dataclass
class ParticleMoves:
    """The best particle's steps among the numbers, or its flips of a choice."""

    state: State
    particle: BestParticle
    source: Source

    def bid(self, context: Context) -> Bid | None:
        best = self.state.ledger.incumbent
        if not (best and best.usable) or context.differs_from(best):
            return None
        count = int(self._movable(best, context).sum())
        wait = _TRIALS_FOR_A_NUMBER * count if self.source is Source.STEP else 0
        if not count or context.since(0) < max(wait, _PARTICLE_START):
            return None
        floor = min(_PARTICLE_FLOOR * max(count / _FEW_PARAMETERS, 1) ** 2, 1.0)
        return self.state.measured(self.source, context, floor)

    def propose(self, context: Context) -> Proposal | None:
        best = self.state.ledger.incumbent
        assert best is not None
        movable = self._movable(best, context)
        if self.source is Source.STEP:
            proposal: Proposal | None = self.particle.step(best, movable, context)
        else:
            proposal = self.particle.flip(movable, context)
        if proposal:
            proposal.note.particle = best.particle(self.state.population)
        return proposal

    def _movable(self, best: Observation, context: Context) -> Mask:
        kind = self.state.cube.ordered == (self.source is Source.STEP)
        matters = best.active & ~self.state.idle.mask(best)
        return np.asarray(kind & matters & context.unfixed(self.state.cube))


def _near_centre(x: Array, context: Context) -> Array:
    """Draw a random point toward the guess or the centre, where users expect good settings."""
    guess = np.full(len(x), np.nan) if context.guess is None else context.guess
    return np.asarray((x + np.where(np.isnan(guess), context.rng.random(len(x)), guess)) / 2)


def _model_weight(state: State, context: Context) -> float:
    """Return the model's part of the trials that it and the trend share."""
    best = state.ledger.incumbent
    if best and context.differs_from(best):  # only the model carries over to a new context
        return 1.0
    trials = context.since(0)
    if trials >= _LAST_MODEL_TRIAL:
        return 0.0
    weight: float = min((_FULL_MODEL_TRIALS / (trials + 1)) ** _FADING_POWER, 1.0)
    if (state.ledger.optima or state.has_dents()) and state.cube.continuous.all():
        weight *= _MODEL_WEIGHT_AFTER_CONVERGENCE
    return weight
