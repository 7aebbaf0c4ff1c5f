"""Hyperparameter tuning on 24 precomputed tasks: alone, under two pruners, and in batches.

Regret is 0 at the best value that any run saw, and 1 at the median of a random trial. Defaults
are chosen with ``--tuning``, which takes other instances of the tasks.
"""

from __future__ import annotations

import argparse
import itertools
import math

import numpy as np
import optuna

from benchmarks.common import IMAGES, Results, mean_cell, print_table
from benchmarks.samplers import hpo_tasks, peers
from benchmarks.samplers.peers import OURS

METHODS = [OURS, "gp", "tpe", "tpe-group", "ngopt", "oneplusone", "random"]
DRAWN = (OURS, "gp", "tpe", "oneplusone", "random")
IN_EVERY_SETTING = (OURS, "tpe")
# The slowest peers have fewer runs on each task. One seed of the GP takes eight minutes, and
# NGOpt gives the same trials for every seed.
MOST_SEEDS = {"gp": 1, "tpe-group": 2, "oneplusone": 2, "ngopt": 1}
SETTINGS = {"plain": (30, 100), "median": (30, 80), "halving": (30, 80), "batches": (30, 100)}
PRUNERS = {
    "median": optuna.pruners.MedianPruner,
    "halving": optuna.pruners.SuccessiveHalvingPruner,
}
BATCH = 8


def run(method: str, setting: str, task: str, seed: int) -> list[float]:
    """Return each trial's value, which is infinite if the trial was pruned."""
    trials = SETTINGS[setting][-1]
    pruner = PRUNERS.get(setting, optuna.pruners.NopPruner)()
    sampler = peers.sampler_of(method, seed, hpo_tasks.space(task), trials)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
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
    runs: list[tuple[str, str]], tasks: list[str], seeds: int
) -> dict[tuple[str, str], np.ndarray]:
    """Return, for each method and setting, the regret by seed, task and trial."""
    best = {}
    for method, setting in runs:
        results = Results(f"hpo-{method}")
        # The tasks take the seeds in turn, so that a peer with few runs still meets every seed.
        values = [
            [results.get(run, method, setting, t, (i + turn) % seeds) for i, t in enumerate(tasks)]
            for turn in range(min(seeds, MOST_SEEDS.get(method, seeds)))
        ]
        best[method, setting] = np.minimum.accumulate(values, axis=2)
    low = np.min([curves.min(axis=(0, 2)) for curves in best.values()], axis=0)[:, None]
    high = np.array([np.median(hpo_tasks.random_values(task)) for task in tasks])[:, None]
    return {key: (curves - low) / (high - low) for key, curves in best.items()}


def print_differences(curves: dict[tuple[str, str], np.ndarray], groups: dict[str, tuple]) -> None:
    """Print by how much each peer's regret exceeds ours, with the standard error over the tasks."""
    rows = []
    for group, (setting, among) in groups.items():
        others = [method for method, other in curves if other == setting and method != OURS]
        for method, n in itertools.product(others, SETTINGS[setting]):
            ours, theirs = (curves[m, setting][:, among, n - 1].mean(0) for m in (OURS, method))
            ahead = f"{(ours < theirs).sum()} of {len(ours)}"
            rows.append([group, method, n, mean_cell(theirs - ours, "+"), ahead])
    print_table(["tasks", "peer", "trials", "its regret less ours", "tasks where we lead"], rows)


def draw(curves: dict[tuple[str, str], np.ndarray], groups: dict[str, tuple]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(11, 4), sharey=True, layout="constrained")
    for axis, (title, (setting, among)) in zip(axes, groups.items(), strict=False):
        for method in (m for m in DRAWN if (m, setting) in curves):
            by_task = curves[method, setting][:, among].mean(axis=0)
            trials = np.arange(1, by_task.shape[1] + 1)
            axis.plot(trials, by_task.mean(axis=0), **peers.line_style(method))
        axis.set(title=f"{title} ({len(by_task)})", xlabel="trials", xlim=(0, trials[-1]))
        axis.grid(visible=True, alpha=0.3)
    axes[0].set(ylabel="regret: 0 is the best known, 1 a random trial", ylim=(0, 0.6))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(IMAGES / "hpo.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=[*SETTINGS])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    parser.add_argument("--draw", action="store_true", help="write docs/images/hpo.png")
    args = parser.parse_args()

    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    methods = peers.installed(args.methods)
    runs = [(m, s) for s in args.settings for m in methods if s == "plain" or m in IN_EVERY_SETTING]
    curves = regrets(runs, tasks, args.seeds)

    is_conditional = np.array([hpo_tasks.is_conditional(task) for task in tasks])
    groups = {
        "all tasks": ("plain", slice(None)),
        "fixed parameters": ("plain", ~is_conditional),
        "conditional parameters": ("plain", is_conditional),
        "model selection": ("plain", ["_super_" in task for task in tasks]),
        "MedianPruner": ("median", slice(None)),
        "SuccessiveHalvingPruner": ("halving", slice(None)),
        f"batches of {BATCH}": ("batches", slice(None)),
    }
    rows = []
    for group, (setting, among) in groups.items():
        for n in SETTINGS[setting] if setting in args.settings else ():
            means = {m: c[:, among, n - 1].mean() for (m, s), c in curves.items() if s == setting}
            rows.append([group, n, *(f"{means[m]:.3f}" if m in means else "" for m in methods)])
    print_table(["mean regret", "trials", *methods], rows)
    if OURS in methods:
        print_differences(curves, groups)
    if args.draw:
        draw(curves, groups)


if __name__ == "__main__":
    main()
