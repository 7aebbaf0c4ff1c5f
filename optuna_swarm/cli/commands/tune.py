"""``optuna-swarm tune``: from a data file to a tuned SVM and a stored study."""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import say
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.tabular.messages import count

if TYPE_CHECKING:
    from optuna_swarm.cli.job import Job
    from optuna_swarm.svm import KernelSVC
    from optuna_swarm.tabular.training.problem import Problem

MAX_WORKERS = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser)
    tuned = parser.add_argument_group("what is tuned")
    options.add_objective_arguments(tuned)
    tuned.add_argument(
        "--widths",
        choices=("auto", "shared", "per_feature"),
        default="auto",
        help="one kernel width, one for each feature, or whichever does better (default: auto)",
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


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli import data, storage, summary
    from optuna_swarm.cli.progress import Progress
    from optuna_swarm.cli.workers import extra_workers
    from optuna_swarm.report import DashboardPanels

    if args.model:
        options.check_writable("--model", args.model, args.data, args.test, args.storage)
    problem = data.load_problem(args)
    data.check_validation(problem, args.scoring, args.folds)
    job = _plan(problem, args)
    name, out = job.settings["study_name"], sys.stderr if args.json else sys.stdout

    with prompt_stop(), storage.open_storage(args.storage) as opened:
        with closing(Progress(opened, name, args.trials)) as progress:
            earlier = progress.finished_trials()
            state = f"Resuming study {name} after {count(earlier, 'trial')}"
            place = f"stored in {storage.shown(args.storage)}"
            state = state if earlier else f"Starting study {name}"
            say(*data.describe(problem), f"{state}, {place}", file=out)
            panels = DashboardPanels()
            if args.workers > 1:  # The choice waits for the others' last trials.
                with extra_workers(job, args.workers):
                    job.contribute(opened, [progress, panels])
            estimator = job.fit(opened, [progress, panels])
            for study in estimator.studies_:
                panels.update(study)
        result = summary.collect(problem, estimator, earlier)
        result |= {"storage": storage.shown(args.storage), "model": args.model}
        say("", *summary.describe(result), "", file=out)
        if args.model:
            say(_save_model(args.model, problem, estimator.best_estimator_), file=out)
    say(*storage.dashboard_hint(args.storage), file=out)
    if args.json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def _plan(problem: Problem, args: argparse.Namespace) -> Job:
    """Name the study after all that shapes its trials, but not after how many there are."""
    from optuna_swarm.cli.job import Job

    settings: dict[str, Any] = {
        "sampler": args.sampler,
        "objective": args.objective,
        "loss": args.loss,
        "widths": args.widths,
        "cv": args.folds,
        "scoring": args.scoring,
        "class_weight": args.class_weight,
        "max_samples": min(args.max_rows, len(problem.y_train)),
        "random_state": args.seed,
    }
    name = args.study_name or problem.study_name(settings)
    return Job(
        problem.X_train,
        problem.y_train,
        problem.encoding.input_names,
        args.storage,
        settings | {"study_name": name, "n_trials": args.trials},
        deadline=args.timeout and time.time() + args.timeout,
    )


def _save_model(name: str, problem: Problem, classifier: KernelSVC) -> str:
    """Save the classifier, refitted on all rows of DATA, and return a line that says so."""
    import numpy as np
    from sklearn.base import clone

    from optuna_swarm.tabular import Model, TableEncoder

    data = problem.data
    if problem.test is None:
        X, y = np.vstack([problem.X_train, problem.X_test]), [*problem.y_train, *problem.y_test]
        classifier = clone(classifier).fit(X, y)
        rows = f"refitted with these parameters on all {len(data.y):,} rows, held-out ones too"
    else:
        rows = f"fitted on the {len(data.y):,} training rows, and on none of {problem.test.path}"
    encoder = TableEncoder.of(data.schema, problem.encoding)
    Model(encoder, classifier, data.target.classes).save(name)
    return f"Saved {name}: {rows}."
