"""Runs an estimator's studies, each until more trials no longer pay.

Every decision is a function of the stored trials, so a fit can resume and processes can share it.
"""

from __future__ import annotations

import copy
import functools
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import optuna
from numpy.linalg import LinAlgError
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, get_storage
from optuna.trial import FrozenTrial, Trial, TrialState
from threadpoolctl import ThreadpoolController

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.data.errors import SolverError, StudyMismatchError
from optuna_swarm.samplers import make_sampler, search_trace
from optuna_swarm.samplers.reports.error import report_standard_error
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.identity import Identity, fingerprint
from optuna_swarm.svm.tuning.results import set_attr

Callback: TypeAlias = Callable[[Study, FrozenTrial], None]
Start: TypeAlias = Mapping[str, float]

# What may follow a search's name in those of its studies.
_SUFFIXES = (
    r"(:widths|:(rbf|matern|laplace|additive)(-ranks)?)?"
    r"(:(refined|companion|resized|rescored)-[\w-]+)?"
)
_POINTER = "Once the search has ended, result_study names the study that holds the chosen model."
_thread_pools = functools.cache(ThreadpoolController)  # Finding them takes milliseconds.


def complete_trials(study: Study) -> list[FrozenTrial]:
    """Return the trials that have a value, without copying them."""
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


def _trials_that_show_progress(study: Study) -> list[FrozenTrial]:
    """Return the complete trials, less the swarm's moves before the end of the last descent.

    Spare workers move particles while a descent is under way, which says nothing of its progress.
    """
    steps = search_trace(study)
    last = next((step.trial for step in reversed(steps) if step.search is not None), None)
    end = -1 if last is None else last.number if last.state.is_finished() else math.inf
    return [
        step.trial
        for step in steps
        if step.trial.state is TrialState.COMPLETE
        and (step.phase not in ("particle", "model") or step.trial.number > end)
    ]


@dataclass(frozen=True)
class Patience:
    """A study ends once ``trials`` in a row have gained less than ``gain``, or at ``most`` trials.

    The gain is a share of the value.
    """

    trials: int
    gain: float
    most: int

    def has_run_out(self, losses: Sequence[float]) -> bool:
        """Tell whether it ran out at any point, so that a late result cannot reopen a study."""
        best = [math.inf]
        for loss in losses:
            best.append(min(best[-1], loss))
        gains = zip(best, best[self.trials :], strict=False)
        return any(before - after <= self.gain * abs(after) for before, after in gains)


@dataclass(frozen=True)
class Stage:
    """One study, and when it ends."""

    name: str
    title: str  # What it is for, in a user's words.
    criterion: Criterion
    starts: Sequence[Start]
    patiences: tuple[Patience, Patience]  # For a descent, and for a search without gradients.
    initial_step: float = 0.1
    reserved: int = 0  # How many of a given number of trials are for later stages.
    takes_surplus: bool = True  # Whether it uses all the others, even when they no longer pay.


@dataclass
class StageRunner:
    """The studies of one fit, and the limits that they share."""

    estimator: str
    name: str  # The first study's, and the start of the others'. Empty until `name_after`.
    storage_or_url: str | BaseStorage | None
    sampler: str | BaseSampler
    seed: int | None
    n_trials: int | None
    deadline: float
    n_jobs: int
    callbacks: Sequence[Callback]
    show_progress_bar: bool
    studies: dict[str, Study] = field(init=False, default_factory=dict)
    _stopped: bool = field(init=False, default=False)

    @functools.cached_property
    def storage(self) -> BaseStorage:
        """It is opened by the first stage, so that a refused table leaves no database behind."""
        return get_storage(self.storage_or_url)

    def name_after(self, *settings: object) -> None:
        """Make the name from all that shapes the trials, unless the user has given one."""
        sampler = self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__
        digest = fingerprint(*settings, sampler, self.seed)
        self.name = self.name or f"{self.estimator}-{digest[:16]}"

    def share(self, fraction: float) -> int:
        """Return a fraction of the given number of trials, or 0 if none was given."""
        return int(fraction * (self.n_trials or 0))

    def run(self, stage: Stage) -> Study | None:
        """Run or resume a stage. Return its study if it has a result, as the first must."""
        self._find_studies()
        if stage.name not in self.studies and self._is_over(stage):
            return None
        study = self.studies[stage.name] = self._open(stage)
        if not self._is_over(stage):
            try:
                self._optimize(stage, study)
            finally:  # Also on Ctrl-C.
                self.refresh(study)
            self._find_studies()
        if stage.name == self.name and not complete_trials(study):
            raise ValueError(
                f"No trial of study {stage.name!r} has a value. Does the scorer return NaN on "
                "these folds?"
            )
        return study if complete_trials(study) else None

    def refresh(self, study: Study) -> None:
        """Let callbacks that keep something up to date, such as dashboard panels, catch up."""
        for callback in self.callbacks:
            if hasattr(callback, "update"):
                callback.update(study)

    def _descends(self, stage: Stage) -> bool:
        """Tell whether the sampler follows the objective's gradient, step after step."""
        follows = self.sampler == "clpso-bfgs" or isinstance(self.sampler, CLPSOBFGSSampler)
        return follows and stage.criterion.has_gradient

    def _optimize(self, stage: Stage, study: Study) -> None:
        wanted = max(1, self._wanted(stage))
        was_over: list[bool] = []  # after each trial

        def objective(trial: Trial) -> float:
            report_standard_error(trial, 0.0)  # so that no fit is spent on finding out
            return stage.criterion(trial)

        def stop_if_over(study: Study, trial: FrozenTrial) -> None:
            was_over.append(self._is_over(stage))
            if any(was_over):
                study.stop()

        # A descent cannot use a second trial at a time, so there the threads go to BLAS.
        with (
            _thread_pools().limit(limits=self.n_jobs if self._descends(stage) else 1),
            starting_at(study, stage.starts),
        ):
            study.optimize(
                objective,
                n_trials=wanted,
                n_jobs=1 if self._descends(stage) else self.n_jobs,
                catch=(SolverError, LinAlgError),  # Optuna fails the trial, and logs a warning.
                callbacks=[*self.callbacks, stop_if_over],
                show_progress_bar=self.show_progress_bar,
            )
        # A study that ended early, though it was not over, was stopped by a user's callback.
        self._stopped = len(was_over) < wanted and not any(was_over)

    def _find_studies(self) -> None:
        """Load the studies that earlier fits and other processes have begun."""
        ours = re.compile(f"{re.escape(self.name)}(?:{_SUFFIXES})")
        for name in optuna.get_all_study_names(self.storage):
            if name not in self.studies and ours.fullmatch(name):
                self.studies[name] = optuna.load_study(study_name=name, storage=self.storage)

    def _open(self, stage: Stage) -> Study:
        study = optuna.create_study(
            study_name=stage.name,
            storage=self.storage,
            sampler=self._sampler(stage),
            direction=stage.criterion.direction,
            load_if_exists=True,
        )
        is_foreign = complete_trials(study) and Identity.of(study) is None
        if is_foreign or [d.name.lower() for d in study.directions] != [stage.criterion.direction]:
            raise StudyMismatchError(
                f"Study {stage.name!r} was made for another objective. Use another study name or "
                "storage."
            )
        stage.criterion.claim(study)
        set_attr(study, "stage", f"{stage.title} {_POINTER}")
        return study

    def _sampler(self, stage: Stage) -> BaseSampler:
        if isinstance(self.sampler, BaseSampler):
            return copy.deepcopy(self.sampler)
        if not self._descends(stage):
            return make_sampler(self.sampler, seed=self.seed)
        return CLPSOBFGSSampler(
            seed=self.seed,
            n_startup_trials=len(stage.starts),
            tolerance=stage.patiences[0].gain / 10,
            initial_step=stage.initial_step,
        )

    def _is_over(self, stage: Stage) -> bool:
        if stage.name == self.name and not self._trials(stage):
            return self._stopped  # However short the time, a model needs one trial.
        return self._stopped or time.monotonic() >= self.deadline or self._wanted(stage) <= 0

    def _trials(self, stage: Stage) -> list[FrozenTrial]:
        return complete_trials(self.studies[stage.name]) if stage.name in self.studies else []

    def _wanted(self, stage: Stage) -> int:
        """Return how many more trials the stage may take."""
        trials = self._trials(stage)
        patience = stage.patiences[0 if self._descends(stage) else 1]
        paying = patience.most - len(trials)
        if trials and self._descends(stage):
            trials = _trials_that_show_progress(self.studies[stage.name])
        sign = 1 if stage.criterion.direction == "minimize" else -1
        # Processes that begin a stage together each evaluate its starts, which count once.
        losses = {frozenset(trial.params.items()): sign * trial.values[0] for trial in trials}
        if patience.has_run_out(list(losses.values())):
            paying = 0
        if self.n_trials is None:
            return paying
        spent = sum(len(complete_trials(study)) for study in self.studies.values())
        allowed = self.n_trials - stage.reserved - spent
        return allowed if stage.takes_surplus else min(paying, allowed)


@contextmanager
def starting_at(study: Study, starts: Sequence[Start]) -> Iterator[None]:
    """Inside the block, give the study's next trials those starts that have no result yet.

    Each start must name all parameters. Optuna's queue of waiting trials will not do: on SQLite,
    two processes can take the same trial from it, and the slower one then crashes.
    """
    sampler = study.sampler
    study.sampler = _StartsFirst(sampler, starts)
    try:
        yield
    finally:
        study.sampler = sampler


class _StartsFirst(BaseSampler):
    """Tries each start at most once, and leaves all other trials to a sampler."""

    def __init__(self, sampler: BaseSampler, starts: Sequence[Start]) -> None:
        self._sampler = sampler
        self._left = list(starts)
        self._given: dict[int, Start] = {}
        self._lock = threading.Lock()

    def _next_start(self, study: Study) -> Start | None:
        """Take the next start. One that is running comes last, as its process may be dead."""
        if not self._left:
            return None
        trials = study.get_trials(deepcopy=False)
        done = [trial.params for trial in trials if trial.state is TrialState.COMPLETE]
        running = [trial.params for trial in trials if trial.state is TrialState.RUNNING]
        self._left = sorted((s for s in self._left if s not in done), key=running.__contains__)
        return self._left.pop(0) if self._left else None

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        with self._lock:
            start = None if "fixed_params" in trial.system_attrs else self._next_start(study)
        if start is None:
            self._sampler.before_trial(study, trial)
        else:
            self._given[trial.number] = start

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if trial.number in self._given:
            return {}
        return self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if trial.number in self._given:
            return {}
        return self._sampler.sample_relative(study, trial, search_space)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if trial.number in self._given:
            return self._given[trial.number][param_name]
        return self._sampler.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._sampler.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        self._sampler.reseed_rng()


_lock = threading.Lock()
# How many fits are inside `quiet`. In threads they overlap, and the last one restores the level.
_holders = 0


@contextmanager
def quiet(*, unless: bool = False) -> Iterator[None]:
    """Raise Optuna's level from its default, INFO, to WARNING inside the block."""
    global _holders
    with _lock:
        holds = not unless and (_holders > 0 or optuna.logging.get_verbosity() == logging.INFO)
        if holds:
            _holders += 1
            optuna.logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        with _lock:
            _holders -= holds
            if holds and not _holders and optuna.logging.get_verbosity() == logging.WARNING:
                optuna.logging.set_verbosity(logging.INFO)
