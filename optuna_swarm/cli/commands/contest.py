"""What the samplers of ``compare`` all tune, and how the result of each run is tested."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from optuna_swarm.cli.data import sampled
from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.options import FOLDS, FOR_CLASSES
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm import CVAccuracy, Evidence, LeaveOneOutError, RadiusMarginBound
from optuna_swarm.svm.objectives.folds import make_splits
from optuna_swarm.svm.objectives.held_out import HeldOutLoss
from optuna_swarm.tabular.messages import count
from optuna_swarm.tabular.training.problem import EncodedRows, Problem
from optuna_swarm.tabular.training.targets import REGRESS

_GRADIENT = "; of these samplers only clpso-bfgs can use its gradient"


@dataclass(frozen=True)
class Contest:
    """One objective on one sample of a problem's training rows."""

    problem: Problem
    rows: EncodedRows
    objective: Any
    settings: dict[str, Any]  # what tells it from other objectives on the same rows
    value: str  # what a trial's value is, with {} for the rows

    @classmethod
    def of(cls, problem: Problem, args: argparse.Namespace) -> Contest:
        rows = sampled(problem, args.max_rows, args.seed).train
        is_svm = problem.strata is not None and args.kernel in ("auto", "rbf")
        parts = _svm(rows, args) if is_svm else _least_squares(rows, args, problem.data.target.task)
        return cls(problem, rows, *parts)

    @property
    def test_metric(self) -> str | None:
        return "RMSE" if self.problem.data.target.task == REGRESS else None

    def test_error(self, params: dict[str, Any]) -> float:
        X, y = self.problem.test[:2]
        with already_checked():
            predicted = self.objective.fit(params).predict(X)
        if self.test_metric:
            return math.sqrt(np.mean((predicted - y) ** 2))
        return float(np.mean(predicted != y))

    def remarks(self) -> list[str]:
        """What to say before the runs."""
        used, total = len(self.rows.y), len(self.problem.train.y)
        remark = f"Every run uses the same {used:,} of these {total:,} rows (see --max-rows)."
        return [remark] * (used < total)

    def notes(self, errors: Sequence[float]) -> tuple[str, str]:
        """What to say beside the runs' test errors."""
        is_shared = self.settings["widths"] == "shared"
        widths = "gamma" if is_shared else count(self.rows.X.shape[1], "width")
        value = self.value.format(count(len(self.rows.y), "training row"))
        return f"The runs tune C and {widths}. The value is {value}.", self._about_test(errors)

    def _about_test(self, errors: Sequence[float]) -> str:
        """Seeds share their test rows, so the spread over seeds hides the luck of the split."""
        y = self.problem.test.y
        start = f"All runs share the same {count(len(y), 'test row')}"
        if self.test_metric:
            baseline = math.sqrt(np.mean((y - self.rows.y.mean()) ** 2))
            return (
                f"{start}, whose luck the spread over seeds does not show. Always answering the "
                f"mean has an RMSE of {baseline:.4g} on them."
            )
        typical = median([error for error in errors if not math.isnan(error)] or [0])
        rate = (typical * len(y) + 1) / (len(y) + 2)  # no error on a few rows is no certainty
        spread = math.sqrt(rate * (1 - rate) / len(y))
        return (
            f"{start}: one row is {100 / len(y):.2g} points of test error, and other rows would "
            f"move it by about {100 * spread:.2g} points (one standard error), which the spread "
            "over seeds does not show."
        )


def _least_squares(
    rows: EncodedRows, args: argparse.Namespace, task: Any
) -> tuple[Any, dict[str, Any], str]:
    for flag in ("folds", "scoring", "loss", "class_weight"):
        if getattr(args, flag):
            raise UserError(f"--{flag.replace('_', '-')} needs classes and the Gaussian kernel")
    if args.objective in FOR_CLASSES:
        raise UserError(f"--objective {args.objective} needs the Gaussian kernel")
    dependence = Dependence.of(rows.X, rows.groups, rows.times)
    units = dependence.units if dependence.has_groups or dependence.is_ordered else None
    kind = Evidence if args.objective == "evidence" else LeaveOneOutError
    kernel: Any = "matern" if args.kernel == "auto" else args.kernel
    objective = kind(rows.X, rows.y, task=task, kernel=kernel, widths=args.widths, groups=units)
    settings = {"objective": kind.metric, "kernel": kernel, "widths": args.widths}
    value = f"the {kind.metric} of a least-squares SVM with the {kernel} kernel on {{}}"
    together = ", a group or a period at a time" * (units is not None)
    return objective, settings, value + together + _GRADIENT


def _svm(rows: EncodedRows, args: argparse.Namespace) -> tuple[Any, dict[str, Any], str]:
    X, y, groups, times = rows
    loss, scoring, folds = args.loss or "squared_hinge", args.scoring or "accuracy", args.folds
    settings = {"loss": loss, "widths": args.widths, "class_weight": args.class_weight}
    is_plain = groups is None and times is None
    if args.objective != "cv":
        if scoring != "accuracy" or (folds and is_plain):
            raise UserError("--folds or --scoring needs --objective cv: the bound has no folds")
        if is_plain:
            kind = "the radius-margin bound" + " plus support share (SER)" * (loss == "hinge")
            return RadiusMarginBound(X, y, **settings), settings, kind + " on {}" + _GRADIENT
    validation = {"cv": folds or FOLDS, "scoring": scoring, "seed": args.seed}
    value = f"{folds or FOLDS}-fold {scoring} on {{}}"
    if is_plain:
        return CVAccuracy(X, y, **settings, **validation), settings | validation, value

    # The bound takes rows to be independent. As in `tune`, a loss on folds takes its place.
    dependence = Dependence.of(X, groups, times)
    splits = make_splits(folds or FOLDS, X, y, None, args.seed, dependence)
    tested = ", tested on other groups" if times is None else ", tested on later rows"
    if args.objective == "cv" or loss == "hinge":
        objective = CVAccuracy(X, y, cv=splits, scoring=scoring, **settings)
        return objective, settings | validation, value + tested
    held_out = HeldOutLoss(
        *(X, y, splits),
        n_independent=dependence.effective_rows(np.eye(y.max() + 1)[y]),
        widths=args.widths,
        class_weight=args.class_weight,
    )
    validation["scoring"] = held_out.metric
    return held_out, settings | validation, "the squared slack on {}" + tested + _GRADIENT
