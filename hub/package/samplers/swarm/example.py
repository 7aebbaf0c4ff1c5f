"""Load the package from this registry folder, and minimise Rosenbrock's function."""

from pathlib import Path

import optuna
import optunahub

swarm = optunahub.load_local_module(
    "samplers/swarm", registry_root=str(Path(__file__).resolve().parents[2])
)


def objective(trial):
    x = trial.suggest_float("x", -5, 5)
    y = trial.suggest_float("y", -5, 5)
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


study = optuna.create_study(sampler=swarm.CLPSOBFGSSampler(seed=0))
study.optimize(objective, n_trials=200)
print(swarm.local_optima(study)[0])
