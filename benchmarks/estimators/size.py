"""The estimators beside boosting on up to a million rows: time, peak memory and test error.

python -m benchmarks size [TASK ...] [--threads N] [--methods METHOD ...]

A task is a number of rows of a smooth synthetic target, "flights" or "skin".
"""

from __future__ import annotations

import argparse
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, print_table
from benchmarks.estimators import tasks
from benchmarks.estimators.peers import METHODS, error
from optuna_swarm.svm.kernels import Matern
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.solvers import low_rank

COMPARED = ("swarm", "catboost", "lightgbm", "histogram")


def measure(method: str, task: str, threads: int) -> list[float]:
    """Return the test error, the fit's seconds on the clock and on the CPU, and the peak in GB."""
    split = tasks.smooth(int(task)) if task.isdigit() else tasks.stored_split(f"large/{task}")
    X, X_test, y, y_test = split
    warnings.filterwarnings("ignore", "Tuning on a")
    with threadpool_limits(threads):
        clock, cpu = time.perf_counter(), time.process_time()
        predict = METHODS[method](X, y, task != "skin", threads)
        clock, cpu = time.perf_counter() - clock, time.process_time() - cpu
        found = error(predict, X_test, y_test, task != "skin")
    return [found, clock, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]  # of kB


def run(method: str, task: str, threads: int) -> list[float]:
    """Measure in a new process, so that the peak is this fit's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, method, task, threads).result()


def rates(rows: int) -> list[float]:
    """Return one thread's GFLOPS in the low-rank solver, and in a single-precision product."""
    X, _, y, _ = tasks.smooth(rows)
    A = np.ones((3000, 3000), np.float32)
    with threadpool_limits(1):
        start = time.process_time()
        expansion = low_rank.solve(
            Matern(0.3), 10.0, MergedRows(X, y[:, None], np.ones(rows)), np.arange(0)
        )[0]
        middle = time.process_time()
        for _ in range(10):
            A @ A[::-1].copy()
        end = time.process_time()
    # For a row, a triangular and a symmetric product with the centres, two more with its leaf,
    # and its share of the leaf's factor and inverse. The kernel's entries are not counted.
    m, leaf = len(expansion.centres), expansion.edges[1]
    operations = rows * (2 * m**2 + 2 * m * leaf + 2 * leaf**2 / 3)
    return [operations / (middle - start) / 1e9, 20 * len(A) ** 3 / (end - middle) / 1e9]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["100000", "1000000", "flights", "skin"])
    parser.add_argument("--methods", nargs="+", default=COMPARED)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args, table = parser.parse_args(), []
    for task in args.tasks:
        for method in args.methods:
            found, clock, cpu, peak = Results(f"svm_size_{method}").get(
                run, method, task, args.threads
            )
            table.append(
                [task, method, f"{found:.4g}", f"{clock:.0f}", f"{cpu:.0f}", f"{peak:.2f}"]
            )
    print_table(["task", "method", "test error", "seconds", "CPU seconds", "peak GB"], table)
    solver, product = Results("svm_size_swarm").get(rates, 100_000)
    print(f"The solver runs at {solver:.0f} GFLOPS, {solver / product:.0%} of a matrix product's.")


if __name__ == "__main__":
    main()
