"""Constraints: SQP, and what every sampler does with them."""

import math
import warnings

import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler, local_optima, report_gradient
from tests.samplers.support import (
    constrain,
    design,
    distinct,
    phases,
    points,
    run,
    run_rounds,
    suggest,
)

ON_CIRCLE = -(2**0.5)


def best(study):
    """Optuna's own best trial, which must be feasible."""
    trial = study.best_trial
    assert trial.number == local_optima(study)[0].trial_number
    return trial


def in_circle(trial, scale=1.0):
    x = suggest(trial, 2)
    constrain(trial, scale * (x @ x - 1))
    return float(x.sum())


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_an_optimum_on_a_curved_constraint_is_reached_from_inside(scale):
    trial = best(run(CLPSOBFGSSampler(seed=0), lambda t: in_circle(t, scale), 50))
    assert trial.value == pytest.approx(ON_CIRCLE, abs=1e-8)
    assert trial.params["x0"] ** 2 + trial.params["x1"] ** 2 <= 1


def test_maximising():
    study = run(CLPSOBFGSSampler(seed=0), in_circle, 70, direction="maximize")
    assert best(study).value == pytest.approx(-ON_CIRCLE, abs=1e-8)


@pytest.mark.parametrize("room", [1e-3, 1e-9])
def test_an_equality_written_as_two_inequalities(room):
    def objective(trial):
        x = suggest(trial, 3)
        constrain(trial, x @ x - 1 - room, 1 - x @ x - room)
        return float(((x - [0.2, 0.1, 0.2]) ** 2).sum())

    study = run(CLPSOBFGSSampler(seed=0), objective, 100)
    assert best(study).value == pytest.approx(((1 - room) ** 0.5 - 0.3) ** 2, abs=1e-6)


def test_integers_move_with_the_floats():
    for seed in range(3):
        trial = best(run(CLPSOBFGSSampler(seed=seed), design, 150))
        assert trial.params["n"] == 3
        assert trial.value == pytest.approx(2 + 1 / 16 - 6**0.5, abs=1e-7)


@pytest.mark.parametrize("sign", [1, -1], ids=["right", "wrong"])
def test_reported_constraint_gradients_spare_the_probes_unless_they_are_wrong(sign):
    def objective(trial):
        value = in_circle(trial)
        report_gradient(trial, np.ones(2), constraints=[sign * 2 * suggest(trial, 2)])
        return value

    study = run(CLPSOBFGSSampler(seed=0), objective, 20 if sign == 1 else 80)
    assert best(study).value == pytest.approx(ON_CIRCLE, abs=1e-8)
    assert (phases(study).count("probe") <= 1) == (sign == 1)


@pytest.mark.parametrize(("limit", "least"), [(1000, 0.0), (1, (8**0.5 - 1) ** 2)])
def test_with_the_objectives_gradient_only_a_broken_constraint_is_probed(limit, least):
    def objective(trial):
        x = suggest(trial, 2)
        constrain(trial, x @ x - limit)
        report_gradient(trial, 2 * (x - 2))
        return float(((x - 2) ** 2).sum())

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.enqueue_trial({"x0": -0.5, "x1": 0.1})
    study.optimize(objective, n_trials=10 if limit > 1 else 50)
    assert best(study).value == pytest.approx(least, abs=1e-7)
    assert (phases(study).count("probe") <= 1) == (limit > 1)


def test_any_feasible_point_is_found_when_the_objective_is_constant():
    def objective(trial):
        x = suggest(trial, 4)
        constrain(trial, ((x - 1) ** 2).sum() - 1e-3)
        return 0.0

    x = np.array([*best(run(CLPSOBFGSSampler(seed=0), objective, 80)).params.values()])
    assert ((x - 1) ** 2).sum() <= 1e-3


@pytest.mark.parametrize(
    "distort",
    [lambda c: max(c, 0), lambda c: c > 0, lambda c: math.inf if c > 0 else c, np.float32],
    ids=["clipped", "flag", "infinite", "float32"],
)
def test_a_constraint_that_is_not_smooth_is_still_approached(distort):
    def objective(trial):
        x = suggest(trial, 2, 2)
        constrain(trial, distort(x @ x - 1))
        return float(x.sum())

    assert best(run(CLPSOBFGSSampler(seed=0), objective, 150)).value < ON_CIRCLE + 0.1


def test_contradictory_constraints_end_at_the_least_violation():
    def objective(trial):
        x = suggest(trial, 2)
        constrain(trial, x @ x + 1)
        return float(x.sum())

    study = run(CLPSOBFGSSampler(seed=0), objective, 100)
    (optimum,) = local_optima(study)
    assert math.hypot(*optimum.params.values()) < 0.05
    assert distinct(study) == 100


def test_a_noisy_objective_wastes_no_probes():
    rng = np.random.default_rng(0)
    study = run(CLPSOBFGSSampler(seed=0), lambda t: in_circle(t) + rng.normal(0, 0.1), 60)
    assert phases(study).count("probe") < 6


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_objective_does_not_zigzag_around_a_ball(seed):
    def objective(trial):
        x = suggest(trial, 4)
        constrain(trial, x @ x - 4)
        return float(x.sum())

    assert best(run(CLPSOBFGSSampler(seed=seed), objective, 80)).value < -4 + 1e-3


@pytest.mark.parametrize("slack", [-math.inf, -1.7e308])
@pytest.mark.parametrize("below", [math.inf, 0.0], ids=["everywhere", "in places"])
def test_a_limit_that_does_not_apply_is_met(slack, below):
    def objective(trial):
        x = suggest(trial, 2)
        constrain(trial, x @ x - 1, slack if x[0] < below else x[1] - 9)
        return float(x.sum())

    assert best(run(CLPSOBFGSSampler(seed=0), objective, 50)).value == pytest.approx(ON_CIRCLE)


@pytest.mark.parametrize("kind", ["plain", "constrained", "huge constraint"])
def test_values_near_the_largest_float_print_nothing(kind, capfd):
    rng = np.random.default_rng(0)

    def objective(trial):
        x = suggest(trial, 2, 1)
        if kind != "plain":
            constrain(trial, (0.3 - x[0]) * (1e308 if kind == "huge constraint" else 1))
        return 1.7e308 if rng.random() < 0.15 else -1.7e308 * float(1 - x @ x / 3)

    with warnings.catch_warnings(action="error"):
        study = run(CLPSOBFGSSampler(seed=0), objective, 40)
        assert local_optima(study)[0].value < -1e308
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_constraint_is_approached_to_within_its_noise(seed):
    rng = np.random.default_rng(seed)

    def objective(trial):
        width, height = trial.suggest_float("width", 1, 9), trial.suggest_float("height", 1, 9)
        constrain(trial, 600 / (width * height**2) * rng.normal(1, 1e-3) - 10, height - 2 * width)
        return width * height

    # The first optimum keeps a margin from a noisy limit, so it is not the trial that came nearest.
    study = run(CLPSOBFGSSampler(seed=seed), objective, 70)
    area = study.best_value
    assert area == pytest.approx(2 * 15 ** (2 / 3), rel=0.005)


def test_workers_probe_a_step_before_it_is_accepted():
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    run_rounds(study, in_circle, 5, 16)
    assert best(study).value == pytest.approx(ON_CIRCLE, abs=1e-7)


def test_constraints_func_is_the_same_as_constraints_set_in_the_objective(make):
    def limits(trial):
        x = np.array([trial.params["x0"], trial.params["x1"]])
        return np.array([x @ x - 1])

    study = run(make(seed=0, constraints_func=limits), lambda t: float(suggest(t, 2).sum()), 30)
    assert points(study) == points(run(make(seed=0), in_circle, 30))


def test_a_study_that_loses_its_constraints_warns_once(sampler_class):
    study = run(sampler_class(seed=0), in_circle, 5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study.optimize(lambda trial: suggest(trial, 2).sum(), n_trials=3)
    assert ["Trial 5 has no constraints" in str(w.message) for w in caught] == [True]


def test_a_bad_constraints_func_is_refused(sampler_class):
    with pytest.raises(TypeError, match="constraints_func must be a function"):
        sampler_class(constraints_func=[0.0])
    with pytest.raises(ValueError, match="cannot be NaN"):
        run(sampler_class(constraints_func=lambda _: [math.nan]), lambda t: suggest(t, 1)[0], 1)
