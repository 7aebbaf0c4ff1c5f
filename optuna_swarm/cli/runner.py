"""The study of ``run``, and the loop that asks it for trials and tells it their outcomes.

Only this loop touches the study, however many programs run at once.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import optuna
import psutil
from optuna import Study, Trial
from optuna.distributions import CategoricalDistribution
from optuna.exceptions import DuplicatedStudyError
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm import StudyModel
from optuna_swarm.advice.stopping import find_stall
from optuna_swarm.cli.errors import UserError, say
from optuna_swarm.cli.pools import Pool
from optuna_swarm.cli.problem_file import Params, Problem
from optuna_swarm.cli.program import INTERRUPTED, Call, Outcome
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.space import Axis

FORMAT = 1
"""The version of the attributes that a study of ``run`` and its trials have."""
MOST_TRIALS = 1000
"""Without ``--trials``, a study that never stops gaining, as under drift, ends here."""

# If half of the settings fail, 1 run in 256 begins with this many failures.
_FIRST_FAILURES = 8
_FAILURES_IN_A_ROW = 30
# Whether more trials would gain is judged again when the study has grown by this factor.
_GROWTH_BETWEEN_LOOKS = 1.1
_POLL_SECONDS = 0.25
# A larger file would delay the start too much, so changes to it go unnoticed.
_MOST_BYTES_OF_A_FILE = 2**28


def open_study(
    storage: BaseStorage, name: str, problem: Problem, command: Sequence[str], seed: int
) -> Study:
    """Create or load a study. Refuse one whose trials answer another problem."""
    identity = identity_of(problem, command)
    with suppress(DuplicatedStudyError):
        problem.create_study(storage, name).set_user_attr("run", identity)
    options = {"constraints_func": lambda trial: problem.constraints(trial.user_attrs["results"])}
    sampler = problem.sampler(seed, **options if problem.limits else {})
    study = optuna.load_study(storage=storage, study_name=name, sampler=sampler)
    stored = study.user_attrs.get("run")
    directions = [direction.name.lower() for direction in study.directions]
    if stored is None and not study.trials and directions == list(problem.directions.values()):
        stored = identity  # its creator was killed, or has not got this far yet
    has_results = all("results" in t.user_attrs for t in trials_in(study, TrialState.COMPLETE))
    if not (isinstance(stored, dict) and "format" in stored and has_results):
        raise UserError(f"the study {name} was not made by run alone: choose another --study-name")
    if stored["format"] > FORMAT:
        raise UserError(f"the study {name} is of a newer release: upgrade optuna-swarm")
    for part in sorted(identity.keys() - {"format", "command"}):
        if stored[part] != identity[part]:
            raise UserError(
                f"the study {name} has other {part}: {json.dumps(stored[part])}. "
                "Put them back, or choose another --study-name"
            )
    if stored["command"] != identity["command"]:
        say("Warning: the program or its arguments have changed, but earlier trials still count.")
    study.set_user_attr("run", identity)
    return study


def identity_of(problem: Problem, command: Sequence[str]) -> dict[str, Any]:
    """Return what must stay the same for a study to go on. Ranges and steps may change."""
    kinds = {
        name: list(each.choices)
        if isinstance(each, CategoricalDistribution)
        else ("log " if each.log else "") + type(each.low).__name__
        for name, each in problem.space.items()
    }
    return {
        "format": FORMAT,
        "command": digest(list(command)),  # arguments may hold a secret
        "parameters": kinds,
        "objectives": [list(pair) for pair in problem.directions.items()],
        "limits": problem.limits,
        "mixtures": [[sorted(m.names), m.total, m.at_most] for m in problem.mixtures],
        "given values": problem.given,
    }


def record_files(study: Study, command: Sequence[str]) -> list[str]:
    """Store a digest of each file that the command names. Return those that have changed.

    Whether an edited program or input gives the same results is not for us to know.
    """
    earlier = study.user_attrs.get("files", {})
    files = {}
    for argument in filter(os.path.isfile, command):
        with suppress(OSError), open(argument, "rb") as file:
            if os.path.getsize(argument) <= _MOST_BYTES_OF_A_FILE:
                files[argument] = hashlib.file_digest(file, "sha256").hexdigest()[:10]
    if files != earlier:
        study.set_user_attr("files", files)
    return [name for name in files if earlier.get(name, files[name]) != files[name]]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def trials_in(study: Study, *states: TrialState) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=states)


def is_interrupted(trial: FrozenTrial) -> bool:
    return trial.user_attrs.get("failure") == INTERRUPTED


@dataclass
class Runner:
    study: Study
    problem: Problem
    pool: Pool
    call: Callable[[Params, int], Call]
    budget: int | None
    """The complete trials that the study is to have. None leaves it to their gains."""
    callbacks: Sequence[Callable[[Study, FrozenTrial], None]]

    def __post_init__(self) -> None:
        self._running: dict[Future[Outcome], Trial] = {}
        self._outcomes: dict[int, Outcome | None] = {}  # of this run's trials, as they were started
        self._complete = len(trials_in(self.study, TrialState.COMPLETE))
        self._next_look = 0.0
        self._is_done = False
        self._owner = {"host": socket.gethostname(), "pid": os.getpid()}
        self._fail_abandoned_trials()
        self._retries = self._interrupted_settings()

    def run(self, seconds: float | None, is_stopped: Callable[[], bool]) -> None:
        """Run trials, but after ``seconds`` start none except the first. Then close the pool."""
        deadline = time.monotonic() + (seconds or math.inf)
        finished = None
        try:
            is_wanted = self._wants_trial()
            while not is_stopped():
                if self._outcomes and time.monotonic() > deadline:
                    is_wanted = False
                if is_wanted and len(self._running) < self.pool.size():
                    self._start_trial()
                    is_wanted = self._wants_trial()
                    continue
                if finished:  # only now, so that no worker waits for a picture
                    for callback in self.callbacks:
                        callback(self.study, finished)
                if not (is_wanted or self._running):
                    break
                if finished := self._finish_a_trial():
                    self._check_failures()
                    # Other commands may share the study, so their trials are counted too.
                    self._complete = len(trials_in(self.study, TrialState.COMPLETE))
                    is_wanted = self._wants_trial()
        finally:
            self.pool.close()
            for future, trial in self._running.items():
                has_ended = future.done() and not future.cancelled() and not future.exception()
                self._tell(trial, future.result() if has_ended else Outcome({}, INTERRUPTED))

    def _wants_trial(self) -> bool:
        planned = self._complete + len(self._running)
        if self.budget:
            return planned < self.budget
        if not self._is_done and self._complete >= self._next_look:
            self._is_done = find_stall(StudyModel(self.study)) is not None
            self._next_look = _GROWTH_BETWEEN_LOOKS * self._complete + 1
        return planned < MOST_TRIALS and not self._is_done and not self._is_exhausted()

    def _is_exhausted(self) -> bool:
        """Tell whether every setting of a grid has been started, and any has worked."""
        size = math.prod(float(Axis(each).count) for each in self.problem.space.values())
        if size > MOST_TRIALS:
            return False
        trials = [t for t in self.study.get_trials(deepcopy=False) if not is_interrupted(t)]
        if all(trial.state == TrialState.FAIL for trial in trials):
            return False
        settings = {frozenset(t.params.items()) for t in trials if self._is_in_range(t.params)}
        return len(settings) >= size

    def _start_trial(self) -> None:
        if self._retries:
            self.study.enqueue_trial(self._retries.pop(0))
        trial = self.study.ask(dict(self.problem.space))
        trial.set_user_attr("process", self._owner)
        future = self.pool.submit(self.call(self.problem.tidy(trial.params), trial.number))
        self._running[future] = trial
        self._outcomes[trial.number] = None

    def _finish_a_trial(self) -> FrozenTrial | None:
        """Wait a moment, and tell the study of one trial at most, whose worker then goes on."""
        if not self._running:
            time.sleep(_POLL_SECONDS)
        done = wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done
        if (future := next((each for each in self._running if each in done), None)) is None:
            return None
        outcome = self.pool.outcome(future)
        trial = self._running.pop(future)
        if outcome.failure == INTERRUPTED:  # as when a cluster retires a worker
            self._retries.append(trial.params)
        else:
            self._outcomes[trial.number] = outcome
        return self._tell(trial, outcome)

    def _tell(self, trial: Trial, outcome: Outcome) -> FrozenTrial:
        if not outcome.failure:
            trial.set_user_attr("results", outcome.results)
            return self.study.tell(trial, self.problem.values(outcome.results))
        texts = {"failure": outcome.failure, "stdout": outcome.stdout, "stderr": outcome.stderr}
        for key, text in texts.items():
            if text:
                trial.set_user_attr(key, text)
        return self.study.tell(trial, state=TrialState.FAIL)

    def _check_failures(self) -> None:
        """Stop a run that only fails. Failures end first, so trials count in the order of start."""
        outcomes = list(self._outcomes.values())
        first = [each for each in outcomes[:_FIRST_FAILURES] if each and each.failure]
        last = outcomes[-_FAILURES_IN_A_ROW - len(self._running) :]
        failed = [each for each in last if each and each.failure]
        if len(first) == _FIRST_FAILURES and len(set(map(_kind_of_failure, first))) == 1:
            raise failure_of(f"the first {_FIRST_FAILURES} trials all failed alike", first[-1])
        if len(failed) >= _FAILURES_IN_A_ROW:
            raise failure_of(f"the last {_FAILURES_IN_A_ROW} trials all failed", failed[-1])

    def _fail_abandoned_trials(self) -> None:
        """Close the trials that a killed command on this machine has left running."""
        for trial in trials_in(self.study, TrialState.RUNNING):
            owner = trial.user_attrs.get("process", {})
            if owner.get("host") != self._owner["host"]:
                continue
            if owner["pid"] == self._owner["pid"] or not psutil.pid_exists(owner["pid"]):
                internals.set_user_attr(self.study, trial, "failure", INTERRUPTED)
                self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    def _interrupted_settings(self) -> list[Params]:
        """Return the settings whose last trial was interrupted, to be run again."""
        last = {frozenset(t.params.items()): t for t in self.study.get_trials(deepcopy=False)}
        return [
            trial.params
            for trial in last.values()
            if is_interrupted(trial) and trial.distributions == self.problem.space
        ]

    def _is_in_range(self, params: Params) -> bool:
        return params.keys() == self.problem.space.keys() and not self.problem.outside(params)


def stored_failure(trial: FrozenTrial) -> Outcome:
    """Return the outcome that a failed trial has stored."""
    attrs = trial.user_attrs
    return Outcome({}, attrs.get("failure", ""), attrs.get("stdout", ""), attrs.get("stderr", ""))


def failure_in_words(outcome: Outcome) -> str:
    """Return why a trial failed, with the program's last words."""
    lines = (outcome.stderr or outcome.stdout).splitlines()
    return f"{outcome.failure}: {lines[-1].strip()[-200:]}" if lines else outcome.failure


def failure_of(summary: str, outcome: Outcome) -> UserError:
    """Show the end of a failed trial's output, and return the error that stops the run."""
    for stream, text in ("standard output", outcome.stdout), ("standard error", outcome.stderr):
        if text:
            say(f"The end of its {stream}:", *(f"  {line}" for line in text.splitlines()[-10:]))
    return UserError(f"{summary}; {failure_in_words(outcome)}")


def _kind_of_failure(outcome: Outcome) -> str:
    """Messages that differ only in their numbers are alike."""
    message = failure_in_words(replace(outcome, stdout=""))
    return re.sub(r"[-+]?\d[\d.]*(?:[eE][-+]?\d+)?", "0", message)
