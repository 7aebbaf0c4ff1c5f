"""``SwarmSVC()`` on tables with the faults of real ones, beside the same tables without them.

python -m benchmarks real_tables [repeats|groups|cells|wide|probabilities ...] [--splits 5]
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, load, print_table
from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.errors import WildCellWarning

SETS = (
    "ida/banana",
    "ida/diabetis",
    "ida/german",
    "ida/waveform",
    "uci/vehicle",
    "uci/wine",
    "more/phoneme",
    "more/svmguide1",
)
ROWS = 200  # for training, or half of a smaller set; up to 2,000 others test
NOISE = 0.05  # of a replicate, in standard deviations of its column

REPEATS = ("clean", "twice", "uneven", "replicates, groups", "replicates")
CELLS = ("clean", "typo", "-999", "-999 in 5%")
WIDE = ("shifted means", "few strong", "linear", "all weak", "noise")


def split(name: str, seed: int) -> list[np.ndarray]:
    data = load(name)
    X, y = data["X"], data["y"]
    n = min(ROWS, len(y) // 2)
    sizes = {"train_size": n, "test_size": min(2000, len(y) - n)}
    return train_test_split(X, y, **sizes, stratify=y, random_state=seed)


def replicated(X: np.ndarray, times: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return noisy replicates of each row, and the row that each comes from."""
    rows = rng.permutation(np.repeat(np.arange(len(X)), times))
    return [X[rows] + NOISE * X.std(axis=0) * rng.normal(size=X[rows].shape), rows]


def faulty(name: str, fault: str, seed: int) -> list[float]:
    """Return the test error and the claimed error in %, and whether a wild cell was named."""
    X, X_test, y, y_test = split(name, seed)
    rng, rows, groups = np.random.default_rng(seed), np.arange(len(y)), None
    column = max(range(X.shape[1]), key=lambda k: abs(np.corrcoef(X[:, k], y)[0, 1]))
    if fault in ("twice", "uneven"):
        rows = np.repeat(rows, 2 if fault == "twice" else rng.choice([1, 1, 2, 3], len(y)))
        X = X[rows]
    elif fault.startswith("replicates"):
        X, rows = replicated(X, 3, rng)
        groups = rows if fault.endswith("groups") else None
    elif fault == "typo":
        X[rng.choice(np.flatnonzero(X[:, column])), column] *= 1000
    elif fault.startswith("-999"):
        X[rng.choice(rows, 1 if fault == "-999" else len(y) // 20, replace=False), column] = -999
    with warnings.catch_warnings(record=True, action="always") as said:
        model = SwarmSVC(random_state=0).fit(X, y[rows], groups=groups)
    named = any(w.category is WildCellWarning and f"'x{column}'" in str(w.message) for w in said)
    return [100 * (1 - model.score(X_test, y_test)), 100 * (1 - model.best_score_), named]


def coin_flips(name: str, with_groups: bool, seed: int) -> float:
    """Return the claimed error in %, for four visits of 60 subjects with a random label each."""
    rng, X = np.random.default_rng(seed), split(name, seed)[0][:60]
    X, rows = replicated(X, 4, rng)
    groups = rows if with_groups else np.arange(len(rows))
    model = SwarmSVC(random_state=0).fit(X, rng.permutation(np.arange(60) % 2)[rows], groups=groups)
    return 100 * (1 - model.best_score_)


def wide_table(kind: str, seed: int) -> list[np.ndarray]:
    """Return 100 training and 1,000 test rows of 5,000 features, and their labels."""
    rng, y = np.random.default_rng(seed), np.arange(1100) % 2
    X = rng.normal(size=(1100, 5000))
    if kind == "linear":
        y = (X[:, :10] @ 0.7 ** np.arange(10) > 0).astype(int)
    shifts = {"shifted means": [1.0] * 10, "few strong": [2.0] * 3, "all weak": [0.15] * 5000}
    X[:, : len(shifts.get(kind, []))] += np.outer(y, shifts.get(kind, []))
    X = X[:, rng.permutation(5000)]
    return [X[:100], X[100:], y[:100], y[100:]]


def screened(kind: str, method: str, seed: int) -> list[float]:
    """Return the test error in % and, for ours, the claimed error and the features used."""
    X, X_test, y, y_test = wide_table(kind, seed)
    if method == "lightgbm":
        from lightgbm import LGBMClassifier

        return [100 * (1 - LGBMClassifier(verbose=-1, n_jobs=1).fit(X, y).score(X_test, y_test))]
    model = SwarmSVC(widths=method, random_state=0).fit(X, y)
    used = int(np.count_nonzero(model.feature_importances_))
    return [100 * (1 - model.score(X_test, y_test)), 100 * (1 - model.best_score_), used]


def calibrated(name: str, method: str, seed: int) -> list[float]:
    """Return the log loss, and the mean gap in points between confidence and accuracy."""
    X, X_test, y, y_test = split(name, seed)
    peer = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), ensemble=False))
    model = SwarmSVC(probability=True, random_state=0) if method == "swarm" else peer
    found = model.fit(X, y).predict_proba(X_test)
    excess = found.max(axis=1) - (model.classes_[found.argmax(axis=1)] == y_test)
    fifths = np.array_split(excess[found.max(axis=1).argsort()], 5)
    return [log_loss(y_test, found), 100 * np.mean([abs(fifth.mean()) for fifth in fifths])]


def show(header: list[str], names: tuple[str, ...], row: Callable, digits: int = 1) -> None:
    """Print a row for each name, and for the data sets also their mean."""
    table = {name: row(name) for name in names}
    if names is SETS:
        table["mean"] = np.mean(list(table.values()), axis=0)
    print_table(header, ([name, *(f"{x:.{digits}f}" for x in xs)] for name, xs in table.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["repeats", "groups", "cells", "wide", "probabilities"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--splits", type=int, default=5)
    args, results = parser.parse_args(), Results("svm_real_tables")

    def mean(run: Callable, name: str, case: str | bool) -> np.ndarray:
        def keyed(_: str, *key: str | int) -> list[float]:
            return run(*key)

        runs = [results.get(keyed, run.__name__, name, case, s) for s in range(args.splits)]
        return np.mean(runs, axis=0)

    def repeats(name: str) -> list[float]:
        return [mean(faulty, name, fault)[0] for fault in REPEATS]

    def groups(name: str) -> list[float]:
        return [mean(coin_flips, name, known) for known in (True, False)]

    def cells(name: str) -> list[float]:
        errors, _, named = np.transpose([mean(faulty, name, fault) for fault in CELLS])
        return [*errors, 100 * named[1:].mean(), 100 * named[0]]

    def wide(kind: str) -> list[float]:
        others = (mean(screened, kind, method)[0] for method in ("shared", "lightgbm"))
        return [*mean(screened, kind, "auto"), *others]

    def probabilities(name: str) -> list[float]:
        return np.ravel([mean(calibrated, name, method) for method in ("swarm", "svc")], order="F")

    if "repeats" in args.parts:
        show(["set", *REPEATS], SETS, repeats)
    if "groups" in args.parts:
        show(["set", "with groups", "as if independent"], SETS, groups)
    if "cells" in args.parts:
        show(["set", *CELLS, "named %", "named on clean %"], SETS, cells)
    if "wide" in args.parts:
        show(["target", "error", "claimed", "features", "one width", "LightGBM"], WIDE, wide)
    if "probabilities" in args.parts:
        show(["set", "log loss", "SVC's", "gap", "SVC's"], SETS, probabilities, digits=3)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
