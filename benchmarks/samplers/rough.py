"""Noisy, stepped and real tuning objectives, beside TPE, with no setting changed."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import numpy as np
import optuna
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from benchmarks.common import Results, load, print_table
from benchmarks.papers.data import to_unit_range
from optuna_swarm.samplers import make_sampler
from optuna_swarm.svm import CVAccuracy

CHECKPOINTS = (60, 200)
METHODS = ("clpso-bfgs", "tpe")
UCI = ("iris", "wine", "vehicle", "german_numer", "dna")
Objective = Callable[[optuna.Trial], float]


def _offsets(trial: optuna.Trial, seed: int) -> np.ndarray:
    centre = np.random.default_rng(seed).uniform(-3, 3, 5)
    return np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(5)]) - centre


def noisy(seed: int) -> Objective:
    """A 5-D sphere with noise of deviation 0.5. The score is the true value of the best trial."""

    def objective(trial: optuna.Trial) -> float:
        true = float((_offsets(trial, seed) ** 2).sum())
        trial.set_user_attr("score", true)
        return true + np.random.default_rng([seed, 7, trial.number]).normal(0, 0.5)

    return objective


def staircase(seed: int) -> Objective:
    """A 5-D sphere whose coordinates are rounded to steps of 0.5."""
    return lambda trial: float(((np.round(2 * _offsets(trial, seed)) / 2) ** 2).sum())


def cv_accuracy(name: str) -> CVAccuracy:
    """The 5-fold accuracy of an SVM on at most 1,000 rows, scaled to [-1, 1]."""
    data = load(f"uci/{name}")
    rows = np.random.default_rng(0).permutation(len(data["y"]))[:1000]
    return CVAccuracy(to_unit_range(data["X"][rows]), data["y"][rows], cv=5)


def boosting(seed: int) -> Objective:
    """The validation log loss of gradient boosting: floats, integers and a categorical."""
    X, y = make_classification(900, 10, n_informative=6, flip_y=0.05, random_state=0)

    def objective(trial: optuna.Trial) -> float:
        model = HistGradientBoostingClassifier(
            learning_rate=trial.suggest_float("learning_rate", 0.01, 1, log=True),
            l2_regularization=trial.suggest_float("l2_regularization", 1e-3, 100, log=True),
            max_features=trial.suggest_float("max_features", 0.1, 1),
            max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 32, log=True),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 2, 100, log=True),
            interaction_cst=trial.suggest_categorical(
                "interaction_cst", [None, "pairwise", "no_interactions"]
            ),
            max_iter=20,
            max_bins=32,
            random_state=0,
        )
        return log_loss(y[450:], model.fit(X[:450], y[:450]).predict_proba(X[450:]))

    return objective


SYNTHETIC = {"noisy": noisy, "staircase": staircase, "boosting": boosting}
SEEDS = {"noisy": 20, "staircase": 20, "boosting": 9, "iris": 9, "wine": 9}  # otherwise 5


def run(method: str, problem: str, seed: int) -> list[float]:
    is_svm = problem in UCI
    study = optuna.create_study(
        sampler=make_sampler(method, seed=seed), direction="maximize" if is_svm else "minimize"
    )
    study.optimize(cv_accuracy(problem) if is_svm else SYNTHETIC[problem](seed), max(CHECKPOINTS))
    trials = study.get_trials(deepcopy=False)
    if is_svm:  # the error in percent, so that lower is better in every row
        return [100 * (1 - max(trial.value for trial in trials[:n])) for n in CHECKPOINTS]
    best = [min(trials[:n], key=lambda trial: trial.value) for n in CHECKPOINTS]
    return [trial.user_attrs.get("score", trial.value) for trial in best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    problems = [*SYNTHETIC, *UCI]
    parser.add_argument("--problems", nargs="+", choices=problems, default=problems)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()

    rows = []
    for problem in args.problems:
        cells = {}
        for method in args.methods:
            results = Results(f"rough-{method}")
            scores = [results.get(run, method, problem, s) for s in range(SEEDS.get(problem, 5))]
            for n, column in zip(CHECKPOINTS, np.transpose(scores), strict=True):
                low, median, high = np.quantile(column, [0.25, 0.5, 0.75])
                cells[n, method] = f"{median:.4g} ({low:.4g} to {high:.4g})"
        rows.append([problem, *(cells[key] for key in sorted(cells))])
    print_table(["median (quartiles)", *(f"{m}, {n} trials" for n, m in sorted(cells))], rows)


if __name__ == "__main__":
    main()
