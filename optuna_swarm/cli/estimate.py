"""Testing the model of ``tune`` on rows that no search saw, and showing that in the dashboard."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from optuna_swarm.cli import summary, verdict
from optuna_swarm.cli.errors import say
from optuna_swarm.cli.job import Job, calling_library
from optuna_swarm.report import DashboardPanels, plot_confusion, plot_predictions
from optuna_swarm.report.dashboard import save_panel
from optuna_swarm.report.figures.style import empty_figure
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.results import set_attr
from optuna_swarm.tabular.training import scores
from optuna_swarm.tabular.training.problem import Problem
from optuna_swarm.tabular.training.scores import Answers

_MOST_BARS = 20
_MOST_POINTS = 400  # The dashboard fetches every panel again on each poll.


def fingerprint_of(problem: Problem) -> str:
    """Return the mark that an estimator's studies of these training rows bear."""
    return fingerprint(problem.train.X, problem.train.y)


def folds(problem: Problem, n_folds: int | None, seed: int) -> list[Problem]:
    """Return the problems of ``--cross-validate``, or refuse them before any trial."""
    with calling_library():
        return list(problem.folds(n_folds, seed)) if n_folds else []


def cross_validate(
    folds: Sequence[Problem], job: Job, seconds: float | None
) -> Iterator[tuple[TunedEstimator, Problem]]:
    """Repeat the whole search on each fold, in memory: these studies only test the method."""
    for number, fold in enumerate(folds, 1):
        say(f"Estimate: searching again without fold {number} of {len(folds)}")
        yield Job.of(fold, job.location, job.settings, seconds).fit(None), fold


def measure(
    tests: Iterable[tuple[TunedEstimator, Problem]], scoring: str | None, *, balanced: bool
) -> tuple[Answers, dict[str, Any]]:
    """Ask each estimator about its problem's test rows. Return all answers, and their scores."""
    parts, asked = [], []
    for estimator, problem in tests:
        with calling_library():
            parts.append(Answers.of(estimator.best_estimator_, problem))
            asked.append(_score(scoring, estimator.best_estimator_, problem))
    answers, classes = Answers.joined(parts), problem.data.target.classes
    found = (
        scores.of_classes(answers, classes, balanced=balanced)
        if classes
        else scores.of_values(answers)
    )
    known = [score for score in asked if math.isfinite(score)]
    return answers, dict.fromkeys(scores.NAMES) | found | {
        "verdict_by": "balanced accuracy" if balanced else "error" if classes else "RMSE",
        "scoring": scoring,
        "score": float(np.mean(known)) if known else None,
        "test_rows": len(answers.actual),
        "test_units": int(answers.units.max()) + 1,
        "test_folds": len(parts),
    }


def publish(
    estimator: TunedEstimator, result: dict[str, Any], answers: Answers, panels: DashboardPanels
) -> None:
    """Put the estimate and its picture into the study of the result, and into no other."""
    if classes := result["classes"]:
        figure = plot_confusion(result["confusion_matrix"], classes)
    else:
        values = answers.actual, answers.predicted, answers.details
        figure = plot_predictions(*values, name=result["target"], max_points=_MOST_POINTS)
    for study in estimator.studies_:
        if study.study_name == result["result_study"]:
            facts = verdict.facts(result)
            if result["relevances"] and not result["relevances_used"]:
                facts["relevances"] = summary.DISCARDED
                set_attr(
                    study, "relevances", dict(islice(result["relevances"].items(), _MOST_BARS))
                )
            set_attr(study, "estimate", facts)
            save_panel(study, "test", lambda _: figure)
            panels.update(study)
        elif study.user_attrs.get("estimate"):  # It held the result of a shorter search.
            set_attr(study, "estimate", None)
            moved = empty_figure("Test rows", "They are in the study of the result.").add_scatter()
            save_panel(study, "test", lambda _: moved)  # noqa: B023


def _score(scoring: str | None, model: Any, problem: Problem) -> float:
    """Return NaN where the scorer has no value, as on test rows that lack a class."""
    X, y = problem.test[:2]
    known = np.full(len(y), True) if problem.strata is None else np.isin(y, model.classes_)
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(get_scorer(scoring)(model, X[known], y[known])) if scoring else math.nan
    except ValueError:
        return math.nan
