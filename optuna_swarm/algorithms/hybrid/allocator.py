"""CLPSO-BFGS: a schedule gives each trial to the swarm, a model or a local search."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Context, Cube, Observation, Proposal
from optuna_swarm.algorithms.gp.cost import near_middle
from optuna_swarm.algorithms.gp.pool import TrialPool
from optuna_swarm.algorithms.hybrid import trust_region
from optuna_swarm.algorithms.hybrid.model import model_step
from optuna_swarm.algorithms.hybrid.pace import Records
from optuna_swarm.algorithms.hybrid.schedule import Schedule, Source, State
from optuna_swarm.algorithms.hybrid.searches import LocalSearches
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.hybrid.trend import Trend
from optuna_swarm.algorithms.local.base import LocalMethod
from optuna_swarm.algorithms.local.replay import Ledger


class Allocator:
    """A new search takes the first of ``methods`` that suits its start.

    Unless it is ``parallel``, one search runs at a time, the same for any number of workers.
    """

    def __init__(
        self,
        cube: Cube,
        swarm: RepulsedSwarm,
        schedule: Schedule,
        methods: Sequence[LocalMethod],
        *,
        parallel: bool = False,
        cost_aware: bool = False,
    ) -> None:
        self._state = State(cube, swarm, Ledger(), TrialPool(), Trend(cube), Records())
        self._schedule = schedule
        self._searches = LocalSearches(self._state, schedule, methods, parallel=parallel)
        self._cost_aware = cost_aware

    def tell(self, observation: Observation) -> None:
        state = self._state
        state.ledger.tell(observation)
        state.records.tell(observation)
        if observation.note.claim:
            state.swarm.tell_searched(observation)
        elif not observation.note.is_local:
            state.pool.tell(observation)
            state.trend.tell(observation)
        self._schedule.tell(state, observation)

    def ask(self, context: Context) -> Proposal:
        state = self._state
        vacancy, ended = self._searches.advance(context)
        source = self._schedule.allocate(state, context, vacancy.replay if vacancy else None)
        if vacancy and source is Source.LOCAL:
            proposal = self._searches.step(vacancy, context)
        else:
            proposal = self._explore(source, context)
            restarts = (note.restart for note in (proposal.note, *context.running.values()))
            proposal.note.restart = max(state.trend.restart, *restarts)
        proposal.note.ended = ended
        proposal.note.busy = max(context.number - len(state.ledger.trials), 0)
        return proposal

    def _explore(self, source: Source, context: Context) -> Proposal:
        state, rng, size = self._state, context.rng, self._state.cube.size
        if source is Source.MODEL:
            return model_step(state, context, self._optima(), cost_aware=self._cost_aware)
        if source is Source.TRUST_REGION:
            return trust_region.step(state, context)
        if source is Source.SWARM:
            return state.swarm.move(context)
        if source is Source.TREND and (proposal := state.trend.step(self._optima, rng)):
            return proposal
        proposal = state.swarm.repulse(context)
        if source is Source.TREND:  # it has nothing more to give
            proposal.note.restart = context.number
        elif source is Source.DESIGN:
            # Users centre their ranges on what they expect, so first points favour the centre.
            guess = np.full(size, np.nan) if context.guess is None else context.guess
            centre = np.where(np.isnan(guess), rng.random(size), guess)
            proposal.x = (proposal.x + centre) / 2
            if self._cost_aware and context.number == 0:
                proposal.x = near_middle(proposal.x)
        return proposal

    def _optima(self) -> Sequence[Observation]:
        return self._schedule.known(self._state, math.inf)
