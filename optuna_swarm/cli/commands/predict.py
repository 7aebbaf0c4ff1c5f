"""``optuna-swarm predict``: one label for each row of a file."""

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
    options.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli import data
    from optuna_swarm.tabular import load_model
    from optuna_swarm.tabular.readers import Reading, read_file

    model, reading = load_model(args.model), data.from_flags(Reading, args)
    table = read_file(args.data, reading, model.encoder.schema_.columns)
    inputs, notices = model.encoder.encode(table, reading.decimal, reading.missing)
    say(*data.lines_of(notices))
    labels = model.answers(inputs)
    if args.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([table.unit, _as_text(model.target)])
        writer.writerows(zip(table.index.tolist(), map(_as_text, labels), strict=True))
    else:
        sys.stdout.writelines(f"{visible(label)}\n" for label in labels)
    sys.stdout.flush()


def _as_text(label: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    is_formula = label.startswith(("=", "+", "-", "@")) and not cells.is_number(label)
    return "'" * is_formula + visible(label)
