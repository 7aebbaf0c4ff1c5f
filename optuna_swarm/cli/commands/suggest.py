"""``optuna-swarm suggest``: plan the next experiments from a sheet of the earlier ones."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import optuna
from optuna import Study

from optuna_swarm import StudyModel, recommend
from optuna_swarm.advice.result import find_result
from optuna_swarm.cli import answer, options, planning
from optuna_swarm.cli.errors import UserError, say
from optuna_swarm.cli.problem_file import Params, Problem, load_problem
from optuna_swarm.cli.sheet import Appender, Experiment, as_csv, read_sheet
from optuna_swarm.tabular.messages import count

_MOST_ROWS = 1000
_MOST_NOTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The next rows go to standard output as CSV, and all else to standard error. In the sheet, "
        "a row with empty results is still running, and one with 'failed' in a result has failed."
    )
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="the problem file, in TOML")
    add(
        "experiments",
        metavar="SHEET",
        help="a CSV or xlsx file with a column for each parameter and result; it need not exist",
    )
    add(
        "--rows",
        metavar="N",
        type=options.whole_number(0, _MOST_ROWS),
        default=1,
        help="how many experiments to plan (default: 1)",
    )
    add(
        "--given",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="the value, in the new rows, of a parameter with given = true; may be repeated",
    )
    add("--append", action="store_true", help="also add the rows to the sheet, unless a workbook")
    add("--report", metavar="FILE", help="write an HTML page of the progress and the effects")
    options.add_seed_argument(parser, "the sampler")
    options.add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        _suggest(args)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _suggest(args: argparse.Namespace) -> None:
    problem = load_problem(args.problem, args.given)
    reading = options.reading(args)
    if args.report:
        _check_report(args)
    appender = Appender(args.experiments, problem, reading) if args.append else None
    sheet = read_sheet(args.experiments, problem, reading)
    experiments = planning.in_order_of_trials(problem, sheet.experiments)
    notes = [*sheet.notes, *_odd_settings(problem, sheet.experiments)]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES} more such remarks."]
    problem = planning.with_held_as_given(problem, experiments)
    rows = planning.next_rows(problem, experiments, args.rows, args.seed)
    study = planning.as_study(problem, experiments)
    model = StudyModel(study)

    lines = [*notes, _counts(experiments), *_findings(problem, experiments, study, model)]
    if len(rows) < args.rows:
        left = f"Only {len(rows)} of {args.rows} rows are planned" if rows else "No row is planned"
        lines += [
            "",
            f"{left}: no other setting was found that differs from every row by a choice, or by "
            f"{planning.RESOLUTION:.0%} of a range. Widen a range, or narrow one for finer steps.",
        ]
    if args.report:
        _write_report(args, study, model, experiments, lines, rows)
        lines += ["", f"Wrote {args.report}."]
    if appender and rows:
        appender.append(sheet, rows)
        lines += ["", f"Added {count(len(rows), 'row')} to {args.experiments}."]
    say(*lines, "")
    print(as_csv(problem, rows), end="", flush=True)


def _counts(experiments: Sequence[Experiment]) -> str:
    measured = sum(bool(each.results) for each in experiments)
    failed = sum(each.has_failed for each in experiments)
    running = len(experiments) - measured - failed
    return f"Experiments: {measured} measured, {failed} failed, {running} still running."


def _odd_settings(problem: Problem, experiments: Sequence[Experiment]) -> list[str]:
    """Name the rows that the problem file would not allow, which may be typing errors."""
    notes = []
    for each in experiments:
        if outside := problem.outside(each.params):
            values = answer.listed({name: each.params[name] for name in outside})
            oddity = f"is out of range, with {values}"
        elif not planning.meets_mixtures(problem, each.params):
            oddity = "does not meet its mixture"
        else:
            continue
        used = (
            f" The model still learns from its {answer.listed(each.results)}."
            if each.results
            else ""
        )
        notes.append(f"Row {each.row} {oddity}.{used}")
    return notes


def _findings(
    problem: Problem, experiments: Sequence[Experiment], study: Study, model: StudyModel
) -> list[str]:
    """Return what is best and what to change, in terms of the sheet's rows."""
    if (result := find_result(model)) is None:
        return []
    lines = ["", *answer.describe(problem, study, result)]
    if problem.given:
        with suppress(ValueError):  # there are too few experiments, or none within the limits
            today = recommend(model, given=problem.given)
            setting = today.params
            if today.number is None:
                setting = planning.rounded(problem, setting)
            lines += [
                "",
                f"With {answer.listed(problem.given)}, the best setting is expected to be:",
                f"  setting: {answer.listed(problem.tidy(setting))}",
                today.text,
            ]
    lines += answer.advice_lines(model, "done")

    def reworded(match: re.Match[str]) -> str:
        noun = f"row {experiments[int(match[2])].row}" if match[2] else "experiment"
        return noun.capitalize() if match[1] == "T" else noun

    return [
        line
        if line.startswith(("  setting:", "  results:"))  # the user's own words
        else re.sub(r"\b([Tt])rial(?: (\d+)\b|(?=s?\b))", reworded, line)
        for line in lines
    ]


def _check_report(args: argparse.Namespace) -> None:
    from optuna_swarm.report.page import is_page

    options.check_writable("--report", args.report, args.problem, args.experiments)
    with suppress(OSError), Path(args.report).expanduser().open("rb") as file:
        if (start := file.read(1000)) and not is_page(start):
            raise UserError(f"--report {args.report} would overwrite a file that is no report")


def _write_report(
    args: argparse.Namespace,
    study: Study,
    model: StudyModel,
    experiments: Sequence[Experiment],
    lines: Sequence[str],
    rows: Sequence[Params],
) -> None:
    from optuna_swarm.report.experiments import render
    from optuna_swarm.tabular.saving import replacing

    title = f"Experiments in {Path(args.experiments).name}"
    planned = (
        [list(rows[0]), *([answer.shown(v) for v in row.values()] for row in rows)] if rows else []
    )
    page = render(title, study, model, [each.row for each in experiments], lines, planned)
    with replacing(args.report) as file:
        file.write(page.encode(errors="replace"))
