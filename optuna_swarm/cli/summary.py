"""The result of ``tune``, as the object that ``--json`` prints and as lines of text."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.stats import binomtest

from optuna_swarm.report.figures.style import value_name
from optuna_swarm.svm import SwarmSVC, relevances_of
from optuna_swarm.svm.objectives.identity import gamma_of
from optuna_swarm.svm.tuning.runner import complete_trials
from optuna_swarm.tabular.messages import count, listing
from optuna_swarm.tabular.training.problem import Problem

_MOST_OPTIMA = 5
_MOST_FEATURES = 10


def collect(problem: Problem, estimator: SwarmSVC, earlier_trials: int) -> dict[str, Any]:
    """Gather the result, in JSON's types."""
    trials = sum(len(complete_trials(study)) for study in estimator.studies_)
    return {
        "rows": len(problem.data.y),
        "features": len(problem.data.schema.kinds),
        "feature_names": list(problem.data.schema.kinds),
        "inputs": problem.encoding.input_names,
        "target": problem.data.schema.target,
        "classes": problem.data.target.classes,
        "training_rows": len(problem.y_train),
        "tuning_rows": estimator.n_samples_tuned_,
        "best_params": {
            "C": float(estimator.best_params_["C"]),
            "gamma": np.asarray(estimator.best_params_["gamma"]).tolist(),
        },
        "best_value": float(estimator.best_value_),
        "metric": value_name(estimator.study_),
        "validation_score": _finite(estimator.validation_score_),
        "optima": [
            {"trial": optimum.trial_number, "value": optimum.value, "params": optimum.params}
            for optimum in estimator.optima_
        ],
        "relevances": _relevances(problem, estimator),
        **_errors(problem, estimator),
        "trials": trials,
        "new_trials": trials - earlier_trials,
        "study_name": estimator.study_.study_name,
        "studies": [study.study_name for study in estimator.studies_],
    }


def describe(result: dict[str, Any]) -> list[str]:
    """Put the result of ``collect`` into words."""
    trials = count(result["trials"], "trial")
    if result["new_trials"] < result["trials"]:
        trials += f" ({result['new_trials']:,} new)"
    lines = [
        f"Best of {trials}: {result['metric']} {result['best_value']:.5g}",
        *_optima_lines(result),
        f"Best parameters: {_parameters(result['best_params'])}",
    ]
    if result["best_params"]["C"] != result["optima"][0]["params"]["C"]:
        lines.append("  On the training rows these validate better than the first optimum does.")
    if result["tuning_rows"] < result["training_rows"]:
        lines.append(
            f"  Tuned on a sample of {result['tuning_rows']:,} rows (see --max-rows), "
            f"then fitted on all {result['training_rows']:,}."
        )
    return [*lines, *_relevance_lines(result), *_error_lines(result)]


def _finite(number: float) -> float | None:
    """JSON has no NaN, which is what a scorer gives where it is undefined."""
    return float(number) if np.isfinite(number) else None


def _errors(problem: Problem, estimator: SwarmSVC) -> dict[str, Any]:
    """Score the test rows, which nothing else looks at."""
    y = problem.y_test
    wrong = estimator.best_estimator_.predict(problem.X_test) != y
    interval = binomtest(int(wrong.sum()), len(y)).proportion_ci(method="wilson")
    return {
        "error_estimate": float(wrong.mean()),
        "error_interval": [float(interval.low), float(interval.high)],
        "baseline_error": float(np.mean(y != np.bincount(problem.y_train).argmax())),
        "class_errors": {
            label: {"errors": int(wrong[y == code].sum()), "rows": int((y == code).sum())}
            for code, label in enumerate(problem.data.target.classes)
        },
        "test_rows": len(y),
        "test_file": problem.test and problem.test.path,
    }


def _relevances(problem: Problem, estimator: SwarmSVC) -> dict[str, float] | None:
    """Return each column's share, largest first, or None if the best widths are all equal."""
    for study in estimator.studies_:
        if by_input := relevances_of(study):
            break
    if not by_input or np.ptp(gamma_of(study.best_params, len(by_input))) == 0:
        return None
    if np.ndim(estimator.best_params_["gamma"]):
        by_input = estimator.feature_relevances_
    shares: dict[str, float] = {}
    # By position: a resumed study keeps the names of the file that it began with.
    for column, share in zip(problem.encoding.input_columns, by_input.values(), strict=True):
        shares[column] = shares.get(column, 0.0) + share
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _parameters(params: dict[str, Any]) -> str:
    """Name each parameter, but give only the range of per-feature widths."""
    widths = [value for name, value in params.items() if name.startswith("gamma_")]
    parts = []
    for name, value in params.items():
        if isinstance(value, list):
            widths += value
        elif not name.startswith("gamma_"):
            parts.append(f"{name} = {value:.4g}")
    if widths:
        parts.append(f"a gamma for each input, from {min(widths):.3g} to {max(widths):.3g}")
    return ", ".join(parts)


def _optima_lines(result: dict[str, Any]) -> list[str]:
    optima = result["optima"]
    lines = [f"Distinct optima in study {result['study_name']}: {len(optima):,}"]
    for optimum in optima[:_MOST_OPTIMA]:
        where = _parameters(optimum["params"])
        lines.append(f"  {optimum['value']:.5g} at trial {optimum['trial']}: {where}")
    return lines


def _relevance_lines(result: dict[str, Any]) -> list[str]:
    if result["relevances"] is None:
        return ["Most relevant features: unknown, as the search gave all of them the same width."]
    is_used = isinstance(result["best_params"]["gamma"], list)
    source = "" if is_used else " (by widths that gained too little to be kept)"
    top = list(result["relevances"].items())[:_MOST_FEATURES]
    return [f"Most relevant features{source}:", *(f"  {share:6.1%}  {name}" for name, share in top)]


def _error_lines(result: dict[str, Any]) -> list[str]:
    low, high = result["error_interval"]
    rows = count(result["test_rows"], "row")
    rows = f"the {rows} of {result['test_file']}" if result["test_file"] else f"{rows} held out"
    by_class = [
        f"{label} ({tally['errors']:,} of {tally['rows']:,})"
        for label, tally in result["class_errors"].items()
        if tally["rows"]
    ]
    return [
        f"Error estimate: {result['error_estimate']:.1%} on {rows} "
        f"(95% interval: {low:.1%} to {high:.1%})",
        f"  Errors by class: {listing(by_class, 12)}",
        f"  Always answering the commonest class would err on {result['baseline_error']:.1%}.",
    ]
