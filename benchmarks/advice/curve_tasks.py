"""The tasks of the data folder's ``curves``: each trial is a sequence of priced steps."""

from __future__ import annotations

import functools
import importlib.util
from types import ModuleType

import numpy as np
import optuna

from benchmarks.common import Results, data_folder
from benchmarks.samplers import hpo_tasks

FRESH_FITS = ("rbv2_xgboost", "rbv2_svm_v0")
"""The families whose steps are separate fits to more and more rows."""
RECORDED_FOR_TUNING = ("taskset/patch128_LSTM128_bs64", "taskset/patch32_VRNN64_tanh_avg_bs128")
"""There are no other recorded curves, so these two are set aside and never reported."""
INSTANCES_FOR_TUNING = 3


@functools.cache
def module() -> ModuleType:
    spec = importlib.util.spec_from_file_location("curves", data_folder() / "curves" / "curves.py")
    curves = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(curves)
    return curves


@functools.cache
def suite():
    return module().Suite()


def family(task: str) -> str:
    return task.split("/")[0]


def reported() -> list[str]:
    return [task for task in suite().names if task not in RECORDED_FOR_TUNING]


def for_tuning() -> list[str]:
    tasks = []
    for name in module()._STEPS:
        others = hpo_tasks.other_instances(name, suite().names)
        tasks += np.random.default_rng(0).permutation(others)[:INSTANCES_FOR_TUNING].tolist()
    return [*tasks, *RECORDED_FOR_TUNING]


def curve(task: str, trial: optuna.Trial) -> tuple[np.ndarray, np.ndarray]:
    """Return the loss after each step, and that step's own seconds."""
    if task in suite().scale:
        return suite().curve(task, trial)
    return module()._surrogate(*task.split("/"), trial)


@functools.cache
def scale(task: str) -> tuple[float, float, float]:
    """Return the best final loss known, and a random trial's median final loss and seconds."""
    return suite().scale.get(task) or Results("curve-scales").get(_measure_scale, task)


def _measure_scale(task: str) -> list[float]:
    seconds = []

    def objective(trial: optuna.Trial) -> float:
        losses, prices = curve(task, trial)
        seconds.append(prices.sum())
        return losses[-1]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=99, n_startup_trials=200))
    study.optimize(objective, n_trials=400)
    median = np.median([trial.value for trial in study.trials[:200]])
    return [study.best_value, median, np.median(seconds[:200])]
