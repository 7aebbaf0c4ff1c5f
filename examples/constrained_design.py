"""Design the lightest hollow shaft that carries a torque, with a wall in steps of half a mm."""

import math

import optuna

from optuna_swarm import CLPSOBFGSSampler

TORQUE, LENGTH = 2e6, 1200  # N mm, mm
SHEAR_MODULUS, DENSITY = 79e3, 7.85e-6  # MPa, kg per cubic mm


def objective(trial: optuna.Trial) -> float:
    mass = twist = 0.0
    limits = []
    wall = trial.suggest_float("wall", 1, 8, step=0.5)
    for section, load in enumerate((1.0, 0.7, 0.4)):
        radius = trial.suggest_float(f"radius{section}", 10, 80)
        polar = math.pi / 2 * (radius**4 - (radius - wall) ** 4)
        mass += DENSITY * math.pi * (radius**2 - (radius - wall) ** 2) * LENGTH / 3
        twist += load * TORQUE * LENGTH / 3 / (SHEAR_MODULUS * polar)
        stress = load * TORQUE * radius / polar
        limits += [stress - 120, radius / wall - 14]  # strength in MPa, and buckling
    trial.set_user_attr("limits", [*limits, twist - 0.03])
    return mass


optuna.logging.set_verbosity(optuna.logging.WARNING)
sampler = CLPSOBFGSSampler(seed=0, constraints_func=lambda trial: trial.user_attrs["limits"])
study = optuna.create_study(sampler=sampler)
study.optimize(objective, n_trials=200)
print(f"{study.best_value:.3f} kg", {name: round(x, 2) for name, x in study.best_params.items()})
print(f"largest constraint: {max(study.best_trial.user_attrs['limits']):.0e}")
