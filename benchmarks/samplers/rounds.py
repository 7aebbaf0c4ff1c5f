"""How workers shorten a descent: rounds until 5-D Rosenbrock is solved, and optima found at once.

In *lockstep*, all workers ask, evaluate and tell together, and each such batch is a round. Workers
that run *freely* begin a trial whenever they finish one, and a round is one trial's mean duration.
"""

from __future__ import annotations

import argparse
import heapq
import multiprocessing
import os
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import optuna
from scipy.optimize import rosen, rosen_der

from benchmarks.common import IMAGES, Results, print_table
from optuna_swarm import CLPSOBFGSSampler, local_optima, report_gradient

TARGET = 1e-8
MOST_ROUNDS = 800
SEEDS = range(15)
PACES, WORKERS = ("lockstep", "freely"), (1, 4, 8, 16)
REAL = "freely on PostgreSQL"
REAL_WORKERS = 8
ROUND_SECONDS = 0.5  # for which a real trial sleeps, on average
NAMES = [f"x{i}" for i in range(5)]


def rosenbrock(trial: optuna.Trial, with_gradient: bool) -> float:
    x = np.array([trial.suggest_float(name, -2, 2) for name in NAMES])
    if with_gradient:
        report_gradient(trial, rosen_der(x))
    return float(rosen(x))


def simulate(
    study: optuna.Study, objective: Callable, workers: int, rounds: int, pace: str, seed: int
) -> float:
    """Return the round in which the target is met. A free trial takes 0.5 to 1.5 rounds."""
    rng, now, running = np.random.default_rng(seed), 0.0, []
    while now < rounds:
        while len(running) < workers:
            trial, duration = study.ask(), rng.uniform(0.5, 1.5) if pace == "freely" else 1.0
            heapq.heappush(running, (now + duration, trial.number, objective(trial)))
        now = running[0][0]
        while running and running[0][0] == now:
            _, number, value = heapq.heappop(running)
            study.tell(number, value)
            if 0 <= value <= TARGET:
                return now
    return np.inf


def simulated(pace: str, workers: int, with_gradient: bool, seed: int) -> float:
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    objective = partial(rosenbrock, with_gradient=with_gradient)
    return simulate(study, objective, workers, MOST_ROUNDS, pace, seed)


def _work(storage: Any, name: str, with_gradient: bool, seed: int, start: Callable) -> float:
    """One of several real workers that run freely. Return the rounds until the target was met.

    As in the simulation, a round is a trial for each worker, however long the database takes.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.load_study(study_name=name, storage=storage, sampler=CLPSOBFGSSampler(seed=seed))

    def objective(trial: optuna.Trial) -> float:
        value = rosenbrock(trial, with_gradient)
        time.sleep(ROUND_SECONDS * np.random.default_rng([seed, trial.number]).uniform(0.5, 1.5))
        return value

    start()
    for _ in range(MOST_ROUNDS):
        study.optimize(objective, n_trials=1)
        if study.best_value <= TARGET:
            trials = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
            return min(t.number for t in trials if t.value <= TARGET) / REAL_WORKERS + 1
    return np.inf


def on_postgresql(workers: int, with_gradient: bool, seed: int) -> float:
    url, name = os.environ["OPTUNA_SWARM_POSTGRESQL"], uuid.uuid4().hex
    optuna.create_study(storage=url, study_name=name)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["optuna_swarm", "scipy.optimize", "optuna.storages._rdb.models"]
    )
    with context.Manager() as manager, context.Pool(workers) as pool:
        job = url, name, with_gradient, seed, manager.Barrier(workers).wait
        return min(pool.starmap(_work, [job] * workers, chunksize=1))


def optima(workers: int, rounds: int, seed: int) -> int:
    """Count the minima of Styblinski and Tang's function in 4-D, of 16, that are listed."""

    def objective(trial: optuna.Trial) -> float:
        x = np.array([trial.suggest_float(name, -5, 5) for name in NAMES[:4]])
        return float((x**4 - 16 * x * x + 5 * x).sum() / 2)

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    simulate(study, objective, workers, rounds, "lockstep", seed)
    found = np.array([[*optimum.params.values()] for optimum in local_optima(study)])
    is_minimum = (np.abs(found[..., None] - [-2.9035, 2.7468]).min(axis=2) < 0.05).all(axis=1)
    return len({tuple(x > 0) for x in found[is_minimum]})


def draw(median: Callable[[str, int, bool], float]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for axis, with_gradient in zip(axes, (True, False), strict=True):
        for pace in PACES:
            rounds = [median(pace if w > 1 else PACES[0], w, with_gradient) for w in WORKERS]
            axis.plot(WORKERS, rounds[0] / np.array(rounds), "o-", label=pace)
        axis.set(title=f"{'with' if with_gradient else 'without'} gradients", xlabel="workers")
        axis.set_xticks(WORKERS)
        axis.grid(visible=True, alpha=0.3)
    axes[0].set(ylabel="speed-up over one worker", ylim=(0, None))
    axes[0].legend()
    figure.savefig(IMAGES / "workers.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="use real processes too")
    parser.add_argument("--draw", action="store_true", help="write docs/images/workers.png")
    args, results = parser.parse_args(), Results("rounds")

    def median(kind: str, workers: int, with_gradient: bool) -> float:
        def run(kind: str, *job: Any) -> float:
            return on_postgresql(*job) if kind == REAL else simulated(kind, *job)

        return np.median([results.get(run, kind, workers, with_gradient, s) for s in SEEDS])

    alone = [median("lockstep", 1, with_gradient) for with_gradient in (True, False)]
    settings = [("lockstep", 1), *((pace, w) for pace in PACES for w in WORKERS[1:])]
    rows = []
    for kind, workers in settings + [(REAL, REAL_WORKERS)] * args.postgresql:
        rounds = [median(kind, workers, with_gradient) for with_gradient in (True, False)]
        cells = (f"{r:.0f} ({one / r:.1f}x)" for r, one in zip(rounds, alone, strict=True))
        rows.append([f"{workers}, {kind}", *cells])
    print_table(["workers", "median rounds with gradients", "without"], rows)
    if args.draw:
        draw(median)

    rows = [[w, np.median([results.get(optima, w, 25, s) for s in range(5)])] for w in (1, 8, 64)]
    print_table(["workers", "median minima after 25 rounds"], rows)


if __name__ == "__main__":
    main()
