"""One sampler with one seed: which of its trials count, and what it reached."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.report.trials import improvements, sign_of, value_of

INTERRUPTED = "interrupted"  # The user attribute of a trial that was cut short.
TOLERANCE = 1e-4  # A run has reached its best value once it is this close, relatively.


@dataclass(frozen=True)
class Run:
    """What one sampler reached with one seed. Numbers are NaN if no trial had a usable value.

    Attributes
    ----------
    sampler : str
    seed : int
    study : Study
    best_params : dict
    best_value : float
        The best finite value of a complete and feasible trial.
    test_error : float
        Of ``best_params``; NaN if the comparison had no ``test_error`` function.
    trials_to_best, seconds_to_best : float
        What it took to come within 0.01% of ``best_value``.
    n_trials, seconds : int, float
        What the whole run took. Seconds are those of the trials, sampling and storing included.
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
class Runs:
    """The data of a `Comparison`, which its tables, figures and page are made from."""

    runs: tuple[Run, ...]
    n_trials: int
    notes: tuple[str, ...] = ()
    test_metric: str | None = None


def spent_trials(study: Study) -> list[FrozenTrial]:
    """Return the trials that use up budget: the failed ones too, but none that was cut short."""
    trials = study.get_trials(deepcopy=False)
    return [t for t in trials if t.state.is_finished() and INTERRUPTED not in t.user_attrs]


def elapsed(trials: list[FrozenTrial]) -> list[float]:
    """Return the seconds spent up to the end of each trial, without the pauses between them."""
    return list(accumulate(t.duration.total_seconds() if t.duration else 0.0 for t in trials))


def measure(sampler: str, seed: int, study: Study, n_trials: int) -> Run:
    """Return the result of a study's first ``n_trials`` trials, with no test error yet."""
    trials = spent_trials(study)[:n_trials]
    seconds = elapsed(trials)
    params: dict[str, Any] = {}
    value = trials_to_best = seconds_to_best = math.nan
    if records := improvements(trials, sign_of(study)):
        params, value = dict(records[-1].params), value_of(records[-1])
        reached = [math.isclose(value_of(t), value, rel_tol=TOLERANCE) for t in trials].index(True)
        trials_to_best, seconds_to_best = reached + 1, seconds[reached]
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


def by_sampler(runs: tuple[Run, ...]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.sampler, []).append(run)
    return groups
