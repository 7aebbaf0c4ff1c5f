"""``SwarmSVR()`` and ``SwarmSVC()`` beside boosting, a grid and xRFM: test error and CPU time.

python -m benchmarks boosting {small,whole,classes} [METHOD ...]

xRFM is not among the extras: pip install xrfm.
"""

from __future__ import annotations

import argparse
import importlib
import time
import warnings

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, print_table
from benchmarks.estimators import tasks
from benchmarks.estimators.peers import METHODS, error

SUITES = {"small": tasks.small, "whole": tasks.whole, "classes": tasks.classes}
MOST_ROWS = {"grid": 15_000, "xrfm": 4100}  # Beyond these, their exact solves take minutes.


def n_splits(suite: str, name: str) -> int:
    return 5 if suite == "whole" and name in tasks.FEW_ROWS else 2 if suite == "small" else 1


def run(method: str, suite: str, name: str, index: int) -> list[float]:
    """Return the test error, the CPU seconds of the fit, and the training rows."""
    X, X_test, y, y_test = SUITES[suite](name, index)
    if len(y) > MOST_ROWS.get(method, np.inf):
        return [np.nan, np.nan, len(y)]
    if method in ("catboost", "lightgbm", "xrfm"):
        importlib.import_module(method)
    start = time.process_time()
    predict = METHODS[method](X, y, suite != "classes", 1)
    seconds = time.process_time() - start
    return [error(predict, X_test, y_test, suite != "classes"), seconds, len(y)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    args = parser.parse_args()
    names = tasks.CLASSIFICATION if args.suite == "classes" else tasks.REGRESSION
    found = {}
    for method in dict.fromkeys([*args.methods, "catboost"]):
        results = Results(f"svm_boosting_{method}")
        runs = (
            [
                results.get(run, method, args.suite, name, k)
                for k in range(n_splits(args.suite, name))
            ]
            for name in names
        )
        found[method] = np.array([np.mean(splits, axis=0) for splits in runs])

    reference, first = found["catboost"], next(iter(found.values()))
    table = [
        [name.split("/")[-1], f"{reference[k, 2]:,.0f}"]
        + ["" if np.isnan(each[k, 0]) else f"{each[k, 0]:.3g}" for each in found.values()]
        + [f"{first[k, 1]:.1f} / {reference[k, 1]:.1f}"]
        for k, name in enumerate(names)
    ]
    counted = np.array(names) != "naval"  # It has no noise, so its ratio would swamp the others.
    for column, label in enumerate(("error over CatBoost's", "time over CatBoost's")):
        ratios = ((each[:, column] / reference[:, column])[counted] for each in found.values())
        table.append([label, "", *(f"{gmean(r, nan_policy='omit'):.3f}" for r in ratios), ""])
    print_table(["set", "training rows", *found, "seconds / CatBoost's"], table)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Tuning on a")
    with threadpool_limits(1):
        main()
