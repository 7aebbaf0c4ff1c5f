import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from optuna_swarm.algorithms.local.sqp import SQP
from optuna_swarm.algorithms.notes import Scalarization, StopReason
from tests.algorithms.descents import descend

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 5), st.sampled_from([1, 8]))
def test_a_convex_programme_is_solved_from_inside_whatever_its_scales(seed, dimension, width):
    rng = np.random.default_rng(seed)
    inside, goal = rng.random(dimension), rng.uniform(-1, 2, dimension)
    centres = rng.uniform(-1, 2, (3, dimension))
    radii, scales = ((centres - inside) ** 2).sum(axis=1) + 0.01, 10 ** rng.uniform(-6, 6, 3)

    def room(x):
        return radii - ((centres - x) ** 2).sum(axis=1)

    def value(x):
        return ((x - goal) ** 2).sum()

    def describe(x):
        return {"value": value(x), "constraints": dict(zip("abc", -scales * room(x), strict=True))}

    outcome, end = descend(SQP(1e-12, 0.1), describe, rng.random(dimension), width=width)
    limits = {"type": "ineq", "fun": room}
    least = minimize(value, inside, bounds=[(0, 1)] * dimension, constraints=limits, tol=1e-12).fun
    assert (outcome, end.violation) == (StopReason.CONVERGED, 0)
    assert end.value == pytest.approx(least, abs=1e-6)


@given(seeds, st.sampled_from([1, 3, 8]))
def test_derivatives_may_be_reported_in_some_trials_only(seed, width):
    rng = np.random.default_rng(seed)

    def describe(x):
        fields = {"value": x @ x, "constraints": {"c": 1 - x.sum()}}
        if rng.random() < 0.5:
            fields |= {"gradient": 2 * x, "constraint_gradients": {"c": -np.ones(3)}}
        return fields

    _, end = descend(SQP(1e-12, 0.1), describe, rng.random(3), width=width)
    assert (end.value, end.violation) == (pytest.approx(1 / 3, abs=1e-6), 0)


def test_a_constraint_whose_slope_overflows_prints_nothing(capfd):
    def describe(x):
        return {"value": x @ x, "constraints": {"c": 1e250 * (1 - x.sum())}}

    with np.errstate(all="ignore"):
        outcome, _ = descend(SQP(1e-12, 0.1), describe, np.array([0.9, 0.8]))
    assert outcome is StopReason.STALLED
    assert capfd.readouterr() == ("", "")


@given(seeds, st.floats(0.3, 3))
def test_a_goal_is_met_on_a_concave_front(seed, weight):
    def describe(x):
        values = x[0], 1 - x[0] ** 2 + ((x[1:] - 0.3) ** 2).sum()
        return {"value": values[0], "values": values}

    start, goal = np.random.default_rng(seed).random(4), Scalarization((1.0, weight), (0.0, 0.0))
    first, second = descend(SQP(1e-12, 0.1), describe, start, goal=goal).end.values
    assert (second, weight * second) == pytest.approx((1 - first**2, first), abs=1e-6)
