"""How workers shorten a descent: rounds until 5-D Rosenbrock is solved, and optima found at once.

In *lockstep*, all workers ask, evaluate and tell together, and each such batch is a round. Workers
that run *freely* begin a trial whenever they finish one, and a round is one trial's mean duration.
"""

from __future__ import annotations

import argparse
import heapq
import multiprocessing
import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import optuna
from scipy.optimize import rosen, rosen_der

from benchmarks.common import Results, print_table
from optuna_swarm import CLPSOBFGSSampler, local_optima, report_gradient

TARGET = 1e-8
MOST_ROUNDS = 800
SEEDS = range(15)
REAL_SEEDS = range(3)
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


def _work(storage: Any, name: str, with_gradient: bool, seed: int, wait: Callable) -> float:
    """One of several real workers in lockstep. All return the round that met the target."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.load_study(study_name=name, storage=storage, sampler=CLPSOBFGSSampler(seed=seed))
    for count in range(1, MOST_ROUNDS):
        trial = study.ask()
        value = rosenbrock(trial, with_gradient)
        wait()
        study.tell(trial, value)
        wait()
        if study.best_value <= TARGET:
            return count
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
        return pool.starmap(_work, [job] * workers, chunksize=1)[0]


def on_dask(workers: int, with_gradient: bool, seed: int) -> float:
    from distributed import Client, wait
    from optuna_integration import DaskStorage

    def sample(storage: DaskStorage, _: int) -> tuple[int, float]:
        sampler = CLPSOBFGSSampler(seed=seed)
        trial = optuna.load_study(study_name="s", storage=storage, sampler=sampler).ask()
        return trial.number, rosenbrock(trial, with_gradient)

    with Client(n_workers=workers, threads_per_worker=1, dashboard_address=None) as client:
        storage = DaskStorage()
        study = optuna.create_study(storage=storage, study_name="s")
        for count in range(1, MOST_ROUNDS):
            futures = client.map(partial(sample, storage), range(workers), pure=False)
            wait(futures)
            results = client.gather(futures)
            for number, value in results:
                study.tell(number, value)
            if min(value for _, value in results) <= TARGET:
                return count
    return np.inf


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real = {"postgresql": on_postgresql, "dask": on_dask}
    parser.add_argument("--real", nargs="*", choices=real, default=[], help="use processes too")
    results = Results("rounds")

    def median(kind: str, workers: int, with_gradient: bool) -> float:
        def run(kind: str, *job: Any) -> float:
            return real[kind](*job) if kind in real else simulated(kind, *job)

        seeds = REAL_SEEDS if kind in real else SEEDS
        return np.median([results.get(run, kind, workers, with_gradient, s) for s in seeds])

    alone = [median("lockstep", 1, with_gradient) for with_gradient in (True, False)]
    settings = [("lockstep", 1), ("lockstep", 4), ("lockstep", 8), ("freely", 8)]
    rows = []
    for kind, workers in settings + [(kind, 8) for kind in parser.parse_args().real]:
        rounds = [median(kind, workers, with_gradient) for with_gradient in (True, False)]
        cells = (f"{r:.0f} ({one / r:.1f}x)" for r, one in zip(rounds, alone, strict=True))
        rows.append([f"{workers}, {kind}", *cells])
    print_table(["workers", "median rounds with gradients", "without"], rows)

    rows = [[w, np.median([results.get(optima, w, 25, s) for s in range(5)])] for w in (1, 8, 64)]
    print_table(["workers", "median minima after 25 rounds"], rows)


if __name__ == "__main__":
    main()
