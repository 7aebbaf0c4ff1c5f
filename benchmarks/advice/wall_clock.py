"""Real LightGBM and a small real neural network under a ``timeout``, the sampler's time included.

The figure is the validation log loss of the best trial that finished in time. Costs are the
trials' durations, so runs are not repeatable.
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
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.advice.time_budget import OURS, PEERS, make_study
from benchmarks.common import Results, load, print_table

STEPS = 20
DATA = ("more/phoneme", "ida/waveform")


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


def run(method: str, model: str, data: str, seed: int) -> tuple[float, int]:
    """Return the best loss, or that of a coin if no trial finished, and the trials begun."""

    def objective(trial: optuna.Trial) -> float:
        for step, loss in enumerate(MODELS[model](trial, data), 1):
            trial.report(loss, step)
            if time.monotonic() > end or (step < STEPS and trial.should_prune()):
                raise optuna.TrialPruned
        return loss

    study, end = make_study(method, seed), time.monotonic() + SECONDS[model]
    study.optimize(objective, timeout=SECONDS[model])
    losses = [t.value for t in study.get_trials(states=[optuna.trial.TrialState.COMPLETE])]
    return min(losses, default=np.log(2)), len(study.trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", nargs="+", default=DATA, help="sets of two classes")
    args, results = parser.parse_args(), Results("wall-clock")
    methods, seeds, rows = (OURS, *PEERS), range(args.seeds), []
    for model, data in itertools.product(MODELS, args.data):
        found = np.array([[results.get(run, m, model, data, s) for m in methods] for s in seeds])
        errors = found[..., 0].std(axis=0, ddof=1) / len(seeds) ** 0.5
        cells = zip(found.mean(axis=0), errors, strict=True)
        task = f"{model}, {data.split('/')[-1]}, {SECONDS[model]} s"
        rows.append([task, *(f"{loss:.3f} ± {e:.3f} ({n:.0f})" for (loss, n), e in cells)])
    print_table(["log loss (trials)", *methods], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
