"""``optuna-swarm run``: optimise a program, with every trial in an Optuna study."""

from __future__ import annotations

import argparse
import difflib
import json
import os
import re
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna import Study
from optuna.distributions import CategoricalDistribution
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm import Recommendation, StudyModel
from optuna_swarm.advice.result import find_result
from optuna_swarm.cli import answer, options, runner, storage
from optuna_swarm.cli.errors import UserError, say
from optuna_swarm.cli.interrupts import deferred_stop
from optuna_swarm.cli.pools import DaskPool, LocalPool, Pool
from optuna_swarm.cli.problem_file import Problem, load_problem
from optuna_swarm.cli.program import INTERRUPTED, Call, Outcome
from optuna_swarm.report import DashboardPanels
from optuna_swarm.tabular.messages import count, listing

_MOST_WORKERS = 1000
_SECONDS_BETWEEN_LINES = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PROBLEM [options] -- PROGRAM [ARG ...]"
    parser.epilog = (
        "PROGRAM is started once for each trial, without a shell. {name} in an argument becomes "
        "that parameter, and {trial} the trial's number. The standard input has the parameters as "
        "a JSON object. The last line of the standard output must be a JSON object of results by "
        "name or, if there is only one result, a number."
    )
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="the problem file, in TOML")
    add(
        "--trials",
        metavar="N",
        type=options.whole_number(1),
        help="complete trials in all, earlier runs included; failed ones do not count "
        f"(default: until more no longer pay, but at most {runner.MOST_TRIALS})",
    )
    add("--timeout", metavar="SECONDS", type=options.between(0), help="start no trial after this")
    add(
        "--trial-timeout",
        metavar="SECONDS",
        type=options.between(0),
        help="end a program that runs for longer, and count its trial as failed",
    )
    add(
        "--workers",
        metavar="N",
        type=options.whole_number(1, _MOST_WORKERS),
        help="programs that run at once (default: 1, or the threads of the Dask cluster)",
    )
    add("--dask", metavar="ADDRESS", help="run the programs on the cluster of this Dask scheduler")
    add(
        "--given",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="the value, for all trials, of a parameter with given = true; may be repeated",
    )
    options.add_seed_argument(parser, "the sampler")
    options.add_storage_argument(parser)
    add(
        "--study-name",
        metavar="NAME",
        help="the study's name (default: made from the problem, the program and the seed)",
    )
    add("--json", action="store_true", help="print one JSON object; the rest goes to stderr")


def run(args: argparse.Namespace) -> None:
    if not args.program:
        raise UserError("name the program after --, as in: run problem.toml -- ./simulate {x}")
    problem = _with_given_held(load_problem(args.problem, args.given))
    _check_placeholders(args.program, problem)
    out = sys.stderr if args.json else sys.stdout
    panels = DashboardPanels()
    call = partial(
        Call, args.program, results=problem.results, timeout=args.trial_timeout, folder=os.getcwd()
    )
    with storage.open_storage(args.storage) as opened:
        with deferred_stop() as is_stopped:
            if args.dask:
                pool: Pool = DaskPool(args.dask, args.workers)
            else:
                pool = LocalPool(args.workers or 1, is_stopped)
            with closing(pool):
                study, greeting = _open_study(opened, problem, args)
                say(*greeting, file=out)
                progress = _Progress(problem, args.trials)
                loop = runner.Runner(study, problem, pool, call, args.trials, [progress, panels])
                loop.run(args.timeout, is_stopped)
        runner.record_files(study, args.program)  # The program itself may write to some.
        lines, summary = _conclude(study, problem)
        say("", *lines, "", *storage.dashboard_hint(args.storage), file=out)
        panels.update(study)
    if args.json:
        summary |= {"study": study.study_name, "storage": storage.shown(args.storage)}
        print(json.dumps(summary, indent=2, allow_nan=False), flush=True)


def _with_given_held(problem: Problem) -> Problem:
    """Narrow each given parameter to its value, which all trials of the study share."""
    held = {name: CategoricalDistribution([value]) for name, value in problem.given.items()}
    return replace(problem, space=problem.space | held)


def _check_placeholders(command: list[str], problem: Problem) -> None:
    if "trial" in problem.space:
        raise UserError("no parameter can be named trial, since {trial} is the trial's number")
    names = [*problem.space, "trial"]
    for word in dict.fromkeys(re.findall(r"(?<!\$)\{(\w+)\}", " ".join(command))):
        similar = difflib.get_close_matches(word.lower(), names, 1, cutoff=0.75)
        if similar and word not in names:
            say(f"Warning: {{{word}}} is passed on as it is. Did you mean {{{similar[0]}}}?")


def _open_study(
    opened: BaseStorage, problem: Problem, args: argparse.Namespace
) -> tuple[Study, list[str]]:
    """Return the study, and the lines that introduce it."""
    stem = Path(args.problem).stem
    digest = runner.digest([runner.identity_of(problem, args.program), args.seed])
    name = args.study_name or f"{stem}-{digest}"
    names = optuna.get_all_study_names(opened)
    study = runner.open_study(opened, name, problem, args.program, args.seed)
    earlier = len(runner.trials_in(study, TrialState.COMPLETE))
    state = (
        f"Resuming study {name} after {count(earlier, 'trial')}"
        if earlier
        else f"Starting study {name}"
    )
    lines = [f"{state}, stored in {storage.shown(args.storage)}"]
    changed = runner.record_files(study, args.program)
    if changed and earlier:
        lines.append(
            f"Warning: these files have changed since the last run: {listing(changed)}. Its trials "
            "still count. If their results no longer hold, choose another --study-name."
        )
    others = [other for other in names if other.rpartition("-")[0] == stem]
    if others and name not in names and not args.study_name:
        lines.append(
            f"Study {others[-1]} is kept beside it. It has another program or seed, or its problem "
            "differs in more than ranges."
        )
    return study, lines


def _conclude(study: Study, problem: Problem) -> tuple[list[str], dict[str, Any]]:
    """Return the last lines, and the same for ``--json``."""
    failed = [t for t in runner.trials_in(study, TrialState.FAIL) if not runner.is_interrupted(t)]
    complete = runner.trials_in(study, TrialState.COMPLETE)
    model = StudyModel(study)
    result = find_result(model)
    if result is None:
        last = runner.stored_failure(failed[-1]) if failed else Outcome({})
        raise runner.failure_of("no trial has worked", last)
    if problem.outside(result.params):  # no trial has yet told the study of a narrowed range
        study = problem.study_of(study.get_trials(deepcopy=False))
        model = StudyModel(study)
        result = find_result(model) or result
    lines = [
        f"{count(len(complete), 'trial')} complete, {len(failed)} failed.",
        *answer.describe(problem, study, result),
        *answer.advice_lines(model),
    ]
    return lines, _summary(study, problem, result) | {
        "trials": len(complete),
        "failed": len(failed),
    }


def _summary(study: Study, problem: Problem, result: Recommendation) -> dict[str, Any]:
    def entry(trial: FrozenTrial) -> dict[str, Any]:
        return {"params": problem.tidy(trial.params), "results": trial.user_attrs["results"]}

    summary: dict[str, Any] = {"params": None, "results": None}
    if result.feasible:
        summary = entry(study.get_trials(deepcopy=False)[result.number or 0])
    if len(problem.directions) > 1:
        summary["front"] = [entry(trial) for trial in answer.front_of(study)]
    return summary


@dataclass
class _Progress:
    """An Optuna callback that prints each failure, and a complete trial now and then."""

    problem: Problem
    budget: int | None
    due: float = 0.0

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        attrs = trial.user_attrs
        if attrs.get("failure", INTERRUPTED) != INTERRUPTED:
            reason = runner.failure_in_words(runner.stored_failure(trial))
            say(f"Trial {trial.number} failed; {reason}")
        elif trial.state == TrialState.COMPLETE and time.monotonic() >= self.due:
            self.due = time.monotonic() + _SECONDS_BETWEEN_LINES
            complete = runner.trials_in(study, TrialState.COMPLETE)
            done = f"{len(complete)} of {self.budget}" if self.budget else len(complete)
            results = answer.listed({n: attrs["results"][n] for n in self.problem.results}, 6)
            say(f"Trial {trial.number}: {results} ({done} done; {self._best(complete)})")

    def _best(self, trials: list[FrozenTrial]) -> str:
        measured = (trial.user_attrs["results"] for trial in trials)
        feasible = [
            each for each in measured if max(self.problem.constraints(each), default=0) <= 0
        ]
        if not feasible:
            return "none within the limits"
        best = {
            name: (min if direction == "minimize" else max)(each[name] for each in feasible)
            for name, direction in self.problem.directions.items()
        }
        return f"best {answer.listed(best, 6)}"
