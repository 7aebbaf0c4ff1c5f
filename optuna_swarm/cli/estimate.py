"""How a model does on rows that no search saw, beside a guess that ignores the features."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import confusion_matrix, get_scorer, r2_score, roc_auc_score

from optuna_swarm.cli.data import Examples
from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.svm.tuning.inputs import LATEST

# The share of new values that the tested prediction intervals are to hold.
COVERAGE = 0.9
# These keys of the JSON object are null for the other task.
_SCORES_OF_CLASSES = ("class_errors", "confusion_matrix", "balanced_accuracy", "auc")
_SCORES_OF_VALUES = ("rmse", "mae", "r2", "baseline_rmse", "baseline_mae", "baseline_r2")
# The normal quantile of a 95% interval.
_Z = 1.959964
_SIGNIFICANCE = 0.05


class Answers(NamedTuple):
    """A model's answers for test rows, and the guess: the commonest class, or the mean."""

    actual: NDArray[Any]
    predicted: NDArray[Any]
    guessed: NDArray[Any]
    # Each class's margin, or the ends of the prediction interval.
    details: Floats
    # Rows with the same number are not independent.
    units: Indices


def measure(
    tests: Iterable[tuple[Any, Examples, Examples]],
    classes: Sequence[str],
    scoring: str | None,
    *,
    balanced: bool,
) -> tuple[Answers, dict[str, Any]]:
    """Test estimators, each given with its training and test rows. Return answers and scores."""
    parts = []
    user_scores = []
    n_units = 0
    for estimator, train, test in tests:
        answers = _ask(estimator, train, test, len(classes))
        parts.append(answers._replace(units=answers.units + n_units))
        n_units += int(answers.units.max()) + 1
        if scoring and math.isfinite(score := _user_score(scoring, estimator, test)):
            user_scores.append(score)
    answers = Answers(*map(np.concatenate, zip(*parts, strict=True)))

    scores = dict.fromkeys([*_SCORES_OF_CLASSES, *_SCORES_OF_VALUES, "interval_coverage"])
    if classes:
        scores |= _score_classes(answers, classes, balanced=balanced)
        scores["verdict_by"] = "balanced accuracy" if balanced else "error"
    else:
        scores |= _score_values(answers)
        scores["verdict_by"] = "RMSE"
    return answers, scores | {
        "scoring": scoring,
        "score": float(np.mean(user_scores)) if user_scores else None,
        "test_rows": len(answers.actual),
        "test_units": n_units,
        "test_folds": len(parts),
    }


def _ask(estimator: Any, train: Examples, test: Examples, n_classes: int) -> Answers:
    y = test.y.to_numpy()
    inputs = estimator.encoder_.inputs_of(test.X)[0]
    units = Dependence.of(inputs, test.groups, test.steps).units
    if not n_classes:
        guess = train.y.mean()
        details = estimator.predict_interval(test.X, COVERAGE)
    else:
        guess = int(np.bincount(train.y).argmax())
        # Margins rank the rows more finely than the votes of `decision_function` do.
        model = estimator.best_estimator_
        if model.n_features_in_ > inputs.shape[1]:  # Its last input is a trend.
            inputs = np.column_stack([inputs, np.full(len(y), LATEST)])
        margins = model.unchecked().margins(inputs)
        # A class that the training rows lack gets the lowest margin.
        details = np.full((len(y), n_classes), margins.min())
        details[:, estimator.classes_] = margins
    return Answers(y, estimator.predict(test.X), np.full(len(y), guess), details, units)


def _user_score(scoring: str, estimator: Any, test: Examples) -> float:
    """Return NaN where the scorer has no value, as on test rows that lack a class."""
    if hasattr(estimator, "classes_"):
        test = test.take(np.flatnonzero(test.y.isin(estimator.classes_)))
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(get_scorer(scoring)(estimator, test.X, test.y.to_numpy()))
    except ValueError:
        return math.nan


def _verdict(units: Indices, gains: Floats) -> str:
    """Return "better", "unclear" or "no better", by a t test of the gains on the guess."""
    sums = np.bincount(units, gains)
    if sums.sum() <= 1e-9 * np.abs(sums).sum():
        return "no better"
    error = stats.sem(sums) if len(sums) > 1 else math.inf
    is_clear = sums.mean() > stats.t.isf(_SIGNIFICANCE, len(sums) - 1) * error
    return "better" if is_clear else "unclear"


def _score_classes(answers: Answers, classes: Sequence[str], *, balanced: bool) -> dict[str, Any]:
    """Score labels. With ``balanced``, each class has the same weight in the verdict."""
    y = answers.actual
    codes = np.arange(len(classes))
    wrong = answers.predicted != y
    guess_wrong = answers.guessed != y
    confusion = confusion_matrix(y, answers.predicted, labels=codes)
    sizes = confusion.sum(axis=1)
    hits = confusion.diagonal()
    weights = 1 / np.bincount(y + 1)[y + 1] if balanced else 1.0
    tested = [code for code in codes if 0 < sizes[code] < len(y)]
    areas = [roc_auc_score(y == code, answers.details[:, code]) for code in tested]
    # With groups, errors come in clusters, and there are fewer independent ones than rows.
    rows = Dependence(answers.units).effective_rows(wrong.astype(float))
    return {
        "verdict": _verdict(answers.units, weights * (guess_wrong.astype(float) - wrong)),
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


def _score_values(answers: Answers) -> dict[str, Any]:
    """Score numbers. The interval is a normal one for the logarithm of the mean squared error."""
    y = answers.actual
    low, high = answers.details.T
    errors = answers.predicted - y
    guess_errors = answers.guessed - y
    rmse, baseline = (math.sqrt(np.mean(values**2)) for values in (errors, guess_errors))
    gains = (guess_errors**2 - errors**2) / (baseline or 1.0) ** 2
    shares = (errors / (rmse or 1.0)) ** 2
    rows = Dependence(answers.units).effective_rows(shares)
    # A few rows would understate the spread, so it is at least that of normal errors.
    spread = max(shares.std(), math.sqrt(2))
    factor = math.exp(_Z * spread / math.sqrt(rows) / 2)
    return {
        "verdict": _verdict(answers.units, gains.round(6)),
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
