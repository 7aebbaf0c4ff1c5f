"""Constrained designs with whole numbers or choices, on a short budget, beside TPE.

The excess is how much dearer the best feasible design is than the best known one, which comes from
long runs of differential evolution. It counts as 1 if it is more, or if nothing is feasible.
"""

from __future__ import annotations

import argparse
import math
import warnings

import numpy as np
import optuna
from scipy.optimize import differential_evolution

from benchmarks.common import Results, print_table
from benchmarks.local.mixed_problems import FOR_TUNING, PROBLEMS, REPORTED
from benchmarks.samplers.hpo_tasks import seed as seed_of
from optuna_swarm.samplers import make_sampler

METHODS = ["clpso-bfgs", "tpe"]
TRIALS = (30, 60, 100)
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


def least_cost(name: str) -> float:
    def penalised(point: np.ndarray) -> float:
        cost, limits = PROBLEMS[name](_AtPoint(point))
        violation = sum(math.log1p(limit) for limit in limits if limit > 0)
        return _INFEASIBLE * (1 + violation) if violation else cost

    trial = optuna.create_study().ask()
    PROBLEMS[name](trial)
    box, options = [(0, 1)] * len(trial.params), {"maxiter": 300, "tol": 1e-7, "polish": False}
    return min(differential_evolution(penalised, box, seed=s, **options).fun for s in range(4))


def run(method: str, name: str, seed: int) -> list[float]:
    """Return the least feasible cost after each of ``TRIALS``."""
    costs = []

    def objective(trial: optuna.Trial) -> float:
        cost, limits = PROBLEMS[name](trial)
        for i, limit in enumerate(limits):
            trial.set_constraint(f"c{i}", float(limit))
        costs.append(float(cost) if max(limits) <= 0 else math.inf)
        return cost

    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=make_sampler(method, seed=seed_of(name, seed)))
        study.optimize(objective, n_trials=TRIALS[-1])
    return [min(costs[:n]) for n in TRIALS]


def excess(name: str, costs: np.ndarray) -> np.ndarray:
    return (costs / Results("designs-best").get(least_cost, name) - 1).clip(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--tuning", action="store_true", help="use the other problems")
    args = parser.parse_args()

    names, seeds = list(FOR_TUNING if args.tuning else REPORTED), range(args.seeds)
    for method in args.methods:
        results = Results(f"designs-{method}")
        costs = np.array([[results.get(run, method, name, s) for s in seeds] for name in names])
        excesses = np.array([excess(*pair) for pair in zip(names, costs, strict=True)])
        rows = []
        for label, among in [*zip(names, range(len(names)), strict=True), ("all", slice(None))]:
            means = excesses[among].reshape(-1, len(TRIALS)).mean(axis=0)
            feasible = np.isfinite(costs[among][..., 0]).mean()
            rows.append([label, f"{feasible:.1%}", *(f"{mean:.3f}" for mean in means)])
        print_table([method, "feasible by 30", *(f"excess at {n}" for n in TRIALS)], rows)


if __name__ == "__main__":
    main()
