"""Tells when more trials are unlikely to gain."""

from __future__ import annotations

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
# The tolerance is of at most this many times the best value, since a loss that halves is not done.
_TIMES_THE_VALUE = 3.0
# It is of at least this share of the distance to a typical value, where even halving has ended.
_CONVERGED_SHARE = 1e-6
# A gain within this share of the noise cannot be told from none.
_SHARE_OF_NOISE = 0.2
# The best value must be known to within this share of the distance to a typical one.
_MOST_DOUBT = 0.04
# The callback reads the whole study, so between looks it lets this many trials pass, or this share.
_TRIALS_BETWEEN_LOOKS = 10
_SHARE_BETWEEN_LOOKS = 0.05


class Stall(NamedTuple):
    trials: int
    """How many of the last trials have gained next to nothing."""
    gain: float
    """What they gained in the first objective, in its units."""


def find_stall(model: StudyModel, tolerance: float = TOLERANCE, since: int = 0) -> Stall | None:
    """Return the evidence that a study has stopped gaining, if it has.

    The gain is by how much the front of the earlier trials must move to cover today's. For one
    objective that is the fall of the best value. Measured noise is taken out of both by the model.
    Trials before the number ``since`` do not count as attempts to gain.
    """
    trials = model.trials
    numbers = [number for number in _attempts(trials) if number >= since]
    if not model.is_possible or len(numbers) < _needed_attempts(trials):
        return None
    recent = max(int(_STALL_SHARE * len(numbers)), _SHORTEST_STALL)
    is_candidate = model.limits.is_feasible & (model.tiers == model.tiers.min())
    is_early = is_candidate & (trials.numbers < numbers[-recent])
    if not is_early.any():
        return None

    values = model.estimates[0]
    early, now = (v[moocore.is_nondominated(v)] for v in (values[is_early], values[is_candidate]))
    scale = np.array([typical_gap(trials.space.cube, trials.x, each) for each in trials.values.T])
    size = _TIMES_THE_VALUE * np.abs(now).max(axis=0)
    allowed = tolerance * np.clip(size, _CONVERGED_SHARE * scale, scale)
    for place, measured in enumerate(model.measurements):
        if measured.kind == "noisy":
            allowed[place] = max(allowed[place], _SHARE_OF_NOISE * model.objectives[place].noise)
    gain = moocore.epsilon_additive(early / allowed, ref=now / allowed)
    if gain > 1 or _is_leader_in_doubt(model, scale) or any(model.drifts):
        return None
    return Stall(recent, float(gain * allowed[0]))


def _is_leader_in_doubt(model: StudyModel, scale: Array) -> bool:
    """Tell whether noise leaves a best value so unsure that more trials would find a better one."""
    deviations = model.estimates[1]
    return any(
        deviations[model.ranking(place)[0], place]
        > _MOST_DOUBT * max(scale[place], gap_to_first_trials(values))
        for place, values in enumerate(model.trials.values.T)
    )


def _attempts(trials: Trials) -> list[int]:
    """Return the numbers of the rated trials that today's sampler placed in today's ranges."""
    start = _start_of_todays_space(trials)
    placed = {
        trial.number: _sampler_of(trial.note) for trial in trials.rated if trial.number >= start
    }
    # An enqueued trial is no sign that the sampler has changed.
    sampled = {n for n in placed if "fixed_params" not in trials.stored[n].system_attrs}
    today = placed[max(sampled)] if sampled else None
    return sorted(n for n, sampler in placed.items() if sampler == today or n not in sampled)


def _start_of_todays_space(trials: Trials) -> int:
    """Return the number of the first trial since a range changed, or a parameter came or went."""
    stored = [trials.stored[number] for number in sorted(trials.numbers.tolist())]
    start = 0
    for name in trials.names:
        ranges = [trial.distributions.get(name) for trial in stored]
        switches = [
            i for i in range(1, len(ranges)) if (ranges[i] is None) != (ranges[i - 1] is None)
        ]
        # A conditional parameter comes and goes all the time.
        if len(switches) == 1:
            start = max(start, stored[switches[0]].number)
        if name not in trials.space.dependent:
            used = [(t.number, each) for t, each in zip(stored, ranges, strict=True) if each]
            start = max([start, *(number + 1 for number, each in used if each != used[-1][1])])
    return start


def _sampler_of(note: Note) -> str:
    """Return as much as a trial shows of which sampler placed it."""
    if note.is_external:
        return "another package's"
    return "default" if note.source else "swarm"


def _needed_attempts(trials: Trials) -> float:
    is_used = ~np.isnan(trials.x)
    for_space = min(_TRIALS_PER_PARAMETER * is_used.shape[1], _ENOUGH_TRIALS)
    used = float(np.median(is_used.sum(axis=1)))
    return max(_FEWEST_TRIALS, for_space, _TRIALS_PER_USED_PARAMETER * used)


class StopWhenDone:
    """A callback for ``study.optimize`` that stops it when more trials are unlikely to gain.

    That is when the last quarter of the trials, and at least 35, have gained less than
    ``tolerance``, with noise taken out. Only trials under today's ranges and sampler count, and an
    objective that drifts is never done. It works with any sampler, and stores nothing.

    Parameters
    ----------
    tolerance : float
        A gain that is not worth the trials, as a share of the distance from a typical trial's value
        to the best.
    min_trials : int
        Never stop a study of fewer trials. It also waits for 20 for each parameter, but for at
        least 60, and for more than 150 only if that is fewer than 6 for each.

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
        self._last_look = 0  # the number of trials at that time
        self._sampler: type | None = None
        self._first_seen = 0  # the first trial that this callback saw from that sampler

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if type(study.sampler) is not self._sampler or trial.number < self._first_seen:
            self._sampler, self._first_seen = type(study.sampler), trial.number
        count = trial.number + 1
        pause = max(_TRIALS_BETWEEN_LOOKS, _SHARE_BETWEEN_LOOKS * self._last_look)
        if count < max(self._min_trials, _FEWEST_TRIALS) or 0 <= count - self._last_look < pause:
            return
        self._last_look = count
        # Only the default sampler signs its trials. Earlier ones may be from any other sampler.
        since = 0 if records.read_note(trial).source else self._first_seen
        if find_stall(StudyModel(study), self._tolerance, since):
            study.stop()
