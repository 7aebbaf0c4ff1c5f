"""Synthetic mixtures of 4 to 20 ingredients: regret after 50 trials, beside TPE's.

    python -m benchmarks mixtures [--seeds 10] [--design]

The sampler was designed on the problems of ``--design``, which have other sizes and coefficients.
TPE suggests a weight for each ingredient. The largest ``at_most`` are kept, and scaled to the total
within their ranges. It runs in two encodings, and each problem counts the better one.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.samplers import TPESampler
from scipy.optimize import brentq, minimize

from benchmarks.common import Results, geometric_mean, print_table
from optuna_swarm import CLPSOBFGSSampler, Mixture

TRIALS = 50
# A regret below this share of a random mixture's counts as that, so no exact hit decides a mean.
FLOOR = 1e-3

# The kind of objective, the number of ingredients, and at_most (0 for no limit).
REPORTED = [
    *[("interior", 4, 0), ("interior", 12, 0), ("sparse", 8, 0), ("sparse", 20, 0)],
    *[("scheffe", 6, 0), ("scheffe", 16, 0), ("peaks", 5, 0), ("bounded", 10, 0)],
    *[("logarithmic", 20, 0), ("sparse", 6, 2), ("sparse", 20, 4), ("scheffe", 10, 3)],
    *[("scheffe", 20, 5), ("peaks", 8, 3), ("bounded", 12, 5)],
]
DESIGN = [
    *[("interior", 7, 0), ("interior", 18, 0), ("sparse", 14, 0), ("scheffe", 9, 0)],
    *[("peaks", 6, 0), ("bounded", 15, 0), ("sparse", 9, 3), ("scheffe", 15, 4)],
]


class Problem(NamedTuple):
    loss: Callable[[np.ndarray], float]
    low: np.ndarray
    high: np.ndarray
    at_most: int

    def mix(self, weights: np.ndarray) -> np.ndarray:
        """Return the mixture that some positive weights stand for."""
        weights = weights + 1e-12
        weights[np.argsort(-weights)[self.at_most :]] = 0

        def amounts(log_scale: float) -> np.ndarray:
            return np.minimum(self.low + np.exp(log_scale) * weights, self.high)

        return amounts(brentq(lambda scale: amounts(scale).sum() - 1, -40, 40))


@functools.cache
def problem(kind: str, size: int, at_most: int) -> Problem:
    rng = np.random.default_rng([size, at_most, *kind.encode()])
    low, high = np.zeros(size), np.ones(size)
    if kind == "bounded":
        low, high = rng.uniform(0, 0.5 / size, size), rng.uniform(0.2, 0.4, size)

    def recipe(used: int) -> np.ndarray:
        weights = rng.gamma(2.0, size=size) * (rng.permutation(size) < used)
        return Problem(sum, low, high, size).mix(weights)

    # Properties blend linearly, and each is to match that of an ideal recipe.
    ideal = recipe(at_most or (3 if kind == "sparse" else size))
    properties = rng.standard_normal((2 * size, size)) * rng.lognormal(0, 0.5, size)
    # Scheffé's special cubic, with as many terms of three ingredients as there are ingredients.
    linear, pairs = rng.standard_normal(size), np.triu(rng.normal(-1, 4, (size, size)), 1)
    triples = np.array([rng.choice(size, 3, replace=False) for _ in range(size)])
    cubic = rng.normal(0, 15, size)
    peaks, heights = np.array([recipe(at_most or size) for _ in range(4)]), [1, 0.8, 0.7, 0.6]

    def loss(x: np.ndarray) -> float:
        if kind == "scheffe":
            return float(linear @ x + x @ pairs @ x + cubic @ x[triples].prod(axis=1))
        if kind == "peaks":
            return float(-np.max(heights * np.exp(-np.square(x - peaks).sum(axis=1) / 0.1)))
        if kind == "logarithmic":  # diminishing returns, as from sources of training data
            return float(-ideal @ np.log(x + 0.01))
        return float(np.linalg.norm(properties @ (x - ideal)) ** 2)

    return Problem(loss, low, high, at_most or size)


@functools.cache
def least_and_typical(*key: str | int) -> tuple[float, float]:
    """Return the optimum, by SLSQP from the best of many random mixtures, and their median."""
    task, rng = problem(*key), np.random.default_rng(0)
    size = len(task.low)
    draws = [task.mix(rng.exponential(size=size)) for _ in range(500)]
    typical = float(np.median([task.loss(x) for x in draws]))
    if key[0] in ("interior", "sparse", "bounded"):
        return 0.0, typical
    if key[0] == "peaks":
        return -1.0, typical
    values = []
    edges = [np.isin(range(size), pair) / 2 for pair in itertools.combinations(range(size), 2)]
    for start in [*sorted(draws, key=task.loss)[:20], *sorted(edges, key=task.loss)[:20]]:
        total = {"type": "eq", "fun": lambda x: x.sum() - 1}
        found = minimize(task.loss, start, bounds=[(0, 1)] * size, constraints=total, tol=1e-12)
        values.append(task.loss(task.mix(found.x.clip(0))))
    return min(values), typical


def best_value(method: str, seed: int, *key: str | int) -> float:
    task = problem(*key)
    ranges = zip(task.low, task.high, strict=True)
    space = {f"x{i:02}": FloatDistribution(*ends) for i, ends in enumerate(ranges)}
    if method == "ours":
        mixtures = [Mixture(list(space), at_most=task.at_most)]
        sampler = CLPSOBFGSSampler(seed=seed, search_space=space, mixtures=mixtures)
    else:
        space = dict.fromkeys(space, FloatDistribution(1e-9, 1))
        sampler = TPESampler(seed=seed, multivariate=True)
    study = optuna.create_study(sampler=sampler)
    for _ in range(TRIALS):
        trial = study.ask(space)
        x = np.array([trial.params[name] for name in space])
        if method != "ours":
            x = task.mix(-np.log(x) if method == "tpe-log" else x)
        assert abs(x.sum() - 1) < 1e-9
        assert np.count_nonzero(x > task.low) <= task.at_most
        study.tell(trial, task.loss(x))
    return study.best_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--design", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    results, methods = Results("mixtures"), ("ours", "tpe", "tpe-log")
    rows, ratios = [], {"without at_most": [], "with at_most": []}
    for key in DESIGN if arguments.design else REPORTED:
        seeds = range(arguments.seeds)
        values = np.array([[results.get(best_value, m, s, *key) for s in seeds] for m in methods])
        least, typical = least_and_typical(*key)
        least = min(least, values.min())
        regrets = np.maximum(np.median(values - least, axis=1) / (typical - least), FLOOR)
        ratio = regrets[0] / regrets[1:].min()
        ratios["with at_most" if key[2] else "without at_most"].append(ratio)
        rows.append([*key[:2], key[2] or "", *(f"{r:.3f}" for r in regrets), f"{ratio:.2f}"])
    header = ["objective", "ingredients", "at_most", "ours", "TPE, u", "TPE, -log u", "ratio"]
    print_table(header, rows)
    for name, each in ratios.items():
        print(f"{name}: geometric mean {geometric_mean(each):.2f}, median {np.median(each):.2f}")


if __name__ == "__main__":
    main()
