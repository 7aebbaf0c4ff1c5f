"""Splice with a width for each of its 60 features: the bound and the test error against trials.

python -m benchmarks widths [--seeds 3]

Seed k uses partition k. Every sampler is given the best shared width as its first trial, in a box
that is centred on it. The box is narrow, for the sake of the samplers that use no gradient.
"""

from __future__ import annotations

import argparse

import matplotlib.pyplot as plt
import numpy as np
import optuna
from sklearn.preprocessing import StandardScaler

from benchmarks.common import IMAGES, Results, print_table
from benchmarks.papers.data import partition
from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.svm import RadiusMarginBound, SwarmSVC

STEPS = [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 75, 100, 125, 150]
REACH = 16
STYLES = {"CLPSO-BFGS": ("#0072b2", "-"), "TPE": ("#d55e00", "--"), "CMA-ES": ("#009e73", "-.")}


def run(method: str, seed: int) -> list[list[float]]:
    """Return the best trial's value and test error in % after each number of trials."""
    X, X_test, y, y_test = partition("ida/splice", seed)
    scaler = StandardScaler().fit(X)
    shared = SwarmSVC(widths="shared", random_state=seed).fit(X, y).study_.best_params
    box = {f"{name}_range": (value / REACH, value * REACH) for name, value in shared.items()}
    objective = RadiusMarginBound(scaler.transform(X), y, widths="per_feature", **box)
    start = dict.fromkeys(objective.search_space, shared["gamma"]) | {"C": shared["C"]}
    if method == "CMA-ES":
        sampler = optuna.samplers.CmaEsSampler(seed=seed)
    elif method == "TPE":
        sampler = optuna.samplers.TPESampler(seed=seed)
    else:
        sampler = CLPSOBFGSSampler(seed=seed, n_startup_trials=1)
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial(start)
    curve = []
    for more in np.diff([0, *STEPS]).tolist():
        study.optimize(objective, more)
        if not curve or study.best_value < curve[-1][0]:
            accuracy = objective.fit(study.best_params).score(scaler.transform(X_test), y_test)
        curve.append([study.best_value, 100 * (1 - accuracy)])
    return curve


def draw(curves: dict[str, np.ndarray]) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for k, label in enumerate(["bound, with the pull", "test error, %"]):
        for method, (color, style) in STYLES.items():
            runs = curves[method][..., k]
            axes[k].plot(STEPS, runs.mean(axis=0), style, color=color, label=method, linewidth=2)
            axes[k].fill_between(STEPS, runs.min(0), runs.max(0), color=color, alpha=0.12, lw=0)
        axes[k].set(xlabel="trials", ylabel=label, xlim=(0, STEPS[-1]), ylim=(0, None))
        axes[k].spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False, loc="lower left")
    figure.suptitle("Splice, C and 60 kernel widths: the best trial so far")
    IMAGES.mkdir(parents=True, exist_ok=True)
    figure.savefig(IMAGES / "svm-widths.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, results = range(parser.parse_args().seeds), Results("svm_widths")
    curves = {m: np.array([results.get(run, m, seed) for seed in seeds]) for m in STYLES}
    shown = [STEPS.index(step) for step in (1, 10, 30, 75, 150)]
    print_table(
        ["bound / test error % after", *(STEPS[k] for k in shown)],
        (
            [method, *(f"{bound:.3f} / {error:.1f}" for bound, error in runs.mean(axis=0)[shown])]
            for method, runs in curves.items()
        ),
    )
    draw(curves)


if __name__ == "__main__":
    main()
