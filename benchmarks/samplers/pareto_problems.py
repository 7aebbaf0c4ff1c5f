"""Problems of several objectives, all minimised. Defaults are chosen on other ones than reported.

A problem's name is its family, then what varies: ``bbob/FIRST-SECOND-SIZE-INSTANCE``,
``zdt1/SHIFT``, ``dtlz2/OBJECTIVES-SHIFT``, ``design/NAME`` or ``tuning/SCENARIO/INSTANCE``.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import ioh
import numpy as np
import optuna
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from benchmarks.samplers import hpo_tasks

Objective = Callable[[optuna.Trial], tuple[Sequence[float], Sequence[float]]]
"""Returns the objectives and the constraints."""

PAIRS = ("1-2-10", "1-8-5", "6-14-10", "8-13-5", "2-21-5", "15-17-5")  # as bbob-biobj pairs them
MOVED = ("zdt1/", "zdt2/", "zdt3/", "dtlz2/3-", "dtlz7/3-")
DESIGNS = ("truss2d", "welded_beam", "carside", "osy")
TUNING_DESIGNS = ("bnh", "tnk", "srn", "ctp1")


def names(*, tuning: bool) -> dict[str, list[str]]:
    instance = 1 if tuning else 6
    tasks = hpo_tasks.for_tuning() if tuning else hpo_tasks.reported()
    timed = [task for task in tasks if task.split("/")[0] not in hpo_tasks.module()._TABLES]
    return {
        "BBOB pairs": [f"bbob/{pair}-{instance}" for pair in PAIRS],
        "ZDT and DTLZ": [f"{family}{instance}" for family in MOVED],
        "5 objectives": [f"dtlz2/5-{instance}"],
        "engineering": [f"design/{name}" for name in (TUNING_DESIGNS if tuning else DESIGNS)],
        "tuning": [f"tuning/{task}" for task in timed[::2]],
    }


class Pair(Problem):
    """Two BBOB functions, each with an optimum of its own."""

    def __init__(self, first: int, second: int, size: int, instance: int) -> None:
        super().__init__(n_var=size, n_obj=2, xl=-5.0, xu=5.0)
        self.parts = [ioh.get_problem(f, instance + i, size) for i, f in enumerate([first, second])]

    def _evaluate(self, x, out):
        out["F"] = np.column_stack([part(x.tolist()) for part in self.parts])


class Moved(Problem):
    """A ZDT or DTLZ problem with five distance parameters, each best at a random place.

    Those that were best at a wall now count by their distance from that place, which has a kink.
    """

    def __init__(self, family: str, objectives: int, shift: int) -> None:
        size = {"n_var": objectives + 4} | ({"n_obj": objectives} if "dtlz" in family else {})
        super().__init__(n_var=objectives + 4, n_obj=objectives, xl=0.0, xu=1.0)
        self.inner, rng = get_problem(family, **size), np.random.default_rng(shift)
        self.best = 0.5 + rng.choice([-1, 1], 5) * rng.uniform(0.1, 0.35, 5)
        self.was = 0.5 if family == "dtlz2" else 0.0

    def _evaluate(self, x, out):
        distance = np.abs(x[:, -5:] - self.best) / np.maximum(self.best, 1 - self.best)
        moved = np.column_stack([x[:, :-5], self.was + (1 - self.was) * distance])
        out["F"] = self.inner.evaluate(moved)


@functools.cache
def continuous(name: str) -> Problem:
    family, rest = name.split("/")
    if family == "design":
        return get_problem(rest)
    numbers = [int(number) for number in rest.split("-")]
    return Pair(*numbers) if family == "bbob" else Moved(family, *[2, *numbers][-2:])


def objective(name: str) -> tuple[Objective, int]:
    """Return a problem and its number of objectives."""
    if name.startswith("tuning/"):
        return functools.partial(_error_and_time, *name.split("/")[1:]), 2
    problem = continuous(name)

    def evaluate(trial: optuna.Trial) -> tuple[list[float], list[float]]:
        box = enumerate(zip(problem.xl, problem.xu, strict=True))
        x = np.array([[trial.suggest_float(f"x{i}", low, high) for i, (low, high) in box]])
        with np.errstate(all="ignore"):
            f, g = problem.evaluate(x, return_values_of=["F", "G"])
        return f[0].tolist(), np.nan_to_num(g[0], nan=math.inf).tolist()

    return evaluate, problem.n_obj


def _error_and_time(scenario: str, instance: str, trial: optuna.Trial) -> tuple[list[float], list]:
    y = hpo_tasks.module().predict(trial, scenario, instance)
    error = 1 - y["val_accuracy"] / 100 if "val_accuracy" in y else y.get("mmce") or 1 - y["acc"]
    return [error, math.log10(max(y.get("timetrain", y.get("time")), 1e-3))], []


def long_run(name: str) -> list[list[float]]:
    """Return the front that 40,000 evaluations of pymoo's NSGA-II find, if the space is a box."""
    if name.startswith("tuning/"):
        return []
    with np.errstate(all="ignore"):
        return minimize(continuous(name), NSGA2(pop_size=400), ("n_gen", 100), seed=0).F.tolist()
