"""Seeded runs that are on record, so that no search changes unnoticed.

A local search that changes needs a new version in its stamp, or running studies would replay
wrongly. Then record again with ``python -m tests.samplers.trajectories``.
"""

import itertools
import json
from pathlib import Path

import optuna
from scipy.optimize import rosen, rosen_der

from optuna_swarm import CLPSOBFGSSampler
from tests.samplers.support import (
    SAMPLERS,
    bowl,
    design,
    fit,
    inexact,
    mixed,
    report,
    run,
    run_rounds,
    suggest,
)

RECORDED = Path(__file__).parent / "fixtures" / "trajectories.json"


def with_gradient(trial):
    x = suggest(trial, 3)
    report(trial, rosen_der(x))
    return rosen(x)


def tilted(trial):
    """Has enough parameters for BFGS to renew its guess at the curvature."""
    x = suggest(trial, 3)
    return float(((x.cumsum() - 1) ** 2) @ [1, 5, 25])


def trajectory(name):
    """Return every fifth trial's parameters. The runs end before rounding errors can grow."""
    sampler_class, constructor, objective = RUNS[name]
    sampler = sampler_class.paper(1, budget=30) if constructor == "paper" else sampler_class(seed=1)
    if constructor == "workers":
        run_rounds(study := optuna.create_study(sampler=sampler), objective, 5, 9)
    else:
        study = run(sampler, objective, 45)
        if objective is design:
            # Its floats converge to rounding, after which the count of trials varies with the CPU.
            stays = itertools.groupby(study.trials[24:], lambda trial: trial.params["n"])
            moves = [next(trials).params for _, trials in stays][1:4]
            return [trial.params for trial in study.trials[4:25:5]] + moves
    return [trial.params for trial in study.trials[4::5]]


RUNS = {
    f"{cls.__name__}-{constructor}-{objective.__name__}": (cls, constructor, objective)
    for cls in SAMPLERS
    for constructor in ("plain", "paper")
    for objective in (bowl, mixed, with_gradient)
} | {
    f"CLPSOBFGSSampler-{constructor}-{objective.__name__}": (
        CLPSOBFGSSampler,
        constructor,
        objective,
    )
    for constructor, objectives in {
        "plain": (design, fit, inexact, tilted),
        "workers": (bowl, with_gradient, design, fit),
    }.items()
    for objective in objectives
}

if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    lines = (f"{json.dumps(name)}: {json.dumps(trajectory(name))}" for name in RUNS)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
