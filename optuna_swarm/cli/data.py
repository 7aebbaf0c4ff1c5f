"""From the flags to what ``tabular`` reads, and from what it read to lines for the user."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer

from optuna_swarm.cli.errors import UserError, worded
from optuna_swarm.cli.options import FOLDS
from optuna_swarm.tabular.kinds import CATEGORICAL, NUMERIC
from optuna_swarm.tabular.messages import Notice, TableWarning, count, first_line, listing
from optuna_swarm.tabular.readers import Reading
from optuna_swarm.tabular.training.dataset import Dataset, Roles, read_dataset
from optuna_swarm.tabular.training.problem import Problem

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def from_flags(kind: type[T], args: argparse.Namespace) -> T:
    """Fill a dataclass from the flags that have its fields' names."""
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind)})


def load_problem(args: argparse.Namespace) -> Problem:
    """Read the data that ``options.add_data_arguments`` names."""
    reading = from_flags(Reading, args)
    data = read_dataset(args.data, reading, from_flags(Roles, args))
    test = args.holdout if args.test is None else data.read_alike(args.test, reading)
    return Problem.of(data, test, args.seed)


def lines_of(notices: Iterable[Notice]) -> list[str]:
    return ["Warning: " * isinstance(notice, TableWarning) + worded(notice) for notice in notices]


def describe(problem: Problem) -> list[str]:
    """Say what was read, and how it is split."""
    lines = _about(problem.data)
    if test := problem.test:
        lines.append(f"Read {test.source}: {count(len(test.y), 'row')} for the error estimate.")
        lines += (f"  {line}" for line in lines_of(test.notices))
    else:
        lines.append(
            f"The search sees {count(len(problem.y_train), 'row')}; {len(problem.y_test):,}, "
            "drawn from each class in proportion, are held out for the error estimate."
        )
    return [*lines, *(f"  {line}" for line in lines_of(problem.notices))]


def check_validation(problem: Problem, scoring: str, folds: int | None) -> None:
    """Before any trial, refuse a scorer that does not suit the classes, and warn of tiny ones."""
    X, y, classes = problem.X_train, problem.y_train, problem.data.target.classes
    try:
        with warnings.catch_warnings(action="ignore"):
            get_scorer(scoring)(DummyClassifier().fit(X, y), X, y)
    except ValueError as error:
        raise UserError(
            f"--scoring {scoring} does not suit these {len(classes)} classes: try "
            f"balanced_accuracy, f1_macro or roc_auc_ovr (scikit-learn says: {first_line(error)})"
        ) from None
    sizes = zip(classes, np.bincount(y), strict=True)
    if small := [f"{label!r} ({rows})" for label, rows in sizes if rows < (folds or FOLDS)]:
        message = f"Classes with too few training rows to validate on: {listing(small)}."
        warnings.warn(message, stacklevel=2)


def _about(data: Dataset) -> list[str]:
    kinds, classes = data.schema.kinds, data.target.classes
    sizes = [f"{label} ({n:,})" for label, n in zip(classes, np.bincount(data.y), strict=True)]
    hint = " (the last column; --target names another)" if data.is_target_guessed else ""
    lines = [f"Target: {data.target.name}{hint}", f"Classes: {listing(sizes, 12)}"]
    for kind in (NUMERIC, CATEGORICAL):
        if names := [name for name in kinds if kinds[name] == kind]:
            lines.append(f"{kind.capitalize()} ({len(names):,}): {listing(names, 12)}")
    head = (
        f"Read {data.source}: {count(len(data.y), 'row')}, {count(len(kinds), 'feature')}, "
        f"{count(len(classes), 'class')}."
    )
    return [head, *(f"  {line}" for line in lines + lines_of(data.notices))]
