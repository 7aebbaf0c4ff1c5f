import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.base import Fit
from optuna_swarm.algorithms.local.bfgs import BFGS
from optuna_swarm.algorithms.local.least_squares import LevenbergMarquardt
from optuna_swarm.algorithms.notes import StopReason
from tests.algorithms.descents import descend


@given(st.integers(0, 2**32), st.integers(1, 6), st.booleans(), st.sampled_from([1, 3, 9]))
def test_badly_scaled_least_squares_is_solved_in_the_box(seed, dimension, with_jacobian, width):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((dimension + 2, dimension)) * 10 ** rng.uniform(-2, 2, dimension)
    b = a @ rng.uniform(-0.5, 1.5, dimension) + rng.standard_normal(dimension + 2)

    def describe(x):
        r = a @ x - b
        return {"value": r @ r, "fit": lambda: Fit(r, a if with_jacobian else None)}

    method = LevenbergMarquardt(1e-12, 0.1, BFGS(1e-12, 0.1))
    outcome, end = descend(method, describe, rng.random(dimension), width=width)
    assert outcome is StopReason.CONVERGED
    assert end.value == pytest.approx(2 * lsq_linear(a, b, (0, 1), method="bvls").cost)
