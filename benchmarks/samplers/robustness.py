"""Tuning when trials crash, diverge or are pruned, or ranges change: regret beside TPE's.

Regret is 0 at the best value that any run saw in the part of the space that is in reach, and 1 at
the median of a random trial. Defaults are chosen with ``--tuning``, on other instances.
"""

from __future__ import annotations

import argparse
import warnings
import zlib

import numpy as np

from benchmarks.common import Results, print_table
from benchmarks.samplers import hpo_tasks
from benchmarks.samplers.situations import RESTRICTIONS, SITUATIONS
from optuna_swarm.samplers import make_sampler

METHODS = ["clpso-bfgs", "tpe"]


def run(method: str, situation: str, task: str, seed: int) -> float:
    """Return the true value of the study's best trial, or the worst random one if it has none."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([seed, zlib.crc32(task.encode())])
    sampler = make_sampler(method, seed=int(rng.integers(2**31)))
    return min(
        SITUATIONS[situation](task, sampler, rng), default=hpo_tasks.random_values(task).max()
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
        means = [((best[method, name] - low) / (high - low)).mean() for method in args.methods]
        rows.append([name, *(f"{mean:.3f}" for mean in means), f"{means[0] / means[-1]:.2f}"])
    print_table(["mean regret", *args.methods, "ratio"], rows)


if __name__ == "__main__":
    main()
