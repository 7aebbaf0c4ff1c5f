"""The share of test rows inside ``SwarmSVR().predict_interval``, with few training rows.

python -m benchmarks intervals
"""

from __future__ import annotations

import warnings

import numpy as np

from benchmarks.common import Results, print_table
from benchmarks.estimators import tasks
from optuna_swarm.svm import SwarmSVR
from optuna_swarm.svm.errors import SVMWarning

COVERAGES = (0.5, 0.9, 0.95)


def run(name: str, rows: int, index: int) -> list[float]:
    X, X_test, y, y_test = tasks.small(name, index)
    model = SwarmSVR(random_state=0).fit(X[:rows], y[:rows])
    bounds = (model.predict_interval(X_test, coverage).T for coverage in COVERAGES)
    return [100 * np.mean((low <= y_test) & (y_test <= high)) for low, high in bounds]


def main() -> None:
    results, table = Results("svm_intervals"), []
    for rows in (100, 400):
        runs = [[results.get(run, name, rows, k) for k in range(2)] for name in tasks.REGRESSION]
        by_set = np.mean(runs, axis=1).T
        table.append([rows, *(f"{s.mean():.1f} ({s.min():.0f} to {s.max():.0f})" for s in by_set)])
    print_table(["training rows", *(f"{coverage:.0%}" for coverage in COVERAGES)], table)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=SVMWarning):
        main()
