"""Several objectives: the share of the best known front's hypervolume that a run misses.

The best known front is that of all runs together and of one long run of NSGA-II. Objectives are
scaled so that it runs from 0 to 1, and the reference point is at 1.1 in each.
"""

from __future__ import annotations

import argparse
import math
import time
import warnings

import moocore
import numpy as np
import optuna

from benchmarks.common import IMAGES, Results, print_table
from benchmarks.samplers import pareto_problems, peers
from optuna_swarm.samplers import make_sampler

METHODS = ["clpso-bfgs", "pso", "clpso", "aps", "tpe", "nsga2", "nsga3", "gp"]
PEERS = {
    "tpe": optuna.samplers.TPESampler,
    "nsga2": optuna.samplers.NSGAIISampler,
    "nsga3": optuna.samplers.NSGAIIISampler,
    "gp": optuna.samplers.GPSampler,
}
TRIALS = (50, 150, 500)
GP_TRIALS = 50  # with one seed, as a trial takes a hundred times as long as the others'
MANY_TRIALS = 150  # with 5 objectives, where a run of TPE to 500 takes over ten minutes
REFERENCE = 1.1


def study_of(method: str, objectives: int, seed: int, *, constrained: bool) -> optuna.Study:
    warnings.simplefilter("ignore")
    limits = {"constraints_func": lambda t: t.user_attrs["limits"]} if constrained else {}
    make = PEERS.get(method) or type(make_sampler(method, seed=seed))
    return optuna.create_study(
        directions=["minimize"] * objectives, sampler=make(seed=seed, **limits)
    )


def run(method: str, name: str, seed: int, trials: int) -> list[list[float]]:
    """Return each trial's objectives, which are infinite if it is infeasible."""
    evaluate, objectives = pareto_problems.objective(name)
    study = study_of(method, objectives, seed, constrained=name.startswith("design/"))
    found = []

    def objective(trial: optuna.Trial) -> list[float]:
        values, limits = evaluate(trial)
        trial.set_user_attr("limits", limits)
        found.append(values if max(limits, default=0) <= 0 else [math.inf] * objectives)
        return values

    study.optimize(objective, n_trials=trials)
    return found


def front_of(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values).all(axis=1)]
    return moocore.filter_dominated(values) if len(values) else values


def missed(name: str, runs: dict[str, list], counts: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return each method's mean over seeds after each count of trials, or NaN past its runs."""
    long = Results("pareto-long").get(pareto_problems.long_run, name)
    every = np.array([*long, *(f for seeds in runs.values() for r in seeds for f in r)])
    best = front_of(every)
    low = best.min(axis=0)
    # Where the objectives do not conflict, the worst trial sets the scale.
    extent = np.ptp(best if len(best) > 1 else every, axis=0).clip(min=1e-12)

    def volume(values: np.ndarray) -> float:
        scaled = (front_of(np.array(values)) - low) / extent
        return moocore.hypervolume(scaled, ref=REFERENCE) if len(scaled) else 0.0

    whole = volume(best)
    return {
        method: np.mean(
            [[1 - volume(r[:n]) / whole if n <= len(r) else np.nan for n in counts] for r in seeds],
            axis=0,
        )
        for method, seeds in runs.items()
    }


def runs_of(name: str, methods: list[str], seeds: int, trials: int) -> dict[str, list]:
    objectives = pareto_problems.objective(name)[1]
    trials = min(trials, MANY_TRIALS) if objectives > 3 else trials
    sizes = {m: (1, GP_TRIALS) if m == "gp" else (seeds, trials) for m in methods}
    return {
        method: [Results(f"pareto-{method}").get(run, method, name, s, n) for s in range(count)]
        for method, (count, n) in sizes.items()
        if objectives > 2 or method != "nsga3"
    }


def block_times(method: str, blocks: list[int]) -> list[float]:
    """Return the milliseconds of a trial in each block, on DTLZ2 with three objectives."""
    evaluate, objectives = pareto_problems.objective("dtlz2/3-6")
    study, times = study_of(method, objectives, 0, constrained=False), []
    for block in blocks:
        start = time.process_time()
        study.optimize(lambda trial: evaluate(trial)[0], n_trials=block)
        times.append(1000 * (time.process_time() - start) / block)
    return times


def print_cost() -> None:
    ends = [100, 500, 1000, 2000, 3000, 9000, 10_000]
    blocks = np.diff([0, *ends]).tolist()
    times = {"clpso-bfgs": block_times("clpso-bfgs", blocks), "tpe": block_times("tpe", blocks[:2])}
    rows = ([name, *(f"{ms:.1f}" for ms in row)] for name, row in times.items())
    print_table(["ms a trial, up to trial", *map(str, ends)], rows)


def draw(curves: dict[str, dict[str, np.ndarray]], counts: tuple[int, ...]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(curves), figsize=(12, 3.5), layout="constrained")
    for axis, (group, by_method) in zip(axes, curves.items(), strict=True):
        for method, curve in by_method.items():
            axis.plot(counts, curve, marker=".", **peers.line_style(method))
        axis.set(title=group, xlabel="trials", ylim=(0, None))
        axis.grid(visible=True, alpha=0.3)
    axes[0].set_ylabel("hypervolume missed (lower is better)")
    lines = {line.get_label(): line for axis in axes for line in axis.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    figure.savefig(IMAGES / "pareto.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, choices=TRIALS, default=TRIALS[-1])
    parser.add_argument("--tuning", action="store_true", help="use the other problems")
    parser.add_argument("--by-problem", action="store_true", help="also print each problem")
    parser.add_argument("--cost", action="store_true", help="only time the trials")
    parser.add_argument("--draw", action="store_true", help="write docs/images/pareto.png")
    args = parser.parse_args()
    if args.cost:
        print_cost()
        return

    methods = peers.installed(args.methods)
    counts = tuple(range(25, args.trials + 1, 25))
    kinds = pareto_problems.names(tuning=args.tuning)
    names = [name for group in kinds.values() for name in group]
    shares = {n: missed(n, runs_of(n, methods, args.seeds, args.trials), counts) for n in names}
    groups = kinds | {
        "all continuous": [name for name in names if name not in kinds["tuning"]],
        "3 or more objectives": [n for n in names if pareto_problems.objective(n)[1] > 2],
    }
    groups |= {name: [name] for name in names if args.by_problem}
    warnings.filterwarnings("ignore", "Mean of empty slice")
    means = {
        group: {
            method: np.nanmean([shares[name][method] for name in among], axis=0)
            for method in methods
            if all(method in shares[name] for name in among)
        }
        for group, among in groups.items()
    }
    for n in TRIALS[: TRIALS.index(args.trials) + 1]:
        rows = []
        for group, curves in means.items():
            at = {method: curve[counts.index(n)] for method, curve in curves.items()}
            peer = np.fmin.reduce([at.get(method, np.nan) for method in PEERS])
            ratio = at.get(METHODS[0], np.nan) / peer
            cells = (f"{at[m]:.3f}" if np.isfinite(at.get(m, np.nan)) else "" for m in methods)
            rows.append([group, *cells, f"{ratio:.2f}" if np.isfinite(ratio) else ""])
        print_table([f"missed at {n} trials", *methods, "ours over the best peer"], rows)
    if args.draw:
        draw({group: means[group] for group in kinds}, counts)


if __name__ == "__main__":
    main()
