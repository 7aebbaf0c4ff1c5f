"""``optuna-swarm compare``: several samplers tune one SVM, with equal budgets, folds and seeds."""

from __future__ import annotations

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import UserError, say
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.cli.options import FOLDS, check_writable
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.tabular.messages import count
from optuna_swarm.tabular.saving import replacing

if TYPE_CHECKING:
    from optuna import Study
    from optuna.storages import BaseStorage
    from optuna.trial import FrozenTrial

    from optuna_swarm.report import Comparison
    from optuna_swarm.svm import CVAccuracy, RadiusMarginBound
    from optuna_swarm.tabular.training.problem import Problem

SAMPLERS = (*SAMPLER_NAMES, "grid")
MAX_SEEDS = 1000
MAX_TRIALS = 100_000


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
        ("--seeds", options.whole_number(1, MAX_SEEDS), 5, "runs of each sampler"),
        ("--trials", options.whole_number(1, MAX_TRIALS), 50, "the budget of each run"),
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
    from optuna_swarm.cli import data, storage
    from optuna_swarm.cli.job import calling_library

    if args.objective == "bound" and (args.folds or args.scoring != "accuracy"):
        raise UserError("--folds or --scoring needs --objective cv: the bound has no use for it")
    if args.report:
        check_writable("--report", args.report, args.data, args.test, args.storage)
        _check_replaceable(args.report)
    problem = data.load_problem(args)
    description = data.describe(problem)
    with calling_library():
        problem, notes = _sampled(problem, args.max_rows, args.seed)
        objective, settings = _objective(problem, args)
    data.check_validation(problem, args.scoring, args.folds)
    name = args.study_name or problem.study_name("compare", settings)
    with prompt_stop(), storage.open_storage(args.storage) as opened:
        place = f"Studies {name}/..., stored in {storage.shown(args.storage)}"
        say(*description, *notes, place, file=sys.stdout)
        with calling_library():
            comparison = _compare(problem, objective, opened, name, args)
        say("", *comparison.summary().splitlines(), "", file=sys.stdout)
        if args.report:
            page = comparison.to_html(f"Samplers compared on {Path(args.data).name}")
            with replacing(args.report) as file:
                file.write(page.encode(errors="replace"))
            say(f"Wrote {args.report}", file=sys.stdout)
    say(*storage.dashboard_hint(args.storage), file=sys.stdout)


def _samplers(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    for name in names:
        if name not in SAMPLERS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(SAMPLERS)}")
    return names


def _check_replaceable(name: str) -> None:
    from optuna_swarm.report.comparison.page import is_page

    try:
        with Path(name).expanduser().open("rb") as file:
            start = file.read(1000)
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"--report {name} cannot be read: {error.strerror or error}") from None
    if start and not is_page(start):
        raise UserError(f"--report {name} would overwrite a file that is no report: name another")


def _sampled(problem: Problem, most: int, seed: int) -> tuple[Problem, list[str]]:
    """Keep the training rows that ``tune`` would search on."""
    from optuna_swarm.svm.tuning.criteria import subsample

    y = problem.y_train
    if len(y) <= most:
        return problem, []
    kept = subsample(y, most, seed)
    note = f"Every run uses the same {len(kept):,} of these {len(y):,} rows (see --max-rows)."
    return replace(problem, X_train=problem.X_train[kept], y_train=y[kept]), [note]


def _objective(
    problem: Problem, args: argparse.Namespace
) -> tuple[CVAccuracy | RadiusMarginBound, dict[str, Any]]:
    """Return the objective, and the settings that tell it from others on the same rows."""
    from optuna_swarm.svm import CVAccuracy, RadiusMarginBound

    settings = {"loss": args.loss, "widths": args.widths, "class_weight": args.class_weight}
    if args.objective == "bound":
        return RadiusMarginBound(problem.X_train, problem.y_train, **settings), settings
    settings |= {"cv": args.folds or FOLDS, "scoring": args.scoring, "seed": args.seed}
    return CVAccuracy(problem.X_train, problem.y_train, **settings), settings


def _compare(
    problem: Problem,
    objective: CVAccuracy | RadiusMarginBound,
    storage: BaseStorage,
    name: str,
    args: argparse.Namespace,
) -> Comparison:
    from tqdm import tqdm

    from optuna_swarm.report import compare

    def test_error(params: dict[str, Any]) -> float:
        error = float((objective.fit(params).predict(problem.X_test) != problem.y_test).mean())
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
            objective,
            args.samplers,
            n_trials=args.trials,
            seeds=args.seeds,
            test_error=test_error,
            storage=storage,
            study_name=name,
            callbacks=[show],
        )
    notes = (*comparison.notes, _about_objective(problem, args), _about_test(problem, comparison))
    return replace(comparison, notes=notes)


def _about_objective(problem: Problem, args: argparse.Namespace) -> str:
    rows = count(len(problem.y_train), "training row")
    widths = (
        "gamma" if args.widths == "shared" else count(len(problem.encoding.input_names), "width")
    )
    if args.objective == "cv":
        value = f"{args.folds or FOLDS}-fold {args.scoring} on {rows}"
    else:
        kind = "the radius-margin bound" + (" plus support share (SER)" * (args.loss == "hinge"))
        value = f"{kind} on {rows}; of these samplers only clpso-bfgs can use its gradient"
    return f"The runs tune C and {widths}. The value is {value}."


def _about_test(problem: Problem, comparison: Comparison) -> str:
    """Seeds share their test rows, so the spread over seeds hides the luck of the split."""
    n = len(problem.y_test)
    typical = median([r.test_error for r in comparison.runs if not math.isnan(r.test_error)] or [0])
    rate = (typical * n + 1) / (n + 2)  # no error on a few rows does not mean no uncertainty
    spread = math.sqrt(rate * (1 - rate) / n)
    return (
        f"All runs share the same {count(n, 'test row')}: one row is {100 / n:.2g} points of test "
        f"error, and other rows would move it by about {100 * spread:.2g} "
        "points (one standard error), which the spread over seeds does not show."
    )
