"""One sampler with one seed: which of its trials count, and what it reached."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.algorithms.base import Array
from optuna_swarm.report.hypervolume import BestFront
from optuna_swarm.report.trials import improvements, losses_of, sign_of, value_of

# The user attribute of a trial that was cut short.
INTERRUPTED = "interrupted"
# A run has reached its best value once it is this close, relatively.
_REACHED_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Run:
    """What one sampler reached with one seed. Numbers are NaN if no trial had a usable value.

    Attributes
    ----------
    sampler : str
        The sampler's name, or its label if :func:`compare` was given a dict.
    seed : int
        The seed of the sampler.
    study : optuna.Study
        The run's trials.
    best_params : dict
        The parameters of the best trial. With several objectives it is empty: see
        ``study.best_trials``.
    best_value : float
        The best finite value of a complete and feasible trial. With several objectives, the
        hypervolume, as a share of that of all runs together.
    test_error : float
        The test error of ``best_params``; NaN if the comparison had no ``test_error`` function.
    trials_to_best : float
        The trials that it took to come within 0.01% of ``best_value``.
    seconds_to_best : float
        The seconds that those trials took.
    n_trials : int
        The trials of the whole run.
    seconds : float
        The seconds that they took, sampling and storing included.
    """

    sampler: str
    seed: int
    study: Study = field(repr=False)
    best_params: dict[str, Any]
    best_value: float
    test_error: float
    trials_to_best: float
    seconds_to_best: float
    n_trials: int
    seconds: float


@dataclass(frozen=True)
class ComparisonData:
    """The data of a `Comparison`, which its tables, figures and page are made from."""

    runs: tuple[Run, ...]
    n_trials: int
    notes: tuple[str, ...] = ()
    test_metric: str | None = None
    front: BestFront | None = field(default=None, repr=False, compare=False)

    @property
    def sign(self) -> int:
        """The factor that makes a smaller ``best_value`` better."""
        return -1 if self.front else sign_of(self.runs[0].study)

    @property
    def value_name(self) -> str:
        """What the runs' ``best_value`` is called."""
        return "hypervolume" if self.front else "best value"

    def by_sampler(self) -> dict[str, list[Run]]:
        """Return each sampler's runs, by its name."""
        names = dict.fromkeys(run.sampler for run in self.runs)
        return {name: [run for run in self.runs if run.sampler == name] for name in names}


def spent_trials(study: Study) -> list[FrozenTrial]:
    """Return the trials that use up budget: the failed ones too, but none that was cut short."""
    trials = study.get_trials(deepcopy=False)
    return [t for t in trials if t.state.is_finished() and INTERRUPTED not in t.user_attrs]


def elapsed(trials: list[FrozenTrial]) -> list[float]:
    """Return the seconds spent up to the end of each trial, without the pauses between them."""
    return list(accumulate(t.duration.total_seconds() if t.duration else 0.0 for t in trials))


def best_so_far(study: Study, trials: Sequence[FrozenTrial], front: BestFront | None) -> Array:
    """Return the best value up to each trial, or the share of ``front``; NaN before any."""
    if front:
        return front.shares(losses_of(study, trials))
    sign = sign_of(study)
    return sign * np.fmin.accumulate([sign * value_of(trial) for trial in trials], dtype=float)


def measure_run(
    sampler: str, seed: int, study: Study, n_trials: int, front: BestFront | None = None
) -> Run:
    """Return the result of a study's first ``n_trials`` trials, with no test error yet."""
    trials = spent_trials(study)[:n_trials]
    seconds = elapsed(trials)
    values = best_so_far(study, trials, front).tolist()
    value = values[-1] if values else math.nan
    params: dict[str, Any] = {}
    trials_to_best = seconds_to_best = math.nan
    if not math.isnan(value):
        params = {} if front else dict(improvements(trials, sign_of(study))[-1].params)
        reached = [math.isclose(v, value, rel_tol=_REACHED_TOLERANCE) for v in values].index(True)
        trials_to_best = reached + 1
        seconds_to_best = seconds[reached]
    return Run(
        sampler=sampler,
        seed=seed,
        study=study,
        best_params=params,
        best_value=value,
        test_error=math.nan,
        trials_to_best=trials_to_best,
        seconds_to_best=seconds_to_best,
        n_trials=len(trials),
        seconds=max(seconds, default=0.0),
    )
