"""Real LightGBM and a small real neural network under a ``timeout``, the sampler's time included.

The loss is the validation log loss of the best trial that finished in time. Regret is 0 at the best
loss that any run saw, and 1 at a random trial's median. Costs are the trials' durations, so runs
are not repeatable.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import time
import warnings
from collections.abc import Iterator

import lightgbm
import numpy as np
import optuna
from scipy.stats import sem
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.advice.time_budget import OURS, PEERS, best_by, make_study
from benchmarks.common import Results, load, print_table
from benchmarks.samplers import hpo_tasks

STEPS = 20
DATA = ("more/phoneme", "ida/waveform")
SHARES = np.array([0.25, 0.5, 1.0])  # of the timeout
RANDOM_TRIALS = 10  # with which TPE begins


@functools.cache
def split(name: str) -> list[np.ndarray]:
    data = load(name)
    return train_test_split(scale(data["X"]), data["y"] > 0, test_size=0.3, random_state=0)


def boosting(trial: optuna.Trial, data: str) -> Iterator[float]:
    X, X_held, y, y_held = split(data)
    params = {
        "learning_rate": trial.suggest_float("learning_rate", 1e-3, 1, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 512, log=True),
        "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 1, 200, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1),
        "lambda_l2": trial.suggest_float("lambda_l2", 1e-4, 100, log=True),
        "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
    } | {"objective": "binary", "num_threads": 1, "verbose": -1}
    rows = lightgbm.Dataset(X, y, params=params)
    booster = lightgbm.Booster(params, rows).add_valid(rows.create_valid(X_held, y_held), "held")
    for _ in range(STEPS):
        for _ in range(15):
            booster.update()
        yield booster.eval_valid()[0][2]


def network(trial: optuna.Trial, data: str) -> Iterator[float]:
    X, X_held, y, y_held = split(data)
    model = MLPClassifier(
        [trial.suggest_int("width", 4, 256, log=True)] * trial.suggest_int("layers", 1, 3),
        activation=trial.suggest_categorical("activation", ["relu", "tanh"]),
        alpha=trial.suggest_float("alpha", 1e-6, 1, log=True),
        batch_size=trial.suggest_int("batch_size", 16, 512, log=True),
        learning_rate_init=trial.suggest_float("learning_rate", 1e-4, 0.1, log=True),
        random_state=0,
    )
    for _ in range(STEPS):
        yield log_loss(y_held, model.partial_fit(X, y, classes=[0, 1]).predict_proba(X_held))


MODELS = {"LightGBM": boosting, "network": network}
SECONDS = {"LightGBM": 10, "network": 20}


def run(method: str, model: str, data: str, seed: int) -> dict:
    """Return the share of the timeout and the loss at which each complete trial ended."""
    study, finished = make_study(method, hpo_tasks.seed(data, seed)), []
    split(data)
    began = time.monotonic()

    def objective(trial: optuna.Trial) -> float:
        for step, loss in enumerate(MODELS[model](trial, data), 1):
            trial.report(loss, step)
            share = (time.monotonic() - began) / SECONDS[model]
            if share > 1 or (step < STEPS and trial.should_prune()):
                raise optuna.TrialPruned
        finished.append((share, loss))
        return loss

    study.optimize(objective, timeout=SECONDS[model])
    return {"finished": finished, "trials": len(study.trials)}


def cell(by_seed: np.ndarray) -> str:
    return f"{by_seed.mean():.3f} ± {sem(by_seed):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--data", nargs="+", default=DATA, help="sets of two classes")
    args, results = parser.parse_args(), Results("wall-clock")
    methods, rows, regrets = (OURS, *PEERS), [], []
    for model, data in itertools.product(MODELS, args.data):
        runs = {method: [] for method in methods}
        for seed, method in itertools.product(range(args.seeds), methods):
            runs[method].append(results.get(run, method, model, data, seed))
        high = np.median([loss for r in runs["tpe"] for _, loss in r["finished"][:RANDOM_TRIALS]])
        losses = np.array(
            [[best_by(SHARES, r["finished"], high) for r in runs[m]] for m in methods]
        )
        regrets.append((losses - losses.min()) / (high - losses.min()))
        trials = (np.mean([r["trials"] for r in runs[method]]) for method in methods)
        cells = (f"{cell(own[:, -1])} ({n:.0f})" for own, n in zip(losses, trials, strict=True))
        rows.append([f"{model}, {data.split('/')[-1]}, {SECONDS[model]} s", *cells])
    print_table(["log loss (trials)", *methods], rows)
    by_share = zip(SHARES, np.mean(regrets, axis=0).transpose(2, 0, 1), strict=True)
    rows = [[f"at {share:.0%} of the time", *map(cell, found)] for share, found in by_share]
    print_table(["mean regret", *methods], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
