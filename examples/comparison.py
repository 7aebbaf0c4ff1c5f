"""Compare samplers on any objective, and write a report that opens offline."""

import math
from pathlib import Path

import optuna

from optuna_swarm.report import compare


def branin(trial):
    x = trial.suggest_float("x", -5, 10)
    y = trial.suggest_float("y", 0, 15)
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


optuna.logging.set_verbosity(optuna.logging.WARNING)

# Add storage="sqlite:///compare.db", study_name="branin" to keep the studies, and to resume.
comparison = compare(branin, ["clpso-bfgs", "tpe", "cmaes", "random", "grid"], n_trials=40, seeds=4)
print(comparison.summary())
Path("comparison.html").write_text(comparison.to_html("Branin's function"), encoding="utf-8")
