"""Watch a search in optuna-dashboard: its History page gets our figures as panels."""

import optuna

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.report import DashboardPanels

STORAGE = "sqlite:///panels.db"


def himmelblau(trial):
    x = trial.suggest_float("x", -6, 6)
    y = trial.suggest_float("y", -6, 6)
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    storage=STORAGE, study_name="himmelblau", sampler=CLPSOBFGSSampler(seed=0), load_if_exists=True
)
panels = DashboardPanels()
study.optimize(himmelblau, n_trials=30, callbacks=[panels])
panels.update(study)  # The callback refreshes at intervals; this adds the last trials.
print(f"Now run: optuna-dashboard {STORAGE}")
