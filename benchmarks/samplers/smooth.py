"""Smooth test functions: gradients, many parameters, several optima and CLPSO's own result."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import numpy as np
import optuna
from scipy.optimize import rosen, rosen_der
from scipy.stats import ortho_group

from benchmarks.common import Results, print_table
from optuna_swarm import CLPSOBFGSSampler, CLPSOSampler, local_optima, report_gradient

Function = Callable[[np.ndarray], tuple[float, np.ndarray | None]]
SEEDS = range(10)
HIMMELBLAU_MINIMA = [(3, 2), (-2.805118, 3.131312), (-3.77931, -3.283186), (3.584428, -1.848126)]


def _optimize(
    f: Function,
    dimension: int,
    limit: float,
    n_trials: int,
    sampler: optuna.samplers.BaseSampler,
) -> optuna.Study:
    names = [f"x{i}" for i in range(dimension)]

    def objective(trial: optuna.Trial) -> float:
        value, gradient = f(np.array([trial.suggest_float(n, -limit, limit) for n in names]))
        if gradient is not None:
            report_gradient(trial, dict(zip(names, gradient, strict=True)))
        return value

    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=n_trials)
    return study


def _values(study: optuna.Study) -> np.ndarray:
    return np.array([trial.value for trial in study.get_trials(deepcopy=False)])


def _trials_until(reached: np.ndarray) -> float:
    return int(reached.argmax()) + 1 if reached.any() else np.inf


def rosenbrock(seed: int) -> float:
    """10-D Rosenbrock with gradients: trials to reach 1e-8"""
    study = _optimize(lambda x: (rosen(x), rosen_der(x)), 10, 5, 600, CLPSOBFGSSampler(seed=seed))
    return _trials_until(_values(study) <= 1e-8)


def quadratic(seed: int) -> float:
    """Rotated 100-D quadratic of condition 1e3, with gradients: trials to fall by 1e6"""
    rotation = ortho_group.rvs(100, random_state=seed)
    hessian = rotation * np.logspace(0, 3, 100) @ rotation.T
    centre = np.random.default_rng(seed).uniform(-3, 3, 100)

    def f(x: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = hessian @ (x - centre)
        return (x - centre) @ gradient / 2, gradient

    values = _values(_optimize(f, 100, 5, 400, CLPSOBFGSSampler(seed=seed)))
    return _trials_until(values <= 1e-6 * values[:10].min())


def _himmelblau(seed: int, n_trials: int, with_gradient: bool) -> float:
    def f(x: np.ndarray) -> tuple[float, np.ndarray | None]:
        a, b = x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7
        gradient = np.array([4 * a * x[0] + 2 * b, 2 * a + 4 * b * x[1]])
        return a * a + b * b, gradient if with_gradient else None

    optima = local_optima(_optimize(f, 2, 6, n_trials, CLPSOBFGSSampler(seed=seed)))
    found = np.array([[o.params["x0"], o.params["x1"]] for o in optima])
    near = np.linalg.norm(found[:, None] - HIMMELBLAU_MINIMA, axis=2) < 1e-2
    return int((near.sum(axis=0) == 1).sum() - (~near.any(axis=1)).sum())


def himmelblau_gradient(seed: int) -> float:
    """Himmelblau, 400 trials with gradients: minima listed once, less any false ones"""
    return _himmelblau(seed, 400, with_gradient=True)


def himmelblau(seed: int) -> float:
    """Himmelblau, 800 trials without gradients: the same"""
    return _himmelblau(seed, 800, with_gradient=False)


def rastrigin(seed: int) -> float:
    """10-D Rastrigin, `CLPSOSampler.paper()`, 30,000 trials: best value"""

    def f(x: np.ndarray) -> tuple[float, None]:
        return float(np.sum(x * x + 10 - 10 * np.cos(2 * np.pi * x))), None

    return _optimize(f, 10, 5.12, 30_000, CLPSOSampler.paper(seed)).best_value


CASES = {
    case.__name__: case
    for case in (rosenbrock, quadratic, himmelblau_gradient, himmelblau, rastrigin)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    results, rows = Results("smooth"), []
    for name in parser.parse_args().cases:
        scores = [results.get(lambda case, seed: CASES[case](seed), name, s) for s in SEEDS]
        summary = (np.median(scores), min(scores), max(scores))
        rows.append([CASES[name].__doc__, *(f"{number:.3g}" for number in summary)])
    print_table([f"{len(SEEDS)} seeds", "median", "least", "most"], rows)


if __name__ == "__main__":
    main()
