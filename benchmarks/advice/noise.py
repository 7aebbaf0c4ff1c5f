"""The true regret of `recommend` under noise, beside the best trial's, and how honest its error is.

The tuning tasks get normal noise. ``--real`` cross-validates LightGBM with new folds in each trial
instead, and takes a setting's mean over 20 more such runs for its truth.
"""

from __future__ import annotations

import argparse
import functools
import warnings

import numpy as np
import optuna
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.advice import studies
from benchmarks.common import Results, print_table
from benchmarks.samplers import hpo_tasks, real_models
from optuna_swarm import recommend

NOISE, TRIALS = 0.15, 80
REAL_ROWS, REPEATS = 300, 20


def cross_validated(name: str, rng: np.random.Generator, trial: optuna.Trial) -> float:
    X, _, y, _ = real_models.split(name)
    folds = StratifiedKFold(3, shuffle=True, random_state=rng.integers(2**31))
    model, rows = real_models.lightgbm(trial), slice(REAL_ROWS)
    return -cross_val_score(model, X[rows], y[rows], cv=folds, scoring="neg_log_loss").mean()


def run(method: str, task: str, seed: int) -> list[float]:
    """Return the truth at the best trial and at the recommendation; its value, error and noise."""
    if task in real_models.SETS:
        warnings.simplefilter("ignore")
        objective = functools.partial(cross_validated, task, np.random.default_rng(seed))
        stored = studies.search(method, objective, hpo_tasks.seed(task, seed), TRIALS)
    else:
        stored = studies.tuning(method, task, seed, NOISE, TRIALS)
    advised = recommend(study := studies.restore(stored))
    settings = study.best_params, advised.params
    if task not in real_models.SETS:
        truths = [studies.truth(task, params) for params in settings]
        return [*truths, advised.value, advised.error, NOISE * np.ptp(studies.scale(task))]
    folds = [np.random.default_rng([1, repeat]) for repeat in range(REPEATS) for _ in settings]
    trials = map(optuna.trial.FixedTrial, settings * REPEATS)
    runs = np.reshape([*map(cross_validated, [task] * len(folds), folds, trials)], (REPEATS, 2))
    typical = np.median([value for _, value in stored["trials"][: real_models.RANDOM_TRIALS]])
    return [*runs.mean(axis=0), advised.value, advised.error, runs[:, 1].std(ddof=1), typical]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    parser.add_argument("--real", action="store_true", help="cross-validate a real model")
    args = parser.parse_args()
    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    tasks, found = real_models.SETS if args.real else tasks, []
    for method in studies.METHODS:
        results = Results(f"noise-{method}")
        found.append([[results.get(run, method, t, s) for t in tasks] for s in range(args.seeds)])
    found = np.moveaxis(found, -1, 0)
    if args.real:
        low, high = found[:2].min(axis=(0, 1, 2)), np.median(found[5, -1], axis=0)
    else:
        low, high = np.transpose([studies.scale(task) for task in tasks])
    regrets = ((found[:2] - low) / (high - low)).mean(axis=(2, 3)).T
    rows = []
    for i, method in enumerate(studies.METHODS):
        truth, value, error, noise = found[1:5, i]
        cells = (f"{regret:.3f} ({regret / regrets[-1, 0]:.2f})" for regret in regrets[i])
        within = np.mean(np.abs(truth - value) <= 2 * error)
        rows.append([method, *cells, f"{within:.0%}", f"{np.median(error / noise):.2f}"])
    header = ["true regret (over TPE's best trial)", "best trial", "recommended"]
    print_table([*header, "truth within two errors", "error over noise"], rows)


if __name__ == "__main__":
    main()
