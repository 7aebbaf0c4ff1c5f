import math

import numpy as np
import optuna
import pytest
from scipy.optimize import rosen, rosen_der

from optuna_swarm import CLPSOBFGSSampler, report_gradient
from optuna_swarm.samplers import search_trace
from tests.samplers.support import (
    CENTRE,
    phases,
    points,
    reaches,
    report,
    run,
    sphere,
    suggest,
)


def rosenbrock(trial):
    x = suggest(trial, 10)
    report(trial, rosen_der(x))
    return rosen(x)


def test_gradients_solve_rosenbrock():
    assert reaches(1e-8, CLPSOBFGSSampler, rosenbrock, 150)


def test_log_scales_and_maximising_need_no_care_from_the_user():
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-6, 1e2, log=True)
        x = trial.suggest_float("x", -300, 100)
        report_gradient(trial, {"rate": -2 * math.log(rate / 1e-3) / rate, "x": -(x - 7) / 50})
        return -(math.log(rate / 1e-3) ** 2) - (x - 7) ** 2 / 100

    study = run(CLPSOBFGSSampler(seed=0), objective, 22, direction="maximize")
    assert study.best_value > -1e-10
    assert phases(study).count("probe") <= 1  # the check of the gradient at the end


def test_only_the_missing_derivatives_are_probed():
    def objective(trial):
        value = sphere(trial)
        report(trial, 2 * (suggest(trial, 4) - CENTRE[:4]))
        return value

    study = run(CLPSOBFGSSampler(seed=0), objective, 30)
    assert study.best_value < 1e-10
    assert "probe probe probe" not in " ".join(map(str, phases(study)))


@pytest.mark.parametrize(
    "distort",
    [lambda g: -g, lambda g: 0 * g, lambda g: g + 3, lambda g: g[::-1], lambda g: 1e6 * g],
    ids=["sign", "zero", "offset", "order", "scale"],
)
def test_a_wrong_gradient_does_not_trap_the_search(distort):
    def objective(trial):
        report(trial, distort(2 * (suggest(trial, 5) - CENTRE)))
        return sphere(trial)

    assert reaches(1e-6, CLPSOBFGSSampler, objective, 200)


@pytest.mark.parametrize("constructor", [CLPSOBFGSSampler, CLPSOBFGSSampler.paper])
def test_the_descent_follows_the_value_that_the_gradient_belongs_to(constructor):
    def objective(trial):
        offset = suggest(trial, 2) - CENTRE[:2]
        report(trial, 2 * offset, value=offset @ offset)
        return math.floor(offset @ offset)

    study = run(constructor(seed=0), objective, 150)
    assert min(math.dist(t.params.values(), CENTRE[:2]) for t in study.trials) < 1e-6


def test_parameters_of_very_different_weight_cost_few_iterations():
    def objective(trial):
        return float(np.logspace(0, 7, 8) @ (suggest(trial, 8) - 1) ** 2)

    assert reaches(1e-8, CLPSOBFGSSampler, objective, 120)


def test_an_optimum_on_a_wall_is_reached_exactly():
    def objective(trial):
        x = suggest(trial, 3)
        return float((x[0] - 9) ** 2 + (x[1] - 0.3 * x[0]) ** 2 + (x[2] + 7) ** 2)

    params = run(CLPSOBFGSSampler(seed=0), objective, 70).best_params
    assert params == {"x0": 5, "x1": pytest.approx(1.5, abs=1e-5), "x2": -5}


def test_the_paper_searches_when_the_swarm_gathers_and_repulses_the_particle():
    study = run(CLPSOBFGSSampler.paper(0, diversity_threshold=0.2), lambda t: sphere(t, 2), 100)
    trace = search_trace(study)
    first = next(step for step in trace if step.search is not None)
    assert first.particle == trace[first.search].particle
    later = trace[first.trial.number :]
    move = next(s for s in later if s.phase == "particle" and s.particle == first.particle)
    assert "velocity" not in move.trial.system_attrs["optuna_swarm:record"]
    assert study.best_value < 1e-8


def test_the_paper_ends_with_a_search_if_none_has_run():
    study = run(CLPSOBFGSSampler.paper(0, diversity_threshold=0), lambda t: sphere(t, 2), 150)
    assert phases(study).index("probe") == 105
    assert study.best_value < 1e-8


def test_finite_differences_are_not_wasted_on_noise():
    rng = np.random.default_rng(0)
    study = run(CLPSOBFGSSampler(seed=0), lambda t: sphere(t) + rng.normal(0, 0.5), 200)
    assert phases(study).count("probe") < 10


@pytest.mark.parametrize(
    ("gradient", "value", "error", "message"),
    [
        ({"z": 1.0}, None, ValueError, "'z', which this trial has not suggested"),
        ({"kind": 1.0}, None, ValueError, "categorical"),
        ({"x": math.nan}, None, ValueError, "'x' must be finite"),
        ({"x": 1.0}, math.inf, ValueError, "value must be finite"),
        ({"x": "steep"}, None, TypeError, "must be a number"),
        ([1.0], None, TypeError, "must map parameter names"),
    ],
)
def test_a_bad_gradient_is_refused_whole(gradient, value, error, message):
    study = optuna.create_study(sampler=CLPSOBFGSSampler())
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    trial.suggest_categorical("kind", ["a", "b"])
    before = study.trials
    with pytest.raises(error, match=message):
        report_gradient(trial, gradient, value=value)
    assert study.trials == before


def test_a_gradient_is_harmless_elsewhere(tmp_path):
    def objective(trial):
        report(trial, suggest(trial, 5).astype(np.float32), value=np.float32(1))
        return sphere(trial)

    storage = f"sqlite:///{tmp_path}/study.db"
    study = run(optuna.samplers.TPESampler(seed=0), objective, 12, storage=storage)
    assert points(study) == points(run(optuna.samplers.TPESampler(seed=0), sphere, 12))
    assert objective(optuna.trial.FixedTrial(study.best_params)) == study.best_value
    assert objective(study.best_trial) == study.best_value
