"""Constrained designs with whole numbers or choices, on a short budget, beside three peers.

The excess is how much dearer the best feasible design is than the best known one, which comes from
long runs of differential evolution. It counts as 1 if it is more, or if nothing is feasible.
"""

from __future__ import annotations

import argparse
import math

import numpy as np
import optuna
from scipy.optimize import differential_evolution

from benchmarks.common import Results, mean_cell, print_table
from benchmarks.local.mixed_problems import FOR_TUNING, PROBLEMS, REPORTED
from benchmarks.samplers import peers
from benchmarks.samplers.hpo_tasks import seed as seed_of

METHODS = [peers.OURS, "gp", "tpe", "oneplusone"]
TRIALS = (30, 60, 100)
# Optuna's GP fits a process for each limit, and takes up to seconds for a trial.
GP_TRIALS, GP_SEEDS = (30,), 2
_INFEASIBLE = 1e7  # above every cost


class _AtPoint:
    """Stands in for a trial, and takes its parameters in turn from a point of the unit cube."""

    def __init__(self, point):
        self._coordinates = iter(point)

    def suggest_categorical(self, name, choices):
        return choices[min(int(next(self._coordinates) * len(choices)), len(choices) - 1)]

    def suggest_int(self, name, low, high, step=1):
        return self.suggest_categorical(name, range(low, high + 1, step))

    def suggest_float(self, name, low, high, step=None, log=False):
        if step:
            return low + step * self.suggest_int(name, 0, round((high - low) / step))
        u = next(self._coordinates)
        return low * (high / low) ** u if log else low + u * (high - low)


def space_of(name: str) -> dict[str, optuna.distributions.BaseDistribution]:
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    PROBLEMS[name](trial)
    return trial.distributions


def trials_of(method: str) -> tuple[int, ...]:
    return GP_TRIALS if method == "gp" else TRIALS


def least_cost(name: str) -> float:
    def penalised(point: np.ndarray) -> float:
        cost, limits = PROBLEMS[name](_AtPoint(point))
        violation = sum(math.log1p(limit) for limit in limits if limit > 0)
        return _INFEASIBLE * (1 + violation) if violation else cost

    box, options = [(0, 1)] * len(space_of(name)), {"maxiter": 300, "tol": 1e-7, "polish": False}
    return min(differential_evolution(penalised, box, seed=s, **options).fun for s in range(4))


def run(method: str, name: str, seed: int) -> list[float]:
    """Return the least feasible cost after each of the method's counts of trials."""
    costs = []

    def objective(trial: optuna.Trial) -> float:
        cost, limits = PROBLEMS[name](trial)
        for i, limit in enumerate(limits):
            trial.set_constraint(f"c{i}", float(limit))
        costs.append(float(cost) if max(limits) <= 0 else math.inf)
        return cost

    trials = trials_of(method)
    sampler = peers.sampler_of(method, seed_of(name, seed), space_of(name), trials[-1])
    optuna.create_study(sampler=sampler).optimize(objective, n_trials=trials[-1])
    return [min(costs[:n]) for n in trials]


def excess(name: str, costs: np.ndarray) -> np.ndarray:
    return (costs / Results("designs-best").get(least_cost, name) - 1).clip(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tuning", action="store_true", help="use the other problems")
    args = parser.parse_args()

    names = list(FOR_TUNING if args.tuning else REPORTED)
    for method in peers.installed(args.methods):
        results = Results(f"designs-{method}")
        seeds = range(min(args.seeds, GP_SEEDS) if method == "gp" else args.seeds)
        costs = np.array([[results.get(run, method, name, s) for s in seeds] for name in names])
        excesses = np.array([excess(*pair) for pair in zip(names, costs, strict=True)])
        is_feasible = np.isfinite(costs[..., 0])
        rows = [
            [name, f"{is_feasible[i].mean():.0%}", *(f"{e:.3f}" for e in excesses[i].mean(axis=0))]
            for i, name in enumerate(names)
        ]
        by_seed = excesses.mean(axis=0)
        rows.append(["all", f"{is_feasible.mean():.0%}", *map(mean_cell, by_seed.T)])
        columns = (f"excess at {n}" for n in trials_of(method))
        print_table([method, "feasible by 30", *columns], rows)


if __name__ == "__main__":
    main()
