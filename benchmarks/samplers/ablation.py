"""What each mechanism of the default sampler is worth: the benchmarks again, without it.

A figure is the geometric mean of the paired runs' ratios to the whole sampler's, with its standard
error. Above 1 is worse. Seeds are added until that error is 2.5%, or a quarter of the effect,
up to a limit.
The instances are those on which defaults are chosen, and not the reported ones.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
from collections.abc import Callable, Sequence
from unittest import mock

import numpy as np
import optuna

from benchmarks.common import Results, print_table
from benchmarks.local import designs, fits, mixed_problems
from benchmarks.samplers import bbob, hpo_tasks, pareto, robustness, rounds, space_problems, spaces
from optuna_swarm import CLPSOBFGSSampler

OURS, WHOLE = "clpso-bfgs", "nothing"
WANTED_ERROR, FEWEST_RUNS, MOST_RUNS = 0.025, 12, 600
# This is added to a regret or an excess, so that digits which no user wants decide nothing.
FLOOR = 0.05
MOST_SLOW_RUNS = {"fronts": 44, "ENSO": 12}
FRONT_TRIALS = 400
FIRST_INSTANCE = 11  # of BBOB


def regret(task: str, values: Sequence[float]) -> np.ndarray:
    """It is 1 at a random trial's median, and 0 at the best that the sampler finds in 200."""
    low, high = Results("ablation-best").get(long_run, task)
    return (np.subtract(values, low) / (high - low)).clip(0)


def long_run(task: str) -> tuple[float, float]:
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(hpo_tasks.objective(task), n_trials=200)
    random = hpo_tasks.random_values(task)
    return min(study.best_value, random.min()), float(np.median(random))


def tuning(task: str, seed: int) -> float:
    """Return the geometric mean of the regret over trials 15 to 50."""
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=hpo_tasks.seed(task, seed)))
    study.optimize(hpo_tasks.objective(task), n_trials=50)
    best = np.minimum.accumulate([trial.value for trial in study.trials])[14:]
    return float(np.exp(np.log(regret(task, best) + FLOOR).mean()))


def failing_region(task: str, seed: int) -> float:
    return float(regret(task, [robustness.run(OURS, "region-nan", task, seed)])[0] + FLOOR)


def targets(function: int, seed: int) -> float:
    """Return the inverse of the targets reached in 5-D."""
    return 1 / (1 + len(bbob.run(OURS, 5, bbob.BUDGETS[5], function, FIRST_INSTANCE + seed)))


def short_run(function: int, seed: int) -> float:
    """Return the inverse of the targets reached in 60 trials, in 5-D."""
    return 1 / (1 + len(bbob.run(OURS, 5, bbob.SHORT, function, FIRST_INSTANCE + seed)))


def many_optima(name: str, seed: int) -> float:
    with mock.patch.object(fits, "BUDGET", 2500):
        return min(fits.run("ours", name, 100 + seed)[0], 2500)


def large_space(name: str, seed: int) -> float:
    return 1 / (spaces.random_median(name) - spaces.run(OURS, name, seed))


def design(name: str, seed: int) -> float:
    return float(designs.excess(name, np.array(designs.run(OURS, name, seed))).mean() + FLOOR)


def front(name: str, seed: int) -> list[list[float]]:
    return pareto.run(OURS, name, seed, FRONT_TRIALS)


def idle_parameters(count: int, seed: int) -> float:
    """Return the trials to 1e-8 on Rosenbrock's function of 3 parameters, beside idle ones."""

    def objective(trial: optuna.Trial) -> float:
        x = [trial.suggest_float(f"x{i}", -2, 2) for i in range(3 + count)]
        return float(rounds.rosen(x[:3]))

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    return min(rounds.simulate(study, objective, 1, 1000, "lockstep", seed), 1000)


def rounding_lab(step: float, seed: int) -> float:
    """Return the inverse of the different settings in 35 runs of a lab that rounds proposals."""
    study, settings = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed)), set()
    centre = np.random.default_rng(seed).uniform(-3, 3, 3)
    for _ in range(35):
        trial = study.ask()
        x = step * np.round([trial.suggest_float(name, -5, 5) / step for name in "xyz"])
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        params, value = dict(zip("xyz", x, strict=True)), np.square(x - centre).sum()
        study.add_trial(
            optuna.create_trial(params=params, distributions=trial.distributions, value=value)
        )
        settings.add(tuple(x))
    return 1 / len(settings)


def workers(pace: str, with_gradient: bool, seed: int) -> float:
    return min(rounds.simulated(pace, 8, with_gradient, 100 + seed), rounds.MOST_ROUNDS)


def model_selection() -> list[str]:
    return [task for task in hpo_tasks.for_tuning() if "_super_" in task]


BENCHMARKS: dict[str, tuple[Callable, Callable[[], Sequence]]] = {
    "tuning": (tuning, hpo_tasks.for_tuning),
    "model selection": (tuning, model_selection),
    "a failing region": (failing_region, hpo_tasks.for_tuning),
    "BBOB": (targets, lambda: bbob.FUNCTIONS),
    "short BBOB": (short_run, lambda: bbob.FUNCTIONS),
    "rugged BBOB": (targets, lambda: range(15, 21)),
    "large spaces": (large_space, lambda: space_problems.FOR_TUNING),
    "designs": (design, lambda: [*mixed_problems.FOR_TUNING]),
    "ENSO": (many_optima, lambda: ["ENSO"]),
    "optima": (lambda w, seed: 1 / (1 + rounds.optima(w, 640 // w, 100 + seed)), lambda: [1, 32]),
    "free workers": (functools.partial(workers, "freely"), lambda: [True, False]),
    "batches": (functools.partial(workers, "lockstep"), lambda: [True, False]),
    "fronts": (front, lambda: ["bbob/1-8-5-1", "bbob/8-13-5-1", "zdt1/1", "design/tnk"]),
    "idle parameters": (idle_parameters, lambda: [3, 10]),
    "a rounding lab": (rounding_lab, lambda: [0.5, 1.0]),
}
"""The function that gives a run's loss, and the tasks."""


def returning(value: object):
    return lambda *arguments, **options: value


def never(source: str) -> dict:
    return {f"hybrid.{source}.bid": returning(None)}


NO_TRUST_REGION = never("trust_region.TrustRegion")
ABLATIONS: dict[str, tuple[dict, list[str]]] = {
    "Gaussian process": (never("explorers.ModelSteps"), ["tuning"]),
    "local searches": (
        NO_TRUST_REGION | {"hybrid.descents.Descents._bid_to_begin": returning(None)},
        ["BBOB"],
    ),
    "best particle": (never("explorers.ParticleMoves"), ["large spaces"]),
    "trend": (never("explorers.TrendSteps"), ["rugged BBOB"]),
    "trust region": (NO_TRUST_REGION, ["free workers"]),
    "idle tests": (never("experiments.IdleTests"), ["idle parameters"]),
    "a model for each constraint": ({"gp.targets._MOST_CONSTRAINTS": 1}, ["designs"]),
    "starts in new regions": ({"hybrid.descents._TERRITORY": 0}, ["optima"]),
    "crossed restarts": ({"hybrid.explorers._CROSSED_SHARE": 0}, ["ENSO"]),
    "BFGS in rounds": ({"local.bfgs.is_worthwhile": returning(False)}, ["batches"]),
    "searches on a front": ({"hybrid.front._FIRST_WAIT": 1e9}, ["fronts"]),
    "resolution of a lab": ({"gp.pool.TrialPool.resolution": returning(None)}, ["a rounding lab"]),
    "centred first trials": (
        {"hybrid.explorers._near_centre": lambda x, context: x},
        ["tuning", "short BBOB"],
    ),
    "bandit over branches": ({"gp.candidates.choose_branch": returning(None)}, ["model selection"]),
    "additive kernel": ({"gp.gp._AMPLITUDES": (1, 1e-6, 0.02, 0.01)}, ["tuning"]),
    "warp": ({"gp.targets._KNEE": 0.999, "gp.targets._CAP": 1}, ["tuning", "short BBOB"]),
    "model of failure": (
        {"gp.surrogate.Surrogate.log_success": returning(0.0)},
        ["a failing region"],
    ),
}
"""The names under ``optuna_swarm.algorithms`` that are patched, and the benchmarks to rerun."""


def run(ablation: str, benchmark: str, task: str | int, seed: int) -> object:
    with contextlib.ExitStack() as stack:
        for name, value in ABLATIONS.get(ablation, [{}])[0].items():
            stack.enter_context(mock.patch(f"optuna_swarm.algorithms.{name}", value))
        return BENCHMARKS[benchmark][0](task, seed)


def ratio(ablation: str, benchmark: str) -> str:
    results, logs = Results("ablation"), []
    for seed in range(MOST_RUNS):
        for task in BENCHMARKS[benchmark][1]():
            whole, without = (results.get(run, n, benchmark, task, seed) for n in (WHOLE, ablation))
            if benchmark == "fronts":
                missed = pareto.missed(
                    task, {"whole": [whole], "without": [without]}, (FRONT_TRIALS,)
                )
                whole, without = (missed[name][0] + FLOOR / 10 for name in ("whole", "without"))
            logs.append(np.log(without / whole))
        effect, error = np.mean(logs), np.std(logs) / np.sqrt(len(logs))
        is_clear = len(logs) >= FEWEST_RUNS and error <= max(WANTED_ERROR, abs(effect) / 4)
        if is_clear or len(logs) >= MOST_SLOW_RUNS.get(benchmark, MOST_RUNS):
            break
    return f"{benchmark}: {np.exp(effect):.2f} ± {np.exp(effect) * error:.2f} ({len(logs)} runs)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, default=[*ABLATIONS])
    names = parser.parse_args().without
    rows = ([name, "; ".join(ratio(name, b) for b in ABLATIONS[name][1])] for name in names)
    print_table(["without", "ratio to the whole sampler"], rows)


if __name__ == "__main__":
    main()
