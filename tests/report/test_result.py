"""All figures tell of one result: that of ``recommend``."""

import math
import re

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.samplers import RandomSampler
from optuna.trial import TrialState, create_trial

from optuna_swarm import CLPSOBFGSSampler, StudyModel, recommend, report_residuals
from optuna_swarm.report import (
    plot_effects,
    plot_front,
    plot_importances,
    plot_iterations,
    plot_result,
    plot_search,
)
from optuna_swarm.report.figures import digits, style
from tests.report.helpers import himmelblau, lines_of, run, traces


def text_of(study):
    return lines_of(plot_result(study).to_dict())


def named_trial(study):
    return int(re.search(r"(?m)^(?:Recommended.*|Best.* trial): #(\d+)", text_of(study))[1])


def largest_star(study):
    stars = plot_search(study).data[-1]
    return stars.x[-1]


def add(study, x, values, *, low=-1.0, excess=None):
    attrs = {} if excess is None else {"constraints": [excess]}
    distributions = {"x": FloatDistribution(low, 1)}
    trial = create_trial(
        params={"x": x}, distributions=distributions, values=values, system_attrs=attrs
    )
    study.add_trial(trial)


@pytest.mark.parametrize("is_constrained", [False, True])
def test_a_range_that_is_narrowed_past_the_best_trial(is_constrained):
    study = optuna.create_study()
    for low, xs in ((-1.0, np.linspace(-0.9, 0.9, 12).round(2).tolist()), (0.0, [0.1, 0.4, 0.9])):
        for x in xs:
            add(study, x, [x], low=low, excess=0.05 - abs(x - 0.1) if is_constrained else None)
    best = recommend(study)
    assert best.params["x"] >= 0
    assert named_trial(study) == best.number
    assert largest_star(study) == best.params["x"]
    assert '"Best Trial", #0, goes by one run' in text_of(study)


def test_under_noise_there_is_one_trial_and_one_expected_value():
    def noisy(trial):
        x = trial.suggest_float("x", -1, 1)
        return np.random.default_rng(trial.number).normal(4 * x * x, 0.3)

    study = run(noisy, CLPSOBFGSSampler(seed=0), 40)
    best, text = recommend(study), text_of(study)
    assert best.noise == "noisy"
    assert named_trial(study) == best.number
    assert len(set(re.findall(r"expect (-?[\d.]*\d)", text))) == 1
    assert best.text.split(" scored ")[1] in text
    assert largest_star(study) == pytest.approx(best.params["x"], rel=1e-6)
    assert traces(plot_effects(study))["best setting"].x == pytest.approx([best.params["x"]])


def test_noise_that_nothing_has_measured_is_called_unknown():
    assert "it is unknown" in text_of(run(himmelblau, RandomSampler(0), 3))


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_the_first_line_names_an_infeasible_trial_on_the_dashboards_card(direction, sign):
    study = optuna.create_study(direction=direction)
    add(study, 0.5, [sign * 0.5], excess=0)
    assert "infeasible" not in text_of(study)
    add(study, 0.1, [sign * 0.1], excess=1)
    assert text_of(study).startswith('Beware: the dashboard\'s "Best Trial", #1, is infeasible.\n')
    assert named_trial(study) == 0


def test_the_first_line_names_the_infeasible_trials_on_the_dashboards_front():
    study = optuna.create_study(directions=["minimize", "maximize"])
    for x, values, excess in [(0, [1, 1], 0), (0.1, [2, 2], 1), (0.2, [3, 0], 1), (1, [0, 0], 1)]:
        add(study, float(x), values, excess=excess)
    assert text_of(study).splitlines()[0].endswith("include infeasible ones: #1, #3.")


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_the_result_says_when_the_history_is_blind_to_constraints():
    def objective(trial):
        trial.set_constraint("odd", trial.number % 2)
        return himmelblau(trial)

    text = text_of(run(objective, RandomSampler(seed=0), 4))
    assert "Feasible trials: 2 of 4" in text
    assert "draws infeasible trials as feasible" in text


@pytest.mark.parametrize("n_objectives", [1, 2])
def test_failed_and_pruned_trials_are_counted_even_without_others(n_objectives):
    study = optuna.create_study(directions=["minimize"] * n_objectives)
    for state in (TrialState.FAIL, TrialState.PRUNED, TrialState.FAIL):
        study.tell(study.ask(), state=state)
    assert text_of(study).startswith("No result yet")
    assert "As of trial 2: 0 complete, 2 failed, 1 pruned" in text_of(study)
    add(study, 0.0, [math.inf] * n_objectives)
    add(study, 0.5, [1.0] * n_objectives)
    assert "As of trial 4: 1 complete, 1 infinite, 2 failed, 1 pruned" in text_of(study)


@pytest.mark.parametrize("n_objectives", [2, 3])
def test_the_front_marks_the_recommended_trial(n_objectives):
    study = optuna.create_study(directions=["minimize"] * n_objectives)
    for x, values in [(0.0, [0, 9, 1]), (0.5, [2, 1, 1]), (1.0, [9, 0, 0])]:
        add(study, x, values[:n_objectives])
    number = recommend(study).number
    assert named_trial(study) == number
    assert traces(plot_front(study))["recommended"].text[0].startswith(f"#{number}")
    star = traces(plot_front(study, (1, 0)))["recommended"]
    assert [*star.y, *star.x] == study.trials[number].values[:2]


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_values_that_stand_for_a_crash_make_no_parameter_important(direction, sign):
    def objective(trial):
        x = trial.suggest_float("x", -3, 3)
        trial.suggest_float("unused", 0, 1)
        return sign * (1e9 if trial.number % 5 == 4 else x * x)

    study = run(objective, RandomSampler(seed=0), 30, direction=direction)
    figure, shares = plot_importances(study), StudyModel(study).importances()
    assert figure.layout.yaxis.ticktext == ("x", "unused")
    assert figure.data[0].x == pytest.approx(list(shares.values()), abs=1e-6)
    assert figure.data[0].x[1] < 0.02
    assert "guess" not in figure.layout.title.text


def test_the_importances_of_pure_noise_are_called_a_guess():
    rng = np.random.default_rng(0)
    study = run(lambda trial: 0 * himmelblau(trial) + rng.normal(), RandomSampler(seed=0), 20)
    assert "only a guess" in plot_importances(study).layout.title.text


def test_a_fit_far_from_zero_keeps_its_digits_and_a_stepped_float_has_no_error():
    data = np.random.default_rng(0).normal(1550.147, 0.01, 50)

    def objective(trial):
        trial.suggest_float("gain", 1, 2, step=0.5)
        return report_residuals(trial, trial.suggest_float("centre", 1550, 1551) - data)

    text = text_of(run(objective, CLPSOBFGSSampler(seed=0), 12))
    value, error = map(float, re.search(r"centre = (\S+) ± (\S+)", text).groups())
    assert error == pytest.approx(data.std(ddof=1) / 50**0.5, rel=0.05)
    assert value == pytest.approx(data.mean(), abs=error / 10)
    assert re.search(r"gain = (1|1\.5|2), ", text)


def test_a_narrow_range_far_from_zero_keeps_its_digits():
    assert digits.format_parameter(1550.1471234, FloatDistribution(1550, 1551)) == "1550.14712"
    assert digits.format_parameter(0.1471234, FloatDistribution(0, 1)) == "0.147123"
    assert style.rounded([1e9 + 0.25, 1e9 + 0.5]) == [1e9 + 0.25, 1e9 + 0.5]


def test_the_default_samplers_scattered_points_are_no_paths_and_no_iterations(hybrid_study):
    shown = traces(plot_search(hybrid_study))
    assert "particle paths" not in shown
    assert any(text.startswith("#0 scatter: ") for text in shown["trials"].text)
    early = run(himmelblau, CLPSOBFGSSampler(seed=0), 3)
    assert "iteration" not in plot_iterations(early).layout.title.text
