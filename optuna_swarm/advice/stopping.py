"""Tells when more trials are unlikely to gain."""

from __future__ import annotations

from typing import NamedTuple

import moocore
import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.samplers.checks import check_integer, check_real

TOLERANCE = 0.003

_FEWEST, _FEWEST_PER_PARAMETER = 60, 6  # trials; a search that is still starting gains by jumps
_RECENT = 0.55  # the share of the study that must have gained next to nothing
_OF_VALUE = 3.0  # tolerances of the best value itself, since a loss that still halves is not done
_CONVERGED = 1e-6  # tolerances, below which even that has ended
_OF_NOISE = 0.2  # a gain within this share of the noise cannot be told from none
_CHECKS = 10  # the callback looks at most once in this many trials


class Stall(NamedTuple):
    trials: int
    """How many of the last trials have gained next to nothing."""
    gain: float
    """What they gained in the first objective, in its units."""


def find_stall(model: StudyModel, tolerance: float = TOLERANCE) -> Stall | None:
    """Return the evidence that a study has stopped gaining, if it has.

    The gain is by how much the front of the earlier trials must move to cover today's. For one
    objective that is the fall of the best value. Noise is taken out of both by the model.
    """
    trials = model.trials
    numbers = [seen.number for seen in trials.rated]
    if not (model.is_possible and model.limits.is_feasible.any()):
        return None
    used = np.median((~np.isnan(trials.x)).sum(axis=1))
    if len(numbers) < max(_FEWEST, _FEWEST_PER_PARAMETER * used):
        return None
    recent = int(_RECENT * len(numbers))
    is_early = np.array([seen.number < numbers[-recent] for seen in trials.complete])
    if not (is_early & model.limits.is_feasible).any():
        return None

    values = model.estimates[0]
    early, now = (values[rows & model.limits.is_feasible] for rows in (is_early, True))
    early, now = (rows[moocore.is_nondominated(rows)] for rows in (early, now))
    scale, noise = np.transpose([(each.scale, each.noise) for each in model.objectives])
    extent = np.abs(now).max(axis=0)
    allowed = tolerance * np.clip(_OF_VALUE * extent, _CONVERGED * scale, scale)
    allowed = np.maximum(allowed, _OF_NOISE * noise)
    gain = moocore.epsilon_additive(early / allowed, ref=now / allowed)
    return Stall(recent, float(gain * allowed[0])) if gain <= 1 else None


class StopWhenDone:
    """A callback for ``study.optimize`` that stops it when more trials are unlikely to gain.

    That is when the last 55% of the trials have gained less than ``tolerance``, with noise taken
    out. It works with any sampler, and stores nothing.

    Parameters
    ----------
    tolerance : float
        A gain that is not worth the trials, as a share of the distance from a typical trial's value
        to the best.
    min_trials : int
        Never stop a study of fewer trials. It also waits for 60, and 6 for each parameter.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(
    ...     lambda trial: (trial.suggest_float("x", -5, 5) - 1) ** 2 + 3,
    ...     n_trials=500,
    ...     callbacks=[StopWhenDone()],
    ... )
    >>> len(study.trials)
    60
    """

    def __init__(self, tolerance: float = TOLERANCE, *, min_trials: int = 0) -> None:
        self._tolerance = check_real("tolerance", tolerance, "(0, 1]")
        self._min_trials = check_integer("min_trials", min_trials, 0)
        self._looked = 0  # at this many trials; each look fits a model

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        count = trial.number + 1
        is_due = not self._looked <= count < self._looked + max(_CHECKS, self._looked // _CHECKS)
        if is_due and count >= max(self._min_trials, _FEWEST):
            self._looked = count
            if find_stall(StudyModel(study), self._tolerance):
                study.stop()
