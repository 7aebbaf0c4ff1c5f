import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from optuna_swarm.algorithms.local.bfgs import BFGS
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.line_search import LinePoint, next_step
from optuna_swarm.algorithms.notes import StopReason
from tests.algorithms.descents import descend

seeds = st.integers(0, 2**32)
METHOD = BFGS(1e-12, 0.1)


@given(seeds, st.integers(1, 6), st.booleans(), st.sampled_from([1, 1, 2, 4, 9]), st.booleans())
def test_a_descent_solves_least_squares_in_the_box(seed, dimension, with_gradient, width, renews):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((dimension + 2, dimension))
    b = a @ rng.uniform(-0.5, 1.5, dimension) + rng.standard_normal(dimension + 2)

    def describe(x):
        r = a @ x - b
        return {"value": r @ r / 2, "gradient": a.T @ r if with_gradient else None}

    _, end = descend(BFGS(1e-12, 0.1, renews), describe, rng.random(dimension), width=width)
    assert end.value == pytest.approx(lsq_linear(a, b, (0, 1), method="bvls").cost, abs=1e-7)


def test_renewing_the_guess_saves_trials_on_an_ill_conditioned_bowl():
    def trials(method, seed):
        rng, values = np.random.default_rng(seed), []
        axes = np.logspace(0, 3, 10)[:, None] * np.linalg.qr(rng.standard_normal((10, 10)))[0]

        def describe(x):
            values.append(np.sum((axes @ (x - 0.4)) ** 2))
            return {"value": values[-1]}

        descend(method, describe, rng.random(10))
        return np.flatnonzero(np.array(values) < 1e-8)[0]

    plain, renewed = ([trials(BFGS(0, 0.1, r), seed) for seed in range(3)] for r in (False, True))
    assert sum(renewed) < 0.8 * sum(plain)


def trials_on_a_narrow_bowl(estimate, width):
    rng, values = np.random.default_rng(0), []
    axes = np.logspace(0, 3, 5)[:, None] * np.linalg.qr(rng.standard_normal((5, 5)))[0]

    def describe(x):
        values.append(np.sum((axes @ (x - 0.4)) ** 2))
        return {"value": values[-1]}

    curvature = estimate(2 * axes.T @ axes)
    descend(BFGS(0, 0.1, True), describe, rng.random(5), curvature=curvature, width=width)
    return np.flatnonzero(np.array(values) < 1e-8)[0]


@pytest.mark.parametrize("width", [1, 6])
def test_a_known_curvature_saves_trials_and_a_false_one_is_overcome(width):
    plain = trials_on_a_narrow_bowl(lambda _: None, width)
    assert trials_on_a_narrow_bowl(lambda h: h, width) <= 12
    for scale in (-1, 30, 1 / 30):
        assert trials_on_a_narrow_bowl(lambda h, scale=scale: scale * h, width) < plain / 2
    for false in (np.flip, np.ones_like, lambda h: 1e9 * np.flip(h)):
        assert trials_on_a_narrow_bowl(false, width) < 2.5 * plain
    assert trials_on_a_narrow_bowl(lambda h: np.nan * h, width) == plain


def test_a_step_function_is_found_rough():
    start = np.array([0.5, 0.5])
    outcome, _ = descend(METHOD, lambda x: {"value": np.floor(7 * x).sum()}, start, spread=1.0)
    assert outcome is StopReason.ROUGH


@given(seeds)
def test_a_whole_hessian_is_adopted_exactly(seed):
    rng, hessian = np.random.default_rng(seed), Hessian(np.arange(1.0, 5))
    root, s = rng.standard_normal((4, 9)), rng.standard_normal((4, 4))
    hessian.adopt(s, s @ root @ root.T)
    assert hessian.matrix == pytest.approx(root @ root.T, abs=1e-6)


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
    samples = [LinePoint(0.0, vertex**2, -2 * vertex), LinePoint(1.0, (1 - vertex) ** 2)]
    assert next_step(samples, longest=10, patience=0.01) == pytest.approx(vertex)
