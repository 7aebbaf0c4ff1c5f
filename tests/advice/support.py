import warnings

import numpy as np
import optuna
from optuna.samplers import RandomSampler

from optuna_swarm import report_standard_error


def run(objective, n_trials, sampler=None, **options):
    study = optuna.create_study(sampler=sampler or RandomSampler(0), **options)
    study.optimize(objective, n_trials=n_trials, catch=(ArithmeticError,))
    return study


def bowl(trial):
    return (trial.suggest_float("x", -2, 2) - 0.5) ** 2 + trial.suggest_float("y", -2, 2) ** 2


def truth(objective, params):
    return objective(optuna.trial.FixedTrial(params))


def with_noise(objective, deviation, seed=0):
    rng = np.random.default_rng(seed)
    return lambda trial: objective(trial) + rng.normal(0, deviation)


def rerun(study, objective, count=1):
    """Run the best trial's setting again, which shows whether there is noise."""
    for params in [study.best_params] * count:
        study.enqueue_trial(params)
    study.optimize(objective, n_trials=count)
    return study


def told_exact(objective):
    def told(trial):
        report_standard_error(trial, 0)
        return objective(trial)

    return told


def made(rows, low=0.0, high=1.0):
    """Return a study of ``x`` with the trials (x, value) or (x, value, constraint)."""
    study, space = optuna.create_study(), {"x": optuna.distributions.FloatDistribution(low, high)}
    for x, value, *limits in rows:
        attrs = {"constraints": limits} if limits else {}
        study.add_trial(
            optuna.create_trial(
                params={"x": x}, distributions=space, value=value, system_attrs=attrs
            )
        )
    return study


def branches(trial):
    if trial.suggest_categorical("model", ["line", "tree"]) == "line":
        return 2 + np.log10(trial.suggest_float("rate", 1e-3, 10, log=True)) ** 2 / 4
    return (trial.suggest_int("depth", 1, 20) - 8) ** 2 / 50


def constrained(limit):
    """Return a random sampler that stores ``limit(params)``, on Optuna 4 and 5."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return optuna.samplers.TPESampler(
            seed=0, n_startup_trials=10**6, constraints_func=lambda trial: [limit(trial.params)]
        )
