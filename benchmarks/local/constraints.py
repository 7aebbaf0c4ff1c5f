"""Constrained problems: trials until a feasible point is within 0.1%, beside restarted SLSQP."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from functools import lru_cache

import numpy as np
import optuna
from scipy.optimize import approx_fprime, minimize

from benchmarks.common import Results, Tally, counts_cell, geometric_mean, print_table
from benchmarks.local.design_problems import CEC, DESIGNS, MIXED, problem
from optuna_swarm import CLPSOBFGSSampler

BUDGET = 1000
SEEDS = range(15)
SLACK = 1e-6
"""The violation that SLSQP is allowed. We are allowed none."""
SETUPS = ("raw", "cube, by slopes", "cube, by value")
"""SLSQP's variables, and what its functions are divided by: slopes or the value at the start."""


def slsqp(name: str, seed: int, setup: str) -> float:
    """Count one evaluation for each point, however many of its outputs SLSQP asks for."""
    task, tally, rng = problem(name), Tally(BUDGET), np.random.default_rng(seed)
    low, high = np.array(task.low, float), np.array(task.high, float)
    origin, unit = (low, high - low) if "cube" in setup else (0.0, 1.0)
    bounds = np.c_[(low - origin) / unit, (high - origin) / unit]

    @lru_cache(maxsize=100)
    def evaluate(*u: float) -> np.ndarray:
        value, constraints = task.evaluate(origin + unit * np.array(u))
        tally.count(value <= task.target and max(constraints) <= SLACK)
        return np.r_[value, -np.array(constraints)]

    def descend(start: np.ndarray) -> None:
        sizes = np.ones_like(evaluate(*start))
        if "slopes" in setup:  # these are SLSQP's own first probes, so they are charged once
            slopes = approx_fprime(start, lambda u: evaluate(*u))
            sizes = np.linalg.norm(slopes, axis=1).clip(1e-12)
        if "value" in setup:
            sizes[0] = abs(evaluate(*start)[0]) or 1.0
        minimize(
            lambda u: evaluate(*u)[0] / sizes[0],
            start,
            method="SLSQP",
            bounds=bounds,
            constraints={"type": "ineq", "fun": lambda u: evaluate(*u)[1:] / sizes[1:]},
            tol=1e-6 if setup == "raw" else 1e-9,
        )

    with contextlib.suppress(Tally.Over):
        while True:
            descend(rng.uniform(*bounds.T))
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
        return ours(name, seed) if method == "ours" else slsqp(name, seed, method)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*DESIGNS, *CEC, *MIXED])
    results, rows, paired = Results("constraints"), [], []
    for name in parser.parse_args().problems:
        counts = [[results.get(run, "ours", name, s) for s in SEEDS]]
        if name not in MIXED:
            counts += [[results.get(run, setup, name, s) for s in SEEDS] for setup in SETUPS]
            counts.append(min(counts[1:], key=np.median))
            paired.append(counts)
        rows.append(
            [name, counts_cell(counts[0]), "" if name in MIXED else counts_cell(counts[-1])]
        )
    print_table(
        [f"median trials (runs solved, of {len(SEEDS)})", "ours", "SLSQP at its best"], rows
    )

    medians = np.median(paired, axis=2).clip(max=BUDGET)
    print_table(
        ["", "ours", *(f"SLSQP, {setup}" for setup in SETUPS), "SLSQP at its best"],
        [
            ["geometric mean of the medians", *(f"{geometric_mean(m):.0f}" for m in medians.T)],
            ["runs solved", *(f"{s:.0%}" for s in np.isfinite(paired).mean(axis=(0, 2)))],
        ],
    )


if __name__ == "__main__":
    main()
