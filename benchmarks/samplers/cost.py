"""What a sampler itself costs: CPU time beside ``RandomSampler``, and stored bytes.

The objective is a 10-D Rastrigin function, which costs next to nothing. The samplers take turns,
a block of trials at a time, so that a change in the machine's load meets them all alike.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time

import numpy as np
import optuna

from benchmarks.common import Results, print_table
from benchmarks.samplers import hpo_tasks
from optuna_swarm.samplers import make_sampler

OURS = ("clpso-bfgs", "clpso", "pso", "aps")
BLOCK = 50


def objective(trial: optuna.Trial, dimension: int = 10) -> float:
    x = np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(dimension)]) - 1
    return float(np.sum(x * x + 10 - 10 * np.cos(2 * np.pi * x)))


class Timed(optuna.samplers.BaseSampler):
    """Adds up the CPU time that is spent inside a sampler."""

    def __init__(self, sampler: optuna.samplers.BaseSampler) -> None:
        self.sampler, self.seconds = sampler, 0.0

    def _call(self, method: str, *args: object) -> object:
        start = time.process_time()
        result = getattr(self.sampler, method)(*args)
        self.seconds += time.process_time() - start
        return result

    def infer_relative_search_space(self, *args):
        return self._call("infer_relative_search_space", *args)

    def sample_relative(self, *args):
        return self._call("sample_relative", *args)

    def sample_independent(self, *args):
        return self._call("sample_independent", *args)

    def after_trial(self, *args):
        return self._call("after_trial", *args)


def whole_studies(storage: str, n_trials: int) -> dict[str, float]:
    """Return the seconds that each sampler's study takes. On SQLite that is wall time."""
    clock = time.process_time if storage == "memory" else time.perf_counter
    seconds = dict.fromkeys(("random", *OURS, "cmaes", "tpe"), 0.0)
    with tempfile.TemporaryDirectory() as folder:
        studies = {
            name: optuna.create_study(
                sampler=make_sampler(name, seed=0),
                storage=None if storage == "memory" else f"sqlite:///{folder}/{name}.db",
            )
            for name in seconds
        }
        block = BLOCK if storage == "memory" else 5
        for _ in range(n_trials // block):
            for name, study in studies.items():
                start = clock()
                study.optimize(objective, n_trials=block)
                seconds[name] += clock() - start
    return seconds


def stretches(peer: str, skipped: int, timed: int, seeds: int) -> dict[str, float]:
    """Return our CPU seconds and a peer's, for ``timed`` trials after the first ``skipped``."""
    seconds = dict.fromkeys((OURS[0], peer), 0.0)
    for seed in range(seeds):
        studies = {n: optuna.create_study(sampler=make_sampler(n, seed=seed)) for n in seconds}
        for done in range(0, skipped + timed, BLOCK):
            for name, study in studies.items():
                start = time.process_time()
                study.optimize(objective, n_trials=BLOCK)
                seconds[name] += (time.process_time() - start) * (done >= skipped)
    return seconds


def tuning_tasks() -> dict[str, float]:
    """Return the CPU seconds of 100 trials on each tuning task, without the task's own."""
    seconds = dict.fromkeys((OURS[0], "tpe"), 0.0)
    for task in hpo_tasks.reported():
        for name in seconds:
            sampler = Timed(make_sampler(name, seed=0))
            optuna.create_study(sampler=sampler).optimize(hpo_tasks.objective(task), n_trials=100)
            seconds[name] += sampler.seconds
    return seconds


def own_time(name: str) -> list[float]:
    """Return the sampler's own seconds in each thousand of 10,000 trials."""
    sampler = Timed(make_sampler(name, seed=0))
    study, totals = optuna.create_study(sampler=sampler), [0.0]
    for _ in range(10):
        study.optimize(objective, n_trials=1000)
        totals.append(sampler.seconds)
    return np.diff(totals).tolist()


def largest_record(name: str, dimension: int) -> int:
    study = optuna.create_study(sampler=make_sampler(name, seed=0))
    study.optimize(lambda trial: objective(trial, dimension), n_trials=110)
    trials = study.get_trials(deepcopy=False)
    return max(len(json.dumps([trial.system_attrs, trial.user_attrs])) for trial in trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["peers", "memory", "sqlite", "growth", "bytes"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    chosen, results = parser.parse_args().parts, Results("cost")

    if "peers" in chosen:
        cases = {
            "trials 1-100, tuning tasks, inside the sampler": (2400, tuning_tasks()),
            "trials 1-100": (500, stretches("tpe", 0, 100, 5)),
            "trials 1,001-5,000": (12_000, stretches("random", 1000, 4000, 3)),
        }
        rows = []
        for case, (n, seconds) in cases.items():
            (_, ours), (peer, theirs) = seconds.items()
            times = f"{1000 * ours / n:.2f}", f"{peer} {1000 * theirs / n:.2f}"
            rows.append([case, *times, f"{ours / theirs:.2f}"])
        print_table(["ms per trial", OURS[0], "peer", "ratio"], rows)
    for storage, n_trials in (("memory", 5000), ("sqlite", 500)):
        if storage in chosen:
            seconds = results.get(whole_studies, storage, n_trials)
            print_table(
                [f"{storage}, {n_trials} trials", "ms per trial", "times Random"],
                (
                    [name, f"{1000 * s / n_trials:.2f}", f"{s / seconds['random']:.2f}"]
                    for name, s in seconds.items()
                ),
            )
    if "growth" in chosen:
        blocks = {name: results.get(own_time, name) for name in OURS}
        print_table(
            ["own ms per trial", "1,001-2,000", "4,001-5,000", "9,001-10,000"],
            ([name, *(f"{s[i]:.2f}" for i in (1, 4, 9))] for name, s in blocks.items()),
        )
    if "bytes" in chosen:
        sizes = (10, 100, 500)
        print_table(
            ["most bytes per trial", *(f"{size}-D" for size in sizes)],
            ([name, *(results.get(largest_record, name, d) for d in sizes)] for name in OURS),
        )


if __name__ == "__main__":
    main()
