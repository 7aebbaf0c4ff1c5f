"""5-D Rosenbrock, computed inexactly: the true value at the best of 400 trials."""

from __future__ import annotations

import numpy as np
import optuna
from scipy.integrate import solve_ivp
from scipy.optimize import rosen

from benchmarks.common import Results, print_table
from optuna_swarm import CLPSOBFGSSampler

SEEDS = range(15)


def _integrated(x: np.ndarray) -> float:
    """The value as the end of an ODE, by a solver whose steps change with the parameters."""
    rate = 3 + x.sum() / 4
    solution = solve_ivp(
        lambda t, y: rate * np.cos(rate * t) * y, (0, 1), [rosen(x)], rtol=1e-4, atol=1e-30
    )
    return solution.y[0, -1] / np.exp(np.sin(rate))


CASES = {
    "float64": rosen,
    "float32": lambda x: rosen(x.astype(np.float32)),
    "float32 inputs": lambda x: rosen(x.astype(np.float32).astype(float)),
    "value printed with 6 digits": lambda x: f"{rosen(x):.6g}",
    "inputs printed with 6 digits": lambda x: rosen([float(f"{u:.6g}") for u in x]),
    "ODE solver with rtol=1e-4": _integrated,
}


def run(case: str, seed: int) -> float:
    def objective(trial: optuna.Trial) -> float:
        return float(CASES[case](np.array([trial.suggest_float(f"x{i}", -2, 2) for i in range(5)])))

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    study.optimize(objective, n_trials=400)
    return float(rosen([*study.best_params.values()]))


def main() -> None:
    results = Results("inexact")
    values = {case: np.array([results.get(run, case, seed) for seed in SEEDS]) for case in CASES}
    print_table(
        ["objective", "median", f"runs below 1e-5, of {len(SEEDS)}"],
        ([case, f"{np.median(found):.0e}", (found < 1e-5).sum()] for case, found in values.items()),
    )


if __name__ == "__main__":
    main()
