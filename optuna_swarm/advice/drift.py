"""Finds an objective that changes while its study runs, by a model that knows each trial's time.

Time is one more coordinate, from 0 at the first trial to 1 at the last. It either runs evenly, or
jumps from 0 to 1 at one trial, as when the data or the code were changed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optuna_swarm.advice.objective import ObjectiveModel, fit_surrogate, typical_gap
from optuna_swarm.advice.trials import Rows, Trials
from optuna_swarm.algorithms.base import Array, Cube, Observation
from optuna_swarm.algorithms.gp.surrogate import (
    Prediction,
    Surrogate,
    distances,
    single_threaded,
    spread_out,
)

# With fewer trials, a search's own progress cannot be told from a drift.
_FEWEST_TRIALS = 30
# The test takes trials this far apart on the unit cube. Where a search closes in on a sharp
# optimum, time would stand in for distances that are too small for the model.
_LEAST_DISTANCE = 0.03
# Trials are thinned within each of this many periods, so that neighbours across time are kept.
_PERIODS = 4
# To bound its cost, the test takes at most this many trials of each period, and this many repeats.
_MOST_IN_PERIOD = 25
_MOST_REPEATS = 30
# The softness of the logarithmic warp, as a share of the distance from the best to a typical value.
_SOFTNESS = 0.3
# Time must raise the logarithm of the evidence by this much. Steady tuning tasks reach 8.
_LEAST_EVIDENCE = 10.0
# More is needed if a repeat tied. Steady exact objectives with a cusp reach 15.
_LEAST_EVIDENCE_IF_EXACT = 25.0
# A jump is modelled if the misses before and after some trial differ by this many deviations.
_JUMP_DEVIATIONS = 2.0
# The good settings' values must move by this share of the distance from the best to a typical one.
_LEAST_CHANGE = 0.02
# This share of the trials count as good settings.
_GOOD_SHARE = 0.25
# The good settings' values are compared at these times.
_COMPARED_TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Trials this near to the best one on the unit cube should all have nearly its value.
_NEAR_BEST_DISTANCE = 1e-3
# A rise among those trials is a jump if it is this many times their scatter.
_JUMP_OVER_SCATTER = 30
# That needs this many of them before the rise, and this many after it. A search beside a
# discontinuity crosses it now and then, but not so many times in a row.
_FEWEST_BEFORE_JUMP = 2
_FEWEST_AFTER_JUMP = 8


class DriftModel:
    """One objective as a function of the setting and of time."""

    def __init__(self, trials: Trials, objective: int, times: Array) -> None:
        cube, timed_trials = _with_time(trials, times)
        with single_threaded():
            self._model = ObjectiveModel(cube, timed_trials, objective)

    def predict(self, x: Array) -> Prediction:
        """Return what some settings are expected to give at the time of the last trial."""
        return self._model.predict(_at_time(x, 1.0))


def find_drift(trials: Trials, objective: int) -> Array | None:
    """Return a time for each row, if it explains the values clearly better than settings alone."""
    if len(trials.complete) < _FEWEST_TRIALS or _best_recurs(trials.values[:, objective]):
        return None
    if (row := _jump_near_best(trials, objective)) is not None:
        return _times_of_jump(trials, row)
    return _drift_by_evidence(trials, objective)


def _drift_by_evidence(trials: Trials, objective: int) -> Array | None:
    """Compare the evidence of a model without time to that of models with it."""
    rows = _rows_to_test(trials, objective)
    x = trials.x[rows]
    values = trials.values[rows, objective]
    softness = _SOFTNESS * typical_gap(trials.space.cube, x, values)
    y = np.log1p((values / 2 - values.min() / 2) / (softness / 2))
    if not y.std():
        return None

    def fit(cube: Cube, complete: list[Observation]) -> Surrogate:
        return fit_surrogate(cube, [complete[row] for row in rows], y)

    with single_threaded():
        steady = fit(trials.space.cube, trials.complete)
        candidates = [np.linspace(0, 1, len(trials.complete))]
        mean, deviation = steady.processes[0].leave_one_out()
        misses = (steady.targets.columns[0].y - mean) / deviation
        if (jump := _jump_in_misses(misses)) is not None:
            candidates.append(_times_of_jump(trials, rows[jump]))
        fits = [(fit(*_with_time(trials, times)), times) for times in candidates]
    timed, times = max(fits, key=lambda pair: pair[0].processes[0].evidence)
    is_exact = trials.noise.kind(objective) == "exact"
    needed = _LEAST_EVIDENCE_IF_EXACT if is_exact else _LEAST_EVIDENCE
    if timed.processes[0].evidence - steady.processes[0].evidence < needed:
        return None

    good = x[values <= np.quantile(values, _GOOD_SHARE)]
    by_time = np.array([timed.predict(_at_time(good, time))[0].mean for time in _COMPARED_TIMES])
    # Undoing the warp gives the changes as shares of the distance from the best to a typical value.
    changes = np.ptp(_SOFTNESS * np.exp(y.mean() + y.std() * by_time), axis=0)
    return times if np.median(changes) > _LEAST_CHANGE else None


def _jump_near_best(trials: Trials, objective: int) -> int | None:
    """Return the row from which on the trials right beside the best one all score clearly worse.

    A search that is closing in measures such a jump directly. The models leave those trials out.
    """
    cube = trials.space.cube
    values = trials.values[:, objective]
    to_best = distances(cube, trials.x, trials.x[values.argmin()])
    near = np.flatnonzero(to_best < _NEAR_BEST_DISTANCE)
    if len(near) < _FEWEST_BEFORE_JUMP + _FEWEST_AFTER_JUMP:
        return None
    halves = values[near] / 2  # No difference of halves overflows.
    split = int(np.diff(halves).argmax()) + 1
    before = halves[:split]
    after = halves[split:]
    if len(before) < _FEWEST_BEFORE_JUMP or len(after) < _FEWEST_AFTER_JUMP:
        return None
    scatter = max(np.ptp(before), np.ptp(after))
    least_change = _LEAST_CHANGE * typical_gap(cube, trials.x, values) / 2
    is_jump = after.min() - before.max() > max(_JUMP_OVER_SCATTER * scatter, least_change)
    return int(near[split]) if is_jump else None


def _jump_in_misses(misses: Array) -> int | None:
    """Return where some standardised misses rise most on average, if they clearly do (CUSUM).

    A fall is not looked for: it is what a search shows when it finds a narrow valley.
    """
    n_before = np.arange(1, len(misses))
    sums = np.cumsum(misses.mean() - misses)[:-1]
    scores = sums / np.sqrt(n_before * (1 - n_before / len(misses)))
    return int(scores.argmax()) + 1 if scores.max() > _JUMP_DEVIATIONS else None


def _best_recurs(values: Array) -> bool:
    """Tell whether the very same best value was scored in the first half and in the last period."""
    times = np.flatnonzero(values == values.min()) / len(values)
    return bool(times[0] < 0.5 and times[-1] > 1 - 1 / _PERIODS)


def _rows_to_test(trials: Trials, objective: int) -> Rows:
    """Return the repeats, and trials that lie apart within each period of the study."""
    cube = trials.space.cube
    repeats = np.flatnonzero(np.bincount(trials.settings)[trials.settings] > 1)
    chosen = [repeats[:: len(repeats) // _MOST_REPEATS + 1]]
    for rows in np.array_split(np.arange(len(trials.x)), _PERIODS):
        best = int(trials.values[rows, objective].argmin())
        apart = spread_out(cube, trials.x[rows], best, _LEAST_DISTANCE, _MOST_IN_PERIOD)
        chosen.append(rows[apart])
    return np.unique(np.concatenate(chosen))


def _times_of_jump(trials: Trials, first_row_after: int) -> Array:
    return (np.arange(len(trials.complete)) >= first_row_after).astype(float)


def _with_time(trials: Trials, times: Array) -> tuple[Cube, list[Observation]]:
    """Return the cube and the complete trials, with time as their last coordinate."""
    cube = trials.space.cube
    timed_cube = Cube(
        np.append(cube.continuous, True), np.append(cube.choices, 0), ranked=cube.ranked
    )
    timed_trials = [
        replace(trial, x=np.append(trial.x, time), active=np.append(trial.active, True))
        for trial, time in zip(trials.complete, times, strict=True)
    ]
    return timed_cube, timed_trials


def _at_time(x: Array, time: float) -> Array:
    return np.column_stack([x, np.full(len(x), time)])
