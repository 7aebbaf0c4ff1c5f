"""Noisy constraints beside COBYQA, and stochastic calibrations beside DFO-LS."""

from __future__ import annotations

import argparse
import warnings

import numpy as np
import optuna
from scipy.optimize import NonlinearConstraint, minimize

from benchmarks.common import Results, print_table
from benchmarks.local.design_problems import problem
from benchmarks.local.simulator_problems import CALIBRATIONS, LIMITS, noisy_design
from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals

BUDGET = 200
SEEDS = range(10)


def suggest(trial: optuna.Trial, size: int) -> np.ndarray:
    return np.array([trial.suggest_float(f"u{i}", 0, 1) for i in range(size)])


def design(method: str, name: str, seed: int) -> float:
    """Return by what share the best point that seemed feasible misses the optimum."""
    task, rng = problem(name), np.random.default_rng(seed)
    simulate, span = noisy_design(name, rng), np.subtract(task.high, task.low)
    sizes, seen = np.abs([limit or 1 for limit in LIMITS[name]]), {}

    def evaluate(u: np.ndarray) -> tuple[float, np.ndarray]:
        if (key := u.tobytes()) not in seen:
            value, constraints = simulate(task.low + u * span)
            seen[key] = value, constraints / sizes
        return seen[key]

    def objective(trial: optuna.Trial) -> float:
        value, constraints = evaluate(suggest(trial, len(span)))
        for i, constraint in enumerate(constraints):
            trial.set_constraint(f"c{i}", float(constraint))
        return value

    if method == "ours":
        optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed)).optimize(objective, BUDGET)
    while method != "ours" and len(seen) < BUDGET:
        minimize(
            lambda u: evaluate(u)[0] / abs(task.least),
            rng.random(len(span)),
            method="COBYQA",
            bounds=[(0, 1)] * len(span),
            constraints=NonlinearConstraint(lambda u: evaluate(u)[1], -np.inf, 0),
            options={
                "maxfev": BUDGET - len(seen),
                "initial_tr_radius": 0.2,
                "final_tr_radius": 1e-4,
            },
        )
    feasible = [value for value, constraints in [*seen.values()][:BUDGET] if max(constraints) <= 0]
    return (min(feasible, default=np.inf) - task.least) / abs(task.least)


def calibration(method: str, name: str, seed: int) -> tuple[float, float, list[float]]:
    """The data are one run at the true parameters.

    Return the noise-free sum of squares of the result and of the best trial, each over that of the
    truth, and by how many standard errors each parameter is missed.
    """
    task, rng = CALIBRATIONS[name], np.random.default_rng(seed)
    data, size = task.simulate(np.array(task.truth), rng), len(task.truth)

    def residuals(u: np.ndarray) -> np.ndarray:
        return task.simulate(task.decode(u), rng) - data

    def excess(u: np.ndarray) -> float:
        found, true = (task.mean(*b) - data for b in (task.decode(u), task.truth))
        return found @ found / (true @ true)

    if method != "ours":
        import dfols

        np.random.seed(seed)  # noqa: NPY002
        bounds = np.zeros(size), np.ones(size)
        start = rng.random(size)
        u = dfols.solve(residuals, start, bounds=bounds, maxfun=BUDGET, objfun_has_noise=True).x
        return excess(u), excess(u), []
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    study.optimize(lambda trial: report_residuals(trial, residuals(suggest(trial, size))), BUDGET)
    optimum, names = local_optima(study)[0], [*study.best_params]
    u, luckiest = (np.array([p[n] for n in names]) for p in (optimum.params, study.best_params))
    errors = [(optimum.standard_errors or {}).get(n, np.nan) for n in names]
    misses = np.abs(task.decode(u) - task.truth) / np.subtract(task.high, task.low) / errors
    return excess(u), excess(luckiest), misses.tolist()


def run(method: str, name: str, seed: int) -> object:
    with warnings.catch_warnings(action="ignore"):
        return (design if name in LIMITS else calibration)(method, name, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*LIMITS, *CALIBRATIONS])
    results, designs, calibrations = Results("simulators"), [], []
    for name in parser.parse_args().problems:
        ours, peer = ([results.get(run, m, name, s) for s in SEEDS] for m in ("ours", "peer"))
        if name in LIMITS:
            cells = (f"{np.median(g):.2%} ({(np.array(g) < 0.01).sum()})" for g in (ours, peer))
            designs.append([name, *cells])
        else:
            optimum, best, misses = map(np.array, zip(*ours, strict=True))
            sums = (f"{np.median(found):.2f}" for found in (optimum, best, [p[0] for p in peer]))
            calibrations.append(
                [name, *sums, f"{(misses < 2).mean():.0%}", f"{np.nanmedian(misses):.2f}"]
            )
    print_table([f"median miss (runs within 1%, of {len(SEEDS)})", "ours", "COBYQA"], designs)
    header = [
        "`local_optima`",
        "`best_trial`",
        "DFO-LS",
        "within two errors",
        "median miss in errors",
    ]
    print_table(["median sum of squares", *header], calibrations)


if __name__ == "__main__":
    main()
