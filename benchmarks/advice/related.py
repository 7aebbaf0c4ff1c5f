"""Starting from related studies or from a guess, good and misleading, beside a cold start.

A task's related studies are four searches of 50 trials by TPE, on other instances of its family.
Misleading ones sought the worst setting. A guess is the first such study's best setting.
"""

from __future__ import annotations

import argparse

import numpy as np
import optuna

from benchmarks.advice import studies
from benchmarks.common import Results, mean_cell, print_table
from benchmarks.samplers import hpo_tasks
from optuna_swarm import CLPSOBFGSSampler

TRIALS, RELATED = (5, 10, 30, 50), 4
SETS = 4  # of related studies, which the seeds take in turn
STARTS = ("cold", "related", "misleading", "guess", "wrong guess")
_SEARCHES = Results("related-searches")


def search(suite: str, index: int, sign: int) -> dict:
    others = hpo_tasks.other_instances(suite, hpo_tasks.reported())
    objective = hpo_tasks.objective(np.random.default_rng(index).choice(others))
    return studies.search("tpe", lambda trial: sign * objective(trial), index, TRIALS[-1])


def run(start: str, task: str, seed: int) -> list[float]:
    suite, sign = task.split("/")[0], -1 if start in ("misleading", "wrong guess") else 1
    related = [
        studies.restore(_SEARCHES.get(search, suite, RELATED * (seed % SETS) + i, sign))
        for i in range(RELATED * (start != "cold"))
    ]
    told = {"guess": related[0].best_params} if "guess" in start else {"related": related}
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=hpo_tasks.seed(task, seed), **told))
    study.optimize(hpo_tasks.objective(task), n_trials=TRIALS[-1])
    return [min(trial.value for trial in study.trials[:n]) for n in TRIALS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--many", type=int, metavar="N", help="N further instances of each family")
    args, results = parser.parse_args(), Results("related")
    seeds, families = range(args.seeds), hpo_tasks.module()._SURROGATES
    tasks = [task for task in hpo_tasks.reported() if task.split("/")[0] in families]
    starts = ("cold", "misleading") if args.many else STARTS
    if args.many:
        used = [*hpo_tasks.reported(), *hpo_tasks.for_tuning()]
        tasks = [t for f in families for t in hpo_tasks.other_instances(f, used)[: args.many]]
    best = np.array(
        [[[results.get(run, start, t, s) for t in tasks] for s in seeds] for start in starts]
    )
    low = best.min(axis=(0, 1, 3))[:, None]
    high = np.array([np.median(hpo_tasks.random_values(task)) for task in tasks])[:, None]
    can_gain = (high > low)[:, 0]  # on some instances, most random trials are perfect
    by_task = ((best - low)[:, :, can_gain] / (high - low)[can_gain]).mean(axis=1)
    rows = [["cold", *(f"{mean:.3f}" for mean in by_task[0].mean(axis=0))]]
    for start, own in zip(starts[1:], by_task[1:], strict=True):
        columns = zip(own.T, by_task[0].T, strict=True)
        rows.append([start, *(f"{r.mean():.3f} ({mean_cell(r - c, '+')})" for r, c in columns)])
    print_table(["mean regret (less a cold start's)", *(f"{n} trials" for n in TRIALS)], rows)


if __name__ == "__main__":
    main()
