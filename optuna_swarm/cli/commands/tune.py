"""``optuna-swarm tune``: from a data file to a tuned SVM and a stored study."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import say
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.tabular.messages import count

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

    from optuna_swarm.cli.data import Data, Examples
    from optuna_swarm.cli.progress import Progress
    from optuna_swarm.data.arrays import Split
    from optuna_swarm.report import DashboardPanels
    from optuna_swarm.svm.tuning.base import TunedEstimator

MAX_WORKERS = 64
MAX_FOLDS = 100
# From so many rows, the model's fit gets a progress bar of its own.
_LONG_FIT_ROWS = 50_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser).add_argument(
        "--cross-validate",
        metavar="N",
        nargs="?",
        const=options.FOLDS,
        type=options.whole_number(2, MAX_FOLDS),
        help="for small data: test on every row, by a whole search in each of N folds "
        f"(default: 5; at most {MAX_FOLDS})",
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
    add(
        "--sampler",
        choices=SAMPLER_NAMES,
        default="clpso-bfgs",
        help="what chooses the trials (default: clpso-bfgs)",
    )
    add(
        "--trials",
        metavar="N",
        type=options.whole_number(1),
        help="complete trials in all, earlier runs included (default: until more no longer pay)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=options.between(0),
        help="start no trial after this, except the first; the final fit comes on top",
    )
    add(
        "--workers",
        metavar="N",
        type=options.whole_number(1, MAX_WORKERS),
        default=1,
        help=f"processes that share the study (default: 1; at most {MAX_WORKERS})",
    )
    options.add_seed_argument(search, "the hold-out, the folds and the sampler")
    options.add_storage_argument(search)
    add(
        "--study-name",
        metavar="NAME",
        help="the first study's name (default: made from the data and the settings)",
    )

    add = parser.add_argument_group("output").add_argument
    add("--model", metavar="FILE", help="save the model for predict, fitted on all rows of DATA")
    add("--json", action="store_true", help="print one JSON object; the rest goes to stderr")
    add("--verbose", action="store_true", help="also show the search's values and the kernels")


def run(args: argparse.Namespace) -> None:
    from optuna_swarm.cli import estimate, fitting, storage, summary, verdict
    from optuna_swarm.cli.data import describe, load
    from optuna_swarm.cli.progress import Progress
    from optuna_swarm.report import DashboardPanels

    out = sys.stderr if args.json else sys.stdout
    if args.model:
        options.check_writable("--model", args.model, args.data, args.test, args.storage)
    with fitting.calling_library():
        data = load(args, holds_out=not args.cross_validate)
        folds = data.folds(args.cross_validate, args.seed) if args.cross_validate else []
    unfitted = fitting.make_estimator(data, args)
    fitting.warn_of_small_classes(data, args.folds)
    name = unfitted.study_name
    train = data.train
    seconds = None if args.timeout is None else args.timeout / (1 + len(folds))

    with prompt_stop(), storage.open_storage(args.storage) as opened, fitting.calling_library():
        with closing(Progress(opened, name, args.trials, verbose=args.verbose)) as progress:
            earlier = progress.finished_trials()
            state = f"Starting study {name}"
            if earlier:
                state = f"Resuming study {name} after {count(earlier, 'trial')}"
            say(
                *describe(data, args), f"{state}, stored in {storage.shown(args.storage)}", file=out
            )
            panels = DashboardPanels()
            estimator = _fit(unfitted, train, seconds, opened, progress, panels, args)

        tests = (
            _fit_folds(unfitted, data, folds, seconds) if folds else [(estimator, train, data.test)]
        )
        balanced = bool(args.class_weight or args.cost or args.recall)
        answers, scores = estimate.measure(
            tests, data.target.classes, args.scoring, balanced=balanced
        )
        result = summary.collect(data, estimator, earlier) | scores
        result |= {"storage": storage.shown(args.storage), "model": args.model}
        summary.publish(estimator, result, answers, panels)
        about_model = summary.describe(result, verbose=args.verbose)
        say("", *verdict.describe(result), "", *about_model, "", file=out)
        if args.model:
            say(_save_model(args.model, data, estimator), file=out)
    purpose = f"The result is in study {result['result_study']}. To see it and every trial"
    say(*storage.dashboard_hint(args.storage, purpose), file=out)
    if args.json:
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def _fit(
    unfitted: TunedEstimator,
    train: Examples,
    seconds: float | None,
    storage: BaseStorage,
    progress: Progress,
    panels: DashboardPanels,
    args: argparse.Namespace,
) -> Any:
    """Run the trials that the stored studies lack, and return a fitted estimator."""
    from optuna_swarm.cli.fitting import with_deadline
    from optuna_swarm.cli.workers import extra_workers

    deadline = None if seconds is None else time.time() + seconds
    shared = {"storage": storage, "callbacks": [progress, panels]}
    has_bar = len(train.y) >= _LONG_FIT_ROWS and sys.stderr.isatty()
    # The model must wait for the other workers' last trials, and its bar for the search's.
    if args.workers > 1 or has_bar:
        with extra_workers(args.workers, unfitted, train, args.storage, deadline):
            with_deadline(unfitted, deadline, **shared).search(**train.arguments)
    if has_bar:
        progress.close()
    estimator = with_deadline(unfitted, deadline, show_progress_bar=has_bar, **shared)
    return estimator.fit(**train.arguments)


def _fit_folds(
    unfitted: TunedEstimator, data: Data, folds: list[Split], seconds: float | None
) -> Iterator[tuple[TunedEstimator, Examples, Examples]]:
    """Repeat the whole search on each fold, in memory: these studies only test the method."""
    from sklearn.base import clone

    for number, (train_rows, test_rows) in enumerate(folds, 1):
        say(f"Estimate: searching again without fold {number} of {len(folds)}")
        train = data.examples.take(train_rows)
        estimator = clone(unfitted).set_params(timeout=seconds).fit(**train.arguments)
        yield estimator, train, data.examples.take(test_rows)


def _save_model(name: str, data: Data, estimator: TunedEstimator) -> str:
    """Save the model, refitted on all rows of DATA, and return a line that says so."""
    y = data.examples.y
    is_calibrated = bool(data.target.classes) and y.value_counts().min() > 1
    if is_calibrated:
        estimator.set_params(probability=True)
    if is_calibrated or len(data.train_rows) < len(y):
        estimator.refit(**data.examples.arguments)
    estimator.save(name)

    rows = f"all {len(y):,} rows"
    if data.test_path:
        rows = f"the {len(y):,} training rows, and on none of {data.test_path}"
    elif len(data.test.y):
        rows += ", held-out ones too"
    line = f"Saved {name}: fitted with these parameters on {rows}."
    if data.target.classes and not is_calibrated:
        line += " It has no probabilities, as a class has one row."
    return line
