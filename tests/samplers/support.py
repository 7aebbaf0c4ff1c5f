import math

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from optuna_swarm import APSSampler, CLPSOBFGSSampler, CLPSOSampler, PSOSampler, report_gradient

SAMPLERS = [CLPSOBFGSSampler, CLPSOSampler, PSOSampler, APSSampler]
CENTRE = np.array([1.3, -2.1, 0.7, 2.9, -0.4])

needs_constraints = pytest.mark.skipif(
    not hasattr(optuna.Trial, "set_constraint"), reason="Optuna 4 has no trial.set_constraint"
)


def suggest(trial, dimension, limit=5):
    return np.array([trial.suggest_float(f"x{i}", -limit, limit) for i in range(dimension)])


def report(trial, gradient, **kwargs):
    report_gradient(trial, {f"x{i}": slope for i, slope in enumerate(gradient)}, **kwargs)


def sphere(trial, dimension=5):
    return float(((suggest(trial, dimension) - CENTRE[:dimension]) ** 2).sum())


def bowl(trial):
    """A 2-D objective on which a local search takes many steps."""
    x, y = suggest(trial, 2)
    return float((1 - x) ** 2 + 10 * (y - x * x) ** 2)


def mixed(trial):
    """Has every kind of parameter, and reports part of its gradient."""
    x = trial.suggest_float("x", -5, 5)
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    value = (x - 1) ** 4 + np.log10(rate / 0.01) ** 2 + abs(trial.suggest_int("n", 1, 9) - 3)
    if len(trial.study.directions) == 1:
        report_gradient(trial, {"x": 4 * (x - 1) ** 3})
    if trial.suggest_categorical("kind", ["a", "b", None]) == "b":
        return float(value + trial.suggest_float("extra", 0, 1, step=0.1))
    return float(value + 2)


def with_directions(*directions):
    def mark(objective):
        objective.directions = directions
        return objective

    return mark


@with_directions("minimize", "maximize")
def two_bowls(trial):
    """Its front is the line from (-1, 1, 2) to (2, 1, 2). The objectives differ in scale."""
    x = suggest(trial, 3)
    return float(((x - [-1, 1, 2]) ** 2).sum()), float(-1e6 * ((x - [2, 1, 2]) ** 2).sum())


@with_directions("minimize", "minimize", "maximize")
def mixed_front(trial):
    """Has every kind of parameter, and trials without a usable value."""
    value, x, n = mixed(trial), trial.params["x"], trial.params["n"]
    return value, abs(x + 2) + n / 4, -math.inf if x > 4 else -((x - 3) ** 2)


def new_study(objective, **study_arguments):
    return optuna.create_study(directions=getattr(objective, "directions", None), **study_arguments)


def run(sampler, objective, n_trials, *, catch=(), **study_arguments):
    study = new_study(objective, sampler=sampler, **study_arguments)
    study.optimize(objective, n_trials=n_trials, catch=catch)
    return study


def median_best(sampler_class, objective, n_trials, seeds=3, **kwargs):
    studies = (run(sampler_class(seed=s), objective, n_trials, **kwargs) for s in range(seeds))
    return np.median([study.best_value for study in studies])


def points(study):
    return [tuple(sorted(trial.params.items())) for trial in study.get_trials(deepcopy=False)]


def phases(study):
    trials = study.get_trials(deepcopy=False)
    return [trial.user_attrs.get("swarm", {}).get("phase") for trial in trials]


def open_storage(address):
    """Return a new connection, as another process would make it."""
    if address.startswith("grpc:"):
        return optuna.storages.GrpcStorageProxy(host="127.0.0.1", port=int(address[5:]))
    if address.endswith(".log"):
        return JournalStorage(JournalFileBackend(address))
    return optuna.storages.get_storage(address)
