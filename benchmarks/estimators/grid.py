"""``SwarmSVC()`` beside a grid search and TPE: CPU time and test error on 22 sets.

python -m benchmarks grid [grid] [tpe] [swarm]
"""

from __future__ import annotations

import sys
import time
import warnings

import numpy as np
import optuna
from scipy.stats import gmean
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, load, print_table
from optuna_swarm.svm import SwarmSVC

IDA = "thyroid titanic heart breast_cancer banana ringnorm twonorm waveform diabetis"
IDA += " flare_solar german splice image"
SETS = [f"ida/{name}" for name in IDA.split()]
SETS += [f"uci/{name}" for name in ("iris", "wine", "vehicle", "german_numer", "dna")]
SETS += [f"more/{name}" for name in ("oil_spill", "svmguide1", "phoneme", "yeast")]
MAX_ROWS = 1000
GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def split(name: str, index: int) -> list[np.ndarray]:
    """Return standardised training and test inputs, then their labels."""
    data = load(name)
    X, y = data["X"], data["y"]
    if "train" in data:
        train, test = np.atleast_2d(data["train"])[index], np.atleast_2d(data["test"])[index]
    else:
        size = min(MAX_ROWS, int(0.7 * len(y)))
        train, test = train_test_split(
            np.arange(len(y)), train_size=size, stratify=y, random_state=index
        )
    train = train[:MAX_ROWS]
    scaler = StandardScaler().fit(X[train])
    return [scaler.transform(X[train]), scaler.transform(X[test]), y[train], y[test]]


def fit_grid(X, y, seed):
    return GridSearchCV(SVC(), GRID, cv=5).fit(X, y)


def fit_tpe(X, y, seed):
    def objective(trial):
        params = {k: trial.suggest_float(k, v[0], v[-1], log=True) for k, v in GRID.items()}
        return cross_val_score(SVC(**params), X, y, cv=5).mean()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=60)
    return SVC(**study.best_params).fit(X, y)


def fit_swarm(X, y, seed):
    return SwarmSVC(random_state=seed).fit(X, y)


METHODS = {"grid": fit_grid, "tpe": fit_tpe, "swarm": fit_swarm}


def run(method: str, name: str, index: int) -> list[float]:
    X, X_test, y, y_test = split(name, index)
    start = time.process_time()
    model = METHODS[method](X, y, index)
    return [time.process_time() - start, 100 * (1 - model.score(X_test, y_test))]


def main() -> None:
    warnings.filterwarnings("ignore", "The least populated class")
    methods = sys.argv[1:] or list(METHODS)
    results = {method: Results(f"svm_grid_{method}") for method in methods}
    table, groups = {}, {"all": SETS, "multiclass": [], "imbalanced": []}
    for name in SETS:
        counts = np.unique(split(name, 0)[2], return_counts=True)[1]
        if len(counts) > 2:
            groups["multiclass"].append(name)
        if counts.max() >= 2 * counts.min():
            groups["imbalanced"].append(name)
        splits = range(3 if counts.sum() <= 200 else 1)
        runs = [[results[m].get(run, m, name, index) for index in splits] for m in methods]
        table[name] = np.mean(runs, axis=1)
    for group, names in groups.items():
        times, errors = np.transpose([table[name] for name in names], (2, 0, 1))
        table[f"{group} ({len(names)})"] = np.column_stack([gmean(times), errors.mean(axis=0)])
    print_table(
        ["set", *(f"{m} error %" for m in methods), f"{methods[0]} s"]
        + [f"{m} speed-up" for m in methods[1:]],
        (
            [name, *(f"{e:.2f}" for e in row[:, 1]), f"{row[0, 0]:.1f}"]
            + [f"{row[0, 0] / seconds:.1f}" for seconds in row[1:, 0]]
            for name, row in table.items()
        ),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
