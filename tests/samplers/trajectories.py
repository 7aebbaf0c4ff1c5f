"""Seeded runs that are on record, so that no search changes unnoticed.

A local search that changes needs a new version in its stamp, or running studies would replay
wrongly. Then record again with ``python -m tests.samplers.trajectories``.
"""

import json
from pathlib import Path

import optuna
from scipy.optimize import rosen, rosen_der

from tests.samplers.support import SAMPLERS, bowl, mixed, report, run, suggest

RECORDED = Path(__file__).parent / "fixtures" / "trajectories.json"


def with_gradient(trial):
    x = suggest(trial, 3)
    report(trial, rosen_der(x))
    return rosen(x)


def trajectory(name):
    """Return every fifth trial's parameters. The runs end before rounding errors can grow."""
    sampler_class, constructor, objective = RUNS[name]
    sampler = sampler_class.paper(1, budget=30) if constructor == "paper" else sampler_class(seed=1)
    return [trial.params for trial in run(sampler, objective, 45).trials[4::5]]


RUNS = {
    f"{cls.__name__}-{constructor}-{objective.__name__}": (cls, constructor, objective)
    for cls in SAMPLERS
    for constructor in ("plain", "paper")
    for objective in (bowl, mixed, with_gradient)
}

if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    lines = (f"{json.dumps(name)}: {json.dumps(trajectory(name))}" for name in RUNS)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
