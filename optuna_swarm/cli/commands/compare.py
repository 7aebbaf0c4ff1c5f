"""``optuna-swarm compare``: several samplers tune one SVM, with equal budgets, folds and seeds."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import UserError, hide_passwords, say, visible, worded
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.cli.options import check_writable
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.tabular.saving import replacing

if TYPE_CHECKING:
    from optuna import Study
    from optuna.storages import BaseStorage
    from optuna.trial import FrozenTrial

    from optuna_swarm.cli.comparison_task import ComparisonTask
    from optuna_swarm.report import Comparison

SAMPLERS = (*SAMPLER_NAMES, "grid")
MAX_SEEDS = 1000
MAX_TRIALS = 100_000
_WARNING = "Warning: "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser)
    tuned = parser.add_argument_group("what is tuned")
    options.add_objective_arguments(tuned)
    tuned.add_argument(
        "--widths",
        choices=("shared", "per_feature"),
        default="shared",
        help="one kernel width, or one for each feature (default: shared)",
    )
    runs = parser.add_argument_group("the runs")
    runs.add_argument(
        "--samplers",
        metavar="NAME,...",
        type=_samplers,
        default=SAMPLERS,
        help=f"any of {', '.join(SAMPLERS)} (default: all)",
    )
    for flag, kind, default, summary in (
        (
            "--seeds",
            options.whole_number(1, MAX_SEEDS),
            5,
            f"runs of each sampler, up to {MAX_SEEDS:,}",
        ),
        (
            "--trials",
            options.whole_number(1, MAX_TRIALS),
            50,
            f"the budget of each run, up to {MAX_TRIALS:,}",
        ),
        ("--seed", options.whole_number(0), 0, "for the hold-out, the sample and the folds"),
    ):
        summary += " (default: %(default)s)"
        runs.add_argument(flag, metavar="N", type=kind, default=default, help=summary)
    options.add_storage_argument(runs)
    runs.add_argument(
        "--study-name",
        metavar="NAME",
        help="how the studies' names begin (default: made from the data and the settings)",
    )
    runs.add_argument("--report", metavar="FILE.html", help="write a page that works offline")


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli import fitting, storage
    from optuna_swarm.cli.comparison_task import ComparisonTask
    from optuna_swarm.cli.data import describe, describe_uses, load

    if args.report:
        check_writable("--report", args.report, args.data, args.test, args.storage)
        _check_replaceable(args.report)
    with _transcript() as transcript:
        with fitting.calling_library():
            data = load(args)
            fitting.check_task(data, args)
            task = ComparisonTask.of(data, args)
        fitting.warn_of_small_classes(data, args.folds)
        settings = ["compare", task.settings, len(task.rows.y), args.seed]
        name = args.study_name or data.study_name(*settings)
        with prompt_stop(), storage.open_storage(args.storage) as opened, fitting.calling_library():
            about_data = [*describe(data, args), *describe_uses(task.uses), *task.remarks()]
            transcript.extend(about_data)
            place = f"Studies {name}/..., stored in {storage.shown(args.storage)}"
            say(*about_data, place, file=sys.stdout)
            comparison = _compare(task, opened, name, args)
            say("", *comparison.summary().splitlines(), "", file=sys.stdout)
            if args.report:
                _write_report(comparison, transcript, args)
    say(*storage.dashboard_hint(args.storage), file=sys.stdout)


@contextmanager
def _transcript() -> Iterator[list[str]]:
    """Yield a list for the lines that the terminal shows. Each warning shown is added to it."""
    lines: list[str] = []
    show = warnings.showwarning

    def show_and_keep(message: Warning | str, *details: Any, **more: Any) -> None:
        lines.append(_WARNING + hide_passwords(worded(message)))
        show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_and_keep
        yield lines


def _write_report(comparison: Comparison, transcript: list[str], args: argparse.Namespace) -> None:
    """Write the page with every line of the transcript, and the warnings above the verdict."""
    lines = dict.fromkeys(visible(line.strip()) for line in transcript)
    page = comparison.to_html(
        f"Samplers compared on {Path(args.data).name}",
        warnings=[line.removeprefix(_WARNING) for line in lines if line.startswith(_WARNING)],
        about_data=[line for line in lines if not line.startswith(_WARNING)],
    )
    with replacing(args.report) as file:
        file.write(page.encode(errors="replace"))
    say(f"Wrote {args.report}", file=sys.stdout)


def _samplers(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    for name in names:
        if name not in SAMPLERS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(SAMPLERS)}")
    return names


def _check_replaceable(name: str) -> None:
    from optuna_swarm.report.page import is_page

    try:
        with Path(name).expanduser().open("rb") as file:
            start = file.read(1000)
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"--report {name} cannot be read: {error.strerror or error}") from None
    if start and not is_page(start):
        raise UserError(f"--report {name} would overwrite a file that is no report: name another")


def _compare(
    task: ComparisonTask, storage: BaseStorage, name: str, args: argparse.Namespace
) -> Comparison:
    from tqdm import tqdm

    from optuna_swarm.report import compare

    def test_error(params: dict[str, Any]) -> float:
        error = task.test_error(params)
        bar.update()  # this is called once, at the end of each run
        return error

    def show(study: Study, trial: FrozenTrial) -> None:
        label = study.study_name.removeprefix(f"{name}/")
        if not bar.disable:
            bar.set_postfix_str(f"{label}, trial {trial.number + 1}")
        elif label not in announced:
            announced.add(label)
            say(f"Running {label}")

    announced: set[str] = set()
    total = len(args.samplers) * args.seeds
    with tqdm(total=total, unit=" runs", leave=False, disable=not sys.stderr.isatty()) as bar:
        comparison = compare(
            task.objective,
            args.samplers,
            n_trials=args.trials,
            seeds=args.seeds,
            test_error=test_error,
            test_metric=task.test_metric,
            storage=storage,
            study_name=name,
            callbacks=[show],
        )
    return replace(comparison, notes=(*comparison.notes, *task.notes(comparison)))
