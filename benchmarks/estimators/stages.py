"""The estimators without each of their stages: paired test errors and CPU times.

python -m benchmarks stages [SUITE ...]
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks.common import Results, geometric_mean, print_table
from benchmarks.estimators import tasks
from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.svm.tuning import member_stages, svm_stages, svr


class Suite(NamedTuple):
    estimator: Any
    load: Callable[[str, int], list[np.ndarray]]
    sets: list[str]
    n_splits: int
    # What is left out, and the patch or the options that leave it out.
    variants: dict[str, Any]
    dependence: str = ""
    # Whether the classes are weighted alike, in the fit and in the error.
    balanced: bool = False


def without_gaussian(self, training):
    return member_stages.candidates_for("auto")


def only_companion(kernel):
    return lambda _: [c for c in member_stages.candidates_for("auto") if c.kernel == kernel]


SVM_STAGES = {
    "a width for each feature": {"widths": "shared"},
    "the test that those gain more than chance": {"widths": "per_feature"},
    "the second start": patch.object(svm_stages, "_SECOND_START", 1.0),
    "the check for a plateau": patch.object(svm_stages, "_NEAR_PLATEAU", np.inf),
    "the refinement": patch.object(svm_stages, "_is_clearly_better", lambda *_: False),
    "the test that it is better": patch.object(svm_stages, "_is_clearly_better", lambda *_: True),
    "the Matérn companion": patch.object(svm_stages, "candidates_for", only_companion("laplace")),
    "the Laplace companion": patch.object(svm_stages, "candidates_for", only_companion("matern")),
    "both companions": {"kernel": "rbf"},
    "the SVM": patch("optuna_swarm.svm.tuning.svc._MOST_ROWS_FOR_SVM", 0),
}
SUITES = {
    "small": Suite(
        SwarmSVC,
        tasks.small_classes,
        tasks.SMALL_CLASSES,
        3,
        SVM_STAGES,
    ),
    "patterns": Suite(SwarmSVC, tasks.pattern, tasks.PATTERNS, 3, SVM_STAGES),
    "noisy": Suite(SwarmSVC, tasks.noisy, tasks.NOISY, 3, SVM_STAGES, balanced=True),
    "groups": Suite(
        SwarmSVC,
        tasks.grouped,
        list(tasks.GROUPED),
        3,
        {"the members (a plain SVM)": {"kernel": "rbf"}},
        "groups",
    ),
    "times": Suite(
        SwarmSVC,
        tasks.timed,
        list(tasks.TIMED),
        3,
        {"the members (a plain SVM)": {"kernel": "rbf"}},
        "times",
    ),
    "numbers": Suite(
        SwarmSVR,
        tasks.small,
        [name for name in tasks.REGRESSION if name != "naval"],
        1,
        {
            "the Gaussian member": patch.object(svr.SwarmSVR, "_candidates", without_gaussian),
            "a width for each feature": {"widths": "shared"},
        },
    ),
    "long": Suite(
        SwarmSVR,
        tasks.long,
        ["kin8nm", "power", "protein", "pol", "kin40k", "diamonds"],
        1,
        {
            "resizing": patch.object(member_stages, "_neighbourhoods", lambda *_: []),
            "resizing each width": patch.object(
                member_stages, "_ROWS_TO_RESIZE_EACH_WIDTH", np.inf
            ),
        },
    ),
}


def run(suite_name: str, variant: str, name: str, index: int) -> list[float]:
    """Return the test error, in percent or as an RMSE, and the CPU seconds."""
    suite = SUITES[suite_name]
    X, X_test, y, y_test, *dependence = suite.load(name, index)
    change = suite.variants.get(variant, {})
    options, context = (change, nullcontext()) if isinstance(change, dict) else ({}, change)
    arguments = {suite.dependence: dependence[0]} if dependence else {}
    if suite.balanced:
        options = options | {"class_weight": "balanced"}
    start = time.process_time()
    with context:
        model = suite.estimator(random_state=index, **options).fit(X, y, **arguments)
    seconds = time.process_time() - start
    if suite.estimator is SwarmSVR:
        return [root_mean_squared_error(y_test, model.predict(X_test)), seconds]
    score = balanced_accuracy_score if suite.balanced else accuracy_score
    return [100 * (1 - score(y_test, model.predict(X_test))), seconds]


def report(suite_name: str) -> None:
    suite, results = SUITES[suite_name], Results("stages")
    is_relative = suite.estimator is SwarmSVR

    def measure(variant: str) -> np.ndarray:
        runs = [
            [results.get(run, suite_name, variant, name, k) for k in range(suite.n_splits)]
            for name in suite.sets
        ]
        return np.mean(runs, axis=1).T

    errors, seconds = measure("nothing")
    rows = []
    for variant in suite.variants:
        own_errors, own_seconds = measure(variant)
        changes = 100 * np.log(own_errors / errors) if is_relative else own_errors - errors
        error = changes.std(ddof=1) / np.sqrt(len(changes))
        time_ratio = geometric_mean(own_seconds / seconds)
        rows.append(
            [
                variant,
                f"{changes.mean():+.2f} ± {error:.2f}",
                f"{changes.max():+.1f}",
                f"{time_ratio:.2f}",
            ]
        )
    mean = "" if is_relative else f", with a mean error of {errors.mean():.2f}%"
    print(f"{suite_name}: {len(suite.sets)} sets{mean}\n")
    unit = "percent of the RMSE" if is_relative else "points"
    print_table(["without", f"change of the error, in {unit}", "on the worst set", "time"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for suite_name in sys.argv[1:] or SUITES:
            report(suite_name)
