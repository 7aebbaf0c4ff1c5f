"""How `recommend` fares under noise: what it calls it, how honest its error is, and its regret.

The tuning tasks get normal noise. ``--real`` cross-validates LightGBM with new folds in each trial
instead, and takes a setting's mean over 20 more such runs for its truth. Each study runs one trial
at a time or in batches, and is asked after 30, 40 and 80 trials.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import warnings

import numpy as np
import optuna
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks.advice import studies
from benchmarks.common import mean_cell, print_table
from benchmarks.samplers import hpo_tasks, peers, real_models
from optuna_swarm import recommend

NOISES, CUTS, BATCHES = (0.0, 0.01, 0.05, 0.15), (30, 40, 80), (1, 5)
REAL_ROWS, REPEATS = 300, 20


def cross_validated(name: str, rng: np.random.Generator, trial: optuna.Trial) -> float:
    X, _, y, _ = real_models.split(name)
    folds = StratifiedKFold(3, shuffle=True, random_state=rng.integers(2**31))
    model, rows = real_models.lightgbm(trial), slice(REAL_ROWS)
    return -cross_val_score(model, X[rows], y[rows], cv=folds, scoring="neg_log_loss").mean()


def answers(stored: dict, measure) -> list[dict]:
    """Ask a search at each cut. ``measure`` gives a setting's true value and its noise."""
    rows = []
    for cut in CUTS:
        study = studies.restore(stored, cut)
        found = recommend(study)
        truth, noise = measure(found.params)
        rows.append(
            {"trials": cut, "called": found.noise, "value": found.value, "error": found.error}
            | {"recommended": truth, "best": measure(study.best_params)[0], "deviation": noise}
        )
    return rows


def run(method: str, task: str, seed: int, noise: float, batch: int) -> list[dict]:
    stored = studies.tuning(method, task, seed, noise, CUTS[-1], batch)
    low, high = studies.scale(task)
    rows = answers(stored, lambda params: (studies.truth(task, params), noise * (high - low)))
    return [row | {"low": low, "high": high} for row in rows]


def run_real(method: str, task: str, seed: int, noise: str, batch: int) -> list[dict]:
    warnings.simplefilter("ignore")
    objective = functools.partial(cross_validated, task, np.random.default_rng(seed))
    stored = studies.search(method, objective, hpo_tasks.seed(task, seed), CUTS[-1], batch)

    @functools.cache
    def measure(setting: tuple) -> tuple[float, float]:
        folds, trial = np.random.default_rng(1000), optuna.trial.FixedTrial(dict(setting))
        runs = [cross_validated(task, folds, trial) for _ in range(REPEATS)]
        return np.mean(runs), np.std(runs, ddof=1)

    typical = np.median([value for _, value in stored["trials"][: real_models.RANDOM_TRIALS]])
    rows = answers(stored, lambda params: measure(tuple(params.items())))
    return [row | {"high": typical} for row in rows]


def print_errors(table: pd.DataFrame, by: list[str]) -> None:
    rows = []
    for key, part in table.groupby(by):
        called = (f"{(part.called == kind).mean():.0%}" for kind in ("exact", "noisy", "unknown"))
        within = ((part.recommended - part.value).abs() <= 2 * part.error).mean()
        noisy = part[part.deviation > 0]
        width = f"{(noisy.error / noisy.deviation).median():.2f}" if len(noisy) else "-"
        rows.append([*key, len(part), *called, f"{within:.0%}", width])
    header = ["answers", "exact", "noisy", "unknown", "truth within two errors", "error over noise"]
    print_table([*by, *header], rows)


def print_regrets(table: pd.DataFrame) -> None:
    regrets = table[["best", "recommended"]].sub(table.low, axis=0)
    regrets = regrets.div(table.high - table.low, axis=0)
    by_task = regrets.groupby([table.method, table.trials, table.task]).mean()
    rows = []
    for (method, trials), own in by_task.groupby(level=[0, 1]):
        ours = by_task.recommended[studies.OURS, trials].to_numpy()
        differences = (mean_cell(own[column].to_numpy() - ours, "+") for column in own)
        rows.append([method, trials, *(f"{mean:.3f}" for mean in own.mean()), *differences])
    choices = ["best trial", "recommended"]
    print_table(["true regret", "trials", *choices, *(f"{c} less ours" for c in choices)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--noise", type=float, nargs="+", default=NOISES, help="of the regret scale"
    )
    parser.add_argument("--tuning", action="store_true", help="use the other instances")
    parser.add_argument("--real", action="store_true", help="cross-validate a real model")
    parser.add_argument(
        "--peers", action="store_true", help="add Optuna's GP and Nevergrad, and run no batches"
    )
    args = parser.parse_args()
    if args.peers and args.real:
        parser.error("--peers runs on the tuning tasks only, so it does not go with --real")
    methods = (
        peers.installed([*studies.METHODS, "gp", "oneplusone"]) if args.peers else studies.METHODS
    )
    batches = BATCHES[:1] if args.peers else BATCHES
    tasks = hpo_tasks.for_tuning() if args.tuning else hpo_tasks.reported()
    tasks, noises = (real_models.SETS, ["folds"]) if args.real else (tasks, args.noise)
    names, rows = ("method", "task", "seed", "noise", "batch"), []
    for job in itertools.product(methods, tasks, range(args.seeds), noises, batches):
        found = studies.results("noise").get(run_real if args.real else run, *job)
        rows += [dict(zip(names, job, strict=True)) | row for row in found]
    table = pd.DataFrame(rows)
    if args.real:
        table["low"] = (
            table[["best", "recommended"]].min(axis=1).groupby(table.task).transform("min")
        )
        by_tpe = table[table.method == studies.TPE]
        table["high"] = table.task.map(by_tpe.groupby("task").high.median())
    print_errors(table, ["method", "noise"])
    print_errors(table[table.deviation > 0], ["method", "trials", "batch"])
    print_regrets(table[table.noise == max(noises)])


if __name__ == "__main__":
    main()
