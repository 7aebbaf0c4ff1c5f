import inspect

import pytest

from optuna_swarm import APSSampler, CLPSOBFGSSampler, CLPSOSampler, PSOSampler
from optuna_swarm.samplers import make_sampler
from tests.samplers.support import points, run, sphere


def test_the_shared_arguments_come_first_and_all_are_optional_keywords(sampler_class):
    parameters = inspect.signature(sampler_class).parameters
    assert list(parameters)[:4] == ["seed", "population_size", "budget", "search_space"]
    assert all(p.kind == p.KEYWORD_ONLY and p.default is not p.empty for p in parameters.values())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("seed", 0.5),
        ("population_size", 1),
        ("population_size", 10**9),
        ("budget", 0),
        ("search_space", {"x": (0, 1)}),
    ],
)
def test_a_bad_shared_argument_is_named(make, name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name} must"):
        make(**{name: value})


@pytest.mark.parametrize(
    ("constructor", "name", "value"),
    [
        (PSOSampler, "inertia", float("nan")),
        (PSOSampler, "max_velocity", 0),
        (APSSampler, "rho", 1),
        (APSSampler, "elitist", "no"),
        (CLPSOSampler, "inertia", 0.7),
        (CLPSOSampler, "refresh_gap", 0),
        (CLPSOBFGSSampler, "tolerance", -1e-3),
        (CLPSOBFGSSampler, "initial_step", "0.1"),
    ],
)
def test_a_bad_constant_is_named(constructor, name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name} must"):
        constructor(**{name: value})


def test_no_seed_means_another_run_each_time(sampler_class):
    assert points(run(sampler_class(), sphere, 3)) != points(run(sampler_class(), sphere, 3))


def test_each_trial_is_labelled_with_its_phase_and_particle(sampler_class):
    study = run(sampler_class.paper(0, population_size=4), sphere, 13)
    labels = [trial.user_attrs["swarm"] for trial in study.trials]
    assert {label["particle"] for label in labels} == {0, 1, 2, 3}
    assert {label["phase"] for label in labels} <= {"particle", "ant"}


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="clpso-bfgs"):
        make_sampler("simplex")
