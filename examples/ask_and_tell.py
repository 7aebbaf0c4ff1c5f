"""Evaluate eight trials at a time, outside Optuna, and tell their results in any order."""

import optuna
from optuna.distributions import FloatDistribution

from optuna_swarm import CLPSOBFGSSampler

space = {"x": FloatDistribution(-5, 5), "y": FloatDistribution(-5, 5)}

optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
for _ in range(20):
    batch = [study.ask(space) for _ in range(8)]
    for trial in reversed(batch):
        study.tell(trial, (trial.params["x"] - 1) ** 2 + (trial.params["y"] + 2) ** 2)
print(study.best_value, study.best_params)
