"""How often the recommended setting truly meets a limit that is measured with noise.

A tuning task gets a limit that keeps its most important number in the worse half of its range. Two
smooth problems have their optimum on the limits. Values are as noisy as limits.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable

import numpy as np
import optuna
from optuna.trial import FixedTrial
from scipy.stats import spearmanr

from benchmarks.advice import studies
from benchmarks.common import print_table
from benchmarks.samplers import hpo_tasks
from optuna_swarm import recommend
from optuna_swarm.samplers import make_sampler
from optuna_swarm.samplers.space import Axis

NOISE, CUTS = 0.15, (30, 40, 80)
SMOOTH_SEEDS = 6  # for each seed of the tuning tasks

Problem = Callable[[optuna.Trial], list[float]]
"""Returns the value and then the constraints, each in units of about its own spread."""


def disc(trial: optuna.Trial) -> list[float]:
    x, y = trial.suggest_float("x", -2, 2), trial.suggest_float("y", -2, 2)
    return [-x - y, (x * x + y * y - 2) / 2]


def corner(trial: optuna.Trial) -> list[float]:
    x = np.array([trial.suggest_float(f"x{i}", -2, 2) for i in range(4)])
    return [np.mean((x - 1) ** 2), (x[0] + x[1] - 1) / 2, x[2] - 0.3]


SMOOTH = {"disc": disc, "corner": corner}


@functools.cache
def numbers_of(task: str) -> dict[str, Axis]:
    """Return the parameters that all trials of a task have, and that are no choices."""
    random = hpo_tasks.random_trials(task)
    axes = {name: Axis(d) for name, d in random[0].distributions.items() if not d.single()}
    return {n: a for n, a in axes.items() if not a.choices and all(n in t.params for t in random)}


def with_limit(task: str) -> Problem:
    random, axes = hpo_tasks.random_trials(task), numbers_of(task)
    values = hpo_tasks.random_values(task)
    slopes = {n: spearmanr([t.params[n] for t in random], values).statistic for n in axes}
    name = max(slopes, key=lambda each: abs(slopes[each]))

    def problem(trial: optuna.Trial) -> list[float]:
        value = hpo_tasks.objective(task)(trial) / hpo_tasks.scale(task)
        place = axes[name].encode(trial.params[name])
        return [value, np.sign(slopes[name]) * (0.5 - place) * np.sqrt(12)]

    return problem


def run(method: str, task: str, seed: int) -> list[tuple[bool, bool]]:
    """Return for each cut whether the best trial, and the recommendation, truly meet the limits."""
    problem, rng = SMOOTH.get(task) or with_limit(task), np.random.default_rng(seed)

    def objective(trial: optuna.Trial) -> float:
        value, *limits = (each + rng.normal(0, NOISE) for each in problem(trial))
        for index, limit in enumerate(limits):
            trial.set_constraint(f"limit {index}", limit)
        return value

    study = optuna.create_study(sampler=make_sampler(method, seed=hpo_tasks.seed(task, seed)))
    found = []
    for cut in CUTS:
        study.optimize(objective, n_trials=cut - len(study.trials))
        settings = study.best_params, recommend(study).params
        found.append([bool(max(problem(FixedTrial(params))[1:]) <= 0) for params in settings])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    args = parser.parse_args()
    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    tasks = [task for task in tasks if numbers_of(task)]
    groups = {"tuning tasks": (tasks, args.seeds), "smooth": (SMOOTH, SMOOTH_SEEDS * args.seeds)}
    results, rows = studies.results("limits"), []
    for method in studies.METHODS:
        for group, (names, seeds) in groups.items():
            met = np.array([results.get(run, method, n, s) for n in names for s in range(seeds)])
            shares = (f"{share:.0%}" for share in met.mean(axis=(0, 1)))
            rows.append([method, group, met[..., 0].size, *shares])
    print_table(
        ["truly meets the limits", "problems", "answers", "best trial", "recommended"], rows
    )


if __name__ == "__main__":
    main()
