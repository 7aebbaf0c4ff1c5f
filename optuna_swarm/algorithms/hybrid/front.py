"""The schedule of CLPSO-BFGS for several objectives.

Models pick the trials that should add most hypervolume. Between them, local searches push the
front's ends outward and fill its widest gaps, for as long as each adds more than the models do.
"""

from __future__ import annotations

from collections.abc import Sequence

from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Goal
from optuna_swarm.algorithms.surrogates.acquisition import with_constraints
from optuna_swarm.algorithms.surrogates.guide import STARTUP, Guide
from optuna_swarm.algorithms.surrogates.hypervolume import FrontGain

_MEMBERS = 70  # of the front, that the models know beside the latest trials
_LEAST_PARENTS = 5
_GUIDED = 500  # past so many trials, particles take a growing share of them


class FrontSchedule:
    def __init__(self, cube: Cube, n_startup_trials: int | None) -> None:
        self._n_startup_trials = n_startup_trials
        self._guide = Guide(cube)

    def tell(self, state: State, observation: Observation) -> None:
        swarm = state.swarm.clpso.swarm
        if observation.note.claim or observation.note.role == "model":
            swarm.archive.tell(observation)
        else:
            swarm.tell(observation)
        if not observation.note.claim:
            self._guide.tell(observation)

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        return None

    def goal(self, state: State, start: Observation) -> Goal | None:
        return None

    def spread(self, state: State, start: Observation) -> float | None:
        return None

    def known(self, state: State, before: float) -> Sequence[Observation]:
        return ()

    def abandons(self, state: State, replay: Replay) -> bool:
        return False

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        return True

    def explore(self, state: State, context: Context) -> Proposal:
        archive, rng = state.swarm.clpso.swarm.archive, context.rng
        is_ready = self._guide.informative >= STARTUP and archive.members and state.cube.size
        if not is_ready or rng.random() * context.number > _GUIDED:
            return state.swarm.move(context)
        members = archive.draw(rng, _MEMBERS)
        others = self._guide.sample(members)[len(members) :]
        lags = dict(zip(others, archive.lags(others), strict=True))
        others.sort(key=lambda seen: (seen.violation, lags[seen], seen.number))
        trials = [*members, *others]
        worth = with_constraints(FrontGain(archive, trials, rng), trials)
        return self._guide.step(context, trials, worth, max(len(members), _LEAST_PARENTS))
