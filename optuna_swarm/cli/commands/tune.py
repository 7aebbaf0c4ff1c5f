"""``optuna-swarm tune``: from a data file to a tuned SVM and a stored study."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import say
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.tabular.messages import count

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

    from optuna_swarm.cli.job import Job
    from optuna_swarm.cli.progress import Progress
    from optuna_swarm.report import DashboardPanels
    from optuna_swarm.svm.tuning.base import TunedEstimator
    from optuna_swarm.tabular.training.problem import Problem

MAX_WORKERS = 64
MAX_FOLDS = 100
_LONG_FIT = 50_000  # rows, from which the model's fit gets a progress bar of its own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser).add_argument(
        "--cross-validate",
        metavar="N",
        nargs="?",
        const=options.FOLDS,
        type=options.whole_number(2, MAX_FOLDS),
        help="for small data: test on every row, by a whole search in each of N folds (default: 5)",
    )
    tuned = parser.add_argument_group("what is tuned")
    options.add_objective_arguments(tuned)
    tuned.add_argument(
        "--widths",
        choices=("auto", "shared", "per_feature"),
        default="auto",
        help="one kernel width, one for each feature, or whichever does better (default: auto)",
    )

    tuned.add_argument(
        "--trees",
        action=argparse.BooleanOptionalAction,
        help="let boosted trees join the kernels (default: from 500 rows with categories or dates)",
    )

    threshold = parser.add_argument_group("the decision threshold").add_mutually_exclusive_group()
    threshold.add_argument(
        "--cost",
        metavar="CLASS=COST",
        action="append",
        type=options.labelled(options.between(0)),
        help="what a wrong answer costs for a row of this class (others: 1); may be repeated",
    )
    threshold.add_argument(
        "--recall",
        metavar="CLASS=SHARE",
        type=options.labelled(options.between(0, 1)),
        help="find this share of the rows of this class",
    )

    search = parser.add_argument_group("the search")
    add = search.add_argument
    add("--sampler", choices=SAMPLER_NAMES, default="clpso-bfgs", help="default: clpso-bfgs")
    add(
        "--trials",
        metavar="N",
        type=options.whole_number(1),
        help="finished trials in all, earlier runs included (default: until more no longer pay)",
    )
    add("--timeout", metavar="SECONDS", type=options.between(0), help="start no trial after this")
    add(
        "--workers",
        metavar="N",
        type=options.whole_number(1, MAX_WORKERS),
        default=1,
        help="processes that share the study (default: 1)",
    )
    add(
        "--seed",
        metavar="N",
        type=options.whole_number(0),
        default=0,
        help="for the hold-out, the folds and the sampler (default: 0)",
    )
    options.add_storage_argument(search)
    add("--study-name", metavar="NAME", help="default: made from the data and the settings")

    add = parser.add_argument_group("output").add_argument
    add("--model", metavar="FILE", help="save the model, for predict")
    add("--json", action="store_true", help="print one JSON object; the rest goes to stderr")
    add("--verbose", action="store_true", help="also show the search's values and the kernels")


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli import data, estimate, storage, summary, verdict
    from optuna_swarm.cli.job import Job
    from optuna_swarm.cli.progress import Progress
    from optuna_swarm.report import DashboardPanels

    if args.model:
        options.check_writable("--model", args.model, args.data, args.test, args.storage)
    problem = data.load_problem(args, holds_out=not args.cross_validate)
    settings, out = _settings(problem, args), sys.stderr if args.json else sys.stdout
    folds = estimate.folds(problem, args.cross_validate, args.seed)
    unnamed = data.threshold_options(problem, args)  # A study's name does not depend on these.
    data.warn_of_small_classes(problem, args.folds)
    seconds = None if args.timeout is None else args.timeout / (1 + len(folds))

    with prompt_stop(), storage.open_storage(args.storage) as opened:
        problem, name = data.find_study(problem, args, opened, [settings], estimate.fingerprint_of)
        limits = {"study_name": name, "n_trials": args.trials}
        job = Job.of(problem, args.storage, settings | limits | unnamed, seconds)
        with closing(Progress(opened, name, args.trials, verbose=args.verbose)) as progress:
            earlier = progress.finished_trials()
            state = f"Resuming study {name} after {count(earlier, 'trial')}"
            place = f"stored in {storage.shown(args.storage)}"
            state = state if earlier else f"Starting study {name}"
            say(*data.describe(problem), f"{state}, {place}", file=out)
            panels = DashboardPanels()
            estimator = _fit(job, opened, progress, panels, args.workers)
        tests = estimate.cross_validate(folds, job, seconds) if folds else [(estimator, problem)]
        balanced = bool(args.class_weight or unnamed)
        answers, scores = estimate.measure(tests, args.scoring, balanced=balanced)
        result = summary.collect(problem, estimator, earlier) | scores
        result |= {"storage": storage.shown(args.storage), "model": args.model}
        estimate.publish(estimator, result, answers, panels)
        about_model = summary.describe(result, verbose=args.verbose)
        say("", *verdict.describe(result), "", *about_model, "", file=out)
        if args.model:
            say(_save_model(args.model, problem, estimator), file=out)
    purpose = f"The result is in study {result['result_study']}. To see it and every trial"
    say(*storage.dashboard_hint(args.storage, purpose), file=out)
    if args.json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def _settings(problem: Problem, args: argparse.Namespace) -> dict[str, Any]:
    """Return all that shapes the trials, and so the study's name, but not how many there are."""
    from optuna_swarm.cli.data import check_task

    check_task(problem, args)
    settings: dict[str, Any] = {
        "sampler": args.sampler,
        "objective": args.objective or "bound",
        "loss": args.loss or "squared_hinge",
        "widths": args.widths,
        "cv": args.folds,
        "scoring": args.scoring or "accuracy",
        "class_weight": args.class_weight,
        "max_samples": min(args.max_rows, len(problem.train.y)),
        "random_state": args.seed,
    }
    if problem.strata is None:
        del settings["loss"], settings["class_weight"]
        settings |= {"objective": args.objective or "auto", "scoring": args.scoring}
    # The defaults stay out, so that earlier releases' studies keep their names.
    settings |= {} if args.trees is None else {"trees": args.trees}
    return settings if args.kernel == "auto" else settings | {"kernel": args.kernel}


def _fit(
    job: Job, opened: BaseStorage, progress: Progress, panels: DashboardPanels, workers: int
) -> TunedEstimator:
    from optuna_swarm.cli.workers import extra_workers

    has_bar = len(job.rows.y) >= _LONG_FIT and sys.stderr.isatty()
    if workers > 1 or has_bar:  # The choice waits for the others' last trials.
        with extra_workers(job, workers):
            job.contribute(opened, [progress, panels])
    if has_bar:
        progress.close()
        job = replace(job, settings=job.settings | {"show_progress_bar": True})
    return job.fit(opened, [progress, panels])


def _save_model(name: str, problem: Problem, estimator: TunedEstimator) -> str:
    """Save the model, refitted on all rows of DATA, and return a line that says so."""
    import numpy as np

    from optuna_swarm.cli.job import refit
    from optuna_swarm.model_file.model import Model

    data, classes = problem.data, problem.data.target.classes or None
    is_calibrated = bool(classes and np.bincount(data.y).min() > 1)
    if is_calibrated:
        estimator.set_params(probability=True)
    if is_calibrated or len(problem.train.y) < len(data.y):
        refit(estimator, problem)
    Model(estimator.encoder_, estimator.best_estimator_, classes, data.target.name).save(name)
    if problem.test_data:
        rows = f"the {len(data.y):,} training rows, and on none of {problem.test_data.path}"
    else:
        rows = f"all {len(data.y):,} rows" + ", held-out ones too" * bool(len(problem.test.y))
    lack = " It has no probabilities, as a class has one row." * bool(classes and not is_calibrated)
    return f"Saved {name}: fitted on {rows}.{lack}"
