import json
import math
from itertools import pairwise

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from optuna_swarm import APSSampler, CLPSOBFGSSampler, PSOSampler, local_optima
from optuna_swarm.report import (
    plot_diversity,
    plot_iterations,
    plot_predictions,
    plot_relevances,
    plot_search,
)
from optuna_swarm.samplers import search_trace
from tests.report.helpers import HOSTILE, himmelblau, hostile, paths, run, traces

PLOTS = [plot_search, plot_iterations, plot_diversity, plot_relevances]


def point(trial):
    return pytest.approx((trial.params["x"], trial.params["y"]), rel=1e-6)


def test_search_shows_every_trial_and_the_optima(hybrid_study):
    shown = traces(plot_search(hybrid_study))
    assert len(shown["trials"].x) == 300
    optima = local_optima(hybrid_study)
    stars = shown["optima" if len(optima) > 1 else "best"]
    assert list(zip(stars.x, stars.y, strict=True))[::-1] == [point(best) for best in optima]


def test_a_path_joins_one_particles_trials_in_order():
    study = run(himmelblau, PSOSampler(seed=0, population_size=4), 40)
    drawn = paths(traces(plot_search(study))["particle paths"])
    assert len(drawn) == 4
    for particle in range(4):
        steps = [step for step in search_trace(study) if step.particle == particle]
        assert [point(step.trial) for step in steps] in drawn


def test_descents_start_where_the_local_search_did_and_go_downhill(hybrid_study):
    starts = {step.search for step in search_trace(hybrid_study) if step.phase == "line"}
    descents = paths(traces(plot_search(hybrid_study))["BFGS descents"])
    assert descents
    for descent in descents:
        assert descent[0] in [point(hybrid_study.trials[number]) for number in starts]
        values = [himmelblau(optuna.trial.FixedTrial({"x": x, "y": y})) for x, y in descent]
        assert all(after < before + 1e-4 for before, after in pairwise(values))


@pytest.mark.parametrize(("direction", "pick"), [("minimize", min), ("maximize", max)])
def test_another_samplers_study_shows_its_best_trial_darkest(direction, pick):
    study = run(himmelblau, TPESampler(seed=0), 15, direction=direction)
    shown = traces(plot_search(study))
    assert set(shown) == {"trials", "best"}
    best = pick(study.trials, key=lambda trial: trial.value)
    darkest = int(np.argmax(shown["trials"].marker.color))
    assert (shown["trials"].x[darkest], shown["trials"].y[darkest]) == point(best)
    assert (shown["best"].x[0], shown["best"].y[0]) == point(best)


def mixed(trial):
    kind = trial.suggest_categorical("a", [None, "1", 1.5])
    trial.suggest_float("fixed", 1, 1)
    loss = trial.suggest_int("depth", 1, 9) + math.log(
        trial.suggest_float("rate", 1e-6, 1, log=True)
    )
    return loss + (trial.suggest_float("extra", 0, 1) if kind is None else 0)


def test_axes_follow_the_distributions():
    study = run(mixed, RandomSampler(seed=0), 30)
    layout = plot_search(study).layout
    assert (layout.xaxis.title.text, layout.yaxis.title.text) == ("rate", "extra")
    assert layout.xaxis.type == "log"
    assert layout.xaxis.range == pytest.approx((-6.18, 0.18))

    figure = plot_search(study, ["a", "depth"])
    assert figure.layout.xaxis.ticktext == ("None", "1", "1.5")
    assert set(traces(figure)["trials"].x) == {0, 1, 2}


def test_an_axis_zooms_in_on_trials_that_use_little_of_it():
    study = optuna.create_study()
    for x, y in [(-5, 1), (5, 1.5)]:
        study.enqueue_trial({"x": x, "y": y})
    study.optimize(himmelblau, n_trials=2)
    layout = plot_search(study).layout
    assert layout.xaxis.range == pytest.approx((-6.36, 6.36))
    assert layout.yaxis.range is None


def test_one_parameter_is_drawn_against_the_value():
    study = run(lambda trial: trial.suggest_float("x", 1, 2) * 3, PSOSampler(seed=0), 20)
    study.set_metric_names(["cost"])
    figure = plot_search(study)
    trials = traces(figure)["trials"]
    assert trials.y == pytest.approx([3 * x for x in trials.x], rel=1e-5)
    assert figure.layout.yaxis.title.text == "cost"


@pytest.mark.parametrize("params", [["z"], "xy", [], ["x", "y", "x"]])
def test_bad_params_are_named(hybrid_study, params):
    with pytest.raises(ValueError, match=r"no parameter 'z'|one or two"):
        plot_search(hybrid_study, params)


def test_trials_without_a_usable_value_are_set_apart():
    study = optuna.create_study(sampler=PSOSampler(seed=0))
    trials = [study.ask() for _ in range(6)]
    for trial in trials:
        himmelblau(trial)
    study.tell(trials[0], 1.0)
    study.tell(trials[1], math.inf)
    study.tell(trials[2], state=TrialState.FAIL)
    trials[3].report(-5.0, 0)
    study.tell(trials[3], state=TrialState.PRUNED)
    shown = traces(plot_search(study))
    assert len(shown["trials"].x) == 1
    assert [text.split(": ")[1] for text in shown["no usable value"].text] == [
        "inf",
        "FAIL",
        "PRUNED",
    ]


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_infeasible_trials_are_not_counted_as_good():
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        trial.set_constraint("positive", -x)
        return x

    study = run(objective, PSOSampler(seed=0), 40)
    assert min(traces(plot_search(study))["trials"].x) >= 0
    assert min(traces(plot_iterations(study))["best"].y) >= 0


def test_constraints_in_the_list_form_of_optuna_4_count_too():
    study = optuna.create_study()
    for x in (0.5, -0.5, 0.25):
        study.add_trial(
            create_trial(
                params={"x": x},
                distributions={"x": FloatDistribution(-1, 1)},
                value=x,
                system_attrs={"constraints": [-x]},
            )
        )
    assert list(traces(plot_search(study))["trials"].x) == [0.5, 0.25]


@pytest.mark.parametrize("sampler", [PSOSampler, APSSampler])
@pytest.mark.parametrize(("direction", "pick"), [("minimize", min), ("maximize", max)])
def test_best_and_mean_per_iteration(sampler, direction, pick):
    study = run(himmelblau, sampler.paper(seed=0), 64, direction=direction)
    groups = {}
    for step in search_trace(study):
        if step.iteration is not None:
            groups.setdefault(step.iteration, []).append(step.trial.value)
    shown = traces(plot_iterations(study))
    assert len(groups) >= 8
    assert shown["best"].y == pytest.approx([pick(groups[i]) for i in shown["best"].x], rel=1e-6)
    assert shown["mean"].y == pytest.approx([np.mean(groups[i]) for i in sorted(groups)], rel=1e-6)
    assert shown["best of all trials"].y[-1] == pytest.approx(study.best_value, rel=1e-6)


def test_the_default_sampler_has_a_point_for_each_trial(hybrid_study):
    shown, values = traces(plot_iterations(hybrid_study)), [t.value for t in hybrid_study.trials]
    assert shown["mean"].x == tuple(range(len(values)))
    assert shown["mean"].y[24] == pytest.approx(np.mean(values[15:25]), rel=1e-6)
    assert shown["best"].y[24] == pytest.approx(min(values[15:25]), rel=1e-6)


def test_diversity_shades_exactly_the_local_searches(hybrid_study):
    steps = search_trace(hybrid_study)
    figure = plot_diversity(hybrid_study)
    measured = [step.diversity for step in steps if step.diversity is not None]
    assert traces(figure)["diversity"].y == pytest.approx(measured, rel=1e-6)
    spans = [(min(trace.x), max(trace.x)) for trace in figure.data if trace.name == "local search"]
    assert len(spans) == len({step.search for step in steps} - {None}) > 0
    for step in steps:
        if step.search is not None:
            assert any(left < step.trial.number < right for left, right in spans)


def test_relevances_are_sorted_and_cut():
    figure = plot_relevances({"1": 0.1, "2020-01-01": 0.6, "c": 0.3}, top=2)
    assert figure.layout.yaxis.ticktext == ("2020-01-01", "c")
    assert figure.data[0].x == (0.6, 0.3)
    assert "top 2 of 3" in figure.layout.title.text


@pytest.mark.parametrize("plot", PLOTS)
def test_an_empty_study_gives_a_figure_that_says_so(plot):
    figure = plot(optuna.create_study())
    assert not figure.data
    assert figure.layout.annotations[0].text.startswith("No ")


@pytest.mark.parametrize("plot", PLOTS[:3])
def test_several_objectives_are_refused(plot):
    with pytest.raises(ValueError, match="2 objectives"):
        plot(optuna.create_study(directions=["minimize", "minimize"]))


@pytest.mark.slow
def test_figures_stay_small_for_long_and_wide_studies():
    def wide(trial):
        return sum(trial.suggest_float(f"x{i}", -1, 1) ** 2 for i in range(100))

    long = run(himmelblau, CLPSOBFGSSampler.paper(seed=0), 2000)
    for study in (long, run(wide, CLPSOBFGSSampler(seed=0), 60)):
        for plot in PLOTS[:3]:
            assert len(plot(study, max_points=400).to_json()) < 50_000
    assert "400 of 2,000" in plot_search(long, max_points=400).layout.title.text


def test_no_markup_of_a_user_reaches_plotly():
    study = run(hostile, PSOSampler(seed=0), 20)
    study.set_metric_names([HOSTILE[3]])
    relevances = plot_relevances(dict(zip(HOSTILE, [0.4, 0.3, 0.2, 0.1], strict=True)))
    for figure in (plot_search(study), plot_iterations(study), relevances):
        text = str(json.loads(figure.to_json()))
        assert "&lt;" in text
        assert not any(mark in text for mark in ("<", "$", "%{"))


outcomes = st.sampled_from([None, math.inf, -math.inf, 0.0]) | st.floats(-1e300, 1e300)


@given(st.lists(st.tuples(st.sets(st.sampled_from("abc")), outcomes), max_size=8), st.booleans())
def test_any_history_can_be_drawn(history, maximize):
    study = optuna.create_study(direction="maximize" if maximize else "minimize")
    for index, (names, value) in enumerate(history):
        study.add_trial(
            create_trial(
                state=TrialState.FAIL if value is None else TrialState.COMPLETE,
                value=value,
                params=dict.fromkeys(names, float(index)),
                distributions=dict.fromkeys(names, FloatDistribution(0, index)),
            )
        )
    for plot in PLOTS:
        figure = plot(study)
        json.dumps(figure.to_dict(), allow_nan=False)
        assert all(len(trace.x) <= len(history) for trace in figure.data)


def test_equal_widths_draw_no_ranking():
    figure = plot_relevances({"a": 0.5, "b": 0.5, "constant": 0.0})
    assert not figure.data
    assert "same width" in figure.layout.annotations[0].text


def test_long_names_stay_distinct():
    names = [f"How satisfied were you with the {it} of your last order here" for it in "ABC"]
    names += ["x" * 50 + a + "y" * 50 + b + "z" * 50 for a, b in ("aa", "ab", "ba")]
    figure = plot_relevances({name: 6 - i for i, name in enumerate(names)})
    labels = figure.layout.yaxis.ticktext
    assert len(set(labels)) == 6
    assert [f" {it} " in label for it, label in zip("ABC", labels, strict=False)] == [True] * 3


def test_predictions_mark_the_rows_outside_their_intervals():
    figure = plot_predictions([1, 2, 9], [1.5, 2, 3], [[0, 2], [1, 3], [2, 4]], name="mass")
    assert [trace.x for trace in figure.data] == [(1, 9), (1, 2), (9,)]
    assert figure.layout.yaxis.title.text == "predicted mass"
    with pytest.raises(ValueError, match="equally long"):
        plot_predictions([1, 2], [1])
