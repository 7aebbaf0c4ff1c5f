"""From the flags to an estimator, and calling the library as the commands do."""

from __future__ import annotations

import argparse
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from optuna_swarm.cli.data import Data
from optuna_swarm.cli.errors import UserError, flag, worded
from optuna_swarm.cli.options import FOLDS, FOR_CLASSES, FOR_NUMBERS
from optuna_swarm.data.errors import (
    NearCopyWarning,
    OptionError,
    SmallClassWarning,
    SubsampleWarning,
)
from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Levels
from optuna_swarm.tabular.messages import Option, TableWarning, first_line, listing

_SCORES_OF_NUMBERS = re.compile(r"r2|explained_variance|d2_absolute.*|neg_.*(error|deviance)")
_SCORES_OF_PROBABILITIES = re.compile(r"(neg|d2)_(log_loss|brier).*|roc_auc_ov.*")


@contextmanager
def calling_library() -> Iterator[None]:
    """Turn the library's refusals into one line, and mute what the commands have said already."""
    with warnings.catch_warnings():
        for kind in (TableWarning, NearCopyWarning, SmallClassWarning, SubsampleWarning):
            warnings.simplefilter("ignore", kind)
        try:
            yield
        except OptionError as error:
            refused = "DATA" if error.option == "X" else flag(Option(error.option, error.value))
            remedy = " --widths shared takes any number." if error.option == "widths" else ""
            raise UserError(f"{refused} {error.reason}{remedy}") from None
        except ValueError as error:
            raise UserError(worded(error)) from None


def make_estimator(data: Data, args: argparse.Namespace) -> TunedEstimator:
    """Return the estimator that the flags of ``tune`` describe, with its study's name."""
    check_task(data, args)
    # These shape the trials, and so the study's name. How many there are does not.
    settings = {
        "sampler": args.sampler,
        "kernel": args.kernel,
        "widths": args.widths,
        "trees": "auto" if args.trees is None else args.trees,
        "cv": args.folds,
        "max_samples": min(args.max_rows, len(data.train_rows)),
        "random_state": args.seed,
    }
    for option in ("objective", "loss", "scoring", "class_weight"):
        if value := getattr(args, option):
            settings[option] = value
    estimator = (SwarmSVC if data.target.classes else SwarmSVR)(**settings)
    name = args.study_name or data.study_name(estimator.get_params())
    if _SCORES_OF_PROBABILITIES.fullmatch(args.scoring or ""):
        estimator.set_params(probability=True)
    estimator.set_params(study_name=name, n_trials=args.trials, **_threshold(data, args))
    return estimator


def with_deadline(estimator: TunedEstimator, deadline: float | None, **options: Any) -> Any:
    """Return an unfitted copy with these options. All processes share the clock of ``deadline``."""
    timeout = None if deadline is None else max(0.0, deadline - time.time())
    return clone(estimator).set_params(timeout=timeout, **options)


def _threshold(data: Data, args: argparse.Namespace) -> dict[str, dict[int, float]]:
    """Return the estimator's options for ``--cost`` or ``--recall``, by the classes' numbers."""
    name = "--recall" if args.recall else "--cost"
    target = data.target
    found = {}
    for label, number in [args.recall] if args.recall else args.cost or []:
        if not target.classes:
            raise UserError(f"{name} is for classes, and {target.name!r} is predicted as numbers")
        if (code := Levels(target.keys).place(cells.key(label, keep_case=args.keep_case))) < 0:
            raise UserError(f"{name}: there is no class {label!r}, only {listing(target.classes)}")
        found[code] = number
    return {"recall" if args.recall else "costs": found} if found else {}


def check_task(data: Data, args: argparse.Namespace) -> None:
    """Before any trial, refuse flags that do not suit the target."""
    classes = data.target.classes
    if classes:
        unsuited = {f"--objective {args.objective}": args.objective in FOR_NUMBERS}
    else:
        scores_classes = args.scoring and not _SCORES_OF_NUMBERS.fullmatch(args.scoring)
        unsuited = {
            "--loss": args.loss,
            "--class-weight": args.class_weight,
            f"--objective {args.objective}": args.objective in FOR_CLASSES,
            f"--scoring {args.scoring}": scores_classes,
        }
    if name := next((name for name, is_given in unsuited.items() if is_given), None):
        suits, holds = ("numbers", "classes") if classes else ("classes", "numbers")
        raise UserError(
            f"{name} is for {suits}, and {data.target.name!r} is predicted as {holds} (see --task)"
        )
    if not args.scoring:
        return

    y = data.examples.y.to_numpy()[data.train_rows]
    X = np.zeros((len(y), 1))
    try:
        with warnings.catch_warnings(action="ignore"):
            dummy = DummyClassifier() if classes else DummyRegressor()
            get_scorer(args.scoring)(dummy.fit(X, y), X, y)
    except ValueError as error:
        what = "values"
        if classes:
            what = f"{len(classes)} classes: try balanced_accuracy, f1_macro or roc_auc_ovr"
        raise UserError(
            f"--scoring {args.scoring} does not suit these {what} "
            f"(scikit-learn says: {first_line(error)})"
        ) from None


def warn_of_small_classes(data: Data, folds: int | None) -> None:
    if data.strata is None:
        return
    classes = data.target.classes
    sizes = zip(
        classes, np.bincount(data.strata[data.train_rows], minlength=len(classes)), strict=True
    )
    if small := [f"{label!r} ({rows})" for label, rows in sizes if rows < (folds or FOLDS)]:
        message = f"Classes with too few training rows to validate on: {listing(small)}."
        warnings.warn(message, stacklevel=2)
