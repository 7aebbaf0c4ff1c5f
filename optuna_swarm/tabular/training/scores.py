"""How a model does on rows that it has not seen, beside a guess that ignores the features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import confusion_matrix, r2_score, roc_auc_score

from optuna_swarm.data.dependence import Dependence
from optuna_swarm.tabular.table import Floats, Indices
from optuna_swarm.tabular.training.problem import Problem
from optuna_swarm.tabular.training.targets import REGRESS

COVERAGE = 0.9  # of the prediction intervals that are tested
NAMES = (
    *("verdict", "error_estimate", "error_interval", "baseline_error"),
    *("class_errors", "confusion_matrix", "balanced_accuracy", "auc"),
    *("rmse", "mae", "r2", "baseline_rmse", "baseline_mae", "baseline_r2", "interval_coverage"),
)
_Z = 1.959964  # for 95% intervals
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Answers:
    """A model's answers for test rows, and the guess: the commonest class, or the mean."""

    actual: NDArray[Any]
    predicted: NDArray[Any]
    guessed: NDArray[Any]
    details: Floats  # each class's margin, or the ends of the prediction interval
    units: Indices  # Rows with one number are not independent.

    @classmethod
    def of(cls, model: Any, problem: Problem) -> Answers:
        """Ask a fitted `KernelSVC` or `KernelSVR` about the problem's test rows."""
        (X, y, groups, times), trained = problem.test, problem.train.y
        units = Dependence.of(X, groups, times).units
        if problem.data.target.task == REGRESS:
            intervals, mean = model.predict_interval(X, COVERAGE), np.full(len(y), trained.mean())
            return cls(y, model.predict(X), mean, intervals, units)
        seen = model.margins(X)
        margins = np.full((len(y), len(problem.data.target.classes)), seen.min())
        margins[:, model.classes_] = seen
        commonest = np.full(len(y), np.bincount(trained).argmax())
        return cls(y, model.predict(X), commonest, margins, units)

    @classmethod
    def joined(cls, parts: Sequence[Answers]) -> Answers:
        columns = [(a.actual, a.predicted, a.guessed, a.details) for a in parts]
        starts = np.cumsum([0, *(part.units.max() + 1 for part in parts)])
        units = [part.units + start for part, start in zip(parts, starts, strict=False)]
        actual, predicted, guessed, details = map(np.concatenate, zip(*columns, strict=True))
        return cls(actual, predicted, guessed, details, np.concatenate(units))

    def verdict(self, gains: Floats) -> str:
        """Return "better", "unclear" or "no better", by a t test of the gains on the guess."""
        sums = np.bincount(self.units, gains)
        if sums.sum() <= 1e-9 * np.abs(sums).sum():
            return "no better"
        error = stats.sem(sums) if len(sums) > 1 else math.inf
        is_clear = sums.mean() > stats.t.isf(_SIGNIFICANCE, len(sums) - 1) * error
        return "better" if is_clear else "unclear"


def of_classes(answers: Answers, classes: Sequence[str], *, balanced: bool) -> dict[str, Any]:
    """Score labels. With ``balanced``, each class has the same weight in the verdict."""
    y, codes = answers.actual, np.arange(len(classes))
    wrong, guess_wrong = answers.predicted != y, answers.guessed != y
    confusion = confusion_matrix(y, answers.predicted, labels=codes)
    sizes, hits = confusion.sum(axis=1), confusion.diagonal()
    weights = 1 / np.bincount(y + 1)[y + 1] if balanced else 1.0
    tested = [code for code in codes if 0 < sizes[code] < len(y)]
    areas = [roc_auc_score(y == code, answers.details[:, code]) for code in tested]
    # With groups, errors come in clusters, and there are fewer independent ones than rows.
    rows = Dependence(answers.units).effective_rows(wrong.astype(float))
    return {
        "verdict": answers.verdict(weights * (guess_wrong.astype(float) - wrong)),
        "error_estimate": float(wrong.mean()),
        "error_interval": _wilson(float(wrong.mean()), rows),
        "baseline_error": float(guess_wrong.mean()),
        "class_errors": {
            label: {"errors": int(sizes[code] - hits[code]), "rows": int(sizes[code])}
            for code, label in enumerate(classes)
        },
        "confusion_matrix": confusion.tolist(),
        "balanced_accuracy": float(np.mean(hits[sizes > 0] / sizes[sizes > 0])),
        "auc": float(np.mean(areas)) if areas else None,
    }


def of_values(answers: Answers) -> dict[str, Any]:
    """Score numbers. The interval is a normal one for the logarithm of the mean squared error."""
    y, (low, high) = answers.actual, answers.details.T
    errors, guess_errors = answers.predicted - y, answers.guessed - y
    rmse, baseline = (math.sqrt(np.mean(values**2)) for values in (errors, guess_errors))
    gains = (guess_errors**2 - errors**2) / (baseline or 1.0) ** 2
    shares = (errors / (rmse or 1.0)) ** 2
    rows = Dependence(answers.units).effective_rows(shares)
    spread = max(shares.std(), math.sqrt(2))  # That of normal errors; a few rows show too little.
    factor = math.exp(_Z * spread / math.sqrt(rows) / 2)
    return {
        "verdict": answers.verdict(gains.round(6)),
        "error_estimate": rmse,
        "error_interval": [rmse / factor, rmse * factor],
        "baseline_error": baseline,
        "rmse": rmse,
        "mae": float(np.abs(errors).mean()),
        "r2": float(r2_score(y, answers.predicted)) if np.ptp(y) else None,
        "baseline_rmse": baseline,
        "baseline_mae": float(np.abs(guess_errors).mean()),
        "baseline_r2": float(r2_score(y, answers.guessed)) if np.ptp(y) else None,
        "interval_coverage": float(np.mean((low <= y) & (y <= high))),
    }


def _wilson(rate: float, rows: float) -> list[float]:
    """Wilson's interval. SciPy's takes only a whole number of rows."""
    prior = _Z**2 / rows
    half = math.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
    ends = [(rate + prior / 2 + sign * half) / (1 + prior) for sign in (-1, 1)]
    return [max(0.0, min(ends[0], rate)), min(1.0, max(ends[1], rate))]
