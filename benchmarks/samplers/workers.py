"""The best value after a fixed wall time, with 1, 4 and 32 threads, on an objective that sleeps."""

from __future__ import annotations

import time

import numpy as np
import optuna

from benchmarks.common import Results, print_table
from optuna_swarm.samplers import make_sampler

METHODS = ("clpso-bfgs", "pso", "aps", "clpso", "tpe", "cmaes", "random")
WORKERS = (1, 4, 32)
SECONDS = 24
SEEDS = range(3)
FLOOR = 1e-12


def run(method: str, workers: int, seed: int) -> float:
    """Return the best value after ``SECONDS``. A trial takes 0.2 to 0.6 seconds."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((5, 5)))[0] * np.logspace(0, 1, 5)
    centre, finished = rng.uniform(-3, 3, 5), []

    def ellipsoid(trial: optuna.Trial) -> float:
        x = np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(5)])
        time.sleep(np.random.default_rng([seed, trial.number]).uniform(0.2, 0.6))
        value = float((((x - centre) @ rotation) ** 2).sum())
        finished.append((time.perf_counter() - start, value))
        return value

    study = optuna.create_study(sampler=make_sampler(method, seed=seed))
    start = time.perf_counter()
    study.optimize(ellipsoid, timeout=SECONDS, n_jobs=workers)
    return min((value for at, value in finished if at <= SECONDS), default=np.inf)


def main() -> None:
    results = Results("workers")
    bests = {
        (m, w): np.median([results.get(run, m, w, seed) for seed in SEEDS]).clip(FLOOR)
        for m in METHODS
        for w in WORKERS
    }
    print_table(
        [f"median best after {SECONDS} s", *(f"n_jobs={w}" for w in WORKERS)],
        ([m, *(f"{bests[m, w]:.2g}" for w in WORKERS)] for m in METHODS),
    )


if __name__ == "__main__":
    main()
