"""Several objectives."""

import math

import moocore
import numpy as np
import optuna
import pytest

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import search_trace
from tests.samplers.support import (
    distinct,
    mixed_front,
    new_study,
    phases,
    points,
    report,
    run,
    suggest,
    two_bowls,
    with_directions,
)


def volume(study, reference):
    signs = [-1 if direction.name == "MAXIMIZE" else 1 for direction in study.directions]
    front = np.multiply([trial.values for trial in study.best_trials], signs)
    return moocore.hypervolume(front / reference, ref=1)


@pytest.mark.slow
def test_every_sampler_finds_more_of_a_front_than_random_search(make):
    ours, random = (
        np.mean([volume(run(sampler(seed=seed), two_bowls, 120), [12, 12e6]) for seed in range(2)])
        for sampler in (make, optuna.samplers.RandomSampler)
    )
    assert ours > random


def test_the_default_finds_nearly_all_of_it():
    study = run(CLPSOBFGSSampler(seed=0), two_bowls, 100)
    assert volume(study, [9, 9e6]) > 0.97 * 5 / 6  # The area above sqrt(a) + sqrt(b) = 1.


@pytest.mark.parametrize(
    ("shape", "parts"),
    [
        (lambda t: 1 - t * t, [(0, 0.2), (0.4, 0.6), (0.8, 1)]),
        (lambda t: 1 - t + (0.3 < t < 0.7), [(0, 0.15), (0.15, 0.3), (0.7, 0.85), (0.85, 1)]),
    ],
    ids=["concave", "disconnected"],
)
def test_every_part_of_a_front_is_covered(shape, parts):
    @with_directions("minimize", "minimize")
    def objective(trial):
        t = trial.suggest_float("t", 0, 1)
        return t, shape(t) + float(((suggest(trial, 2, limit=1) - [0.3, -0.6]) ** 2).sum())

    values = [trial.values for trial in run(CLPSOBFGSSampler(seed=0), objective, 100).best_trials]
    reached = [t for t, other in values if other < shape(t) + 0.02]
    assert all(any(low <= t <= high for t in reached) for low, high in parts)


def test_directions_and_scales_change_nothing(sampler_class):
    @with_directions("maximize", "minimize")
    def flipped(trial):
        first, second = two_bowls(trial)
        return -first * 2.0**-40, -second * 2.0**30

    assert points(run(sampler_class(seed=1), flipped, 30)) == points(
        run(sampler_class(seed=1), two_bowls, 30)
    )


def test_five_objectives():
    corners = 3 * np.eye(5)

    @with_directions(*["minimize"] * 5)
    def objective(trial):
        return np.linalg.norm(suggest(trial, 5) - corners, axis=1).tolist()

    ours, random = (
        volume(run(sampler(seed=0), objective, 60), [6] * 5)
        for sampler in (CLPSOBFGSSampler, optuna.samplers.RandomSampler)
    )
    assert ours > 3 * random


def test_the_front_ends_at_a_constraint(sampler_class):
    sampler = sampler_class(seed=0, constraints_func=lambda trial: [trial.params["x0"] - 0.5])
    study = run(sampler, two_bowls, 120)
    assert all(trial.params["x0"] <= 0.5 for trial in study.best_trials)
    assert np.mean([trial.params["x0"] <= 0.5 for trial in study.trials[40:]]) > 0.5
    if sampler_class is CLPSOBFGSSampler:
        assert max(trial.params["x0"] for trial in study.best_trials) > 0.4


@pytest.mark.parametrize("bad", ["raise", "prune", math.nan, math.inf, -math.inf, 1e308])
def test_trials_without_a_usable_value_are_left_behind(sampler_class, bad):
    @with_directions(*two_bowls.directions)
    def objective(trial):
        first, second = two_bowls(trial)
        if trial.params["x1"] > -1:
            return first, second
        if isinstance(bad, str):
            raise optuna.TrialPruned if bad == "prune" else ArithmeticError
        return bad, -1e308

    study = run(sampler_class(seed=0), objective, 70, catch=ArithmeticError)
    assert np.mean([trial.params["x1"] > -1 for trial in study.trials[30:]]) > 0.7


@pytest.mark.parametrize(
    "values", [lambda x: (1.0, 1.0), lambda x: (x * x, 1.0), lambda x: (x * x, x * x)]
)
def test_objectives_that_do_not_conflict(sampler_class, values):
    @with_directions("minimize", "minimize")
    def objective(trial):
        return values(trial.suggest_float("x", -5, 4))

    study = run(sampler_class(seed=0), objective, 60)
    assert distinct(study) == 60
    assert study.best_trials[0].values[0] < values(0)[0] + 0.05


@pytest.mark.parametrize("objective", [two_bowls, mixed_front])
def test_batches_never_repeat_a_point(make, objective):
    study = new_study(objective, sampler=make(seed=0))
    for _ in range(8):
        batch = [study.ask() for _ in range(8)]
        for trial, values in reversed([(trial, objective(trial)) for trial in batch]):
            study.tell(trial, values)
    assert distinct(study) == 64


@with_directions("minimize", "maximize")
def with_gradients(trial):
    """Two ellipsoids in twelve dimensions. On the front, sqrt(first) + sqrt(-second) = 1."""
    x, scales = suggest(trial, 12), np.logspace(0, 2, 12)
    scales /= 4 * scales.sum()
    report(trial, 2 * scales * (x - 1), objective=0)
    report(trial, -2 * scales * (x - 3), objective=1)
    return float(scales @ (x - 1) ** 2), float(-scales @ (x - 3) ** 2)


def test_gradients_take_local_searches_to_the_front_and_its_ends():
    study = run(CLPSOBFGSSampler(seed=0), with_gradients, 100)
    descended = [step.trial for step in search_trace(study) if step.phase == "line"]
    roots = np.sqrt(np.abs([trial.values for trial in descended]))
    assert roots.sum(axis=1).min() < 1.02
    assert (roots.min(axis=0) < 0.1).all()
    assert phases(study).count("probe") < 10


@pytest.mark.parametrize("seed", range(4))  # With 0, the first front is very short.
def test_one_set_of_probes_serves_every_objective(seed):
    study = run(CLPSOBFGSSampler(seed=seed, n_startup_trials=6), two_bowls, 12)
    assert phases(study)[6:11] == ["probe"] * 4 + ["line"]  # One is the test for smoothness.


def test_the_papers_constants_use_no_model():
    assert set(phases(run(CLPSOBFGSSampler.paper(0), two_bowls, 100))) == {
        "particle",
        "probe",
        "line",
    }


def test_the_trace_tells_each_trials_part():
    study = run(CLPSOBFGSSampler(seed=0), two_bowls, 30)
    assert [step.phase for step in search_trace(study)] == phases(study)
    assert {"particle", "model"} <= set(phases(study))
