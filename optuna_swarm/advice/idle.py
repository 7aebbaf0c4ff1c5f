"""Judges whether a parameter makes no difference, at the best setting and at other good ones."""

from __future__ import annotations

import numpy as np

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.objective import gap_to_first_trials
from optuna_swarm.advice.trials import Rows
from optuna_swarm.algorithms.gp.surrogate import spread_out

# A parameter must have been tried over this share of its range.
_TRIED_SHARE = 0.5
# An effect is negligible below this share of the distance from the best value to a typical one.
_NEGLIGIBLE_SHARE = 0.05
# Noise blurs an effect, so twice the noise is allowed on top, up to this share in all.
_NOISY_NEGLIGIBLE_SHARE = 0.1
# An effect that is surely there matters if it exceeds this share of the best value itself, as when
# an error of 2% would be 3%, unless it is below the second share of the distance to a typical one.
_SHARE_OF_VALUE = 0.1
_LEAST_SHARE = 0.002
# The effect is judged at this many good settings, far apart. The best one is the first.
_ANCHORS = 6
# Noise alone seldom sets some trials further apart than this many deviations.
_NOISE_RANGE = 5.0


def negligible_effects(model: StudyModel, order: Rows, index: int) -> list[float] | None:
    """Return a bound on a coordinate's effect on each objective, or None if it may matter.

    ``order`` has the rows of the complete trials, best first.
    """
    trials = model.trials
    users = order[~np.isnan(trials.x[order, index])]
    tried, choices = np.unique(trials.x[users, index]), trials.space.cube.choices[index]
    # It may be there for a constraint's sake, or matter where no trial went.
    if not trials.is_feasible.all() or len(tried) < choices or np.ptp(tried) < _TRIED_SHARE - 1e-9:
        return None
    good = users[: len(users) // 2]
    anchors = good[spread_out(trials.space.cube, trials.x[good], 0, 0.0, _ANCHORS)]
    lines = [model.along(index, row, order) for row in anchors]
    # Trials that differ from the best in this coordinate alone show what a model may smooth away.
    others = np.nan_to_num(np.delete(trials.x[users], index, axis=1), nan=-1.0)
    beside = users[(others == others[0]).all(axis=1)]

    bounds = []
    for objective, values in zip(model.objectives, trials.values.T, strict=True):
        changes = [objective.differences(line) for line in lines]
        effects = np.array([np.ptp(mean) for mean, _ in changes])
        doubts = np.array([deviation.max() for _, deviation in changes])
        surely = max(
            effects[0] - 2 * doubts[0], np.ptp(values[beside]) - _NOISE_RANGE * objective.noise
        )
        bound = max(effects[0] + doubts[0], np.mean(effects + doubts), surely)
        scale = max(objective.scale, gap_to_first_trials(values))
        allowed = min(
            _NEGLIGIBLE_SHARE * scale + 2 * objective.noise, _NOISY_NEGLIGIBLE_SHARE * scale
        )
        is_felt = surely > max(_SHARE_OF_VALUE * abs(values[users[0]]), _LEAST_SHARE * scale)
        if bound > allowed or is_felt:
            return None
        bounds.append(float(bound))
    return bounds
