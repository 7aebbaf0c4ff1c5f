"""Tells when more trials are unlikely to gain."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import moocore
import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.advice.model import StudyModel
from optuna_swarm.advice.objective import gap_to_first_trials, typical_gap
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import records
from optuna_swarm.samplers.checks import check_integer, check_real

TOLERANCE = 0.003

# A search gains by jumps, which no stall foretells, until it has had enough trials for its space.
# On the tuning tasks that is 20 trials for each parameter, but at least 60 and at most 150.
_TRIALS_PER_PARAMETER = 20
_FEWEST_TRIALS = 60
_ENOUGH_TRIALS = 150
# In a large space, it needs this many trials for each parameter that a trial uses.
_TRIALS_PER_USED_PARAMETER = 6
# A stall lasts at least this share of the trials, and at least this many.
_STALL_SHARE = 0.25
_SHORTEST_STALL = 35
# The tolerance is a share of the scale, which is the distance from the best value to a typical one.
# A loss near 0 that still halves is not done, so the scale is cut to this multiple of the loss.
_LARGEST_SCALE_OVER_VALUE = 3.0
# It is never cut below this share of itself, or a loss that goes to 0 would never be done.
_SMALLEST_SCALE_SHARE = 1e-6
# A gain within this share of the noise cannot be told from none.
_NEGLIGIBLE_SHARE_OF_NOISE = 0.2
# The best value's standard error must be below this share of the scale.
_LARGEST_ERROR_OF_BEST = 0.04
# The callback reads the whole study, so it waits this many trials between checks, or this share.
_TRIALS_BETWEEN_CHECKS = 10
_SHARE_BETWEEN_CHECKS = 0.05


class Stall(NamedTuple):
    """The last trials of a study, which have gained next to nothing."""

    n_trials: int
    gain: float
    """What they gained in the first objective, in its units."""


def find_stall(model: StudyModel, tolerance: float = TOLERANCE, since: int = 0) -> Stall | None:
    """Return the evidence that a study has stopped gaining, if it has.

    The gain is by how much the front of the earlier trials must move to cover the current one. For
    one objective that is the fall of the best value. The model takes measured noise out of both.
    Trials before the number ``since`` do not count as attempts to gain.
    """
    trials = model.trials
    attempts = [number for number in _attempts(trials) if number >= since]
    if not model.is_possible or len(attempts) < _needed_attempts(trials):
        return None
    n_recent = max(int(_STALL_SHARE * len(attempts)), _SHORTEST_STALL)
    is_candidate = model.feasibility.is_feasible & (model.tiers == model.tiers.min())
    is_early = is_candidate & (trials.numbers < attempts[-n_recent])
    if not is_early.any():
        return None

    early_front = _front(model.estimates.mean[is_early])
    current_front = _front(model.estimates.mean[is_candidate])
    cube = trials.space.cube
    scales = np.array([typical_gap(cube, trials.x, values) for values in trials.values.T])
    negligible = _negligible_gains(model, current_front, scales, tolerance)
    gain = moocore.epsilon_additive(early_front / negligible, ref=current_front / negligible)
    if gain > 1 or _is_best_uncertain(model, scales) or any(model.drifts):
        return None
    return Stall(n_recent, float(gain * negligible[0]))


def _front(values: Array) -> Array:
    return np.asarray(values[moocore.is_nondominated(values)])


def _negligible_gains(model: StudyModel, front: Array, scales: Array, tolerance: float) -> Array:
    """Return the largest gain in each objective that is not worth more trials."""
    largest = _LARGEST_SCALE_OVER_VALUE * np.abs(front).max(axis=0)
    gains: Array = tolerance * np.clip(largest, _SMALLEST_SCALE_SHARE * scales, scales)
    for objective, measured in enumerate(model.measured_noise):
        if measured.kind == "noisy":
            noise = model.objectives[objective].noise
            gains[objective] = max(gains[objective], _NEGLIGIBLE_SHARE_OF_NOISE * noise)
    return gains


def _is_best_uncertain(model: StudyModel, scales: Array) -> bool:
    """Tell whether noise leaves a best value so unsure that more trials would find a better one."""
    for objective, values in enumerate(model.trials.values.T):
        best = model.ranking(objective)[0]
        scale = max(scales[objective], gap_to_first_trials(values))
        if model.estimates.deviation[best, objective] > _LARGEST_ERROR_OF_BEST * scale:
            return True
    return False


def _attempts(trials: Trials) -> list[int]:
    """Return the numbers of the rated trials that the current sampler placed in the current ranges.

    Enqueued trials count too: they are no sign that the sampler has changed.
    """
    start = _start_of_current_space(trials)
    enqueued = []
    samplers = {}
    for trial in trials.rated:
        if trial.number < start:
            continue
        if "fixed_params" in trials.stored[trial.number].system_attrs:
            enqueued.append(trial.number)
        else:
            samplers[trial.number] = _sampler_of(trial.note)
    current = samplers[max(samplers)] if samplers else None
    sampled = [number for number, sampler in samplers.items() if sampler == current]
    return sorted([*enqueued, *sampled])


def _start_of_current_space(trials: Trials) -> int:
    """Return the number of the first trial since a range changed, or a parameter came or went."""
    complete = [trials.stored[number] for number in sorted(trials.numbers.tolist())]
    start = 0
    for name in trials.names:
        switches = [
            after.number
            for before, after in itertools.pairwise(complete)
            if (name in before.params) != (name in after.params)
        ]
        if len(switches) == 1:  # A conditional parameter comes and goes all the time.
            start = max(start, switches[0])
        if name in trials.space.dependent:  # Its range changes from trial to trial by design.
            continue
        having = [trial for trial in complete if name in trial.params]
        for trial in having:
            if trial.distributions[name] != having[-1].distributions[name]:
                start = max(start, trial.number + 1)
    return start


def _sampler_of(note: Note) -> str:
    """Return as much as a trial shows of which sampler placed it."""
    if note.is_external:
        return "another package's"
    return "default" if note.source else "swarm"


def _needed_attempts(trials: Trials) -> float:
    """Return how many trials a search needs in this space before a stall means anything."""
    is_used = ~np.isnan(trials.x)
    for_space = min(_TRIALS_PER_PARAMETER * is_used.shape[1], _ENOUGH_TRIALS)
    n_used = float(np.median(is_used.sum(axis=1)))
    return max(_FEWEST_TRIALS, for_space, _TRIALS_PER_USED_PARAMETER * n_used)


class StopWhenDone:
    """A callback for ``study.optimize`` that stops it when more trials are unlikely to gain.

    That is when the last quarter of the trials, and at least 35, have gained less than
    ``tolerance``, with noise taken out. Only trials under the current ranges and sampler count, and
    an objective that drifts is never done. It works with any sampler, and stores nothing.

    Parameters
    ----------
    tolerance : float, default=0.003
        A gain that is not worth the trials, as a share of the distance from a typical trial's value
        to the best.
    min_trials : int, default=0
        Never stop a study of fewer trials. It waits in any case for 20 trials for each parameter,
        but for at least 60 and at most 150. Past 25 parameters it waits for 6 for each.

    Notes
    -----
    It does not stop while noise leaves the best value in doubt. Samplers other than the default one
    cannot be told apart by their trials, so with them it counts only the trials that it has seen
    itself.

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
        self._trials_at_last_check = 0
        self._sampler_class: type | None = None
        # The number of the first trial that this callback saw from that class of sampler.
        self._first_seen = 0

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        """Stop the study if it is done. Optuna calls this after each trial."""
        if type(study.sampler) is not self._sampler_class or trial.number < self._first_seen:
            self._sampler_class = type(study.sampler)
            self._first_seen = trial.number
        n_trials = trial.number + 1
        if n_trials < max(self._min_trials, _FEWEST_TRIALS):
            return
        pause = max(_TRIALS_BETWEEN_CHECKS, _SHARE_BETWEEN_CHECKS * self._trials_at_last_check)
        # The difference is negative if the callback is used again, on a shorter study.
        if 0 <= n_trials - self._trials_at_last_check < pause:
            return
        self._trials_at_last_check = n_trials
        # Only the default sampler records a source, by which `find_stall` knows its trials. Under
        # another sampler, the trials that this callback has not seen may be from any.
        since = 0 if records.read_note(trial).source else self._first_seen
        if find_stall(StudyModel(study), self._tolerance, since):
            study.stop()
