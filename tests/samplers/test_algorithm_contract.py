"""What the base class asks of an algorithm, and what it gives."""

from dataclasses import replace

import numpy as np
import pytest

from optuna_swarm.algorithms.base import Context, Elite, Proposal, keep_inside
from optuna_swarm.algorithms.mixed import Mixed
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers.base import SwarmSampler
from optuna_swarm.samplers.history import History
from tests.samplers.support import (
    bowl,
    design,
    fit,
    mixed,
    mixed_front,
    phases,
    run,
    sphere,
    two_bowls,
)


@pytest.mark.parametrize("objective", [bowl, mixed, design, fit, two_bowls, mixed_front])
def test_the_order_of_tell_is_irrelevant(make, objective):
    study = run(make(seed=0, budget=30), objective, 0)
    for more in (17, 23, 50):
        study.optimize(objective, n_trials=more)
        assert len(proposals_after_shuffles(study)) == 1


def proposals_after_shuffles(study):
    sampler, n_trials, history = study.sampler, len(study.trials), History(study, {})
    history.refresh(study)
    space, proposals = history.space, set()
    cube = replace(space.cube, objectives=len(study.directions))
    for seed in range(4):
        algorithm = Mixed(sampler._start(cube), cube, space.snap)
        for i in np.random.default_rng(seed).permutation(n_trials):
            algorithm.tell(history.observe(history.finished[i]))
        movable = np.ones(space.cube.size, dtype=bool)
        proposal = algorithm.ask(Context(n_trials, np.random.default_rng(0), {}, movable))
        proposals.add((proposal.x.tobytes(), repr(proposal.note)))
    return proposals


class HillClimber:
    def __init__(self, cube):
        self._size, self._elite = cube.size, Elite(1)

    def tell(self, observation):
        self._elite.add(observation)

    def ask(self, context):
        rng = context.rng
        if not self._elite.members:
            return Proposal(rng.random(self._size), Note("climber"))
        best = self._elite.members[0].x
        x = keep_inside(best + 0.05 * rng.standard_normal(self._size), best, rng)
        return Proposal(x, Note("climber"))


class HillClimbingSampler(SwarmSampler):
    def _start(self, cube):
        return HillClimber(cube)


def test_an_algorithm_needs_only_ask_and_tell():
    study = run(HillClimbingSampler(seed=0, search_space=None), lambda t: sphere(t, 2), 100)
    assert set(phases(study)) == {"climber"}
    assert study.best_value < 0.05
