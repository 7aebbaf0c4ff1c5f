"""What the samplers of ``compare`` all tune, and how the result of each run is tested."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.cli.data import Data
from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.options import FOLDS, FOR_CLASSES
from optuna_swarm.cli.target import REGRESS
from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.report import Comparison
from optuna_swarm.report.comparison.spread import describe
from optuna_swarm.svm import CVAccuracy, Evidence, LeaveOneOutError, RadiusMarginBound
from optuna_swarm.svm.objectives.cross_validation import make_splits
from optuna_swarm.svm.objectives.identity import gamma_of
from optuna_swarm.svm.tuning.data import subsample
from optuna_swarm.tabular.encoder import TableEncoder
from optuna_swarm.tabular.messages import count


class _Rows(NamedTuple):
    """The encoded rows that an objective is given."""

    X: Floats
    y: NDArray[Any]
    groups: Indices | None
    times: Indices | None


class _Choice(NamedTuple):
    """The objective that the flags ask for."""

    objective: Any
    # The settings go into the studies' names, to tell objectives on the same rows apart.
    settings: dict[str, Any]
    # What the objective measures, in words. "{rows}" stands for the training rows.
    description: str


@dataclass(frozen=True)
class ComparisonTask:
    """One objective on one sample of the training rows."""

    data: Data
    rows: _Rows
    test_inputs: Floats
    # What is made of each column, in words.
    uses: dict[str, str]
    objective: Any
    settings: dict[str, Any]
    description: str
    # Whether a trial's value includes a penalty on unequal widths.
    is_penalised: bool

    @classmethod
    def of(cls, data: Data, args: argparse.Namespace) -> ComparisonTask:
        train = data.train
        y = train.y.to_numpy()
        encoder = TableEncoder()
        X = encoder.learn(train.X, y, groups=train.groups, times=train.steps)
        strata = y if data.target.classes else np.zeros(len(y), dtype=np.intp)
        sample = subsample(strata, args.max_rows, args.seed)
        dependence = data.dependence.take(data.train_rows[sample])
        rows = _Rows(X[sample], y[sample], dependence.groups, dependence.steps)
        if data.target.classes and args.kernel in ("auto", "rbf"):
            objective, settings, description = _svm(rows, args)
        else:
            objective, settings, description = _least_squares(rows, args, data.target.task)
        is_penalised = args.widths == "per_feature" and not isinstance(objective, CVAccuracy)
        if is_penalised:
            # The studies, and so the figures and the dashboard, call their values by this name.
            objective.metric = f"penalised {objective.metric}"
        test_inputs = encoder.inputs_of(data.test.X)[0]
        return cls(
            data, rows, test_inputs, encoder.uses_, objective, settings, description, is_penalised
        )

    @property
    def test_metric(self) -> str | None:
        return "RMSE" if self.data.target.task == REGRESS else None

    def test_error(self, params: dict[str, Any]) -> float:
        y = self.data.test.y.to_numpy()
        predicted = self.objective.fit(params).unchecked().predict(self.test_inputs)
        if self.test_metric:
            return math.sqrt(np.mean((predicted - y) ** 2))
        return float(np.mean(predicted != y))

    def remarks(self) -> list[str]:
        """Return what to say before the runs."""
        used = len(self.rows.y)
        total = len(self.data.train_rows)
        if used == total:
            return []
        return [f"Every run uses the same {used:,} of these {total:,} rows (see --max-rows)."]

    def notes(self, comparison: Comparison) -> list[str]:
        """Return what a reader needs to interpret the values and the test errors."""
        notes = [self._about_value()]
        if self.is_penalised:
            notes.append(self._about_penalty(comparison))
        notes.append(self._about_test([run.test_error for run in comparison.runs]))
        return notes

    def _about_value(self) -> str:
        is_shared = self.settings["widths"] == "shared"
        widths = "gamma" if is_shared else count(self.rows.X.shape[1], "width")
        value = self.description.format(rows=count(len(self.rows.y), "training row"))
        if self.is_penalised:
            value += ", with a penalty on unequal widths"
        text = f"The runs tune C and {widths}. The value is {value}."
        if self.objective.has_gradient:
            text += " Of these samplers only clpso-bfgs can use its gradient."
        return text

    def _about_penalty(self, comparison: Comparison) -> str:
        """Give the values without the penalty, which can make a sampler's lead look far larger."""
        parts = []
        for sampler, runs in comparison.by_sampler().items():
            values = [self._without_penalty(run.best_params) for run in runs if run.best_params]
            parts.append(f"{sampler} {describe(values, '.4g')}")
        metric = self.objective.metric.removeprefix("penalised ")
        return f"Without the penalty, the {metric} of the best trials is: {'; '.join(parts)}."

    def _without_penalty(self, params: dict[str, Any]) -> float:
        gamma = gamma_of(params, self.rows.X.shape[1])
        result = self.objective.evaluate(C=params["C"], gamma=gamma)
        return float(result.ser if self.settings.get("loss") == "hinge" else result.value)

    def _about_test(self, errors: Sequence[float]) -> str:
        """Seeds share their test rows, so the spread over seeds hides the luck of the split."""
        y = self.data.test.y
        start = f"All runs share the same {count(len(y), 'test row')}"
        if self.test_metric:
            baseline = math.sqrt(np.mean((y - self.rows.y.mean()) ** 2))
            return (
                f"{start}, whose luck the spread over seeds does not show. Always answering the "
                f"mean has an RMSE of {baseline:.4g} on them."
            )
        typical = median([error for error in errors if not math.isnan(error)] or [0])
        # Laplace's rule: no error on a few rows does not mean a rate of exactly 0.
        rate = (typical * len(y) + 1) / (len(y) + 2)
        spread = math.sqrt(rate * (1 - rate) / len(y))
        return (
            f"{start}: one row is {100 / len(y):.2g} points of test error, and other rows would "
            f"move it by about {100 * spread:.2g} points (one standard error), which the spread "
            "over seeds does not show."
        )


def _least_squares(rows: _Rows, args: argparse.Namespace, task: Any) -> _Choice:
    for flag in ("folds", "scoring", "loss", "class_weight"):
        if getattr(args, flag):
            raise UserError(f"--{flag.replace('_', '-')} needs classes and the Gaussian kernel")
    if args.objective in FOR_CLASSES:
        raise UserError(f"--objective {args.objective} needs the Gaussian kernel")
    dependence = Dependence.of(rows.X, rows.groups, rows.times)
    units = dependence.units if dependence.has_groups_or_times else None
    kind = Evidence if args.objective == "evidence" else LeaveOneOutError
    kernel: Any = "matern" if args.kernel == "auto" else args.kernel
    objective = kind(rows.X, rows.y, task=task, kernel=kernel, widths=args.widths, groups=units)
    settings = {"objective": kind.metric, "kernel": kernel, "widths": args.widths}

    meaning = "a predictive standard deviation" if kind is Evidence else "an RMSE"
    if task != REGRESS:
        meaning += " of class scores, not a share of wrong labels"
    description = (
        f"the {kind.metric} ({meaning}) of a least-squares SVM with the {kernel} kernel on {{rows}}"
    )
    if units is not None:
        description += ", a group or a period at a time"
    return _Choice(objective, settings, description)


def _svm(rows: _Rows, args: argparse.Namespace) -> _Choice:
    X, y, groups, times = rows
    loss = args.loss or "squared_hinge"
    scoring = args.scoring or "accuracy"
    folds = args.folds or FOLDS
    settings = {"loss": loss, "widths": args.widths, "class_weight": args.class_weight}
    are_independent = groups is None and times is None
    if args.objective != "cv":
        if scoring != "accuracy" or (args.folds and are_independent):
            raise UserError("--folds or --scoring needs --objective cv: the bound has no folds")
        if are_independent:
            description = "the radius-margin bound on {rows}"
            if loss == "hinge":
                description = f"SER: tanh of {description} plus tanh of the support vectors' share"
            return _Choice(RadiusMarginBound(X, y, **settings), settings, description)
    validation = {"cv": folds, "scoring": scoring, "seed": args.seed}
    description = f"{folds}-fold {scoring} on {{rows}}"
    if are_independent:
        objective = CVAccuracy(X, y, **settings, **validation)
        return _Choice(objective, settings | validation, description)

    # The bound takes rows to be independent, so folds that keep them apart take its place.
    splits = make_splits(folds, X, y, None, args.seed, Dependence.of(X, groups, times))
    tested = ", tested on other groups" if times is None else ", tested on later rows"
    objective = CVAccuracy(X, y, cv=splits, scoring=scoring, **settings)
    return _Choice(objective, settings | validation, description + tested)
