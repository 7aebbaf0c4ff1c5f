"""What can happen to a study's trials, applied to any of the tuning tasks.

A situation runs 60 trials (and those of an outage), and returns the true values of the trials
that count: the complete ones that did not crash, within the final ranges.
"""

from __future__ import annotations

import collections
import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from optuna import pruners
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, PartialFixedSampler
from optuna.trial import FrozenTrial, TrialState

from benchmarks.samplers import hpo_tasks

TRIALS = 60
SENTINEL = 1e9
FAILING_SHARE = 0.4
INSTANCES = 20

Situation = Callable[[str, BaseSampler, np.random.Generator], list[float]]
Strikes = Callable[[str, optuna.Trial, np.random.Generator], bool]


def _position(value: Any, distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return (distribution.choices.index(value) + 0.5) / len(distribution.choices)
    scale = math.log if distribution.log else float
    low, high = scale(distribution.low), scale(distribution.high)
    return (scale(value) - low) / (high - low)


def _good_trial(task: str) -> FrozenTrial:
    return min(hpo_tasks.random_trials(task), key=lambda trial: trial.value)


@functools.cache
def main_parameters(task: str) -> dict[str, BaseDistribution]:
    """Return two parameters of a good trial: numbers if it has any, and as common as possible."""
    uses = collections.Counter(name for t in hpo_tasks.random_trials(task) for name in t.params)

    def order(item: tuple[str, BaseDistribution]) -> tuple[bool, int, int]:
        name, distribution = item
        shuffled = zlib.crc32(f"{task}{name}".encode())
        return isinstance(distribution, CategoricalDistribution), -uses[name], shuffled

    free = [item for item in _good_trial(task).distributions.items() if not item[1].single()]
    return dict(sorted(free, key=order)[:2])


def _distance(task: str, params: dict[str, Any]) -> float:
    """Return how far a trial lies toward the corner that is opposite a good trial."""
    good, total = _good_trial(task).params, 0.0
    for name, distribution in main_parameters(task).items():
        if name in params:
            side = 1 if _position(good[name], distribution) < 0.5 else -1
            total += side * (_position(params[name], distribution) - 0.5)
    return total


@functools.cache
def _border(task: str) -> float:
    distances = [_distance(task, trial.params) for trial in hpo_tasks.random_trials(task)]
    return float(np.quantile(distances, 1 - FAILING_SHARE))


def in_region(task: str, trial: optuna.Trial, rng: np.random.Generator) -> bool:
    return _distance(task, trial.params) > _border(task)


def at_random(share: float) -> Strikes:
    return lambda task, trial, rng: rng.random() < share


def between(first: int, count: int) -> Strikes:
    return lambda task, trial, rng: first <= trial.number < first + count


def _complete(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


def crashing(strikes: Strikes, returned: float | None, trials: int = TRIALS) -> Situation:
    """A struck trial returns ``returned``, or with None a loss that has blown up by 10 to 1e8."""

    def run(task: str, sampler: BaseSampler, rng: np.random.Generator) -> list[float]:
        values = []

        def objective(trial: optuna.Trial) -> float:
            value = hpo_tasks.objective(task)(trial)
            if not strikes(task, trial, rng):
                values.append(value)
                return value
            blown_up = value + hpo_tasks.scale(task) * 10 ** rng.uniform(1, 8)
            return blown_up if returned is None else returned

        optuna.create_study(sampler=sampler).optimize(objective, n_trials=trials)
        return values

    return run


class _Narrowed:
    """A trial in which two ranges are cut to the half that holds a good trial."""

    def __init__(self, task: str, trial: optuna.Trial) -> None:
        self._task, self._trial = task, trial
        self.suggest_categorical = trial.suggest_categorical

    def _range(self, name: str, low: float, high: float, log: bool) -> tuple[float, float]:
        if name not in main_parameters(self._task):
            return low, high
        middle = math.sqrt(low * high) if log else (low + high) / 2
        return (low, middle) if _good_trial(self._task).params[name] <= middle else (middle, high)

    def suggest_float(self, name: str, low: float, high: float, log: bool = False) -> float:
        return self._trial.suggest_float(name, *self._range(name, low, high, log), log=log)

    def suggest_int(self, name: str, low: int, high: int, log: bool = False) -> int:
        low, high = self._range(name, low, high, log)
        return self._trial.suggest_int(name, math.ceil(low), math.floor(high), log=log)


def narrowed(task: str, sampler: BaseSampler, rng: np.random.Generator) -> list[float]:
    objective, study = hpo_tasks.objective(task), optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=TRIALS // 2)
    study.optimize(lambda trial: objective(_Narrowed(task, trial)), n_trials=TRIALS // 2)
    trials = _complete(study)
    ranges = {name: d for trial in trials for name, d in trial.distributions.items()}

    def is_inside(name: str, value: Any) -> bool:
        d = ranges[name]
        return isinstance(d, CategoricalDistribution) or d.low <= value <= d.high

    return [t.value for t in trials if all(is_inside(*item) for item in t.params.items())]


def fixed(task: str, sampler: BaseSampler, rng: np.random.Generator) -> list[float]:
    objective, study = hpo_tasks.objective(task), optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=TRIALS // 2)
    name = next(iter(main_parameters(task)))
    value = _good_trial(task).params[name]
    study.sampler = PartialFixedSampler({name: value}, sampler)
    study.optimize(objective, n_trials=TRIALS // 2)
    return [t.value for t in _complete(study) if t.params.get(name, value) == value]


def _on_instances(task: str) -> hpo_tasks.Objective:
    """Score instances of unlike hardness in shuffled order. Their mean is the task's value."""
    height = hpo_tasks.scale(task)
    hardness = 3 * height * np.linspace(-1, 1, INSTANCES)

    def evaluate(trial: optuna.Trial) -> float:
        value, rng = hpo_tasks.objective(task)(trial), hpo_tasks.generator_of(trial)
        luck = rng.normal(0, 0.2 * height, INSTANCES)
        for done, instance in enumerate(rng.permutation(INSTANCES).tolist(), 1):
            trial.report(value + hardness[instance] + luck[instance] - luck.mean(), instance)
            if done % 5 == 0 and done < INSTANCES and trial.should_prune():
                raise optuna.TrialPruned
        return value

    return evaluate


def pruning(
    pruner: Callable[[str], pruners.BasePruner],
    objective: Callable[[str], hpo_tasks.Objective] = hpo_tasks.with_learning_curve,
) -> Situation:
    def run(task: str, sampler: BaseSampler, rng: np.random.Generator) -> list[float]:
        name = str(rng.integers(1e9))  # Hyperband's brackets depend on it
        study = optuna.create_study(study_name=name, sampler=sampler, pruner=pruner(task))
        study.optimize(objective(task), n_trials=TRIALS)
        return [trial.value for trial in _complete(study)]

    return run


def _threshold(task: str) -> pruners.BasePruner:
    """Stop the trials whose first epoch is worse than a median trial's."""
    first_epoch = hpo_tasks.scale(task) * (1 - 1 / hpo_tasks.EPOCHS)
    return pruners.ThresholdPruner(upper=np.median(hpo_tasks.random_values(task)) + first_epoch)


SITUATIONS: dict[str, Situation] = {
    "clean": crashing(at_random(0), math.nan),
    "crashes": crashing(at_random(0.4), math.nan),
    "sentinels": crashing(at_random(0.25), SENTINEL),
    "diverged": crashing(at_random(0.25), None),
    "region-nan": crashing(in_region, math.nan),
    "region-1e9": crashing(in_region, SENTINEL),
    "outage": crashing(between(0, 300), math.nan, TRIALS + 300),
    "outage-midway": crashing(between(20, 40), math.nan, TRIALS + 40),
    "narrowed": narrowed,
    "fixed": fixed,
    "median": pruning(lambda task: pruners.MedianPruner()),
    "percentile": pruning(lambda task: pruners.PercentilePruner(25)),
    "halving": pruning(lambda task: pruners.SuccessiveHalvingPruner()),
    "hyperband": pruning(lambda task: pruners.HyperbandPruner(1, hpo_tasks.EPOCHS)),
    "patient": pruning(
        lambda task: pruners.PatientPruner(pruners.MedianPruner(), patience=1),
        functools.partial(hpo_tasks.with_learning_curve, jitter=0.1),
    ),
    "threshold": pruning(_threshold),
    "wilcoxon": pruning(lambda task: pruners.WilcoxonPruner(), _on_instances),
}
RESTRICTIONS = {"region-nan": "region", "region-1e9": "region", "narrowed": "narrowed"} | {
    "fixed": "fixed"
}
"""The situations in which part of the space is out of reach, and which part."""
