"""Spaces of many floats or many choices, beside CMA-ES, two hill climbers and Nevergrad.

A gain is how far the mean best value is below the median of a random trial. The peer of a problem
is the method, with the step length, that gains most on it.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import warnings
from collections.abc import Callable

import numpy as np
import optuna

from benchmarks.common import Results, print_table
from benchmarks.samplers import hpo_tasks
from benchmarks.samplers.space_problems import FOR_TUNING, REPORTED, Problem, problem
from optuna_swarm import CLPSOBFGSSampler

OURS = "clpso-bfgs"
Function = Callable[[np.ndarray], float]


class _BudgetSpent(Exception):
    pass


def decode(task: Problem, u: np.ndarray) -> np.ndarray:
    """Return the setting at a point of the unit cube."""
    space = np.array(task.space)
    x = np.where(space > 0, np.minimum(np.floor(u * space), space - 1), u)
    return x.astype(int) if space.all() else x


def ours(task: Problem, f: Function, seed: int) -> None:
    def objective(trial: optuna.Trial) -> float:
        u = [
            (trial.suggest_categorical(f"x{i:03}", range(k)) + 0.5) / k
            if k
            else trial.suggest_float(f"x{i:03}", 0, 1)
            for i, k in enumerate(task.space)
        ]
        return f(np.array(u))

    optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed)).optimize(objective)


def cma_es(task: Problem, f: Function, seed: int, step: float) -> None:
    import cmaes

    size = len(task.space)
    search = cmaes.CMA(np.full(size, 0.5), step, seed=seed)
    while True:
        points = [search.ask() for _ in range(search.population_size)]
        search.tell([(u, f(u.clip(0, 1))) for u in points])


def one_plus_one(task: Problem, f: Function, seed: int, step: float) -> None:
    """Floats take a normal step under the one-fifth rule, and each choice changes once in D."""
    rng, is_float = np.random.default_rng(seed), np.array(task.space) == 0
    u = np.where(is_float, 0.5, rng.random(len(is_float)))
    value = f(u)
    while True:
        moved = np.where(is_float, u + step * rng.standard_normal(len(u)), u).clip(0, 1)
        moved = np.where(~is_float & (rng.random(len(u)) < 1 / len(u)), rng.random(len(u)), moved)
        if (decode(task, moved) == decode(task, u)).all():
            continue
        found = f(moved)
        step = max(step * (1.5 if found < value else 1.5**-0.25), 1e-9)
        if found <= value:
            u, value = moved, found


def one_flip(task: Problem, f: Function, seed: int) -> None:
    """Change each parameter in turn, and begin again at random once no change gains."""
    rng = np.random.default_rng(seed)
    changes = [(i, shift) for i, k in enumerate(task.space) for shift in range(1, k or 5)]
    while True:
        u = rng.random(len(task.space))
        value, order, misses = f(u), rng.permutation(changes), 0
        while misses < len(changes):
            (i, shift), order, moved = order[0], np.roll(order, -1, axis=0), u.copy()
            moved[i] = (u[i] + shift / task.space[i]) % 1 if task.space[i] else rng.random()
            misses += 1
            if (found := f(moved)) < value:
                u, value, misses = moved, found, 0


def nevergrad(task: Problem, f: Function, seed: int) -> None:
    import nevergrad as ng

    space, size = np.array(task.space), len(task.space)
    parts = {}
    if floats := int((space == 0).sum()):
        parts["floats"] = ng.p.Array(init=np.full(floats, 0.5), lower=0, upper=1)
    if floats < size:  # every problem has the same number of choices in each parameter
        count, levels = size - floats, max(task.space)
        parts["choices"] = ng.p.TransitionChoice(levels, repetitions=count, ordered=False)
    setting = ng.p.Dict(**parts)
    setting.random_state = np.random.RandomState(seed)
    search = ng.optimizers.NGOpt(setting, budget=task.budget)
    while True:
        asked, u = search.ask(), np.empty(size)
        u[space == 0] = asked.value.get("floats", ())
        u[space > 0] = (np.array(asked.value.get("choices", ())) + 0.5) / space[space > 0]
        search.tell(asked, f(u))


METHODS = {
    OURS: ours,
    **{f"CMA-ES {s}": functools.partial(cma_es, step=s) for s in (0.05, 0.15, 0.3)},
    **{f"(1+1) {s}": functools.partial(one_plus_one, step=s) for s in (0.05, 0.2)},
    "one flip": one_flip,
    "Nevergrad": nevergrad,
}


def run(method: str, name: str, seed: int) -> float:
    task, values = problem(name), []

    def f(u: np.ndarray) -> float:
        if len(values) == task.budget:
            raise _BudgetSpent
        values.append(float(task.function(decode(task, u))))
        return values[-1]

    with contextlib.suppress(_BudgetSpent), warnings.catch_warnings(action="ignore"):
        METHODS[method](task, f, hpo_tasks.seed(name, seed))
    return min(values)


@functools.cache
def random_median(name: str) -> float:
    task = problem(name)
    points = np.random.default_rng(0).random((500, len(task.space)))
    return float(np.median([task.function(decode(task, u)) for u in points]))


def mean_best(method: str, name: str, seeds: int) -> float:
    results = Results("spaces-ours" if method == OURS else "spaces-peers")
    return float(np.mean([results.get(run, method, name, seed) for seed in range(seeds)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tuning", action="store_true", help="use the other problems")
    args = parser.parse_args()

    rows, ratios = [], []
    for name in FOR_TUNING if args.tuning else REPORTED:
        means = {method: mean_best(method, name, args.seeds) for method in METHODS}
        mine, median = means.pop(OURS), random_median(name)
        peer = min(means, key=means.get)
        ratios.append((median - mine) / (median - means[peer]))
        cells = f"{median:.3f}", f"{mine:.3f}", f"{peer}: {means[peer]:.3f}", f"{ratios[-1]:.2f}"
        rows.append([name, problem(name).budget, *cells])
    rows.append(["mean", "", "", "", "", f"{np.mean(ratios):.2f}"])
    header = "problem", "trials", "a random trial", OURS, "the best peer", "our gain over its"
    print_table(header, rows)


if __name__ == "__main__":
    main()
