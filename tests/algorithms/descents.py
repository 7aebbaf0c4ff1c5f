"""Runs a local method on a function of the unit cube, without Optuna."""

import itertools

import numpy as np
import pytest

from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.local.base import Surroundings


def descend(method, describe, x, **surroundings):
    """Return how a search from ``x`` ends. ``describe`` gives an observation's other fields."""
    everything, numbers = np.ones(len(x), dtype=bool), itertools.count()

    def observe(x):
        assert ((x >= 0) & (x <= 1)).all()
        fields = describe(x)
        violation = sum(max(c, 0.0) for c in fields.get("constraints", {}).values())
        fields |= {"violation": violation, "merit": fields["value"]}
        return Observation(next(numbers), x, everything, **fields)

    steps = method.run(observe(x), everything, Surroundings(**surroundings))
    try:
        batch = next(steps)
        for _ in range(1000):
            batch = steps.send([observe(point) for point in batch.points])
    except StopIteration as stop:
        return stop.value
    pytest.fail("the descent does not end")
