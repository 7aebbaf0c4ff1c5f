"""Regret for the simulated seconds spent, on learning curves, beside TPE with and without pruners.

A spend is counted in median trainings. Regret is 0 at the best loss known and 1 at a random
trial's median, or until a trial that is better has finished. Defaults are chosen with
``--tuning``, which takes other tasks.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import optuna

import optuna_swarm
from benchmarks.advice import curve_tasks
from benchmarks.common import IMAGES, Results, mean_cell, print_table
from benchmarks.samplers import hpo_tasks

SPENDS = (10, 20, 40)
MOST_TRIALS = 400  # a run that gets this far forfeits the rest of its seconds
PEERS = ("tpe", "tpe+median", "tpe+hyperband")
OURS = "cost-aware+swarm"
METHODS = (OURS, "clpso-bfgs+median", *PEERS)
OTHERS = ("clpso-bfgs+swarm", "cost-aware+median", "tpe+swarm", "tpe-last-fit")
LABELS = {
    OURS: "cost_aware, SwarmPruner",
    "clpso-bfgs+median": "default sampler, MedianPruner",
    "tpe": "TPE, no pruner",
    "tpe+median": "TPE, MedianPruner",
    "tpe+hyperband": "TPE, HyperbandPruner",
}


def make_study(method: str, seed: int) -> optuna.Study:
    """Return a study for a method named ``sampler`` or ``sampler+pruner``."""
    sampler, _, pruner = method.partition("+")
    samplers = {
        "tpe": lambda: optuna.samplers.TPESampler(seed=seed),
        "tpe-last-fit": lambda: optuna.samplers.TPESampler(seed=seed),
        "clpso-bfgs": lambda: optuna_swarm.CLPSOBFGSSampler(seed=seed),
        "cost-aware": lambda: optuna_swarm.CLPSOBFGSSampler(seed=seed, cost_aware=True),
    }
    pruners = {
        "": optuna.pruners.NopPruner,
        "median": optuna.pruners.MedianPruner,
        "hyperband": optuna.pruners.HyperbandPruner,
        "swarm": optuna_swarm.SwarmPruner,
    }
    name = f"study-{seed}"  # Hyperband draws its brackets from the name
    return optuna.create_study(
        sampler=samplers[sampler](), pruner=pruners[pruner](), study_name=name
    )


def run(method: str, task: str, seed: int) -> dict:
    """Return the seconds and loss at which each complete trial ended, and what the run took."""
    study = make_study(method, hpo_tasks.seed(task, seed))
    budget = SPENDS[-1] * curve_tasks.scale(task)[2]
    spent, finished = 0.0, []
    last_only = method == "tpe-last-fit" and curve_tasks.family(task) in curve_tasks.FRESH_FITS

    def objective(trial: optuna.Trial) -> float:
        nonlocal spent
        losses, seconds = curve_tasks.curve(task, trial)
        totals, start = seconds[-1:] if last_only else seconds.cumsum(), spent
        for step, (loss, total) in enumerate(zip(losses[-len(totals) :], totals, strict=True), 1):
            spent = start + total
            if spent >= budget:
                study.stop()
            optuna_swarm.report_cost(trial, total)
            trial.report(loss, step)
            if step < len(totals) and trial.should_prune():
                raise optuna.TrialPruned
        finished.append((spent, losses[-1]))
        return losses[-1]

    began = time.process_time()
    study.optimize(objective, n_trials=MOST_TRIALS)
    trials = len(study.get_trials(deepcopy=False))
    return {"finished": finished, "trials": trials, "cpu": time.process_time() - began}


def best_by(times: np.ndarray, finished: list[list[float]], start: float) -> np.ndarray:
    """Return the best loss that had finished by each time, which is at most ``start``."""
    ends, losses = np.array([(0.0, start), *finished]).T
    return np.minimum.accumulate(losses)[np.searchsorted(ends, times, "right") - 1]


def regret(task: str, finished: list[list[float]], spends: np.ndarray) -> np.ndarray:
    best, median, cost = curve_tasks.scale(task)
    return (best_by(spends * cost, finished, median) - best) / (median - best)


def regrets(method: str, tasks: list[str], seeds: int, spends: np.ndarray) -> np.ndarray:
    """Return the regret by seed, task and spend."""
    results = Results(f"budget-{method}")
    runs = [[results.get(run, method, task, seed) for task in tasks] for seed in range(seeds)]
    return np.array(
        [
            [regret(t, r["finished"], spends) for t, r in zip(tasks, row, strict=True)]
            for row in runs
        ]
    )


def draw(methods: list[str], tasks: list[str], seeds: int) -> None:
    import matplotlib.pyplot as plt

    spends = np.linspace(2, SPENDS[-1], 77)
    boosted = [task for task in tasks if "xgboost" in task]
    seconds = np.median([curve_tasks.scale(task)[2] for task in boosted])
    figure, axes = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
    for method in methods:
        look = {"label": LABELS.get(method, method), "linewidth": 2.6 if method == OURS else 1.3}
        axes[0].plot(spends, regrets(method, tasks, seeds, spends).mean(axis=(0, 1)), **look)
        own = [regrets(method, [t], seeds, spends) for t in boosted]
        axes[1].plot(spends * seconds, np.mean(own, axis=(0, 1, 2)), **look)
    axes[0].set(title="all tasks", xlabel="time, in median trainings", ylim=(0, None))
    axes[0].set_ylabel("mean regret (lower is better)")
    axes[1].set(title="XGBoost", xlabel=f"seconds, where a median training takes {seconds:.0f}")
    for axis in axes:
        axis.grid(visible=True, alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "time-budget.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS + OTHERS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tuning", action="store_true", help="use the other tasks")
    parser.add_argument("--draw", action="store_true", help="write docs/images/time-budget.png")
    args = parser.parse_args()

    tasks = curve_tasks.for_tuning() if args.tuning else curve_tasks.reported()
    found = {m: regrets(m, tasks, args.seeds, np.array(SPENDS)) for m in args.methods}
    families = np.array([curve_tasks.family(task) for task in tasks])
    groups = {"all": slice(None)} | {name: families == name for name in dict.fromkeys(families)}
    rows = []
    for group, among in groups.items():
        for i, spend in enumerate(SPENDS):
            means = {method: found[method][:, among, i].mean() for method in found}
            peer = min(
                (method for method in found if method in PEERS),
                key=means.get,
                default=args.methods[0],
            )
            lead = (found[peer] - found[args.methods[0]])[:, among, i].mean(axis=0)
            cells = (f"{mean:.3f}" for mean in means.values())
            rows.append([group, spend, *cells, mean_cell(lead, "+")])
    print_table(["mean regret", "spend", *found, "the best TPE less the first"], rows)
    if args.draw:
        draw(args.methods, tasks, args.seeds)


if __name__ == "__main__":
    main()
