"""BBOB's 24 functions as black boxes, through real Optuna studies.

The score is the share of 51 targets (1e2 to 1e-8 above the optimum) that a run reaches. Defaults
are reported on instances 6-10, and tuned on others.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
from collections.abc import Callable

import cmaes
import ioh
import numpy as np
import optuna
from scipy.optimize import minimize

from benchmarks.common import IMAGES, Results, mean_cell, print_table
from benchmarks.samplers import peers

BUDGETS = {2: 150, 5: 400, 10: 800}
SHORT, LONG = 60, 2000  # trials in 5-D, on f1-f14 and on f15-f24
TARGETS = np.logspace(2, -8, 51)
FUNCTIONS = range(1, 25)
GROUPS = {"all 24 functions": slice(0, 24), "f15-f24, with many optima": slice(14, 24)}
METHODS = [peers.OURS, "slsqp", "ngopt", "ngiohtuned", "cmaes", "tpe", "gp", "random"]
METHODS += ["pso", "aps", "clpso"]
DRAWN = (peers.OURS, "slsqp", "ngiohtuned", "cmaes", "tpe", "random")
DRAWN_DIMENSION = 5
# The slowest peers run on the first few instances only.
MOST_INSTANCES = {("tpe", 10): 3, ("gp", 2): 1, ("gp", 5): 0, ("gp", 10): 0}
MOST_INSTANCES |= {("ngopt", 2): 0, ("ngopt", 5): 1, ("ngopt", 10): 0}

Function = Callable[[np.ndarray], float]


class _BudgetSpent(Exception):
    pass


def _slsqp(f: Function, start: np.ndarray, restarts: int) -> None:
    options = {"ftol": 1e-11, "maxiter": 10_000}
    minimize(f, start, method="SLSQP", bounds=[(-5, 5)] * len(start), options=options)


def _cobyqa(f: Function, start: np.ndarray, restarts: int) -> None:
    options = {"initial_tr_radius": 2.0, "final_tr_radius": 1e-9}
    start = start if restarts else 0 * start  # its first model is best from the centre
    minimize(f, start, method="COBYQA", bounds=[(-5, 5)] * len(start), options=options)


def _ipop(f: Function, start: np.ndarray, restarts: int) -> None:
    """CMA-ES, with a population that doubles at each restart."""
    size, bounds = (4 + int(3 * np.log(len(start)))) << restarts, np.tile([-5, 5], (len(start), 1))
    search = cmaes.CMA(start, 2.0, bounds, seed=int(1e6 * abs(start[0])), population_size=size)
    while not search.generation or not search.should_stop():
        search.tell([(x := search.ask(), f(x)) for _ in range(size)])


RESTARTED = {"slsqp": _slsqp, "cobyqa": _cobyqa, "ipop": _ipop}


def _restarted(method: str, f: Function, dimension: int, trials: int, seed: int) -> list[float]:
    rng, values = np.random.default_rng(seed), []

    def counted(x: np.ndarray) -> float:
        if len(values) == trials:
            raise _BudgetSpent
        values.append(f(x))
        return values[-1]

    with contextlib.suppress(_BudgetSpent):
        for restarts in itertools.count():
            RESTARTED[method](counted, rng.uniform(-5, 5, dimension), restarts)
    return values


def _sampler(method: str, dimension: int, trials: int, seed: int) -> optuna.samplers.BaseSampler:
    if method == "gp":
        return optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    space = {f"x{i}": optuna.distributions.FloatDistribution(-5, 5) for i in range(dimension)}
    return peers.sampler_of(method, seed, space, trials)


def run(
    method: str, dimension: int, trials: int, function: int, instance: int, turn: int = 0
) -> list[int]:
    """Return the trial at which each reached target was first met."""
    problem = ioh.get_problem(function, instance, dimension)
    seed = 10_000 * turn + 100 * function + instance
    if method in RESTARTED:
        values = _restarted(method, problem, dimension, trials, seed)
    else:
        study = optuna.create_study(sampler=_sampler(method, dimension, trials, seed))
        study.optimize(
            lambda t: problem([t.suggest_float(f"x{i}", -5, 5) for i in range(dimension)]),
            n_trials=trials,
        )
        values = [trial.value for trial in study.get_trials(deepcopy=False)]
    gap = np.minimum.accumulate(values) - problem.optimum.y
    return [int(np.argmax(gap <= target)) + 1 for target in TARGETS if gap[-1] <= target]


def attainment(method: str, dimension: int, instances: list[int]) -> np.ndarray:
    """Return the share of targets reached, by function, instance and trial."""
    results = Results(f"bbob-{method}")
    trials = np.arange(1, BUDGETS[dimension] + 1)
    job = method, dimension, len(trials)
    hits = [[results.get(run, *job, f, i) for i in instances] for f in FUNCTIONS]
    reached = [[np.searchsorted(h, trials, side="right") for h in row] for row in hits]
    return np.array(reached) / len(TARGETS)


def duel(peer: str, trials: int, functions: range, instances: list[int]) -> list[str]:
    """Return a row that sets us beside one peer, in 5-D."""
    shares = []
    for method in (METHODS[0], peer):
        results = Results(f"bbob-{method}")
        hits = [results.get(run, method, 5, trials, f, i) for f in functions for i in instances]
        shares.append(np.mean([len(each) / len(TARGETS) for each in hits]))
    label = f"f{functions[0]}-f{functions[-1]}, {trials} trials"
    return [label, f"{shares[0]:.3f}", f"{peer} {shares[1]:.3f}", f"{shares[0] / shares[1]:.2f}"]


def multimodal(method: str, dimension: int, instances: list[int], seeds: int) -> str:
    """Return the score on f15-f24, over several seeds, since one solved run moves it by 0.016."""
    results, job = Results(f"bbob-{method}"), (method, dimension, BUDGETS[dimension])
    turns = [(), *((turn,) for turn in range(1, seeds))]
    runs = itertools.product(turns, instances)
    hits = [[len(results.get(run, *job, f, i, *turn)) for f in FUNCTIONS[14:]] for turn, i in runs]
    return mean_cell(np.mean(hits, axis=1) / len(TARGETS))


def draw(curves: dict[tuple[str, int], np.ndarray]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(GROUPS), figsize=(9, 4.2), layout="constrained")
    trials = np.arange(1, BUDGETS[DRAWN_DIMENSION] + 1)
    for axis, (group, functions) in zip(axes, GROUPS.items(), strict=True):
        for method in (m for m in DRAWN if (m, DRAWN_DIMENSION) in curves):
            shares = curves[method, DRAWN_DIMENSION][functions].mean(axis=(0, 1))
            axis.plot(trials, shares, **peers.line_style(method))
        axis.set(title=f"{DRAWN_DIMENSION}-D, {group}", xlabel="trials", ylim=(0, None))
        axis.grid(visible=True, alpha=0.3)
    axes[0].set_ylabel("share of targets reached (higher is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "bbob.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--dimensions", nargs="+", type=int, choices=BUDGETS, default=[*BUDGETS])
    parser.add_argument("--instances", nargs="+", type=int, default=[6, 7, 8, 9, 10])
    parser.add_argument("--by-function", action="store_true", help="also print each function")
    parser.add_argument("--draw", action="store_true", help="write docs/images/bbob.png")
    parser.add_argument("--ends", action="store_true", help="only very short and long runs")
    parser.add_argument("--multimodal", type=int, metavar="SEEDS", help="only f15-f24")
    args = parser.parse_args()
    if args.multimodal:
        rows = [
            [m, *(multimodal(m, d, args.instances, args.multimodal) for d in args.dimensions)]
            for m in args.methods
        ]
        print_table(["f15-f24", *(f"{d}-D" for d in args.dimensions)], rows)
        return
    if args.ends:
        duels = ("cobyqa", SHORT, FUNCTIONS[:14]), ("ipop", LONG, FUNCTIONS[14:])
        rows = [duel(*each, args.instances) for each in duels]
        print_table(["5-D", METHODS[0], "peer", "ratio"], rows)
        return

    curves = {}
    for method in peers.installed(args.methods):
        for dimension in args.dimensions:
            instances = args.instances[: MOST_INSTANCES.get((method, dimension))]
            if instances:
                curves[method, dimension] = attainment(method, dimension, instances)

    groups = dict(GROUPS)
    if args.by_function:
        groups |= {f"f{f}": slice(f - 1, f) for f in FUNCTIONS}
    for group, functions in groups.items():
        cells = {key: mean_cell(curve[functions, :, -1].mean(0)) for key, curve in curves.items()}
        print_table(
            [group, *(f"{d}-D, {BUDGETS[d]} trials" for d in args.dimensions)],
            ([m, *(cells.get((m, d), "not run") for d in args.dimensions)] for m in args.methods),
        )
    if args.draw:
        draw(curves)


if __name__ == "__main__":
    main()
