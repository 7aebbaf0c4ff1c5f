"""Judges one parameter: whether its range ends too soon, and whether it makes no difference.

``order`` has the rows of all complete trials, the recommended one first. The *scale* of an
objective is the distance from its best value to a typical one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.objective import gap_to_first_trials
from optuna_swarm.advice.trials import Rows, Trials, without_nan
from optuna_swarm.algorithms.gp.surrogate import spread_out

# A parameter is judged once this many trials have it, and this many for each parameter of theirs.
_FEWEST_TRIALS = 20
_FEWEST_PER_PARAMETER = 3
# A difference of this many deviations is taken to be real.
_SURE_DEVIATIONS = 2.0
# Shares of a range are compared with this allowance for rounding.
_ROUNDING = 1e-9

# This share of a range counts as its end.
_EDGE_SHARE = 0.05
# The end is compared with a point that is this share of the range inside.
_INSIDE_SHARE = 0.25
# In a range of fewer values, the best is at an end more often than not.
_FEWEST_VALUES = 4
# If the end gains less than this share of the scale, it is not worth a word.
_LEAST_GAIN_AT_EDGE = 0.01

# To be called negligible, a parameter must have been tried over this share of its range.
_TRIED_SHARE = 0.5
# An effect is negligible below this share of the scale.
_NEGLIGIBLE_SHARE = 0.05
# Noise blurs an effect, so twice the noise is allowed on top, up to this share in all.
_NOISY_NEGLIGIBLE_SHARE = 0.1
# An effect that is surely there matters if it exceeds this share of the best value itself, as when
# an error of 2% would be 3%.
_NOTICEABLE_SHARE_OF_VALUE = 0.1
# That rule ignores effects below this share of the scale, since the best value may be 0.
_NOTICEABLE_SHARE_OF_SCALE = 0.002
# The effect is judged at this many good settings, far apart. The best one is the first.
_JUDGED_SETTINGS = 6
# Noise alone seldom sets some trials further apart than this many deviations.
_NOISE_RANGE = 5.0


class Edge(NamedTuple):
    """The end of a range at which the best setting lies."""

    is_upper: bool
    end: float
    """The coordinate of the end."""
    inside: float
    """The coordinate of the point that the end was compared with."""
    rise: float
    """How much worse the objective is at that point."""


def has_enough_trials(trials: Trials, coordinate: int) -> bool:
    """Tell whether enough trials have a parameter for it to be judged."""
    is_used = ~np.isnan(trials.x)
    n_parameters = is_used[is_used[:, coordinate]].sum(axis=1)
    needed = max(_FEWEST_TRIALS, _FEWEST_PER_PARAMETER * n_parameters.max(initial=0))
    return bool(len(n_parameters) >= needed)


def find_edge(model: StudyModel, order: Rows, coordinate: int) -> Edge | None:
    """Return the end of a parameter's range, if the objective is best there and still improving."""
    trials = model.trials
    # With several objectives, an end of the front is often at a bound that nobody wants to pass.
    if trials.space.cube.choices[coordinate] or trials.n_objectives > 1:
        return None
    best = trials.x[order[0], coordinate]
    if np.isnan(best):
        return None
    is_upper = bool(best > 0.5)
    line = model.line_through(order[0], coordinate, order)
    if is_upper:
        line = line[::-1]
    end = line[0, coordinate]
    if len(line) < _FEWEST_VALUES or abs(best - end) > _EDGE_SHARE:
        return None
    name, axis = list(trials.space.axes.items())[coordinate]
    if not trials.mixtures.could_pass(name, axis.decode(end)):  # A wider range would not help.
        return None

    depth = np.abs(line[:, coordinate] - end)
    inside = int(np.searchsorted(depth, _INSIDE_SHARE - _ROUNDING))
    inside = min(inside, len(line) - 1)  # A mixture may allow less of the range than that.
    rise, error = model.objectives[0].differences(line[: inside + 1])
    least_rise = _LEAST_GAIN_AT_EDGE * model.objectives[0].scale
    is_sure = rise > _SURE_DEVIATIONS * error
    slope_at_end = rise[1] / depth[1]
    # An optimum just inside the range would leave the curve level at the end.
    is_steep = slope_at_end > rise[inside] / depth[inside] / 2
    # A search that ran straight into the end leaves few trials inside, but shows the slope there.
    ran_into_end = best == end and is_sure[1] and slope_at_end * depth[inside] > least_rise
    if rise[inside] > least_rise and (ran_into_end or (is_steep and is_sure[inside])):
        return Edge(is_upper, end, line[inside, coordinate], rise[inside])
    return None


def negligible_effects(model: StudyModel, order: Rows, coordinate: int) -> list[float] | None:
    """Return a bound on a parameter's effect on each objective, or None if it may matter."""
    trials = model.trials
    cube = trials.space.cube
    if not trials.never_violated.all():  # The parameter may be there for a constraint's sake.
        return None
    rows = trials.rows_using(coordinate, order)
    tried = np.unique(trials.x[rows, coordinate])
    if len(tried) < cube.choices[coordinate] or np.ptp(tried) < _TRIED_SHARE - _ROUNDING:
        return None
    good = rows[: len(rows) // 2]
    judged = good[spread_out(cube, trials.x[good], 0, 0.0, _JUDGED_SETTINGS)]
    lines = [model.line_through(row, coordinate, order) for row in judged]
    # Trials that differ from the best in this coordinate alone show what a model may smooth away.
    others = without_nan(np.delete(trials.x[rows], coordinate, axis=1))
    beside_best = rows[(others == others[0]).all(axis=1)]

    bounds = []
    for objective_model, values in zip(model.objectives, trials.values.T, strict=True):
        noise = objective_model.noise
        changes = [objective_model.differences(line) for line in lines]
        effects = np.array([np.ptp(change.mean) for change in changes])
        errors = np.array([change.deviation.max() for change in changes])
        at_least = max(
            effects[0] - _SURE_DEVIATIONS * errors[0],
            np.ptp(values[beside_best]) - _NOISE_RANGE * noise,
        )
        at_most = max(effects[0] + errors[0], np.mean(effects + errors), at_least)
        scale = max(objective_model.scale, gap_to_first_trials(values))
        negligible = min(_NEGLIGIBLE_SHARE * scale + 2 * noise, _NOISY_NEGLIGIBLE_SHARE * scale)
        noticeable = max(
            _NOTICEABLE_SHARE_OF_VALUE * abs(values[rows[0]]), _NOTICEABLE_SHARE_OF_SCALE * scale
        )
        if at_most > negligible or at_least > noticeable:
            return None
        bounds.append(float(at_most))
    return bounds
