"""Searches of the tuning tasks, with and without noise, kept on file to be asked many questions."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable

import numpy as np
import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from benchmarks.common import Results
from benchmarks.samplers import hpo_tasks
from optuna_swarm.samplers import make_sampler

METHODS = ("clpso-bfgs", "tpe")
LONG = 200  # trials


def search(method: str, objective: Callable[[optuna.Trial], float], seed: int, trials: int) -> dict:
    """Run a study, and return it in a form for JSON."""
    study = optuna.create_study(sampler=make_sampler(method, seed=seed))
    study.optimize(objective, n_trials=trials)
    ranges = {n: distribution_to_json(d) for t in study.trials for n, d in t.distributions.items()}
    return {"ranges": ranges, "trials": [(t.params, t.value) for t in study.trials]}


def restore(stored: dict, trials: int | None = None) -> optuna.Study:
    """Return a study of the first trials of a search."""
    study = optuna.create_study()
    ranges = {name: json_to_distribution(text) for name, text in stored["ranges"].items()}
    for params, value in stored["trials"][:trials]:
        used = {name: ranges[name] for name in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=used, value=value))
    return study


def truth(task: str, params: dict) -> float:
    return hpo_tasks.objective(task)(optuna.trial.FixedTrial(params))


@functools.cache
def scale(task: str) -> tuple[float, float]:
    """Return the best value of a long exact search, and the median of a random trial."""
    return tuple(Results("study-scales").get(_measure_scale, task))


def _measure_scale(task: str) -> list[float]:
    best = min(value for _, value in tuning("clpso-bfgs", task, 0, 0.0, LONG)["trials"])
    return [best, np.median(hpo_tasks.random_values(task))]


def tuning(method: str, task: str, seed: int, noise: float, trials: int) -> dict:
    """Return a search of a task, whose values have ``noise`` times the scale of regret added."""
    return _results(method).get(_tune, method, task, seed, noise, trials)


@functools.cache
def _results(method: str) -> Results:
    return Results(f"studies-{method}")


def _tune(method: str, task: str, seed: int, noise: float, trials: int) -> dict:
    deviation = noise and noise * np.ptp(scale(task))
    rng, exact = np.random.default_rng([seed, zlib.crc32(task.encode())]), hpo_tasks.objective(task)
    own = hpo_tasks.seed(task, seed)
    return search(method, lambda trial: exact(trial) + rng.normal(0, deviation), own, trials)
