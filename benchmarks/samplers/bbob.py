"""BBOB's 24 functions as black boxes, through real Optuna studies.

The score is the share of 51 targets (1e2 to 1e-8 above the optimum) that a run reaches. Defaults
are tuned on instances 1-5 and reported on 6-10.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
from collections.abc import Callable

import ioh
import numpy as np
import optuna
import scipy.optimize

from benchmarks.common import IMAGES, Results, print_table
from optuna_swarm.samplers import make_sampler

BUDGETS = {2: 150, 5: 400, 10: 800}
TARGETS = np.logspace(2, -8, 51)
FUNCTIONS = range(1, 25)
GROUPS = {"all 24 functions": slice(0, 24), "f15-f24 (multimodal)": slice(14, 24)}
METHODS = ["clpso-bfgs", "pso", "aps", "clpso", "tpe", "cmaes", "random", "slsqp", "gp"]
# The slowest peers run on the first few instances only.
MOST_INSTANCES = {("tpe", 10): 3, ("gp", 2): 1, ("gp", 5): 0, ("gp", 10): 0}


class _BudgetSpent(Exception):
    pass


def _restarted_slsqp(f: Callable[[np.ndarray], float], dimension: int, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    values: list[float] = []

    def counted(x: np.ndarray) -> float:
        if len(values) == BUDGETS[dimension]:
            raise _BudgetSpent
        values.append(f(x))
        return values[-1]

    with contextlib.suppress(_BudgetSpent):
        while True:
            scipy.optimize.minimize(
                counted,
                rng.uniform(-5, 5, dimension),
                method="SLSQP",
                bounds=[(-5, 5)] * dimension,
                options={"ftol": 1e-11, "maxiter": 10_000},
            )
    return values


def _sampler(method: str, seed: int) -> optuna.samplers.BaseSampler:
    if method == "gp":
        return optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    return make_sampler(method, seed=seed)


def run(method: str, dimension: int, function: int, instance: int) -> list[int]:
    """Return the trial at which each reached target was first met."""
    problem = ioh.get_problem(function, instance, dimension)
    seed = 100 * function + instance
    if method == "slsqp":
        values = _restarted_slsqp(problem, dimension, seed)
    else:
        study = optuna.create_study(sampler=_sampler(method, seed))
        study.optimize(
            lambda t: problem([t.suggest_float(f"x{i}", -5, 5) for i in range(dimension)]),
            n_trials=BUDGETS[dimension],
        )
        values = [trial.value for trial in study.get_trials(deepcopy=False)]
    gap = np.minimum.accumulate(values) - problem.optimum.y
    return [int(np.argmax(gap <= target)) + 1 for target in TARGETS if gap[-1] <= target]


def attainment(method: str, dimension: int, instances: list[int]) -> np.ndarray:
    """Return the share of targets reached, by function, instance and trial."""
    results = Results(f"bbob-{method}")
    trials = np.arange(1, BUDGETS[dimension] + 1)
    hits = [[results.get(run, method, dimension, f, i) for i in instances] for f in FUNCTIONS]
    reached = [[np.searchsorted(h, trials, side="right") for h in row] for row in hits]
    return np.array(reached) / len(TARGETS)


def _cell(final: np.ndarray) -> str:
    by_instance = final.mean(axis=0)
    spread = f" ± {by_instance.std(ddof=1):.3f}" if len(by_instance) > 1 else ""
    return f"{by_instance.mean():.3f}{spread}"


def draw(curves: dict[tuple[str, int], np.ndarray], dimensions: list[int]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        len(GROUPS), len(dimensions), figsize=(12, 6.5), squeeze=False, layout="constrained"
    )
    for row, (group, functions) in zip(axes, GROUPS.items(), strict=True):
        for (method, dimension), curve in curves.items():
            axis = row[dimensions.index(dimension)]
            axis.plot(
                np.arange(1, curve.shape[2] + 1),
                curve[functions].mean(axis=(0, 1)),
                color=f"C{METHODS.index(method)}",
                linewidth=2.6 if method == "clpso-bfgs" else 1.2,
                label=method,
            )
            axis.set(title=f"{dimension}-D, {group}", xlabel="trials")
            axis.grid(visible=True, alpha=0.3)
        row[0].set_ylabel("share of targets reached")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / "bbob.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--dimensions", nargs="+", type=int, choices=BUDGETS, default=[*BUDGETS])
    parser.add_argument("--instances", nargs="+", type=int, default=[6, 7, 8, 9, 10])
    parser.add_argument("--by-function", action="store_true", help="also print each function")
    parser.add_argument("--draw", action="store_true", help="write docs/images/bbob.png")
    args = parser.parse_args()

    curves = {}
    for method in args.methods:
        for dimension in args.dimensions:
            instances = args.instances[: MOST_INSTANCES.get((method, dimension))]
            if instances and (method != "gp" or importlib.util.find_spec("torch")):
                curves[method, dimension] = attainment(method, dimension, instances)

    groups = dict(GROUPS)
    if args.by_function:
        groups |= {f"f{f}": slice(f - 1, f) for f in FUNCTIONS}
    for group, functions in groups.items():
        cells = {key: _cell(curve[functions, :, -1]) for key, curve in curves.items()}
        print_table(
            [group, *(f"{d}-D, {BUDGETS[d]} trials" for d in args.dimensions)],
            ([m, *(cells.get((m, d), "not run") for d in args.dimensions)] for m in args.methods),
        )
    if args.draw:
        draw(curves, args.dimensions)


if __name__ == "__main__":
    main()
