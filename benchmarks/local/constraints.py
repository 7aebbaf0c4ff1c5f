"""Constrained problems: trials until a feasible point is within 0.1%, beside restarted SLSQP."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from functools import lru_cache

import numpy as np
import optuna
from scipy.optimize import minimize

from benchmarks.common import Results, Tally, counts_cell, geometric_mean, print_table
from benchmarks.local.design_problems import CEC, DESIGNS, MIXED, problem
from optuna_swarm import CLPSOBFGSSampler

BUDGET = 1000
SEEDS = range(15)
SLACK = 1e-6
"""The violation that SLSQP is allowed. We are allowed none."""


def slsqp(name: str, seed: int, *, on_cube: bool) -> float:
    """Count one evaluation for each point, however many of its outputs SLSQP asks for."""
    task, tally, rng = problem(name), Tally(BUDGET), np.random.default_rng(seed)
    low, high = np.array(task.low, float), np.array(task.high, float)
    origin, unit = (low, high - low) if on_cube else (0.0, 1.0)
    bounds = np.c_[(low - origin) / unit, (high - origin) / unit]

    @lru_cache(maxsize=100)
    def evaluate(*u: float) -> tuple[float, np.ndarray]:
        value, constraints = task.evaluate(origin + unit * np.array(u))
        tally.count(value <= task.target and max(constraints) <= SLACK)
        return value, -np.array(constraints)

    with contextlib.suppress(Tally.Over):
        while True:
            limits = {"type": "ineq", "fun": lambda u: evaluate(*u)[1]}
            start = rng.uniform(*bounds.T)
            minimize(
                lambda u: evaluate(*u)[0], start, (), "SLSQP", None, None, None, bounds, limits
            )
    return tally.result


def ours(name: str, seed: int) -> float:
    task, tally = problem(name), Tally(BUDGET)
    steps = [*task.steps, *[None] * (len(task.low) - len(task.steps))]
    ranges = list(enumerate(zip(task.low, task.high, steps, strict=True)))

    def objective(trial: optuna.Trial) -> float:
        x = [trial.suggest_float(f"x{i}", a, b, step=step) for i, (a, b, step) in ranges]
        value, constraints = task.evaluate(np.array(x))
        for i, constraint in enumerate(constraints):
            trial.set_constraint(f"c{i}", float(constraint))
        tally.count(value <= task.target and max(constraints) <= 0)
        return value

    with contextlib.suppress(Tally.Over):
        optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed)).optimize(objective)
    return tally.result


def run(method: str, name: str, seed: int) -> float:
    with warnings.catch_warnings(action="ignore"):
        if method == "ours":
            return ours(name, seed)
        return slsqp(name, seed, on_cube=method == "slsqp on the cube")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*DESIGNS, *CEC, *MIXED])
    methods, results = ("ours", "slsqp", "slsqp on the cube"), Results("constraints")
    counts = {
        name: [
            [results.get(run, m, name, s) for s in SEEDS]
            for m in methods[: 3 - 2 * (name in MIXED)]
        ]
        for name in parser.parse_args().problems
    }
    header = f"median trials (runs solved, of {len(SEEDS)})"
    print_table([header, *methods], ([n, *map(counts_cell, row)] for n, row in counts.items()))

    shared = np.array([row for name, row in counts.items() if name not in MIXED])
    medians = np.median(shared, axis=2).clip(max=BUDGET)
    print_table(
        ["", *methods],
        [
            ["geometric mean of the medians", *(f"{geometric_mean(m):.0f}" for m in medians.T)],
            ["runs solved", *(f"{s:.0%}" for s in np.isfinite(shared).mean(axis=(0, 2)))],
        ],
    )


if __name__ == "__main__":
    main()
