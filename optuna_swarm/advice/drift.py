"""Finds an objective that changes while its study runs, by a model that knows each trial's time.

Time is one more coordinate, from 0 at the first trial to 1 at the last. It either runs evenly, or
jumps at one trial, as when the data or the code were changed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optuna_swarm.advice.objective import ObjectiveModel, typical_gap, with_column
from optuna_swarm.advice.trials import Rows, Trials
from optuna_swarm.algorithms.base import Array, Cube, Observation
from optuna_swarm.algorithms.gp.surrogate import (
    Prediction,
    Surrogate,
    distances,
    single_threaded,
    spread_out,
)
from optuna_swarm.algorithms.gp.targets import Column, Targets

# With fewer trials, a search's own progress cannot be told from a drift.
_FEWEST_TRIALS = 30
# The test takes trials this far apart on the unit cube. Where a search closes in on a sharp
# optimum, time would stand in for distances that are too small for the model.
_LEAST_DISTANCE = 0.03
# Trials are thinned within each of this many periods, so that neighbours across time are kept.
_PERIODS = 4
# It takes at most so many of each period, and so many runs of repeated settings, to bound its cost.
_MOST_IN_PERIOD = 25
_MOST_REPEATS = 30
# The softness of the logarithmic warp, in distances from the best value to a typical one.
_SOFTNESS = 0.3
# Time must raise the logarithm of the evidence by this much. Steady tuning tasks reach 8.
_LEAST_EVIDENCE = 10.0
# More is needed against a repeat that tied. Steady exact objectives with a cusp reach 15.
_LEAST_EVIDENCE_IF_EXACT = 25.0
# A jump is modelled if the misses before and after some trial differ by this many deviations.
_JUMP_DEVIATIONS = 2.0
# The good settings' values must move by this share of the distance from the best to a typical one.
_LEAST_CHANGE = 0.02
# The share of the trials that count as good settings.
_GOOD_SHARE = 0.25
# The times at which their values are compared.
_TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Trials this near to the best one show a step in time, if it is this many times their scatter.
_HAIR, _STEP_RATIO = 1e-3, 30
# A search beside a cliff falls off it now and then, but not this many times in a row.
_FEWEST_BEFORE_STEP, _FEWEST_AFTER_STEP = 2, 8


def find_times(trials: Trials, place: int) -> Array | None:
    """Return a time for each row, if it explains the values clearly better than settings alone."""
    if len(trials.complete) < _FEWEST_TRIALS or _best_recurs(trials.values[:, place]):
        return None
    if (step := _step_at_best(trials, place)) is not None:
        return (np.arange(len(trials.complete)) >= step).astype(float)
    rows = _rows_to_test(trials, place)
    x, values = trials.x[rows], trials.values[rows, place]
    softness = _SOFTNESS * typical_gap(trials.space.cube, x, values)
    y = np.log1p((values / 2 - values.min() / 2) / (softness / 2))
    if not y.std():
        return None
    column = Column((y - y.mean()) / y.std(), np.zeros(len(y), dtype=bool))

    def fit(cube: Cube, among: list[Observation]) -> Surrogate:
        targets = Targets([among[row] for row in rows], len(trials.signs))
        return Surrogate(cube, with_column(targets, column))

    with single_threaded():
        steady = fit(trials.space.cube, trials.complete)
        clocks = [np.linspace(0, 1, len(trials.complete))]
        mean, deviation = steady.processes[0].leave_one_out()
        if (jump := _find_jump((column.y - mean) / deviation)) is not None:
            clocks.append((np.arange(len(trials.complete)) >= rows[jump]).astype(float))
        fits = [(fit(*_with_time(trials, times)), times) for times in clocks]
    timed, times = max(fits, key=lambda pair: pair[0].processes[0].evidence)
    least = _LEAST_EVIDENCE_IF_EXACT if trials.noise.kind(place) == "exact" else _LEAST_EVIDENCE
    if timed.processes[0].evidence - steady.processes[0].evidence < least:
        return None
    good = x[values <= np.quantile(values, _GOOD_SHARE)]
    by_time = np.array([timed.predict(_at(good, time))[0].mean for time in _TIMES])
    changes = np.ptp(_SOFTNESS * np.exp(y.mean() + y.std() * by_time), axis=0)
    return times if np.median(changes) > _LEAST_CHANGE else None


def _step_at_best(trials: Trials, place: int) -> int | None:
    """Return the row from which on the trials a hair from the best one all score at another level.

    A search that is closing in measures that directly. The model's test leaves such trials out.
    """
    cube, values = trials.space.cube, trials.values[:, place]
    near = np.flatnonzero(distances(cube, trials.x, trials.x[values.argmin()]) < _HAIR)
    if len(near) < _FEWEST_BEFORE_STEP + _FEWEST_AFTER_STEP:
        return None
    halves = values[near] / 2
    split = int(np.diff(halves).argmax()) + 1
    before, after = halves[:split], halves[split:]
    if len(before) < _FEWEST_BEFORE_STEP or len(after) < _FEWEST_AFTER_STEP:
        return None
    scatter = max(np.ptp(before), np.ptp(after))
    least = max(_STEP_RATIO * scatter, _LEAST_CHANGE * typical_gap(cube, trials.x, values) / 2)
    return int(near[split]) if after.min() - before.max() > least else None


def _best_recurs(values: Array) -> bool:
    """Tell whether the very same best value was scored in the first half and in the last period."""
    times = np.flatnonzero(values == values.min()) / len(values)
    return bool(times[0] < 0.5 and times[-1] > 1 - 1 / _PERIODS)


def _rows_to_test(trials: Trials, place: int) -> Rows:
    """Return the repeats, and trials that lie apart within each period of the study."""
    repeats = np.flatnonzero(np.bincount(trials.settings)[trials.settings] > 1)
    chosen = [repeats[:: len(repeats) // _MOST_REPEATS + 1]]
    for rows in np.array_split(np.arange(len(trials.x)), _PERIODS):
        best = int(trials.values[rows, place].argmin())
        apart = spread_out(
            trials.space.cube, trials.x[rows], best, _LEAST_DISTANCE, _MOST_IN_PERIOD
        )
        chosen.append(rows[apart])
    return np.unique(np.concatenate(chosen))


def _find_jump(misses: Array) -> int | None:
    """Return where some standardised misses rise most on average, if they clearly do.

    A fall is not looked for: it is what a search shows when it finds a narrow valley.
    """
    before = np.arange(1, len(misses))
    scores = np.cumsum(misses.mean() - misses)[:-1] / np.sqrt(before * (1 - before / len(misses)))
    return int(scores.argmax()) + 1 if scores.max() > _JUMP_DEVIATIONS else None


class DriftModel:
    """One objective as a function of the setting and of time."""

    def __init__(self, trials: Trials, place: int, times: Array) -> None:
        with single_threaded():
            self._model = ObjectiveModel(*_with_time(trials, times), place)

    def predict(self, x: Array) -> Prediction:
        """Return what some settings are expected to give at the time of the last trial."""
        return self._model.predict(_at(x, 1.0))


def _with_time(trials: Trials, times: Array) -> tuple[Cube, list[Observation]]:
    cube = trials.space.cube
    longer = Cube(np.append(cube.continuous, True), np.append(cube.choices, 0), ranked=cube.ranked)
    return longer, [
        replace(trial, x=np.append(trial.x, time), active=np.append(trial.active, True))
        for trial, time in zip(trials.complete, times, strict=True)
    ]


def _at(x: Array, time: float) -> Array:
    return np.column_stack([x, np.full(len(x), time)])
