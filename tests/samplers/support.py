import math

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from scipy.optimize import rosen, rosen_der

from optuna_swarm import (
    APSSampler,
    CLPSOBFGSSampler,
    CLPSOSampler,
    PSOSampler,
    report_gradient,
    report_residuals,
)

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


def constrain(trial, *values):
    """Store constraints from inside the objective, which Optuna 4 has no public way to do."""
    if hasattr(trial, "set_constraint"):
        for i, value in enumerate(values):
            trial.set_constraint(str(i), float(value))
    else:
        trial.storage.set_trial_system_attr(trial._trial_id, "constraints", [*map(float, values)])


def design(trial):
    """Is least at n = 3 and x = y = -1.5 ** 0.5, on a curved and badly scaled constraint."""
    (x, y), n = suggest(trial, 2), trial.suggest_int("n", 0, 9)
    constrain(trial, 1e4 * (x * x + y * y - n), -x - 4)
    return float(x + y + (n - 2.5) ** 2 / 4 + 2)


TIMES = np.linspace(0, 4, 12)
DECAY = 3 * np.exp(-0.7 * TIMES) + 0.5 + 0.02 * np.cos(23 * TIMES)


def decay(size, rate, level):
    return size * np.exp(-rate * TIMES) + level - DECAY


def suggest_decay(trial):
    size, level = trial.suggest_float("size", 0, 10), trial.suggest_float("level", -2, 2)
    return size, trial.suggest_float("rate", 0.01, 10, log=True), level


def fit(trial):
    return report_residuals(trial, decay(*suggest_decay(trial)))


def inexact(trial):
    """The bowl, from parameters in float32 and printed with six digits."""
    x, y = map(float, suggest(trial, 2).astype(np.float32))
    return float(f"{(1 - x) ** 2 + 10 * (y - x * x) ** 2:.6g}")


def sloped(trial):
    """Rosenbrock's function in 3-D, with its gradient."""
    x = suggest(trial, 3, 2)
    report(trial, rosen_der(x))
    return float(rosen(x))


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


def run_rounds(study, objective, workers, rounds):
    """Let all workers ask and then tell, again and again. Return the best value of each round."""
    bests = []
    for _ in range(rounds):
        trials = [study.ask() for _ in range(workers)]
        values = [objective(trial) for trial in trials]
        for trial, value in zip(trials, values, strict=True):
            study.tell(trial, value)
        bests.append(min(values))
    return np.array(bests)


def median_best(sampler_class, objective, n_trials, seeds=3, **kwargs):
    studies = (run(sampler_class(seed=s), objective, n_trials, **kwargs) for s in range(seeds))
    return np.median([study.best_value for study in studies])


def reaches(target, sampler_class, objective, n_trials):
    """Tell whether the median of three seeds gets below ``target``. Runs stop once it is known."""

    def stop(study, trial):
        if trial.value is not None and trial.value < target:
            study.stop()

    def succeeds(seed):
        study = optuna.create_study(sampler=sampler_class(seed=seed))
        study.optimize(objective, n_trials=n_trials, callbacks=[stop])
        return study.best_value < target

    first, second = succeeds(0), succeeds(1)
    return first if first == second else succeeds(2)


def points(study):
    return [tuple(sorted(trial.params.items())) for trial in study.get_trials(deepcopy=False)]


def distinct(study):
    """Count the different settings, the one repeat that measures noise, and its failed attempts."""
    trials = zip(study.get_trials(deepcopy=False), phases(study), strict=True)
    has_failed = [trial.state.name == "FAIL" for trial, phase in trials if phase == "repeat"]
    return len(set(points(study))) + sum(has_failed) + (not all(has_failed))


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
