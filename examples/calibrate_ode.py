"""Calibrate a model of a drug in the blood, and see which of its parameters the data determine."""

import numpy as np
import optuna
from scipy.integrate import solve_ivp

from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals

HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24])
RANGES = {"uptake": (0.5, 10), "clearance": (0.01, 0.5), "volume": (5, 100), "share": (0.2, 1)}


def concentration(uptake: float, clearance: float, volume: float, share: float) -> np.ndarray:
    def slopes(_: float, amounts: np.ndarray) -> list[float]:
        gut, blood = amounts
        return [-uptake * gut, uptake * gut - clearance * blood]

    return solve_ivp(slopes, (0, 24), [300 * share, 0], t_eval=HOURS, rtol=1e-6).y[1] / volume


MEASURED = np.random.default_rng(0).normal(concentration(1.4, 0.12, 30, 0.8), 0.1)


def objective(trial: optuna.Trial) -> float:
    params = {name: trial.suggest_float(name, *ends, log=True) for name, ends in RANGES.items()}
    return report_residuals(trial, concentration(**params) - MEASURED)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
study.optimize(objective, n_trials=80)

# The data show only the ratio of the share absorbed to the volume.
best = local_optima(study)[0]
for name, error in best.standard_errors.items():
    verdict = (
        "is not determined"
        if name in best.undetermined
        else f"= {best.params[name]:.3f} +- {error:.3f}"
    )
    print(name, verdict)
