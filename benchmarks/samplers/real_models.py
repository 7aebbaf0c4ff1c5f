"""Tuning real models, which are rougher than precomputed tasks, beside TPE.

The value is the log loss of LightGBM, or the error rate of a choice among five scikit-learn
models, on a fixed third of the rows. Regret is as in ``hpo``.
"""

from __future__ import annotations

import argparse
import functools
import warnings

import numpy as np
import optuna
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import Results, load, mean_cell, print_table
from benchmarks.samplers import hpo_tasks
from optuna_swarm.samplers import make_sampler

SETS = ("uci/vehicle", "uci/german_numer", "ida/splice")
METHODS = ("clpso-bfgs", "tpe")
TRIALS = (30, 100)
MOST_ROWS = 900
RANDOM_TRIALS = 10  # TPE's first trials are random, and give the median of a random trial


def lightgbm(trial: optuna.Trial) -> BaseEstimator:
    return LGBMClassifier(
        n_estimators=trial.suggest_int("n_estimators", 10, 120, log=True),
        learning_rate=trial.suggest_float("learning_rate", 1e-3, 1, log=True),
        num_leaves=trial.suggest_int("num_leaves", 2, 64, log=True),
        min_child_samples=trial.suggest_int("min_child_samples", 2, 100, log=True),
        colsample_bytree=trial.suggest_float("colsample_bytree", 0.1, 1),
        subsample=trial.suggest_float("subsample", 0.3, 1),
        reg_alpha=trial.suggest_float("reg_alpha", 1e-6, 10, log=True),
        reg_lambda=trial.suggest_float("reg_lambda", 1e-6, 100, log=True),
        extra_trees=trial.suggest_categorical("extra_trees", [False, True]),
        subsample_freq=1,
        max_bin=31,
        n_jobs=1,
        verbose=-1,
        random_state=0,
    )


def five_models(trial: optuna.Trial) -> BaseEstimator:
    integer = functools.partial(trial.suggest_int, log=True)
    real = functools.partial(trial.suggest_float, log=True)
    match trial.suggest_categorical("model", ["linear", "svm", "neighbours", "tree", "forest"]):
        case "linear":
            return LogisticRegression(C=real("linear_C", 1e-4, 1e4))
        case "svm":
            return SVC(C=real("C", 1e-2, 1e4), gamma=real("gamma", 1e-5, 10), max_iter=20_000)
        case "neighbours":
            weights = trial.suggest_categorical("weights", ["uniform", "distance"])
            return KNeighborsClassifier(integer("k", 1, 100), weights=weights, p=integer("p", 1, 2))
        case "tree":
            depth, leaf = integer("depth", 1, 30), integer("tree_leaf", 1, 100)
            return DecisionTreeClassifier(max_depth=depth, min_samples_leaf=leaf, random_state=0)
    share, leaf = real("features", 0.05, 1), integer("forest_leaf", 1, 100)
    return ExtraTreesClassifier(20, max_features=share, min_samples_leaf=leaf, random_state=0)


MODELS = {"LightGBM": lightgbm, "five models": five_models}


@functools.cache
def split(name: str) -> list[np.ndarray]:
    data = load(name)
    rows = np.random.default_rng(0).permutation(len(data["y"]))[:MOST_ROWS]
    X, y = scale(data["X"][rows].astype(float)), data["y"][rows]
    return train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)


def run(method: str, model: str, name: str, seed: int) -> list[float]:
    X, X_held, y, y_held = split(name)

    def objective(trial: optuna.Trial) -> float:
        fitted = MODELS[model](trial).fit(X, y)
        if model == "LightGBM":
            return log_loss(y_held, fitted.predict_proba(X_held))
        return float(np.mean(fitted.predict(X_held) != y_held))

    warnings.simplefilter("ignore")
    study = optuna.create_study(sampler=make_sampler(method, seed=hpo_tasks.seed(name, seed)))
    study.optimize(objective, n_trials=TRIALS[-1])
    return [trial.value for trial in study.get_trials(deepcopy=False)]


def regrets(model: str, name: str, seeds: int) -> np.ndarray:
    """Return the regret by method, seed and count of trials."""
    values = np.array(
        [
            [Results(f"real-{method}").get(run, method, model, name, s) for s in range(seeds)]
            for method in METHODS
        ]
    )
    low, high = values.min(), np.median(values[METHODS.index("tpe"), :, :RANDOM_TRIALS])
    return (np.minimum.accumulate(values, axis=2)[..., np.subtract(TRIALS, 1)] - low) / (high - low)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds, rows = parser.parse_args().seeds, []
    for model in MODELS:
        found = {name: regrets(model, name, seeds) for name in SETS}
        found["all three"] = np.concatenate(list(found.values()), axis=1)
        for name, regret in found.items():
            means = (mean_cell(runs[:, i]) for i in range(len(TRIALS)) for runs in regret)
            worst = (f"{runs[:, -1].max():.3f}" for runs in regret)
            rows.append([model, name.split("/")[-1], *means, *worst])
    means = (f"{method} at {n}" for n in TRIALS for method in METHODS)
    print_table(["mean regret", "set", *means, *(f"{m}, worst seed" for m in METHODS)], rows)


if __name__ == "__main__":
    main()
