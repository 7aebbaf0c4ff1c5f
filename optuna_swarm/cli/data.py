"""From the flags to what ``tabular`` reads, and from what it read to lines for the user."""

from __future__ import annotations

import argparse
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import optuna
from optuna.storages import BaseStorage
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from optuna_swarm.cli.errors import UserError, worded
from optuna_swarm.cli.job import calling_library
from optuna_swarm.cli.options import FOLDS, FOR_CLASSES, FOR_NUMBERS
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.tuning.data import subsample
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.encoders.categories import Levels
from optuna_swarm.tabular.kinds import CATEGORICAL, KINDS, NUMERIC
from optuna_swarm.tabular.messages import (
    Notice,
    TableError,
    TableWarning,
    count,
    first_line,
    listing,
)
from optuna_swarm.tabular.readers import Reading
from optuna_swarm.tabular.training.dataset import Dataset, Roles, read_dataset
from optuna_swarm.tabular.training.problem import Problem
from optuna_swarm.tabular.training.targets import REGRESS

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")

_MOST_USES = 20
_FIRST_ROW_LIMIT = 100_000  # No study of the first release has more rows.
_SCORES_OF_NUMBERS = re.compile(r"r2|explained_variance|d2_absolute.*|neg_.*(error|deviance)")


def from_flags(kind: type[T], args: argparse.Namespace) -> T:
    """Fill a dataclass from the flags that have its fields' names."""
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind)})


def load_problem(
    args: argparse.Namespace, *, holds_out: bool = True, as_format_2: bool = False
) -> Problem:
    """Read the data that ``options.add_data_arguments`` names."""
    reading = from_flags(Reading, args)
    data = read_dataset(args.data, reading, from_flags(Roles, args), as_format_2=as_format_2)
    test = args.holdout * holds_out if args.test is None else data.read_alike(args.test, reading)
    with calling_library():
        return Problem.of(data, test, args.seed, as_format_2=as_format_2)


def sampled(problem: Problem, most: int | None, seed: int) -> Problem:
    """Keep at most so many training rows, with the classes in proportion."""
    y = problem.train.y
    if most is None or len(y) <= most:
        return problem
    strata = np.zeros(len(y), dtype=np.intp) if problem.strata is None else y
    return replace(problem, train=problem.train.take(subsample(strata, most, seed)))


def find_study(
    problem: Problem,
    args: argparse.Namespace,
    storage: BaseStorage,
    settings: Sequence[object],
    fingerprint_of: Callable[[Problem], str],
    most_rows: int | None = None,
) -> tuple[Problem, str]:
    """Return the problem to work on and its study's name.

    Earlier releases encoded a table otherwise, and the first also split one with copies otherwise.
    If one left a study of this table, and there is none of today's, that is the one to go on with.
    """

    def name_of(problem: Problem) -> str:
        return args.study_name or sampled(problem, most_rows, args.seed).study_name(*settings)

    def is_stored(problem: Problem) -> bool:
        name = name_of(problem)
        found = next((s for s in stored if s == name or s.startswith(f"{name}/")), None)
        mark = Identity.of(optuna.load_study(study_name=found, storage=storage)) if found else None
        return mark is not None and mark.data == fingerprint_of(problem)

    def candidates() -> Iterator[Problem]:
        yield (found := problem)
        is_plain = {*data.schema.kinds.values()} <= {NUMERIC, CATEGORICAL} and not data.roles.time
        if not (is_plain and problem.encoding.is_as_format_2):
            with suppress(TableError, UserError):  # That release may have refused the file.
                found = load_problem(args, holds_out=bool(len(problem.test.y)), as_format_2=True)
                yield found
        is_new_call = data.roles.group or data.roles.time or not len(problem.test.y)
        if not is_new_call and data.target.task != REGRESS and len(data.y) <= _FIRST_ROW_LIMIT:
            yield found.as_first_released(args.holdout, args.seed)

    data = problem.data
    start = args.study_name or f"{data.name}-"
    stored = [s for s in optuna.get_all_study_names(storage) if s.startswith(start)]
    found = next(filter(is_stored, candidates()), problem) if stored else problem
    return found, name_of(found)


def threshold_options(problem: Problem, args: argparse.Namespace) -> dict[str, dict[int, float]]:
    """Return the estimator's options for ``--cost`` or ``--recall``, by the classes' numbers."""
    flag, pairs = ("--recall", [args.recall]) if args.recall else ("--cost", args.cost or [])
    target, found = problem.data.target, {}
    for label, number in pairs:
        if target.task == REGRESS:
            raise UserError(f"{flag} is for classes, and {target.name!r} is predicted as numbers")
        if (code := Levels(target.keys).place(cells.key(label, keep_case=args.keep_case))) < 0:
            raise UserError(f"{flag}: there is no class {label!r}, only {listing(target.classes)}")
        found[code] = number
    return {"recall" if args.recall else "costs": found} if found else {}


def check_task(problem: Problem, args: argparse.Namespace) -> None:
    """Before any trial, refuse flags that do not suit the target."""
    (X, y, *_), target = problem.train, problem.data.target
    is_numeric = target.task == REGRESS
    scores_classes = args.scoring and not _SCORES_OF_NUMBERS.fullmatch(args.scoring)
    for flag, is_wrong in (
        ("--loss", args.loss and is_numeric),
        ("--class-weight", args.class_weight and is_numeric),
        (f"--objective {args.objective}", args.objective in [FOR_NUMBERS, FOR_CLASSES][is_numeric]),
        (f"--scoring {args.scoring}", scores_classes and is_numeric),
    ):
        if is_wrong:
            suits, holds = ("classes", "numbers") if is_numeric else ("numbers", "classes")
            raise UserError(
                f"{flag} is for {suits}, and {target.name!r} is predicted as {holds} (see --task)"
            )
    try:
        with warnings.catch_warnings(action="ignore"):
            dummy = (DummyRegressor if is_numeric else DummyClassifier)().fit(X, y)
            get_scorer(args.scoring)(dummy, X, y) if args.scoring else None
    except ValueError as error:
        what = (
            f"these {len(target.classes)} classes: try balanced_accuracy, f1_macro or roc_auc_ovr"
        )
        raise UserError(
            f"--scoring {args.scoring} does not suit {'these values' if is_numeric else what} "
            f"(scikit-learn says: {first_line(error)})"
        ) from None


def warn_of_small_classes(problem: Problem, folds: int | None) -> None:
    if classes := problem.data.target.classes:
        sizes = zip(classes, np.bincount(problem.train.y, minlength=len(classes)), strict=True)
        if small := [f"{label!r} ({rows})" for label, rows in sizes if rows < (folds or FOLDS)]:
            message = f"Classes with too few training rows to validate on: {listing(small)}."
            warnings.warn(message, stacklevel=2)


def lines_of(notices: Iterable[Notice]) -> list[str]:
    return ["Warning: " * isinstance(notice, TableWarning) + worded(notice) for notice in notices]


def describe(problem: Problem) -> list[str]:
    """Say what was read, and how it is split."""
    lines = [*_about(problem.data, problem.encoding.uses(problem.data.schema.kinds))]
    lines += (f"  {line}" for line in lines_of(problem.notices))
    if test := problem.test_data:
        lines.append(f"Read {test.source}: {count(len(test.y), 'row')} for the error estimate.")
        return [*lines, *(f"  {line}" for line in lines_of(test.notices))]
    seen, held = len(problem.train.y), len(problem.test.y)
    if not held:
        return [*lines, f"The search sees all {seen:,} rows; the estimate repeats it in each fold."]
    lines.append(
        f"The search sees {count(seen, 'row')}; {held:,}, {_how_drawn(problem)}, are held out for "
        "the error estimate."
    )
    if unused := len(problem.data.y) - seen - held:
        lines.append(f"  Too close to those in time or group, so not used: {count(unused, 'row')}.")
    return lines


def _how_drawn(problem: Problem) -> str:
    dependence, groups = problem.dependence, problem.test.groups
    ways = [f"the latest by {problem.data.roles.time!r}"] * dependence.is_ordered
    if groups is not None:
        ways.append(f"in {count(len(np.unique(groups)), 'group')} that it does not see")
    drawn = "drawn at random" if problem.strata is None else "drawn from each class in proportion"
    return " and ".join(ways) or drawn + " with all their copies" * dependence.has_copies


def _about(data: Dataset, uses: dict[str, str]) -> list[str]:
    kinds, classes, y = data.schema.kinds, data.target.classes, data.y
    hint = "" if data.roles.target else " (the last column; --target names another)"
    lines = [f"Target: {data.target.name}{hint}"]
    if classes:
        sizes = [f"{label} ({n:,})" for label, n in zip(classes, np.bincount(y), strict=True)]
        lines.append(f"Classes: {listing(sizes, 12)}")
    else:
        lines.append(f"Values: {y.min():.6g} to {y.max():.6g}, with a mean of {y.mean():.6g}")
    for kind in KINDS:
        if names := [name for name in kinds if kinds[name] == kind]:
            lines.append(f"{kind.capitalize()} ({len(names):,}): {listing(names, 12)}")
    plain = re.compile(r"its value|\d+ indicators?")
    special = [f"Made of {name}: {use}." for name, use in uses.items() if not plain.fullmatch(use)]
    lines += special[:_MOST_USES] + ["--json says the same of the others."] * (
        len(special) > _MOST_USES
    )
    head = (
        f"Read {data.source}: {count(len(y), 'row')}, {count(len(kinds), 'feature')}, "
        f"{count(len(classes), 'class') if classes else 'a numeric target'}."
    )
    return [head, *(f"  {line}" for line in lines + lines_of(data.notices))]
