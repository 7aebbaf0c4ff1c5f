"""The flags that several commands share. Nothing heavy is imported, so ``--help`` is quick."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from optuna_swarm.cli.errors import UserError

if TYPE_CHECKING:
    from optuna_swarm.tabular.read import Reading

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
FOR_CLASSES = ("bound", "cv")
FOR_NUMBERS = ("evidence", "leave-one-out")
FOLDS = 5
MAX_ROWS = 2000
DEFAULT_STORAGE = "sqlite:///optuna-swarm.db"


def add_data_arguments(parser: argparse.ArgumentParser) -> argparse._ActionsContainer:
    """Add DATA and the flags that ``data.load`` needs. Return the ways to test a model."""
    parser.add_argument(
        "data",
        metavar="DATA",
        help=f"a CSV (also .gz), xlsx, Parquet, ARFF, LIBSVM or npz file, or {', '.join(BUNDLED)}",
    )
    group = parser.add_argument_group("rows and columns (a COLUMN is a name or a number from 1)")
    for flag, summary in (
        ("--target", "what to predict (default: the last column)"),
        ("--group", "rows of one patient, device or site: tune and test for new groups"),
        ("--time", "dates or numbers: tune and test for later rows"),
    ):
        group.add_argument(flag, metavar="COLUMN", help=summary)
    group.add_argument(
        "--task",
        choices=("classify", "regress"),
        help="whether the target holds classes or measurements (default: numbers are measurements "
        "if they have over 30 whole or 10 other values, or if most rows have their own)",
    )
    unseen = group.add_mutually_exclusive_group()
    unseen.add_argument("--test", metavar="FILE", help="labelled rows for the error estimate")
    unseen.add_argument(
        "--holdout",
        metavar="SHARE",
        type=between(0, 1),
        default=0.2,
        help="without --test, the share of the rows kept for the error estimate (default: 0.2)",
    )
    for flag, summary in (
        ("--drop", "leave these columns out"),
        ("--categorical", "use these columns, as categories"),
        ("--numeric", "use these columns, as numbers"),
    ):
        group.add_argument(flag, metavar="COLUMN,...", action="append", default=[], help=summary)
    group.add_argument(
        "--keep-case",
        action="store_true",
        help="tell apart labels and categories that differ only in letter case",
    )
    group.add_argument(
        "--keep-wild",
        action="store_true",
        help="take cells such as -999, or 37800 among values near 40, as they are",
    )
    group.add_argument(
        "--not-missing",
        metavar="TEXT",
        action="append",
        default=[],
        help="a word such as null that is a label or category here; may be repeated",
    )
    add_reading_arguments(parser)
    return unseen


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of ``Reading``."""
    group = parser.add_argument_group("reading the file (needed only when a message asks)")
    group.add_argument(
        "--encoding",
        metavar="NAME",
        default="utf-8",
        help="such as cp1252 or utf-16 (default: utf-8)",
    )
    group.add_argument(
        "--separator", metavar="CHAR", type=_separator, help="one character, 'tab' or 'space'"
    )
    group.add_argument(
        "--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark, '.' or ','"
    )
    group.add_argument("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/03")
    group.add_argument(
        "--first-year",
        metavar="YEAR",
        type=whole_number(1000, 9000),
        help="the earliest year that a two-digit year can mean",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the table's first row holds column names",
    )
    group.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether double quotes enclose cells, even over many lines, or are plain text",
    )
    group.add_argument(
        "--skip-lines",
        metavar="LINES",
        type=_lines,
        default=(),
        help="lines or spreadsheet rows to ignore, such as 1-3,120",
    )
    group.add_argument(
        "--sheet", metavar="NAME", help="the workbook's sheet (default: the first with a table)"
    )
    group.add_argument("--hidden", action="store_true", help="read hidden rows and columns too")
    group.add_argument(
        "--missing",
        metavar="TEXT",
        action="append",
        default=[],
        help="another way in which the file marks a missing value; may be repeated",
    )


def reading(args: argparse.Namespace) -> Reading:
    """Return the flags of `add_reading_arguments` as the readers take them."""
    from optuna_swarm.tabular.read import Reading

    return Reading(**{field.name: getattr(args, field.name) for field in fields(Reading)})


def add_objective_arguments(parser: argparse._ActionsContainer) -> None:
    """Add the flags that say which SVM is tuned, and by what measure."""
    parser.add_argument(
        "--objective",
        choices=(*FOR_CLASSES, *FOR_NUMBERS),
        help="for classes, the radius-margin bound (default) or cross-validation; for numbers, "
        "the evidence or the leave-one-out error (default: by the data)",
    )
    parser.add_argument(
        "--kernel",
        choices=("auto", "rbf", "matern", "laplace", "additive"),
        default="auto",
        help="rbf gives one plain SVM (default: auto, with which tune averages several kernels)",
    )
    parser.add_argument(
        "--loss",
        choices=("squared_hinge", "hinge"),
        help="for classes, the L2-SVM or the L1-SVM (default: squared_hinge)",
    )
    parser.add_argument(
        "--folds",
        metavar="N",
        type=whole_number(2),
        help="folds for --objective cv, or for the final choice in place of leave-one-out "
        "(default: 5, where they are used)",
    )
    parser.add_argument(
        "--scoring",
        metavar="NAME",
        type=_scorer,
        help="a scikit-learn scorer to validate by, and to report; for f1 and the like, the "
        "positive class is the second that is listed (default: accuracy, or R2)",
    )
    parser.add_argument(
        "--class-weight", choices=("balanced",), help="give each class the same total weight"
    )
    parser.add_argument(
        "--max-rows",
        metavar="N",
        type=whole_number(10, 10_000),
        default=MAX_ROWS,
        help="with more training rows than this, tune on a sample; at most 10,000 "
        "(default: %(default)s)",
    )


def add_seed_argument(parser: argparse._ActionsContainer, purpose: str) -> None:
    """Add ``--seed``. ``purpose`` names what it seeds."""
    parser.add_argument(
        "--seed", metavar="N", type=whole_number(0), default=0, help=f"for {purpose} (default: 0)"
    )


def add_storage_argument(parser: argparse._ActionsContainer) -> None:
    """Add ``--storage``, for ``storage.open_storage``."""
    parser.add_argument(
        "--storage",
        metavar="URL",
        default=DEFAULT_STORAGE,
        help="a database URL, a SQLite file (.db) or a journal file (.log) (default: %(default)s)",
    )


def check_writable(flag: str, name: str, *inputs: str | None) -> None:
    """Refuse a destination that cannot be written, or that is one of the command's inputs."""
    path = Path(name).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise UserError(f"{flag} {name} is a folder or a device, not a file")
    if not path.parent.is_dir():
        raise UserError(f"{flag} {name}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"{flag} {name}: no permission to write in {path.parent}")
    for other in inputs:
        if other and Path(other.removeprefix("sqlite:///")).expanduser().resolve() == path:
            raise UserError(f"{flag} {name} would overwrite {other}")


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    """Return an argparse type for the integers from ``least`` to ``most``."""

    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def between(low: float, high: float = math.inf) -> Callable[[str], float]:
    """Return an argparse type for the numbers strictly between ``low`` and ``high``."""

    def number(text: str) -> float:
        if not low < float(text) < high:
            limit = f" and below {high}" if high < math.inf else ""
            raise argparse.ArgumentTypeError(f"{text!r} is not above {low}{limit}")
        return float(text)

    return number


def labelled(number: Callable[[str], float]) -> Callable[[str], tuple[str, float]]:
    """Return an argparse type for a class and a number, as ``spam=0.9``."""

    def pair(text: str) -> tuple[str, float]:
        label, _, value = text.rpartition("=")
        if not label:
            raise argparse.ArgumentTypeError(f"{text!r} is not a class and a number, as spam=0.9")
        return label, number(value)

    return pair


def _scorer(name: str) -> str:
    from sklearn.metrics import get_scorer_names

    if name not in get_scorer_names():
        raise argparse.ArgumentTypeError(
            f"{name!r} is not one of scikit-learn's scorers, "
            "such as balanced_accuracy, f1_macro, roc_auc or neg_mean_absolute_error"
        )
    return name


def _separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, 'tab' or 'space'")
    return separator


def _lines(text: str) -> tuple[range, ...]:
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of lines such as 1-3,120")
    spans = [part.split("-") for part in text.split(",")]
    return tuple(range(int(span[0]), int(span[-1]) + 1) for span in spans)
