"""What each mechanism of the default sampler is worth: the benchmarks again, without it.

A figure is the geometric mean of the paired runs' ratios to the whole sampler's, with its standard
error. Above 1 is worse.
The instances are those on which defaults are chosen, and not the reported ones.
"""

from __future__ import annotations

import argparse
import contextlib
from unittest import mock

import numpy as np
import optuna

from benchmarks.common import Results, print_table
from benchmarks.local import constraints, design_problems
from benchmarks.samplers import bbob, hpo_tasks, robustness, rounds
from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.algorithms.hybrid.adaptive import AdaptiveSchedule
from optuna_swarm.algorithms.hybrid.schedule import Source

OURS, WHOLE = "clpso-bfgs", "nothing"
SEEDS = {"bbob": 2, "bbob-long": 2, "workers": 15}  # and otherwise 4
FLOOR = 0.01  # added to a regret, since less is as good as none
TASKS = {
    "bbob": bbob.FUNCTIONS,
    "bbob-long": bbob.FUNCTIONS[14:],
    "designs": [*design_problems.DESIGNS, *design_problems.CEC],
    "ellipsoid": [100, 10_000],
    "workers": [True, False],
    "optima": [1, 32],
}


def returning(value: object):
    return lambda *arguments, **options: value


def instead(source: Source, other: Source) -> dict:
    allocate = AdaptiveSchedule.allocate

    def replaced(*arguments):
        return other if (chosen := allocate(*arguments)) is source else chosen

    return {"hybrid.adaptive.AdaptiveSchedule.allocate": replaced}


NO_TRUST_REGION = {"hybrid.trust_region.is_promising": returning(False)}
ABLATIONS: dict[str, tuple[dict, str]] = {
    "Gaussian process": (instead(Source.MODEL, Source.SWARM), "clean bbob"),
    "local searches": (
        NO_TRUST_REGION | {"hybrid.adaptive.AdaptiveSchedule.choose_start": returning(None)},
        "clean bbob",
    ),
    "swarm's candidates": (
        {"swarms.candidates._LEARNERS": 0, "swarms.candidates._MUTANTS": 160},
        "clean",
    ),
    "particle moves": ({"hybrid.adaptive._PARTICLE_SHARE": 0}, "bbob bbob-long"),
    "quadratic trend": ({"hybrid.adaptive._PARTICLE_SHARE": 1}, "bbob bbob-long"),
    "trust region": (NO_TRUST_REGION, "ellipsoid workers"),
    "starts in new regions": ({"hybrid.regions._TERRITORY": 0}, "bbob designs optima"),
    "wait for the model": (
        {"hybrid.adaptive.AdaptiveSchedule._has_model_stalled": returning(True)},
        "clean",
    ),
    "centred first trials": (instead(Source.DESIGN, Source.RESTART), "clean"),
    "bandit over branches": ({"surrogates.optimize.choose_branch": returning(None)}, "clean"),
    "additive kernel": ({"surrogates.gaussian_process._AMPLITUDES": (1, 1e-6, 0.02, 0.1)}, "clean"),
    "warp": ({"surrogates.targets._KNEE": 0.999, "surrogates.targets._CAP": 1}, "clean"),
    "model of failure": (
        {"surrogates.surrogate.Surrogate.log_success": returning(0.0)},
        "region-nan",
    ),
}
"""The names under ``optuna_swarm.algorithms`` that are patched, and the benchmarks to rerun."""


def ellipsoid(condition: int, seed: int) -> float:
    """Return the best value of a rotated 5-D quadratic after 60 trials."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((5, 5)))[0] * np.geomspace(1, condition**0.5, 5)
    centre, study = rng.uniform(-3, 3, 5), optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))

    def objective(trial: optuna.Trial) -> float:
        x = np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(5)])
        return float(np.square((x - centre) @ axes).sum())

    study.optimize(objective, n_trials=bbob.SHORT)
    return max(study.best_value, bbob.TARGETS[-1])


def run(ablation: str, benchmark: str, task: str | int, seed: int) -> float:
    with contextlib.ExitStack() as stack:
        for name, value in ABLATIONS.get(ablation, [{}])[0].items():
            stack.enter_context(mock.patch(f"optuna_swarm.algorithms.{name}", value))
        if benchmark == "designs":
            return min(constraints.run("ours", task, 100 + seed), constraints.BUDGET)
        if benchmark == "ellipsoid":
            return ellipsoid(task, seed)
        if benchmark == "workers":
            return min(rounds.simulated("freely", 8, task, 100 + seed), rounds.MOST_ROUNDS)
        if benchmark == "optima":
            return rounds.optima(task, 640 // task, 100 + seed)
        if benchmark.startswith("bbob"):
            trials = bbob.LONG if benchmark == "bbob-long" else bbob.BUDGETS[5]
            return len(bbob.run(OURS, 5, trials, task, 1 + seed))
        return robustness.run(OURS, benchmark, task, seed)


def ratio(ablation: str, benchmark: str) -> str:
    """Return that of the regret or the trials needed, or the inverse one of what was reached."""
    tasks = TASKS.get(benchmark) or hpo_tasks.for_tuning()
    results, seeds = Results("ablation"), range(SEEDS.get(benchmark, 4))
    without, whole = (
        np.array([[results.get(run, name, benchmark, t, s) for t in tasks] for s in seeds])
        for name in (ablation, WHOLE)
    )
    if benchmark.startswith(("bbob", "optima")):
        without, whole = whole + 1, without + 1
    elif benchmark not in TASKS:
        pairs = [(key[2], found) for key, found in results.items() if key[1] == benchmark]
        low = np.array([min(found for key, found in pairs if key == task) for task in tasks])
        high = np.array([np.median(hpo_tasks.random_values(task)) for task in tasks])
        without, whole = ((each - low) / (high - low) + FLOOR for each in (without, whole))
    logs = np.log(without / whole)
    mean = np.exp(logs.mean())
    return f"{benchmark} {mean:.2f} ± {mean * logs.std() / np.sqrt(logs.size):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, default=[*ABLATIONS])
    names = parser.parse_args().without
    for _ in range(2):  # the first pass finds each task's best value
        rows = [[n, ", ".join(ratio(n, b) for b in ABLATIONS[n][1].split())] for n in names]
    print_table(["without", "ratio to the whole sampler"], rows)


if __name__ == "__main__":
    main()
