"""Places the trials that no local search takes, in a study of one objective.

A Gaussian process picks them while trials are few. A long study implies a cheap objective, so the
process gives way to particle moves and a quadratic trend, which cost a tenth as much.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from optuna_swarm.algorithms.base import Context, Cube, Elite, Observation, Proposal, rank_of
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.surrogates.acquisition import Improvement, with_constraints
from optuna_swarm.algorithms.surrogates.guide import STARTUP, Guide
from optuna_swarm.algorithms.surrogates.trend import Trend

_GUIDED, _FADING = 200, 2.5  # past so many trials the process's share falls by this power
_LAST_GUIDED = 800  # after which a step would be so rare that each needed a fit of its own
_BEST = 80  # trials that the process always knows, beside the latest
_OPTIMA = 8
_PARENTS = 5
_PARTICLE_SHARE = 0.3  # of the other trials; the rest follow the trend


class Explorer:
    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._guide = Guide(cube)
        self._trend = Trend(cube)
        self._best = Elite(_BEST)

    @property
    def latest(self) -> Sequence[Observation]:
        """The last trials outside of searches, oldest first."""
        return self._guide.latest

    @property
    def good(self) -> Sequence[Observation]:
        """The best trials outside of searches, since the trend last started afresh."""
        return self._trend.sample

    def tell(self, swarm: RepulsedSwarm, observation: Observation) -> None:
        self._guide.tell(observation)
        self._trend.tell(observation)
        self._best.add(observation)
        if observation.note.role != "model":
            swarm.clpso.tell(observation)

    def step(
        self, state: State, context: Context, optima: Callable[[], Sequence[Observation]]
    ) -> Proposal:
        epoch = max([self._trend.epoch, *(note.epoch for note in context.running.values())])
        share = (_GUIDED / (context.number + 1)) ** _FADING * (context.number < _LAST_GUIDED)
        proposal: Proposal | None
        if self._guide.informative < STARTUP or not self._cube.size:
            proposal = self._move(state, context)
        elif context.rng.random() < share:
            proposal = self._guided(state, context, optima()[:_OPTIMA])
            proposal.note.diversity = state.swarm.diversity_among(self.latest)
        elif not self._has_trend(state, epoch) or context.rng.random() < _PARTICLE_SHARE:
            proposal = self._move(state, context)
        elif (proposal := self._trend.step(optima, context.rng)) is None:
            epoch, proposal = context.number, state.swarm.repulse(context)
        proposal.note.epoch = epoch
        return proposal

    def _has_trend(self, state: State, epoch: int) -> bool:
        is_current = epoch == self._trend.epoch and bool(self._cube.ordered.any())
        return is_current and len(self._trend.sample) >= len(state.swarm.particles)

    def _guided(self, state: State, context: Context, optima: Sequence[Observation]) -> Proposal:
        good = filter(None, [state.ledger.leader, *optima, *self._best.members])
        trials = sorted(self._guide.sample(good), key=rank_of)
        trials = [seen for seen in trials if not state.ledger.is_outdated(seen)] or trials
        worth = with_constraints(Improvement(trials), trials)
        return self._guide.step(context, trials, worth, _PARENTS)

    def _move(self, state: State, context: Context) -> Proposal:
        proposal = state.swarm.move(context)
        if proposal.note.flight is None and not state.ledger.endings:
            # Users centre their ranges on what they expect, so first points favour the centre.
            proposal.x = (proposal.x + context.rng.random(self._cube.size)) / 2
        return proposal
