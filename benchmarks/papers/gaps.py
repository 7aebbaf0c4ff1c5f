"""Where we fall short of a paper: does the search miss the optimum, or does that predict badly?

python -m benchmarks gaps [ser|plateau|spikes ...]
"""

from __future__ import annotations

import argparse
import math
from itertools import product
from unittest import mock

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, load, print_table
from benchmarks.papers.data import partition, to_unit_range
from optuna_swarm import APSSampler, CLPSOBFGSSampler
from optuna_swarm.algorithms.hybrid import paper
from optuna_swarm.samplers import search_trace
from optuna_swarm.svm import CVAccuracy, RadiusMarginBound

PARTITIONS = 10
PLATEAU_SEEDS = 300
FOLD_SEEDS = {"wine": 10, "vehicle": 3}
RUNS = 4  # of each sampler, for each assignment of rows to folds
EXPONENTS = range(-5, 21), range(-20, 4)  # Every other one makes Blondin and Saad's grid.
SAMPLERS = {
    "APS, paper": APSSampler.paper,
    "APS, default": lambda seed: APSSampler(seed=seed),
    "random": optuna.samplers.RandomSampler,
}


def ser(name: str, index: int) -> list[list[float]]:
    """Return SER, the bound and the test error in % of four choices of the L1-SVM's parameters."""
    X, X_test, y, y_test = partition(f"ida/{name}", index)
    objective = RadiusMarginBound.paper(to_unit_range(X), y, loss="hinge")
    study = optuna.create_study(sampler=CLPSOBFGSSampler.paper(index))
    study.optimize(objective, 150)
    chosen = objective.select(study)
    descended = [step.trial for step in search_trace(study) if step.search is not None]
    for ln_C, ln_variance in product(np.linspace(-10, 10, 21), repeat=2):
        study.enqueue_trial({"C": math.exp(ln_C), "gamma": 0.5 * math.exp(-ln_variance)})
    study.sampler = optuna.samplers.RandomSampler()
    study.optimize(objective, 21**2)
    trials = (
        chosen,
        min(descended, key=lambda trial: trial.value, default=chosen),
        study.best_trial,
        min(study.trials, key=lambda trial: trial.user_attrs["bound"]),
    )
    scores = (objective.fit(t.params).score(to_unit_range(X_test, X), y_test) for t in trials)
    return [
        [t.value, t.user_attrs["bound"], 100 - 100 * s] for t, s in zip(trials, scores, strict=True)
    ]


def escapes(has_rule: bool, seed: int) -> bool:
    """Tell whether a search on banana's tenth partition finds a bound well below the plateau's."""
    X, _, y, _ = partition("ida/banana", 9)
    study = optuna.create_study(sampler=CLPSOBFGSSampler.paper(seed))
    with mock.patch.object(paper, "_APART", paper._APART if has_rule else math.inf):
        study.optimize(
            RadiusMarginBound.paper(to_unit_range(X), y),
            150,
            callbacks=[lambda study, trial: trial.value < 0.9 and study.stop()],
        )
    return study.best_value < 0.9


def folds(name: str, seed: int) -> CVAccuracy:
    data = load(f"uci/{name}")
    return CVAccuracy.paper(to_unit_range(data["X"]), data["y"], seed=seed)


def lattice(name: str, seed: int) -> list[list[float]]:
    objective, (rows, columns) = folds(name, seed), EXPONENTS
    return [[objective.evaluate(C=2.0**c, gamma=2.0**g).value for g in columns] for c in rows]


def searched(name: str, seed: int, method: str, run: int) -> list[float]:
    """Return the best accuracy, and that of the same parameters on the other seeds' folds."""
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[method](RUNS * seed + run))
    study.optimize(folds(name, seed), 64)
    others = (folds(name, other) for other in range(FOLD_SEEDS[name]) if other != seed)
    return [study.best_value, np.mean([o.evaluate(**study.best_params).value for o in others])]


def on_grid(lattices: np.ndarray, seed: int, shift: tuple[int, int]) -> list[float]:
    """Return the same for a grid of 156 points. Points that tie for the best count equally."""
    grids = lattices[:, shift[0] :: 2, shift[1] :: 2]
    is_best = grids[seed] > grids[seed].max() - 1e-12
    return [grids[seed].max(), np.delete(grids, seed, axis=0)[:, is_best].mean()]


def show_ser() -> None:
    results, table = Results("svm_paper_gaps_ser"), []
    choices = (
        "`select`",
        "least SER of the descents",
        "least SER, grid too",
        "least bound, grid too",
    )
    for name in ("heart", "diabetis"):
        runs = np.array([results.get(ser, name, k) for k in range(PARTITIONS)])
        for choice, (values, bounds, errors) in zip(choices, runs.transpose(1, 2, 0), strict=True):
            figures = f"{values.mean():.3f}", f"{np.median(bounds):.2f}", f"{errors.mean():.1f}"
            table.append([name, choice, *figures])
    print_table(["set", "choice", "SER", "median bound", "test error %"], table)


def show_plateau() -> None:
    results, seeds = Results("svm_paper_gaps_plateau"), range(PLATEAU_SEEDS)
    stuck = [sum(not results.get(escapes, rule, seed) for seed in seeds) for rule in (False, True)]
    print_table(["searches", "stuck without the rule", "with it"], [[PLATEAU_SEEDS, *stuck]])


def show_spikes() -> None:
    results, columns = Results("svm_paper_gaps_spikes"), []
    for name, count in FOLD_SEEDS.items():
        seeds, shifts = range(count), list(product((0, 1), repeat=2))
        lattices = np.array([results.get(lattice, name, seed) for seed in seeds])
        runs = [
            [on_grid(lattices, seed, shifts[0]) for seed in seeds],
            [on_grid(lattices, *key) for key in product(seeds, shifts[1:])],
            *(
                [results.get(searched, name, s, method, r) for s, r in product(seeds, range(RUNS))]
                for method in SAMPLERS
            ),
        ]
        columns += [
            [f"{100 * x:.2f}" for x in part] for part in zip(*map(_means, runs), strict=True)
        ]
    methods = "the paper's grid", "that grid, shifted", *SAMPLERS
    header = ["", *(f"{name}: {on}" for name in FOLD_SEEDS for on in ("best", "other folds"))]
    print_table(header, zip(methods, *columns, strict=True))


def _means(runs: list[list[float]]) -> np.ndarray:
    return np.mean(runs, axis=0)


if __name__ == "__main__":
    parts = {"ser": show_ser, "plateau": show_plateau, "spikes": show_spikes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with threadpool_limits(1):
        for part in parser.parse_args().parts:
            parts[part]()
