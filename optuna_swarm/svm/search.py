"""Runs `SwarmSVC`'s studies one after another.

Every decision is a function of the stored trials, so a fit can resume and processes can share it.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import optuna
from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.samplers import make_sampler
from optuna_swarm.svm import stored
from optuna_swarm.svm.objective import SVMObjective

Callback: TypeAlias = Callable[[Study, FrozenTrial], None]


def complete_trials(study: Study) -> list[FrozenTrial]:
    """Return the trials that have a value, without copying them."""
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


@dataclass(frozen=True)
class Patience:
    """More trials no longer pay once ``trials`` in a row have gained less than ``gain``."""

    trials: int
    gain: float  # as a share of the value
    most: int

    def has_run_out(self, losses: Sequence[float]) -> bool:
        """Tell whether it ran out at any point, so that a late result cannot reopen a study."""
        best = [math.inf]
        for loss in losses:
            best.append(min(best[-1], loss))
        gains = zip(best, best[self.trials :], strict=False)
        return len(losses) >= self.most or any(a - b <= self.gain * abs(b) for a, b in gains)


@dataclass(frozen=True)
class Stage:
    """One study. Its name is the search's name followed by ``suffix``."""

    suffix: str
    objective: SVMObjective
    starts: Iterable[Mapping[str, float]]
    patience: Patience
    share: float  # The most of a given number of trials that it and earlier stages may take.
    initial_step: float = 0.1


@dataclass
class Search:
    """The studies of one fit."""

    name: str
    storage: BaseStorage
    sampler: str | BaseSampler
    seed: int | None
    n_trials: int | None
    deadline: float
    n_jobs: int
    callbacks: Sequence[Callback]
    show_progress_bar: bool
    studies: list[Study] = field(default_factory=list)

    def run(self, stage: Stage) -> Study | None:
        """Run or resume a stage. Return its study, unless it has no result."""
        study = self._open(stage)
        has_result = bool(self.studies or complete_trials(study))
        self.studies.append(study)

        def is_over() -> bool:
            return self._wanted(stage, study) <= 0 or time.monotonic() >= self.deadline

        def stop_if_over(study: Study, trial: FrozenTrial) -> None:
            if is_over():
                study.stop()

        if not (has_result and is_over()):
            for params in stage.starts:
                study.enqueue_trial(dict(params), skip_if_exists=True)
            study.optimize(
                stage.objective,
                n_trials=self._wanted(stage, study),
                n_jobs=self.n_jobs,
                callbacks=[*self.callbacks, stop_if_over],
                show_progress_bar=self.show_progress_bar,
            )
        return study if complete_trials(study) else None

    def _open(self, stage: Stage) -> Study:
        study = optuna.create_study(
            study_name=self.name + stage.suffix,
            storage=self.storage,
            sampler=self._sampler(stage),
            direction=stage.objective.direction,
            load_if_exists=True,
        )
        if complete_trials(study) and stored.read(study) is None:
            raise ValueError(
                f"Study {study.study_name!r} holds trials of another objective. Use another "
                "study name or storage."
            )
        stage.objective._claim(study)
        return study

    def _sampler(self, stage: Stage) -> BaseSampler:
        if isinstance(self.sampler, BaseSampler):
            return copy.deepcopy(self.sampler)
        if self.sampler == "clpso-bfgs":
            options: dict[str, Any] = {"n_startup_trials": 1, "initial_step": stage.initial_step}
            return CLPSOBFGSSampler(seed=self.seed, tolerance=1e-4, **options)
        return make_sampler(self.sampler, seed=self.seed)

    def _wanted(self, stage: Stage, study: Study) -> int:
        """Return how many more trials the stage may take."""
        sign = 1 if stage.objective.direction == "minimize" else -1
        losses = [sign * trial.values[0] for trial in complete_trials(study)]
        left = 0 if stage.patience.has_run_out(losses) else stage.patience.most - len(losses)
        if self.n_trials is None:
            return left
        allowed = math.ceil(stage.share * self.n_trials)
        allowed -= sum(len(complete_trials(study)) for study in self.studies)
        return allowed if stage.share == 1 else min(left, allowed)
