import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from optuna_swarm.algorithms.base import Cube
from optuna_swarm.algorithms.gp import gp
from optuna_swarm.algorithms.gp.acquisition import log_expected_improvement
from optuna_swarm.algorithms.gp.conditions import Conditions
from optuna_swarm.algorithms.gp.cost import growth
from optuna_swarm.algorithms.gp.targets import Warp, behind_best

CUBE = Cube(np.array([False, True, True, True]), np.array([3, 0, 0, 0]))


def sample(n, seed=0):
    """A choice, two numbers, and one that only the first choice has."""
    x = np.random.default_rng(seed).random((n, 4))
    x[:, 0] = (np.floor(3 * x[:, 0]) + 0.5) / 3
    x[x[:, 0] > 1 / 3, 3] = np.nan
    return x


def truth(x):
    return np.sin(6 * x[:, 1]) + (x[:, 0] == 0.5) + np.nan_to_num(x[:, 3] - 0.5)


@pytest.fixture(scope="module")
def fitted():
    x = sample(50)
    inputs, prior = gp.FeatureMap(CUBE, x), gp.prior(CUBE, x, np.arange(4) == 0)
    data = gp.Observations(inputs.features(x), truth(x), np.zeros(len(x), dtype=bool))
    return inputs, data, prior, gp.fit(inputs, data, prior, prior.mean, 200)


def test_the_process_predicts_a_mixed_conditional_function(fitted):
    inputs, data, _, theta = fitted
    model, new = gp.GaussianProcess(inputs, theta, data), sample(200, 1)
    mean, deviation = model.predict(inputs.features(new))
    assert np.sqrt(np.mean((mean - truth(new)) ** 2)) < 0.05
    assert np.mean(np.abs(mean - truth(new)) < 3 * deviation) > 0.95
    assert theta[2] < theta[1] - 4  # The idle number gets next to no weight.


def test_the_fit_ends_at_a_maximum_of_the_posterior(fitted):
    inputs, data, prior, theta = fitted

    def posterior(theta):
        z = (theta - prior.mean) / prior.deviation
        return gp.GaussianProcess(inputs, theta, data).evidence - z @ z / 2

    steps = 0.3 * np.eye(len(theta))[[0, 1, 3, 4, 5]]  # The others are at their bounds.
    assert all(posterior(theta + step) < posterior(theta) + 0.05 for step in (*steps, *-steps))


def test_conditions_are_inferred_from_trials():
    new = sample(50, 1)
    active = Conditions(CUBE, sample(20)).active(np.nan_to_num(new), np.ones(new.shape, bool))
    assert (active == ~np.isnan(new)).all()


@given(st.lists(st.floats(allow_nan=False).filter(lambda v: v > -np.inf), min_size=1, max_size=20))
def test_a_warp_keeps_the_order_of_any_values(values):
    y = Warp(np.sort(values)).y
    assert np.isfinite(y).all()
    assert (np.diff(y) >= 0).all()


@pytest.mark.parametrize("gain", [-6.0, -1.0, 0.0, 2.0])
def test_expected_improvement_is_the_integral(gain):
    expected = integrate.quad(lambda g: g * stats.norm.pdf(g, gain, 0.7), 0, 12, epsabs=0)[0]
    found = log_expected_improvement(np.array([gain]), np.array([0.7]))
    assert found == pytest.approx(np.log(expected))


@given(st.floats(0.3, 1.4), st.floats(1e-6, 1e6))
def test_the_growth_of_costs_is_learnt_in_any_unit(power, unit):
    lengths = np.tile([1.0, 3.0, 20.0], 30)
    assert growth(unit * lengths**power, lengths) == pytest.approx(power, abs=0.02)
    assert growth(np.array([unit, np.nan, 0.0]), lengths[:3]) == 1


@given(st.lists(st.tuples(st.floats(-9, 9), st.booleans()), min_size=1), st.floats(-9, 9))
def test_no_pruned_trial_counts_as_better_than_the_best(trials, best):
    values, pruned = map(np.array, zip(*trials, strict=True))
    raised = behind_best(values, pruned, best)
    assert (raised[pruned] >= np.maximum(values[pruned], best)).all()
    assert (raised[~pruned] == values[~pruned]).all()
