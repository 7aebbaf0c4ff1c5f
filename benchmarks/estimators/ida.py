"""``SwarmSVC()`` on every partition of the 13 IDA sets, beside Li and Tan's Table 7.

python -m benchmarks ida [--partitions N] [SET ...]
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks.common import Results, load, print_table
from benchmarks.papers.data import mean_and_sd, partition, published
from optuna_swarm.svm import SwarmSVC

COLUMNS = ("l2_clpso_bfgs", "best_of_12_classifiers")


def run(name: str, index: int) -> list[float]:
    """Return the test error in %, the trials, and whether each feature got its own width."""
    X, X_test, y, y_test = partition(f"ida/{name}", index)
    model = SwarmSVC(random_state=0).fit(X, y)
    trials = sum(len(study.trials) for study in model.studies_)
    return [100 * (1 - model.score(X_test, y_test)), trials, np.ndim(model.best_params_["gamma"])]


def main() -> None:
    paper = {row["set"]: row for row in published("li-tan-table-7")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(paper))
    parser.add_argument("--partitions", type=int)
    args = parser.parse_args()
    results, table, means = Results("svm_ida"), [], []
    for name in args.sets:
        # Some of the original partitions repeat. They count each time, but are fitted once.
        trains = load(f"ida/{name}")["train"][: args.partitions]
        _, first, which = np.unique(trains, axis=0, return_index=True, return_inverse=True)
        errors, trials, widths = np.transpose(
            [results.get(run, name, int(k)) for k in first[which]]
        )
        means.append([errors.mean(), *(float(paper[name][column]) for column in COLUMNS)])
        theirs = (paper[name][column] for column in COLUMNS)
        search = f"{trials.mean():.0f}", f"{widths.mean():.0%}"
        table.append([name, len(errors), mean_and_sd(errors), *theirs, *search])
    table.append(["mean", "", *(f"{mean:.2f}" for mean in np.mean(means, axis=0)), "", ""])
    header = [
        "set",
        "partitions",
        "SwarmSVC",
        "paper's L2",
        "paper's best",
        "trials",
        "per feature",
    ]
    print_table(header, table)


if __name__ == "__main__":
    main()
