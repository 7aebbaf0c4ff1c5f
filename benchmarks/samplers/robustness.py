"""Tuning when trials crash, diverge or are pruned, or ranges change: regret beside TPE's.

Regret is 0 at the best value that any run saw in the part of the space that is in reach, and 1 at
the median of a random trial. Defaults are chosen with ``--tuning``, on other instances.
"""

from __future__ import annotations

import argparse
import warnings
import zlib

import numpy as np

from benchmarks.common import Results, mean_cell, print_table
from benchmarks.samplers import hpo_tasks
from benchmarks.samplers.situations import RESTRICTIONS, SITUATIONS
from optuna_swarm.samplers import make_sampler

METHODS = ["clpso-bfgs", "tpe"]
# Few situations share a restricted space, so the best of their runs alone would flatter the winner.
REFERENCE_SEEDS = 5


def run(method: str, situation: str, task: str, seed: int) -> float:
    """Return the true value of the study's best trial, or the worst random one if it has none."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([seed, zlib.crc32(task.encode())])
    sampler = make_sampler(method, seed=int(rng.integers(2**31)))
    return min(
        SITUATIONS[situation](task, sampler, rng), default=hpo_tasks.random_values(task).max()
    )


def best_in_reach(situation: str, tasks: list[str]) -> np.ndarray:
    """Return each task's best value over further runs of our sampler, in a restricted space."""
    results, seeds = Results(f"robustness-{METHODS[0]}"), range(REFERENCE_SEEDS)
    return np.min(
        [[results.get(run, METHODS[0], situation, t, s) for t in tasks] for s in seeds], 0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--situations", nargs="+", choices=SITUATIONS, default=[*SITUATIONS])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    args = parser.parse_args()

    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    best = {}
    for method in args.methods:
        results = Results(f"robustness-{method}")
        for name in args.situations:
            seeds = range(args.seeds)
            best[method, name] = [
                [results.get(run, method, name, t, s) for t in tasks] for s in seeds
            ]

    high = np.array([np.median(hpo_tasks.random_values(task)) for task in tasks])
    rows = []
    for name in args.situations:
        alike = [b for (_, n), b in best.items() if RESTRICTIONS.get(n) == RESTRICTIONS.get(name)]
        low = np.min(alike, axis=(0, 1))
        if name in RESTRICTIONS:
            low = np.minimum(low, best_in_reach(name, tasks))
        regrets = [((best[m, name] - low) / (high - low)).mean(axis=0) for m in args.methods]
        ratio = regrets[0].mean() / regrets[-1].mean()
        difference = mean_cell(regrets[-1] - regrets[0], "+")
        rows.append([name, *(f"{r.mean():.3f}" for r in regrets), f"{ratio:.2f}", difference])
    print_table(["mean regret", *args.methods, "ratio", "the last less the first"], rows)


if __name__ == "__main__":
    main()
