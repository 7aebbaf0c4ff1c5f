import math

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from sklearn.datasets import load_iris

from optuna_swarm import PSOSampler
from optuna_swarm.report import compare, plot_comparison
from optuna_swarm.svm import CVAccuracy
from tests.report.helpers import HOSTILE, himmelblau, hostile, run, traces


class Counted:
    """Himmelblau's function, which counts its calls and is interrupted at one of them."""

    def __init__(self, stop_at=None):
        self.calls, self.stop_at = 0, stop_at

    def __call__(self, trial):
        value = himmelblau(trial)
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        return value


def points(study):
    return [tuple(trial.params.values()) for trial in study.trials if trial.value is not None]


@pytest.fixture(scope="module")
def everything():
    return compare(
        himmelblau, n_trials=20, seeds=2, test_error=lambda params: params["x"] ** 2 / 36
    )


def test_every_sampler_gets_the_same_budget_and_seeds(everything):
    names = ["clpso-bfgs", "clpso", "pso", "aps", "tpe", "cmaes", "random", "grid"]
    assert sorted((r.sampler, r.seed) for r in everything.runs) == sorted(
        (name, seed) for name in names for seed in (0, 1)
    )
    for result in everything.runs:
        assert len(result.study.trials) == result.n_trials == 20
        assert result.best_value == result.study.best_value
        assert result.best_params == result.study.best_params
        assert result.test_error == result.best_params["x"] ** 2 / 36
        assert 0 < result.seconds_to_best <= result.seconds


def test_the_summary_lists_the_best_median_first(everything):
    _, table, remarks = everything.summary().split("\n\n")
    header, *rows = table.splitlines()
    assert all(word in header for word in ("best value", "test error", "trials to", "seconds to"))
    medians = [float(row.split()[1]) for row in rows]
    assert medians == sorted(medians)
    assert remarks.startswith(f"Best value: {rows[0].split()[0]} ")
    assert "Test error: " in remarks
    assert "The grid has 20 points (5x4)" in remarks


def test_a_run_is_the_study_that_a_user_would_get():
    [result] = compare(himmelblau, {"paper": PSOSampler.paper}, n_trials=20, seeds=[7]).runs
    assert points(result.study) == points(run(himmelblau, PSOSampler.paper(seed=7), 20))


def test_the_direction_comes_from_the_objective_and_tiny_gains_do_not_count():
    def objective(trial):
        return [0.5, 0.9, 0.90001, 0.2, math.nan][trial.number]

    objective.direction = "maximize"
    comparison = compare(objective, ["random"], n_trials=5, seeds=1)
    [result] = comparison.runs
    assert (result.best_value, result.trials_to_best, result.n_trials) == (0.90001, 2, 5)
    assert "higher" in comparison.summary()
    assert "test error" not in comparison.summary()


def test_a_finished_comparison_is_read_back_without_a_trial(tmp_path):
    options = {
        "n_trials": 4,
        "seeds": 1,
        "storage": f"sqlite:///{tmp_path}/c.db",
        "study_name": "h",
    }
    first = compare(himmelblau, ["pso", "grid"], **options)
    objective = Counted()
    assert compare(objective, ["pso", "grid"], **options).summary() == first.summary()
    assert objective.calls == 0
    assert optuna.get_all_study_names(options["storage"]) == ["h/pso/seed-0", "h/grid-2x2/seed-0"]


@pytest.mark.parametrize("sampler", ["clpso-bfgs", "tpe", "cmaes", "random", "grid"])
def test_an_interrupted_run_gets_its_whole_budget_and_repeats_no_point(sampler):
    options = {"n_trials": 12, "seeds": 1, "storage": InMemoryStorage(), "study_name": "h"}
    with pytest.raises(KeyboardInterrupt):
        compare(Counted(stop_at=6), [sampler], **options)
    [result] = compare(himmelblau, [sampler], **options).runs
    assert len(set(points(result.study))) == result.n_trials == 12


def test_a_trial_left_running_by_a_killed_process_costs_no_budget():
    storage = InMemoryStorage()
    optuna.create_study(storage=storage, study_name="h/pso/seed-0").ask()
    [result] = compare(
        himmelblau, ["pso"], n_trials=5, seeds=1, storage=storage, study_name="h"
    ).runs
    assert len(points(result.study)) == result.n_trials == 5


def test_a_smaller_budget_reads_only_the_first_trials():
    options = {"seeds": 1, "storage": InMemoryStorage(), "study_name": "h"}
    compare(himmelblau, ["random"], n_trials=50, **options)
    [result] = compare(himmelblau, ["random"], n_trials=3, **options).runs
    assert result.best_value == min(trial.value for trial in result.study.trials[:3])


def test_a_stored_study_with_another_direction_is_refused():
    options = {"n_trials": 2, "seeds": 1, "storage": InMemoryStorage(), "study_name": "h"}
    compare(himmelblau, ["random"], **options)
    with pytest.raises(ValueError, match="another direction"):
        compare(himmelblau, ["random"], direction="maximize", **options)


def test_finished_studies_of_an_svm_on_other_data_are_refused():
    X, y = load_iris(return_X_y=True)
    options = {"n_trials": 2, "seeds": 1, "storage": InMemoryStorage(), "study_name": "h"}
    compare(CVAccuracy(X, y, cv=2), ["random"], **options)
    with pytest.raises(ValueError, match="other data"):
        compare(CVAccuracy(X[::2], y[::2], cv=2), ["random"], **options)


def test_caught_failures_spend_budget_and_are_reported():
    def objective(trial):
        himmelblau(trial)
        raise OverflowError

    comparison = compare(objective, ["pso", "grid"], n_trials=4, seeds=2, catch=(OverflowError,))
    assert [result.n_trials for result in comparison.runs] == [4] * 4
    assert "pso found no usable value in 2 of 2 runs" in comparison.summary()
    assert "No trial has a usable value." in comparison.to_html()


def test_the_grid_is_left_out_where_none_fits():
    def objective(trial):
        return sum(trial.suggest_float(f"x{i}", 0, 1) for i in range(10))

    comparison = compare(objective, ["grid", "random"], n_trials=5, seeds=1)
    assert [result.sampler for result in comparison.runs] == ["random"]
    assert "The grid is left out: 5 trials are too few" in comparison.summary()
    with pytest.raises(ValueError, match="no grid to run"):
        compare(objective, ["grid"], n_trials=5)


def test_the_grid_copes_with_conditional_and_changing_ranges():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return trial.suggest_float("below", 0, x) + (trial.suggest_int("n", 1, 3) if x > 0.5 else 0)

    grid = compare(objective, ["random", "grid"], n_trials=12, seeds=1).runs[1]
    assert sorted({t.params["x"] for t in grid.study.trials}) == [0.125, 0.375, 0.625, 0.875]
    assert all(t.params["below"] <= t.params["x"] for t in grid.study.trials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samplers": ["pso", "tpee"]}, "Unknown sampler 'tpee'"),
        ({"samplers": "pso"}, "list of names"),
        ({"samplers": [RandomSampler()]}, "list of names"),
        ({"samplers": {"one": RandomSampler()}}, "make a new sampler"),
        ({"samplers": []}, "nothing to compare"),
        ({"n_trials": 0}, "n_trials"),
        ({"n_trials": 2.5}, "n_trials"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "seeds"),
        ({"seeds": [-1]}, "seeds"),
        ({"direction": "up"}, "direction"),
        ({"storage": InMemoryStorage()}, "study_name"),
    ],
)
def test_bad_arguments_are_refused_before_any_trial(options, message):
    objective = Counted()
    with pytest.raises((ValueError, TypeError), match=message):
        compare(objective, **options)
    assert objective.calls == 0


@pytest.mark.parametrize(
    ("direction", "best"), [("minimize", np.minimum), ("maximize", np.maximum)]
)
def test_bands_are_quartiles_of_the_best_so_far(direction, best):
    comparison = compare(himmelblau, ["random"], n_trials=15, seeds=4, direction=direction)
    curves = [best.accumulate([t.value for t in r.study.trials]) for r in comparison.runs]
    low, middle, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0)
    band, line = plot_comparison(comparison).data
    assert line.x == tuple(range(1, 16))
    assert line.y == pytest.approx(middle, rel=1e-6)
    assert sorted(band.y) == pytest.approx(sorted([*low, *high]), rel=1e-6)
    assert traces(plot_comparison(comparison, "seconds"))["random"].y[-1] == line.y[-1]


def test_the_page_holds_a_users_text_as_text():
    page = compare(hostile, dict.fromkeys(HOSTILE, "random"), n_trials=3, seeds=1).to_html(
        HOSTILE[0]
    )
    assert "&lt;script&gt;window.hacked" in page
    assert not any(text in page for text in (HOSTILE[0], "<b>bold", '<a href="x">'))
