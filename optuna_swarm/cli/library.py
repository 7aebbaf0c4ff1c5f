"""Putting the SVM library's refusals and warnings in the command line's own terms."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from optuna_swarm.cli.errors import UserError, first_line, listing, origin

if TYPE_CHECKING:
    from optuna_swarm.cli.problem import Problem

FOLDS = 5

_FLAGS = {"cv": "--folds", "max_samples": "--max-rows", "widths": "--widths"}
_ARGUMENT = re.compile(rf"\b({'|'.join(_FLAGS)})='?(\w+)'?")


@contextmanager
def calling_library() -> Iterator[None]:
    """Turn a ``ValueError`` into one line that names flags, and mute what the commands reword."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Tuning on a stratified subsample")
        warnings.filterwarnings("ignore", r"Class \d+ has only")  # by position, not by label
        try:
            yield
        except Exception as error:
            if origin(error, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if not isinstance(error, ValueError):
                raise
            line = " ".join(str(error).split())
            raise UserError(_ARGUMENT.sub(lambda m: f"{_FLAGS[m[1]]} {m[2]}", line)) from None


def check_validation(problem: Problem, scoring: str, folds: int | None) -> None:
    """Before any trial, refuse a scorer that does not suit the classes, and warn of tiny ones."""
    import numpy as np
    from sklearn.dummy import DummyClassifier
    from sklearn.metrics import get_scorer

    X, y = problem.X_train, problem.y_train
    try:
        with warnings.catch_warnings(action="ignore"):
            get_scorer(scoring)(DummyClassifier().fit(X, y), X, y)
    except ValueError as error:
        raise UserError(
            f"--scoring {scoring} does not suit these {len(problem.classes)} classes: try "
            f"balanced_accuracy, f1_macro or roc_auc_ovr (scikit-learn says: {first_line(error)})"
        ) from None
    sizes = zip(problem.classes, np.bincount(y), strict=True)
    if small := [f"{label!r} ({rows})" for label, rows in sizes if rows < (folds or FOLDS)]:
        message = f"Classes with too few training rows to validate on: {listing(small)}."
        warnings.warn(message, stacklevel=2)
