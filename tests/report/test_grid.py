import math

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_swarm.report.comparison.grid import Grid, NoGrid, grid_axes

DISTRIBUTIONS = [
    FloatDistribution(-1, 3),
    FloatDistribution(1e-8, 1e3, log=True),
    FloatDistribution(0.1, 0.7, step=0.1),
    FloatDistribution(2, 2),
    IntDistribution(0, 2),
    IntDistribution(3, 99, step=8),
    IntDistribution(1, 50, log=True),
    CategoricalDistribution([None, "a", 1]),
]


def test_points_are_cell_centres_on_each_scale():
    axes = grid_axes({"a": FloatDistribution(0, 3), "b": FloatDistribution(1, 1e4, log=True)}, 7)
    assert axes == {"a": pytest.approx([0.5, 1.5, 2.5]), "b": pytest.approx([10, 1000])}


def test_what_a_short_axis_leaves_goes_to_the_others():
    axes = grid_axes({"a": IntDistribution(0, 2), "b": FloatDistribution(0, 1)}, 100)
    assert (axes["a"], len(axes["b"])) == ([0, 1, 2], 33)


def test_a_space_too_large_for_the_budget_is_refused():
    with pytest.raises(NoGrid, match="100 trials are too few"):
        grid_axes({f"x{i}": FloatDistribution(0, 1) for i in range(500)}, 100)


@given(
    st.lists(st.sampled_from(DISTRIBUTIONS), min_size=1, max_size=3),
    st.integers(27, 60),
    st.integers(0, 9),
)
def test_a_grid_fits_the_budget_and_visits_each_valid_point_once(distributions, budget, seed):
    space = {f"p{i}": distribution for i, distribution in enumerate(distributions)}
    grid = Grid(space, budget, seed)
    size = math.prod(map(len, grid.axes.values()))
    assert size <= budget

    study, copy = optuna.create_study(sampler=grid), optuna.create_study()
    for _ in range(size):
        copy.add_trial(study.tell(study.ask(space), 0.0))  # add_trial checks ranges and steps.
    assert len({tuple(trial.params.values()) for trial in copy.trials}) == size
