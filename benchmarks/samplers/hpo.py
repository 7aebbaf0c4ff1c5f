"""Hyperparameter tuning on 24 precomputed tasks: alone, under two pruners, and in batches.

Regret is 0 at the best value that any run saw, and 1 at the median of a random trial. Defaults
are chosen with ``--tuning``, which takes other instances of the tasks.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
import warnings

import numpy as np
import optuna

from benchmarks.common import IMAGES, Results, print_table
from benchmarks.samplers import hpo_tasks
from optuna_swarm.samplers import make_sampler

METHODS = ["clpso-bfgs", "tpe", "tpe-group", "gp", "random"]
SETTINGS = {"plain": (30, 100), "median": (30, 80), "halving": (30, 80), "batches": (30, 100)}
PRUNERS = {
    "median": optuna.pruners.MedianPruner,
    "halving": optuna.pruners.SuccessiveHalvingPruner,
}
BATCH = 8


def sampler_of(method: str, seed: int) -> optuna.samplers.BaseSampler:
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    if method == "gp":
        return optuna.samplers.GPSampler(seed=seed)
    if method == "tpe-group":
        return optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
    return make_sampler(method, seed=seed)


def run(method: str, setting: str, task: str, seed: int) -> list[float]:
    """Return each trial's value, which is infinite if the trial was pruned."""
    trials = SETTINGS[setting][-1]
    pruner = PRUNERS.get(setting, optuna.pruners.NopPruner)()
    study = optuna.create_study(sampler=sampler_of(method, seed), pruner=pruner)
    if setting == "batches":
        for done in range(0, trials, BATCH):
            batch = [study.ask() for _ in range(min(BATCH, trials - done))]
            for trial, value in [(trial, hpo_tasks.objective(task)(trial)) for trial in batch]:
                study.tell(trial, value)
    else:
        make = hpo_tasks.with_learning_curve if setting in PRUNERS else hpo_tasks.objective
        study.optimize(make(task), n_trials=trials)
    complete = optuna.trial.TrialState.COMPLETE
    return [t.value if t.state == complete else math.inf for t in study.get_trials(deepcopy=False)]


def regrets(
    runs: list[tuple[str, str]], tasks: list[str], seeds: int, gp_seeds: int
) -> dict[tuple[str, str], np.ndarray]:
    """Return, for each method and setting, the regret by seed, task and trial."""
    best = {}
    for method, setting in runs:
        results = Results(f"hpo-{method}")
        count = gp_seeds if method == "gp" else seeds
        values = [[results.get(run, method, setting, t, s) for t in tasks] for s in range(count)]
        best[method, setting] = np.minimum.accumulate(values, axis=2)
    low = np.min([curves.min(axis=(0, 2)) for curves in best.values()], axis=0)[:, None]
    high = np.array([np.median(hpo_tasks.random_values(task)) for task in tasks])[:, None]
    return {key: (curves - low) / (high - low) for key, curves in best.items()}


def draw(curves: dict[tuple[str, str], np.ndarray], groups: dict[str, tuple]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
    for axis, (title, (setting, among)) in zip(axes, groups.items(), strict=False):
        for method in (method for method, other in curves if other == setting):
            mean = curves[method, setting][:, among].mean(axis=(0, 1))
            axis.semilogy(
                np.arange(5, len(mean) + 1),
                mean[4:],
                color=f"C{METHODS.index(method)}",
                linewidth=2.6 if method == "clpso-bfgs" else 1.2,
                label=method,
            )
        axis.set(title=title, xlabel="trials")
        axis.grid(visible=True, which="both", alpha=0.3)
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].yaxis.set_minor_formatter("{x:g}")
    axes[0].set_ylabel("mean regret (lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(IMAGES / "hpo.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=[*SETTINGS])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--gp-seeds", type=int, default=5, help="each takes 20 minutes")
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    parser.add_argument("--draw", action="store_true", help="write docs/images/hpo.png")
    args = parser.parse_args()

    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    methods = [m for m in args.methods if m != "gp" or importlib.util.find_spec("torch")]
    runs = [(m, s) for s in args.settings for m in methods if s == "plain" or m in METHODS[:2]]
    curves = regrets(runs, tasks, args.seeds, args.gp_seeds)

    groups = {
        "all tasks": ("plain", slice(None)),
        "model selection": ("plain", ["_super_" in task for task in tasks]),
        "MedianPruner": ("median", slice(None)),
        "SuccessiveHalvingPruner": ("halving", slice(None)),
        f"batches of {BATCH}": ("batches", slice(None)),
    }
    rows = []
    for group, (setting, among) in groups.items():
        for n in SETTINGS[setting] if setting in args.settings else ():
            means = {m: c[:, among, n - 1].mean() for (m, s), c in curves.items() if s == setting}
            cells = (f"{means[m]:.4f}" if m in means else "" for m in methods)
            ratio = means.get("clpso-bfgs", math.nan) / means.get("tpe", math.nan)
            rows.append([group, n, *cells, f"{ratio:.2f}"])
    print_table(["mean regret", "trials", *methods, "ours over TPE's"], rows)
    if args.draw:
        draw(curves, groups)


if __name__ == "__main__":
    main()
