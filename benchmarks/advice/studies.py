"""Searches of the tuning tasks, with and without noise, kept on file to be asked many questions."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable

import numpy as np
import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from benchmarks.common import Results
from benchmarks.samplers import hpo_tasks, peers

OURS, TPE = METHODS = ("clpso-bfgs", "tpe")
LONG = 200  # trials


def search(
    method: str,
    objective: Callable[[optuna.Trial], float],
    seed: int,
    trials: int,
    batch: int = 1,
    space: dict | None = None,
) -> dict:
    """Run a study, ``batch`` trials at a time, and return it in a form for JSON.

    Only Nevergrad needs the ``space``.
    """
    study = optuna.create_study(sampler=peers.sampler_of(method, seed, space or {}, trials))
    for _ in range(trials // batch):
        running = [(trial := study.ask(), objective(trial)) for _ in range(batch)]
        for trial, value in running:
            study.tell(trial, value)
    found = study.get_trials(deepcopy=False)
    return {
        "ranges": {n: distribution_to_json(d) for t in found for n, d in t.distributions.items()},
        "trials": [(trial.params, trial.value) for trial in found],
        "attrs": [trial.system_attrs for trial in found],
    }


def restore(stored: dict, trials: int | None = None) -> optuna.Study:
    """Return a study of the first trials of a search."""
    study = optuna.create_study()
    ranges = {name: json_to_distribution(text) for name, text in stored["ranges"].items()}
    for (params, value), attrs in zip(stored["trials"][:trials], stored["attrs"], strict=False):
        used = {name: ranges[name] for name in params}
        made = optuna.create_trial(
            params=params, distributions=used, value=value, system_attrs=attrs
        )
        study.add_trial(made)
    return study


def truth(task: str, params: dict) -> float:
    return hpo_tasks.objective(task)(optuna.trial.FixedTrial(params))


@functools.cache
def scale(task: str) -> tuple[float, float]:
    """Return the best value of a long exact search, and the median of a random trial."""
    return tuple(Results("study-scales").get(_measure_scale, task))


def _measure_scale(task: str) -> list[float]:
    best = min(value for _, value in tuning(OURS, task, 0, 0.0, LONG)["trials"])
    return [best, np.median(hpo_tasks.random_values(task))]


def tuning(method: str, task: str, seed: int, noise: float, trials: int, batch: int = 1) -> dict:
    """Return a search of a task, whose values have ``noise`` times the scale of regret added."""
    return results(f"studies-{method}").get(_tune, method, task, seed, noise, trials, batch)


@functools.cache
def results(name: str) -> Results:
    return Results(name)


def _tune(method: str, task: str, seed: int, noise: float, trials: int, batch: int) -> dict:
    deviation = noise and noise * np.ptp(scale(task))
    rng, exact = np.random.default_rng([seed, zlib.crc32(task.encode())]), hpo_tasks.objective(task)
    own, space = hpo_tasks.seed(task, seed), hpo_tasks.space(task)
    return search(method, lambda t: exact(t) + rng.normal(0, deviation), own, trials, batch, space)
