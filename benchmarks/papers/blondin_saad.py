"""Blondin and Saad's Table I: PSO and APS with 64 trials beside a grid of 156 points.

python -m benchmarks blondin_saad [--folds 10] [--rows 2000] [--seeds 10] [SET ...]
"""

from __future__ import annotations

import argparse
from itertools import product

import optuna
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, load, print_table
from benchmarks.papers.data import mean_and_sd, published, to_unit_range
from optuna_swarm import APSSampler, PSOSampler
from optuna_swarm.svm import CVAccuracy

SAMPLERS = {"pso": PSOSampler, "aps": APSSampler}


def run(name: str, rows: int, folds: int, method: str, seed: int) -> float:
    data = load(f"uci/{name}")
    objective = CVAccuracy.paper(to_unit_range(data["X"][:rows]), data["y"][:rows], cv=folds)
    if method == "grid":
        points = product(range(-5, 20, 2), range(-20, 3, 2))
        return 100 * max(objective.evaluate(C=2.0**c, gamma=2.0**g).value for c, g in points)
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[method].paper(seed))
    study.optimize(objective, n_trials=64)
    return 100 * study.best_value


def main() -> None:
    paper = {row["set"]: row for row in published("blondin-saad-table-1")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(paper))
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=2000, help="2000 is dna's training part")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    results, table = Results("svm_blondin_saad"), []
    for name in args.sets:
        key = name, min(args.rows, len(load(f"uci/{name}")["y"])), args.folds
        row = [*key, f"{results.get(run, *key, 'grid', 0):.2f}"]
        for method in SAMPLERS:
            row.append(mean_and_sd([results.get(run, *key, method, s) for s in range(args.seeds)]))
        table.append([*row, " / ".join(list(paper[name].values())[1:])])
    print_table(["set", "rows", "folds", "grid", "PSO", "APS", "paper: grid / PSO / APS"], table)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
