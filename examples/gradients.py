"""Report a gradient, and solve the 10-D Rosenbrock function in a few hundred trials."""

import optuna
from scipy.optimize import rosen, rosen_der

from optuna_swarm import CLPSOBFGSSampler, report_gradient

NAMES = [f"x{i}" for i in range(10)]


def objective(trial: optuna.Trial) -> float:
    x = [trial.suggest_float(name, -5, 5) for name in NAMES]
    report_gradient(trial, dict(zip(NAMES, rosen_der(x), strict=True)))
    return rosen(x)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
study.optimize(objective, n_trials=300)
print(study.best_value)
