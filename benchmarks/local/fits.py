"""Curve fits: trials to reach the least sum of squares, beside restarted ``least_squares``."""

from __future__ import annotations

import argparse
import contextlib
import warnings

import numpy as np
import optuna
from scipy.optimize import least_squares

from benchmarks.common import Results, Tally, counts_cell, geometric_mean, print_table
from benchmarks.local.fit_problems import NIST, OWN, problem
from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals

BUDGET = 5000
SEEDS = range(11)
SETUPS = ("trf", "trf on the cube", "lm", "lm on the cube")
_TIGHT = {"ftol": 1e-12, "xtol": 1e-12, "gtol": 1e-12}


def scipy_fit(name: str, seed: int, setup: str) -> float:
    """SciPy works on our unit cube, or on the parameters themselves with its own scaling."""
    task, tally, rng = problem(name), Tally(BUDGET), np.random.default_rng(seed)
    method, on_cube = setup.split()[0], setup.endswith("cube")
    options = {"method": method, "x_scale": 1.0 if on_cube else "jac"}
    if method == "trf":  # lm takes no bounds, and may leave the ranges
        options["bounds"] = (0, 1) if on_cube else (task.low, task.high)

    def residuals(u: np.ndarray) -> np.ndarray:
        r = task.residuals(task.decode(u) if on_cube else u)
        tally.count(r @ r <= task.target)
        return r

    with contextlib.suppress(Tally.Over):
        while True:
            start = rng.random(len(task.best))
            with contextlib.suppress(ValueError):  # residuals that are not finite
                least_squares(
                    residuals, start if on_cube else task.decode(start), **options | _TIGHT
                )
    return tally.result


def ours(name: str, seed: int) -> tuple[float, optuna.Study]:
    """Return the trials needed, and the study once the search that got there has ended."""
    task, tally = problem(name), Tally(BUDGET)
    ranges = list(enumerate(zip(task.low, task.high, task.log.tolist(), strict=True)))

    def objective(trial: optuna.Trial) -> float:
        b = [trial.suggest_float(f"b{i}", low, high, log=log) for i, (low, high, log) in ranges]
        return report_residuals(trial, task.residuals(np.array(b)))

    def count(_: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        tally.count(trial.value is not None and trial.value <= task.target)

    def stop_after_search(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        if trial.user_attrs["swarm"]["phase"] not in ("probe", "line", "repeat"):
            study.stop()

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    with contextlib.suppress(Tally.Over):
        study.optimize(objective, callbacks=[count])
    study.optimize(objective, n_trials=200, callbacks=[stop_after_search])
    return tally.result, study


def run(method: str, name: str, seed: int) -> tuple[float, float | None]:
    """Return the trials needed, and the largest relative miss of NIST's standard errors."""
    with warnings.catch_warnings(action="ignore"):
        if method != "ours":
            return scipy_fit(name, seed, method), None
        trials, study = ours(name, seed)
    certified = problem(name).errors
    if certified is None or trials == np.inf:
        return trials, None
    found = local_optima(study)[0].standard_errors or {"": np.inf}
    # Sorted, since the terms of a sum may have changed places.
    return trials, float(np.abs(np.sort([*found.values()]) / np.sort(certified) - 1).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*sorted(NIST), *OWN])
    results, rows, ratios = Results("fits"), [], {}
    for name in parser.parse_args().problems:
        mine, misses = zip(*(results.get(run, "ours", name, s) for s in SEEDS), strict=True)
        ways = ([results.get(run, setup, name, s)[0] for s in SEEDS] for setup in SETUPS)
        theirs = min(ways, key=lambda counts: (np.median(counts), np.isinf(counts).sum()))
        ratios[name] = min(np.median(mine), BUDGET) / min(np.median(theirs), BUDGET)
        known = [miss for miss in misses if miss is not None]
        miss = f"{max(known):.0e}" if known else ""
        rows.append([name, counts_cell(mine), counts_cell(theirs), f"{ratios[name]:.2f}", miss])
    header = f"median trials (runs solved, of {len(SEEDS)})"
    print_table([header, "ours", "least_squares", "ratio", "worst miss of a standard error"], rows)
    for label, group in (("NIST", NIST), ("ODEs and exponentials", OWN)):
        if chosen := [ratio for name, ratio in ratios.items() if name in group]:
            print(f"{label}: the geometric mean of the ratios is {geometric_mean(chosen):.2f}")


if __name__ == "__main__":
    main()
