"""Figures, panels and comparisons of studies with several objectives."""

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.trial import create_trial

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.report import (
    DashboardPanels,
    compare,
    plot_comparison,
    plot_front,
    plot_hypervolume,
    plot_importances,
)
from optuna_swarm.report.hypervolume import BestFront
from tests.samplers.support import bowl, mixed_front, run, two_bowls


def study_of(rows, infeasible=()):
    study = optuna.create_study(directions=["minimize", "maximize"])
    for n, row in enumerate(rows):
        limits = {"constraints": [1.0 if n in infeasible else 0.0]}
        study.add_trial(create_trial(values=row, system_attrs=limits))
    return study


def test_the_front_is_that_of_the_feasible_trials():
    study = study_of([(2, 1), (1, 2), (0, 9), (3, 4), (np.inf, 9)], infeasible=[2])
    study.set_metric_names(["<b>error</b>", "speed"])
    figure = plot_front(study)
    assert {trace.name: list(zip(trace.x, trace.y, strict=True)) for trace in figure.data} == {
        "infeasible": [(0, 9)],
        "other trials": [(2, 1)],
        "front (2 trials)": [(1, 2), (3, 4)],
    }
    assert figure.layout.xaxis.title.text == "&lt;b&gt;error&lt;/b&gt; (lower is better)"
    assert figure.layout.yaxis.title.text == "speed (higher is better)"


def test_the_hypervolume_is_a_share_of_the_last_fronts():
    (line,) = plot_hypervolume(study_of([(0, 0), (2, -1), (1, 1)])).data
    assert line.x[:2] == (0, 2)
    assert line.y[:2] == pytest.approx([0.11 / 0.21, 1])


@given(st.integers(2, 6), st.integers(1, 150))
def test_the_share_rises_to_one(objectives, n):
    losses = np.random.default_rng(n).random((n, objectives))
    shares = BestFront.of(losses).shares(losses)
    assert (np.diff(shares) >= -1e-12).all()
    assert shares[-1] == pytest.approx(1)


def test_three_objectives_are_lines_or_a_chosen_pair():
    study = run(CLPSOBFGSSampler(seed=0), mixed_front, 25)
    front = {tuple(trial.values) for trial in study.best_trials if np.isfinite(trial.values).all()}
    assert len(plot_front(study).data[0].x) == 4 * len(front)
    assert sorted(plot_front(study, (2, 0)).data[-2].x) == pytest.approx(
        sorted(f[2] for f in front)
    )
    with pytest.raises(ValueError, match="from 0 to 2"):
        plot_front(study, (0, 3))


@pytest.mark.parametrize("plot", [plot_front, plot_hypervolume])
def test_no_front_to_draw(plot):
    assert plot(study_of([(1, 1)], infeasible=[0])).layout.annotations[0].text.startswith("No ")
    with pytest.raises(ValueError, match="one objective"):
        plot(optuna.create_study())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_panels():
    from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

    study = run(CLPSOBFGSSampler(seed=0), two_bowls, 20)
    DashboardPanels().update(study)
    stored = get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id))
    assert set(stored) == {
        "",
        *(f"optuna-swarm-{n}" for n in ("front", "hypervolume", "importances", "effects")),
    }


def test_importances_have_a_bar_for_each_objective():
    assert len(plot_importances(run(CLPSOBFGSSampler(seed=0), two_bowls, 20)).data) == 2
    assert not plot_importances(run(CLPSOBFGSSampler(seed=0), bowl, 5)).data


def test_samplers_are_compared_by_hypervolume():
    comparison = compare(two_bowls, n_trials=30, seeds=1, directions=two_bowls.directions)
    shares = {run.sampler: run.best_value for run in comparison.runs}
    assert {"nsga2", "grid"} < set(shares)
    assert max(shares, key=shares.get) == "clpso-bfgs"
    assert 0.8 < shares["clpso-bfgs"] <= 1
    assert "A higher hypervolume is better" in comparison.summary()
    assert comparison.summary().split("\n\n")[1].splitlines()[1].startswith("clpso-bfgs")
    assert plot_comparison(comparison).data[1].y[-1] == pytest.approx(shares["clpso-bfgs"])
    assert "Pareto front" in comparison.to_html()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samplers": ["cmaes"]}, "one objective only"),
        ({"test_error": len}, "no one best trial"),
        ({"direction": "minimize"}, "not both"),
    ],
)
def test_what_has_no_meaning_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(two_bowls, directions=two_bowls.directions, **arguments)
