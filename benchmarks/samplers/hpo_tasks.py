"""The tuning tasks of the data folder's ``hpo``, and learning curves for them."""

from __future__ import annotations

import functools
import importlib.util
import zlib
from collections.abc import Callable, Iterable
from types import ModuleType

import numpy as np
import optuna

from benchmarks.common import data_folder

Objective = Callable[[optuna.Trial], float]
EPOCHS = 9
LAG = 0.1  # how much the speed of learning varies between trials, so that curves cross


@functools.cache
def module() -> ModuleType:
    spec = importlib.util.spec_from_file_location("tasks", data_folder() / "hpo" / "tasks.py")
    tasks = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tasks)
    return tasks


def reported() -> list[str]:
    return list(module().TASKS)


def other_instances(suite: str, used: Iterable[str]) -> list[str]:
    """Return the tasks of a surrogate or a table that are not among those ``used``."""
    meta, arrays = module()._load(suite)
    known = arrays if suite in module()._TABLES else meta["encoding"][meta["cat"][0]]
    return sorted({f"{suite}/{name}" for name in known if name != "#na#"} - {*used})


def for_tuning() -> list[str]:
    """Return as many other instances of each surrogate and table, where there are any."""
    names = []
    for suite, used in (module()._SURROGATES | module()._TABLES).items():
        others = other_instances(suite, reported())
        names += np.random.default_rng(0).permutation(others)[: len(used)].tolist()
    return names


def objective(task: str) -> Objective:
    suite, instance = task.split("/")
    evaluate = module()._table if suite in module()._TABLES else module()._surrogate
    return functools.partial(evaluate, suite, instance)


@functools.cache
def random_trials(task: str) -> list[optuna.trial.FrozenTrial]:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(12345))
    study.optimize(objective(task), n_trials=200)
    return study.get_trials(deepcopy=False)


def random_values(task: str) -> np.ndarray:
    return np.array([trial.value for trial in random_trials(task)])


def space(task: str) -> dict[str, optuna.distributions.BaseDistribution]:
    """Return every parameter of a task, conditional ones included."""
    return {name: d for trial in random_trials(task) for name, d in trial.distributions.items()}


def is_conditional(task: str) -> bool:
    return any(len(trial.params) < len(space(task)) for trial in random_trials(task))


def scale(task: str) -> float:
    """Return how far the best of the random trials is below their median."""
    return float(np.median(random_values(task)) - random_values(task).min())


def seed(task: str, index: int) -> int:
    """Tasks of one space must not share seeds, or they would share their first trials' luck."""
    return zlib.crc32(f"{task} {index}".encode())


def generator_of(trial: optuna.Trial) -> np.random.Generator:
    """Return random numbers that depend on a trial's parameters alone."""
    return np.random.default_rng(zlib.crc32(repr(sorted(trial.params.items())).encode()))


def with_learning_curve(task: str, jitter: float = 0.0) -> Objective:
    """Report a curve that falls as 1 / epoch to the task's value, at a speed of its own."""
    height = scale(task)

    def train(trial: optuna.Trial) -> float:
        final = objective(task)(trial)
        rng = generator_of(trial)
        lag = height * rng.lognormal(0, LAG)
        for epoch in range(1, EPOCHS + 1):
            wobble = jitter * height * rng.normal() * (epoch < EPOCHS)
            trial.report(final + lag * (1 / epoch - 1 / EPOCHS) + wobble, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned
        return final

    return train
