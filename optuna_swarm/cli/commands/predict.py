"""``optuna-swarm predict``: one label or number for each row of a file."""

from __future__ import annotations

import argparse
import csv
import sys

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import say, visible
from optuna_swarm.tabular import cells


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
    from optuna_swarm.cli import data
    from optuna_swarm.cli.job import calling_library
    from optuna_swarm.svm.models.loading import load_model
    from optuna_swarm.tabular.readers import Reading, read_file

    model, reading = load_model(args.model), data.from_flags(Reading, args)
    has_more = args.probabilities or args.interval or args.explain
    if has_more and not args.explain:
        model.check_offers("probabilities" if args.probabilities else "intervals")
    table = read_file(args.data, reading, model.encoder.schema_.columns)
    inputs, notices = model.encoder.encode(table, reading.decimal, reading.missing)
    say(*data.lines_of(notices))
    answers = model.answers(inputs).tolist()
    if not (args.csv or has_more):
        sys.stdout.writelines(f"{visible(str(answer))}\n" for answer in answers)
        sys.stdout.flush()
        return
    # A class often has the target's name, as in a column "spam" of "spam" and "ham".
    header = ["prediction" if has_more else model.target]
    columns = [answers if model.classes is None else list(map(_as_text, answers))]
    if args.probabilities:
        header += model.classes or ()
        columns += model.probabilities(inputs).T.tolist()
    elif args.interval:
        header += ["lower", "upper"]
        columns += model.intervals(inputs, args.interval).T.tolist()
    elif args.explain:
        with calling_library():
            found = model.explanation(inputs)
        totals = found.baseline + found.contributions.sum(axis=1)
        header += [found.quantity] * bool(model.classes) + ["baseline", *found.columns]
        columns += [totals.tolist()] * bool(model.classes) + [found.baseline.tolist()]
        columns += found.contributions.T.tolist()
    if args.csv:
        header, columns = [table.unit, *header], [table.index.tolist(), *columns]
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_as_text, header))
    writer.writerows(zip(*columns, strict=True))
    sys.stdout.flush()


def _as_text(label: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    is_formula = label.startswith(("=", "+", "-", "@")) and not cells.is_number(label)
    return "'" * is_formula + visible(label)
