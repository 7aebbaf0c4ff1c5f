"""Finds an objective that changes while its study runs, by a model that knows each trial's time.

Time is one more coordinate, which runs from 0 at the first trial to 1 at the last.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optuna_swarm.advice.objective import ObjectiveModel, typical_gap, with_column
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array, Cube, Observation
from optuna_swarm.algorithms.gp.surrogate import Prediction, Surrogate, single_threaded, spread_out
from optuna_swarm.algorithms.gp.targets import Column, Targets

# With fewer trials, a search's own progress cannot be told from a drift.
_FEWEST_TRIALS = 30
# The test takes trials this far apart on the unit cube. Where a search closes in on a sharp
# optimum, time would stand in for distances that are too small for the model.
_LEAST_DISTANCE = 0.03
# It takes at most so many of those, and so many runs of repeated settings, to bound its cost.
_MOST_TRIALS = 100
_MOST_REPEATS = 30
# The softness of the logarithmic warp, in distances from the best value to a typical one.
_SOFTNESS = 0.3
# Time must raise the logarithm of the evidence by this much. Steady tuning tasks reach 6.
_LEAST_EVIDENCE = 8.0
# More is needed against a repeat that tied. Steady exact objectives with a cusp reach 14.
_LEAST_EVIDENCE_IF_EXACT = 25.0
# The good settings' values must move by this share of the distance from the best to a typical one.
_LEAST_CHANGE = 0.02
# The share of the trials that count as good settings.
_GOOD_SHARE = 0.25
# The times at which their values are compared.
_TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)


def has_drifted(trials: Trials, place: int) -> bool:
    """Tell whether time explains an objective's values clearly better than settings alone do."""
    if len(trials.complete) < _FEWEST_TRIALS:
        return False
    apart = spread_out(trials.space.cube, trials.x, 0, _LEAST_DISTANCE, _MOST_TRIALS)
    repeats = np.flatnonzero(np.bincount(trials.settings)[trials.settings] > 1)
    rows = np.union1d(apart, repeats[:: len(repeats) // _MOST_REPEATS + 1])
    x, values = trials.x[rows], trials.values[rows, place]
    softness = _SOFTNESS * typical_gap(trials.space.cube, x, values)
    y = np.log1p((values / 2 - values.min() / 2) / (softness / 2))
    if not y.std():
        return False
    column = Column((y - y.mean()) / y.std(), np.zeros(len(y), dtype=bool))

    def fit(cube: Cube, among: list[Observation]) -> Surrogate:
        targets = Targets([among[row] for row in rows], len(trials.signs))
        return Surrogate(cube, with_column(targets, column))

    with single_threaded():
        steady, timed = fit(trials.space.cube, trials.complete), fit(*_with_time(trials))
    least = _LEAST_EVIDENCE_IF_EXACT if trials.noise.kind(place) == "exact" else _LEAST_EVIDENCE
    if timed.processes[0].evidence - steady.processes[0].evidence < least:
        return False
    good = x[values <= np.quantile(values, _GOOD_SHARE)]
    by_time = np.array([timed.predict(_at(good, time))[0].mean for time in _TIMES])
    changes = np.ptp(_SOFTNESS * np.exp(y.mean() + y.std() * by_time), axis=0)
    return bool(np.median(changes) > _LEAST_CHANGE)


class DriftModel:
    """One objective as a function of the setting and of time."""

    def __init__(self, trials: Trials, place: int) -> None:
        with single_threaded():
            self._model = ObjectiveModel(*_with_time(trials), place)

    def predict(self, x: Array) -> Prediction:
        """Return what some settings are expected to give at the time of the last trial."""
        return self._model.predict(_at(x, 1.0))


def _with_time(trials: Trials) -> tuple[Cube, list[Observation]]:
    cube = trials.space.cube
    longer = Cube(np.append(cube.continuous, True), np.append(cube.choices, 0), ranked=cube.ranked)
    times = np.linspace(0, 1, len(trials.complete))[np.argsort(np.argsort(trials.numbers))]
    return longer, [
        replace(trial, x=np.append(trial.x, time), active=np.append(trial.active, True))
        for trial, time in zip(trials.complete, times, strict=True)
    ]


def _at(x: Array, time: float) -> Array:
    return np.column_stack([x, np.full(len(x), time)])
