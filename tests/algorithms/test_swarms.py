import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.algorithms.aps import APS, APSSettings
from optuna_swarm.algorithms.base import Context, Cube, Observation, keep_inside, reflect
from optuna_swarm.algorithms.clpso import CLPSO, CLPSOSettings
from optuna_swarm.algorithms.hybrid.paper import local_diversity
from optuna_swarm.algorithms.notes import Note


def cube(size):
    return Cube(np.ones(size, dtype=bool), np.zeros(size, dtype=int))


def tell(algorithm, number, x, value, **note):
    active = np.ones(len(x), dtype=bool)
    algorithm.tell(Observation(number, np.array(x), active, value, 0.0, value, note=Note(**note)))


def test_local_diversity_is_the_distance_to_the_two_nearest_over_the_diagonal():
    x = np.array([[1, 1], [0.5, 0.5], [0.5, 0.6], [0.2, 0.5], [0, 0]])
    trials = [Observation(i, row, row >= 0, i != 1, 0.0) for i, row in enumerate(x)]
    assert local_diversity(trials, cube(2)) == pytest.approx((0.1 + 0.3) / 2 / math.sqrt(2))


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=5).map(np.array))
def test_only_coordinates_outside_the_cube_are_moved(x):
    inside = (x >= 0) & (x <= 1)
    for moved in (reflect(x), keep_inside(x, np.full(len(x), 0.5), np.random.default_rng(0))):
        assert ((moved >= 0) & (moved <= 1)).all()
        np.testing.assert_allclose(moved[inside], x[inside], atol=1e-15)


@pytest.mark.parametrize(("particle", "probability"), [(0, 0.05), (4, 0.5)])
def test_clpso_learns_with_the_published_probabilities(particle, probability):
    rng, size = np.random.default_rng(0), 4000
    clpso = CLPSO(CLPSOSettings(5, 100, (0.9, 0.4), 1.49445, 7, 0.2, False), cube(size))
    for i in range(5):
        tell(clpso, i, rng.random(size), i, role="particle", particle=i, iteration=0)
    note = clpso.move(
        clpso.swarm.particles[particle], Note("particle", particle), Context(5, rng)
    ).note
    exemplars = np.array(note.flight.exemplars)
    assert np.mean(exemplars != particle) == pytest.approx(probability, abs=0.02)
    assert max(set(range(5)) - {particle}) not in exemplars  # the worst loses every tournament
    assert np.abs(note.flight.velocity).max() <= 0.2


def test_aps_mixes_the_uniform_density_with_gaussians_weighted_by_rank():
    rng = np.random.default_rng(0)
    aps = APS(APSSettings(3, alpha=2, beta=0.01, rho=0.5, elitist=False), cube(1))
    for ant, x in enumerate([0.2, 0.5, 0.8]):
        tell(aps, ant, [x], ant, role="ant", ant=ant)
    drawn = np.array([aps.ask(Context(3, rng)).x[0] for _ in range(4000)])
    shares = [np.mean(np.abs(drawn - x) < 0.01) for x in (0.2, 0.5, 0.8)]
    expected = 2 / 3 * np.array([9, 4, 1]) / 14 + 1 / 3 * 0.02
    np.testing.assert_allclose(shares, expected, atol=0.02)
