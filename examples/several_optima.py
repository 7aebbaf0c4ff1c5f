"""List the four minima of Himmelblau's function."""

import optuna

from optuna_swarm import CLPSOBFGSSampler, local_optima


def himmelblau(trial: optuna.Trial) -> float:
    x, y = trial.suggest_float("x", -6, 6), trial.suggest_float("y", -6, 6)
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
study.optimize(himmelblau, n_trials=800)
for optimum in local_optima(study):
    print(f"trial {optimum.trial_number}: {optimum.value:.1e} at {optimum.params}")
