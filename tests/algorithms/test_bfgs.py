import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.local.bfgs import BFGS
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.line_search import Sample, next_step
from optuna_swarm.algorithms.local.method import Surroundings
from optuna_swarm.algorithms.notes import Outcome

seeds = st.integers(0, 2**32)


def descend(f, x, gradient=None, spread=None):
    """Run a descent to its end. Return its outcome and last point."""
    everything = np.ones(len(x), dtype=bool)

    def observe(x):
        assert ((x >= 0) & (x <= 1)).all()
        return Observation(0, x, everything, f(x), 0.0, f(x), gradient and gradient(x))

    steps = BFGS(1e-12, 0.1).run(observe(x), everything, Surroundings(spread))
    try:
        batch = next(steps)
        for _ in range(1000):
            batch = steps.send([observe(point) for point in batch.points])
    except StopIteration as stop:
        return stop.value
    pytest.fail("the descent does not end")


@given(seeds, st.integers(1, 6), st.booleans())
def test_a_descent_solves_least_squares_in_the_box(seed, dimension, with_gradient):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((dimension + 2, dimension))
    b = a @ rng.uniform(-0.5, 1.5, dimension) + rng.standard_normal(dimension + 2)
    gradient = (lambda x: a.T @ (a @ x - b)) if with_gradient else None
    _, end = descend(lambda x: ((a @ x - b) ** 2).sum() / 2, rng.random(dimension), gradient)
    assert end.value == pytest.approx(lsq_linear(a, b, (0, 1), method="bvls").cost, abs=1e-7)


def test_a_step_function_is_found_rough():
    outcome, _ = descend(lambda x: np.floor(7 * x).sum(), np.array([0.5, 0.5]), spread=1.0)
    assert outcome is Outcome.ROUGH


@given(seeds)
def test_the_hessian_stays_definite_and_its_step_descends_inside_the_box(seed):
    rng = np.random.default_rng(seed)
    hessian = Hessian(np.ones(4))
    for _ in range(5):
        hessian.update(rng.standard_normal(4), rng.standard_normal(4))
    x, g = rng.random(4), rng.standard_normal(4)
    step = hessian.step(x, g)
    assert np.linalg.eigvalsh(hessian.matrix).min() > 0
    assert g @ step < 0
    assert np.abs(x + step - 0.5).max() <= 0.5 + 1e-12


@given(st.floats(0.05, 0.45) | st.floats(2, 9))
def test_the_line_search_jumps_to_a_parabolas_vertex(vertex):
    samples = [Sample(0.0, vertex**2, -2 * vertex), Sample(1.0, (1 - vertex) ** 2)]
    assert next_step(samples, longest=10, patience=0.01) == pytest.approx(vertex)
