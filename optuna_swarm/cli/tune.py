"""``optuna-swarm tune``: from a data file to a tuned SVM and a stored study."""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import count, say
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.cli.library import check_validation
from optuna_swarm.cli.output import check_writable
from optuna_swarm.samplers import SAMPLER_NAMES

if TYPE_CHECKING:
    from optuna_swarm.cli.problem import Problem
    from optuna_swarm.cli.search import Search
    from optuna_swarm.svm import KernelSVC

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
    from optuna_swarm.cli import storage, summary
    from optuna_swarm.cli.problem import load_problem
    from optuna_swarm.cli.progress import Progress

    if args.model:
        check_writable("--model", args.model, args.data, args.test, args.storage)
    problem = load_problem(args, args.seed)
    check_validation(problem, args.scoring, args.folds)
    search = _plan(problem, args)
    name, out = search.settings["study_name"], sys.stderr if args.json else sys.stdout

    with prompt_stop(), storage.open_storage(args.storage) as opened:
        with closing(Progress(opened, name, args.trials)) as progress:
            earlier = progress.finished_trials()
            state = f"Resuming study {name} after {count(earlier, 'trial')}"
            place = f"stored in {storage.shown(args.storage)}"
            state = state if earlier else f"Starting study {name}"
            say(*problem.description, f"{state}, {place}", file=out)
            estimator = search.lead(opened, args.workers, progress)
        result = summary.collect(problem, estimator, earlier)
        result |= {"storage": storage.shown(args.storage), "model": args.model}
        say("", *summary.describe(result), "", file=out)
        if args.model:
            say(_save_model(args.model, problem, estimator.best_estimator_), file=out)
    say(*storage.dashboard_hint(args.storage), file=out)
    if args.json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def _plan(problem: Problem, args: argparse.Namespace) -> Search:
    """Name the study after all that shapes its trials, but not after how many there are."""
    from optuna_swarm.cli.search import Search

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
    return Search(
        problem.X_train,
        problem.y_train,
        problem.input_names,
        args.storage,
        settings | {"study_name": name, "n_trials": args.trials},
        deadline=args.timeout and time.time() + args.timeout,
    )


def _save_model(name: str, problem: Problem, classifier: KernelSVC) -> str:
    """Save the classifier, refitted on all rows of DATA, and return a line that says so."""
    import numpy as np
    from sklearn.base import clone

    from optuna_swarm.cli.model import Model

    if problem.test_file is None:
        X, y = np.vstack([problem.X_train, problem.X_test]), [*problem.y_train, *problem.y_test]
        classifier = clone(classifier).fit(X, y)
        rows = f"refitted with these parameters on all {problem.rows:,} rows, held-out ones too"
    else:
        rows = f"fitted on the {problem.rows:,} training rows, and on none of {problem.test_file}"
    Model(problem.schema, problem.classes, problem.preprocessor, classifier).save(name)
    return f"Saved {name}: {rows}."
