"""Begins a study at given points, without Optuna's queue of waiting trials.

On SQLite, two processes can take the same trial from that queue, and the slower one then crashes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

Start: TypeAlias = Mapping[str, float]


@contextmanager
def starting_at(study: Study, starts: Sequence[Start]) -> Iterator[None]:
    """Inside the block, give the study's next trials those starts that have no result yet.

    Each start must name all parameters.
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
        """A start that is running comes last, but is not left out: its process may be dead."""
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
