"""``optuna-swarm predict``: one label or number for each row of a file."""

from __future__ import annotations

import argparse
import csv
import re
import sys
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import say, visible

if TYPE_CHECKING:
    from optuna_swarm.data.arrays import Floats
    from optuna_swarm.model_file.model import Model
    from optuna_swarm.tabular.frames import Column
    from optuna_swarm.tabular.messages import Notice

_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[-+][\d.,]+([eE][-+]?\d+)?%?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by tune --model")
    parser.add_argument(
        "data", metavar="DATA", help="rows to label, in any form that tune reads; no target needed"
    )
    parser.add_argument(
        "--csv",
        action="store_true",
        help="write CSV for a spreadsheet: each row's line in DATA, and its label as plain text",
    )
    parser.add_argument(
        "--keep",
        metavar="COLUMN,...",
        action="append",
        default=[],
        help="write CSV that begins with these columns of DATA, such as an identifier",
    )
    more = parser.add_mutually_exclusive_group()
    more.add_argument(
        "--probabilities",
        action="store_true",
        help="write CSV with each row's label and its calibrated probability of each class",
    )
    more.add_argument(
        "--interval",
        metavar="COVERAGE",
        nargs="?",
        const=0.9,
        type=options.between(0, 1),
        help="write CSV with each number and bounds that hold this share of values (default: 0.9)",
    )
    more.add_argument(
        "--explain",
        action="store_true",
        help="write CSV with each column's contribution to each prediction",
    )
    options.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli.data import lines_of
    from optuna_swarm.cli.fitting import calling_library
    from optuna_swarm.svm.models.loading import load_model
    from optuna_swarm.tabular.frames import resolve_columns
    from optuna_swarm.tabular.read import read_cells

    model = load_model(args.model)
    if args.probabilities or args.interval:
        model.check_offers("probabilities" if args.probabilities else "intervals")
    notices: list[Notice] = []
    known = [*model.encoder.schema_.columns, *args.keep]
    frame = read_cells(args.data, options.reading(args), notices, known)
    kept = resolve_columns(frame, frame.attrs["read_from"], "keep", args.keep)
    inputs, about_rows = model.encoder.inputs_of(frame)
    say(*lines_of([*notices, *about_rows]))

    answers = model.answers(inputs).tolist()
    with calling_library():
        details = _details(model, inputs, args)
    if not (args.csv or kept or details):
        sys.stdout.writelines(f"{visible(str(answer))}\n" for answer in answers)
        sys.stdout.flush()
        return

    columns: list[tuple[str, list[Any]]] = []
    if args.csv:
        columns.append((frame.attrs["unit"], frame.index.tolist()))
    columns += [(name, _as_written(frame[name])) for name in dict.fromkeys(kept)]
    # A class or a kept column may have the target's name, as "spam" does beside "ham".
    title = "prediction" if details or kept else model.target
    columns.append((title, answers if model.classes is None else list(map(_as_text, answers))))
    columns += details
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_as_text(name) for name, _ in columns)
    writer.writerows(zip(*(values for _, values in columns), strict=True))
    sys.stdout.flush()


def _details(model: Model, inputs: Floats, args: argparse.Namespace) -> list[tuple[str, list[Any]]]:
    """Return the columns that follow the prediction, each as its name and its values."""
    if args.probabilities:
        return list(zip(model.classes or (), model.probabilities(inputs).T.tolist(), strict=True))
    if args.interval:
        lower, upper = model.intervals(inputs, args.interval).T.tolist()
        return [("lower", lower), ("upper", upper)]
    if not args.explain:
        return []
    found = model.explanation(inputs)
    columns = [("baseline", found.baseline.tolist())]
    columns += zip(found.columns, found.contributions.T.tolist(), strict=True)
    if model.classes:
        totals = found.baseline + found.contributions.sum(axis=1)
        columns.insert(0, (found.quantity, totals.tolist()))
    return columns


def _as_written(column: Column) -> list[str]:
    """Return a column's cells as text, with all their digits."""
    cells = column.astype(object).where(column.notna(), "").tolist()
    # Gaps turn a column of whole numbers into floats.
    texts = (repr(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in cells)
    return list(map(_as_text, texts))


def _as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    is_formula = _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{visible(text)}" if is_formula else visible(text)
