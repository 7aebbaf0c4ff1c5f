"""Li and Tan's case studies (Tables 4 and 6) and the CLPSO-BFGS columns of their Table 7.

python -m benchmarks li_tan cases [--seeds 5]
python -m benchmarks li_tan table7 [--partitions 10] [SET ...]
"""

from __future__ import annotations

import argparse

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, print_table
from benchmarks.papers.data import case_study, mean_and_sd, partition, published, to_unit_range
from optuna_swarm import CLPSOBFGSSampler, CLPSOSampler
from optuna_swarm.svm import RadiusMarginBound

TABLE_6 = {  # Test error in %: CLPSO-BFGS, CLPSO
    "splice": (9.98, 10.16),
    "image": (2.41, 5.44),
    "banana": (11.21, 17.87),
    "waveform": (9.84, 11.16),
}


def stop_after_descent(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
    if trial.user_attrs.get("swarm", {}).get("phase") == "particle":
        study.stop()


def tune(split: list[np.ndarray], loss: str, method: str, seed: int) -> list[float]:
    """Return the least bound, and the test error in % of the paper's final choice."""
    X, X_test, y, y_test = split
    objective = RadiusMarginBound.paper(X, y, loss=loss)
    if method == "bfgs":
        space = objective.search_space
        sampler = CLPSOBFGSSampler.paper(seed, search_space=space, n_startup_trials=1)
    elif method == "clpso":
        sampler = CLPSOSampler.paper(seed, population_size=5, budget=150)
    else:
        sampler = CLPSOBFGSSampler.paper(seed)
    study = optuna.create_study(sampler=sampler)
    if method == "bfgs":
        study.enqueue_trial({"C": 1.0, "gamma": 0.5})
    study.optimize(objective, 150, callbacks=[stop_after_descent] if method == "bfgs" else [])
    model = objective.fit(objective.select(study).params)
    least = min(trial.user_attrs["bound"] for trial in study.trials)
    return [least, 100 * (1 - model.score(X_test, y_test)), len(study.trials)]


def run_case(name: str, method: str, seed: int) -> list[float]:
    return tune(case_study(name), "squared_hinge", method, seed)


def run_partition(name: str, loss: str, index: int) -> float:
    X, X_test, y, y_test = partition(f"ida/{name}", index)
    split = [to_unit_range(X), to_unit_range(X_test, X), y, y_test]
    return tune(split, loss, "clpso-bfgs", index)[1]


def cases(seeds: int) -> None:
    results, table = Results("svm_li_tan_cases"), []
    rows = [row for row in published("li-tan-tables-3-4") if row["loss"] == "squared_hinge"]
    for name, paper_errors in TABLE_6.items():
        least = min(float(row["bound"]) for row in rows if row["set"] == name)
        for method, paper in zip(("clpso-bfgs", "clpso", "bfgs"), (*paper_errors, ""), strict=True):
            repeats = range(1 if method == "bfgs" else seeds)
            bounds, errors, _ = np.transpose(
                [results.get(run_case, name, method, s) for s in repeats]
            )
            median = np.median(bounds)
            gap = f"{100 * (median / least - 1):+.2f}%"
            table.append([name, method, f"{median:.4f}", gap, mean_and_sd(errors), paper])
    print_table(["set", "method", "median bound", "to Table 4", "test error %", "Table 6"], table)


def table7(partitions: int, names: list[str]) -> None:
    results = Results("svm_li_tan_table7")
    paper = [row for row in published("li-tan-table-7") if row["set"] in names or not names]
    columns = {"squared_hinge": "l2_clpso_bfgs", "hinge": "l1_clpso_bfgs"}
    errors = np.array(
        [
            [[results.get(run_partition, row["set"], loss, k) for loss in columns] for row in paper]
            for k in range(partitions)
        ]
    )
    theirs = np.array([[float(row[column]) for column in columns.values()] for row in paper])
    table = [
        [row["set"], *(x for j in (0, 1) for x in (mean_and_sd(errors[:, i, j]), theirs[i, j]))]
        for i, row in enumerate(paper)
    ]
    means = (f"{x[..., j].mean():.2f}" for j in (0, 1) for x in (errors, theirs))
    print_table(["set", "L2", "L2, paper", "L1", "L1, paper"], [*table, ["mean", *means]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cases", "table7"])
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--partitions", type=int, default=10)
    args = parser.parse_intermixed_args()
    with threadpool_limits(1):
        cases(args.seeds) if args.part == "cases" else table7(args.partitions, args.sets)
