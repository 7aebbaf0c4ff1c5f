"""Minimise a function of floats, an integer and a choice."""

import math

import optuna

from optuna_swarm import CLPSOBFGSSampler


def objective(trial: optuna.Trial) -> float:
    x = trial.suggest_float("x", -10, 10)
    rate = trial.suggest_float("rate", 1e-5, 1, log=True)
    layers = trial.suggest_int("layers", 1, 6)
    penalty = {"relu": 0, "tanh": 1}[trial.suggest_categorical("activation", ["relu", "tanh"])]
    return (x - 2) ** 2 + math.log10(rate / 0.01) ** 2 + abs(layers - 3) + penalty


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
study.optimize(objective, n_trials=150)
print(study.best_value, study.best_params)
