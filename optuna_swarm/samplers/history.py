"""Turns a study's trials into observations, reading each finished trial once."""

from __future__ import annotations

import bisect
import math
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Array, Curve, Fit, Mask, Observation, Status
from optuna_swarm.algorithms.feasible import with_box
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.mixtures import Mixtures
from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.reports.cost import read_cost
from optuna_swarm.samplers.reports.error import read_errors
from optuna_swarm.samplers.reports.steps import read_curve
from optuna_swarm.samplers.space import Space, SpaceLearner, storable

# A point that is this little outside the cube still counts as inside.
_ROUNDING_ERROR = 1e-12
# A value has diverged if it is this many times as far from the best as a typical value is.
_DIVERGED_RATIO = 32
# Early trials show what is typical, since later ones crowd round the best.
_EARLY_TRIALS = 12
# A worst value that stands apart and occurs this often is taken to stand for a crash.
_SENTINEL_REPEATS = 3


class History:
    """A study as the algorithms see it: on the unit cube, minimising. It is only a cache.

    With ``finds_diverged``, values that have blown up or stand for a crash count as diverged.
    A trial that breaks one of the ``mixtures`` counts as out of range.
    """

    def __init__(
        self,
        study: Study,
        declared: Mapping[str, BaseDistribution],
        mixtures: Mixtures | None = None,
        *,
        finds_diverged: bool = True,
    ) -> None:
        self.signs = [-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions]
        self.mixtures = mixtures or Mixtures()
        self._declared = {**declared, **self.mixtures.ranges}
        self._learner = SpaceLearner(self._declared)
        self._fixed: Mapping[str, Any] = {}
        self._ceilings = [Ceiling() for _ in self.signs if finds_diverged]
        self.space = self._with_mixtures(self._learner.space())
        self.revision = 0
        """Rises whenever a trial that has finished would now be observed in another way."""
        self.finished: list[FrozenTrial] = []
        self.unfinished: dict[int, FrozenTrial | None] = {}
        self.is_constrained = False
        """Whether any finished trial has constraints."""
        self._next = 0
        self._newest = -1  # the highest number of a finished trial
        self._last_change = -1  # the highest number of a trial that changed the space

    def describes(self, study: Study) -> bool:
        """Tell whether ``study`` is still the one that was read: SQLite reuses a deleted id."""
        if not self.finished:
            return False
        known = self.finished[-1]
        stored = internals.read_trial(study, known.number)
        return stored is known or stored == known

    def refresh(self, study: Study, own: int | None = None) -> None:
        """Read what is new, skipping the trial ``own`` that is being sampled."""
        trials = internals.read_trials(study, self.unfinished.keys() - {own}, self._next, own)
        for trial in trials:
            records.read(trial, records.RECORD_KEY)  # refuses a newer format, before any change
        end = max([self._next, *(t.number + 1 for t in trials[-1:]), 0 if own is None else own + 1])
        self.unfinished |= dict.fromkeys(range(self._next, end))
        self._next = end
        changed = not self.finished
        is_disordered = False
        for trial in trials:
            if not trial.state.is_finished():
                self.unfinished[trial.number] = trial
                continue
            del self.unfinished[trial.number]
            self._add_finished(trial)
            if self._learner.learn(trial.distributions):
                changed = True
                self._last_change = max(self._last_change, trial.number)
                is_disordered |= trial.number < self._newest
            is_disordered |= trial.number < self._last_change
            self._newest = max(self._newest, trial.number)
        fixed = {} if own is None else internals.fixed_params(study)
        if is_disordered:  # the latest range is that of the highest number, whenever it finished
            self._learner = self._learnt_from(sorted(self.finished, key=lambda t: t.number))
        if changed or is_disordered or fixed != self._fixed:
            # Until a trial has finished, the running ones tell the space.
            running = None if self.finished else filter(None, self.unfinished.values())
            learner = self._learnt_from(running) if running else self._learner
            self.space = self._with_mixtures(learner.space(fixed))
            self._fixed = fixed
            self.revision += 1

    def _with_mixtures(self, space: Space) -> Space:
        space.cube = with_box(self.mixtures.cube_of(space))
        return space

    def _learnt_from(self, trials: Iterable[FrozenTrial]) -> SpaceLearner:
        learner = SpaceLearner(self._declared)
        for trial in trials:
            learner.learn(trial.distributions)
        return learner

    def _add_finished(self, trial: FrozenTrial) -> None:
        self.finished.append(trial)
        violation = records.violation(trial) if records.read_constraints(trial) else None
        self.is_constrained = self.is_constrained or violation is not None
        is_typical = records.read(trial, records.RECORD_KEY).keys().isdisjoint(("slot", "radius"))
        for ceiling, value in zip(self._ceilings, self._values(trial), strict=False):
            self.revision += ceiling.learn(trial.number, value, violation, is_typical=is_typical)

    def running(self) -> dict[int, Note]:
        """Return the notes of the unfinished trials that have one."""
        trials = (trial for trial in self.unfinished.values() if trial)
        return {t.number: records.read_note(t) for t in trials if records.has_note(t)}

    def pending(self) -> list[Observation]:
        """Return where the unfinished trials are, as far as they have been suggested."""
        return [self.observe(trial) for trial in self.unfinished.values() if trial]

    def observe(self, trial: FrozenTrial) -> Observation:
        """Return a trial as the algorithms see it, judged by its state and today's ranges."""
        x = self.space.encode(trial.params)
        active = ~np.isnan(x)
        if not active.all():
            x[~active] = np.random.default_rng(trial.number).random(len(x))[~active]
        fixed = self.space.fixed
        is_inside = np.abs(x - 0.5).max(initial=0.0) <= 0.5 + _ROUNDING_ERROR
        is_inside &= all(storable(trial.params.get(n, v)) == storable(v) for n, v in fixed.items())
        is_inside &= self.mixtures.are_met(trial.params)
        observation = self._as_measured(trial, x.clip(0.0, 1.0) if is_inside else x, active)
        pairs = zip(observation.values, self._ceilings, strict=False)
        if observation.usable and self._ceilings and all(value > top.value for value, top in pairs):
            valueless = self._valueless(trial, observation.x, active)
            observation = replace(valueless, status=Status.DIVERGED, measured=observation)
        if is_inside:
            return observation
        outside = Observation(trial.number, x.clip(0.0, 1.0), active, note=observation.note)
        return replace(outside, status=Status.OUT_OF_RANGE, measured=observation)

    def _values(self, trial: FrozenTrial) -> tuple[float, ...]:
        values = trial.values if trial.state == TrialState.COMPLETE else ()
        is_finite = all(map(math.isfinite, values))
        return tuple(map(operator.mul, self.signs, values)) if is_finite else ()

    def _valueless(self, trial: FrozenTrial, x: Array, active: Mask) -> Observation:
        return Observation(
            trial.number,
            x,
            active,
            violation=min(records.violation(trial), sys.float_info.max) or math.inf,
            note=records.read_note(trial),
            constraints=records.read_constraints(trial),
            status=Status.FAILED,
            cost=_cost(trial),
        )

    def _as_measured(self, trial: FrozenTrial, x: Array, active: Mask) -> Observation:
        read = cache(partial(_read_curve, trial, self.signs))
        if not (values := self._values(trial)):
            observation = self._valueless(trial, x, active)
            if trial.state != TrialState.PRUNED or not (curve := read()):
                return observation
            progress = -len(curve.steps), float(curve.values[-1, 0])
            return replace(observation, status=Status.PRUNED, progress=progress, curve=read)

        reports = [records.read_gradient(trial, i) for i in range(len(self.signs))]
        gradients = {
            i: self.signs[i] * _on_cube(self.space, trial, slopes)
            for i, (slopes, _) in enumerate(reports)
            if slopes
        }
        merit = reports[0][1]
        normals = arrays.read_constraint_gradients(trial)
        return Observation(
            trial.number,
            x,
            active,
            value=values[0],
            violation=min(records.violation(trial), sys.float_info.max),
            merit=values[0] if merit is None else self.signs[0] * merit,
            gradient=gradients.get(0),
            note=records.read_note(trial),
            values=values,
            gradients=gradients,
            constraints=records.read_constraints(trial),
            constraint_gradients={k: _on_cube(self.space, trial, n) for k, n in normals.items()},
            fit=partial(_read_fit, self.space, trial) if arrays.has_residuals(trial) else None,
            curve=read,
            cost=_cost(trial),
            errors=read_errors(trial),
        )


def _cost(trial: FrozenTrial) -> float:
    if (reported := read_cost(trial)) is not None:
        return reported
    return trial.duration.total_seconds() if trial.duration is not None else math.nan


def _read_curve(trial: FrozenTrial, signs: Sequence[float]) -> Curve | None:
    """Return the learning curve, or None if it does not end with a finite value."""
    reports = read_curve(trial)
    steps, values = np.array([*reports], dtype=float), np.array([*reports.values()])
    if values.shape[1:] != (len(signs),) or not (finite := np.isfinite(values).all(axis=1))[-1]:
        return None
    return Curve(steps[finite], values[finite] * signs)


def _on_cube(space: Space, trial: FrozenTrial, derivatives: Mapping[str, Any]) -> Array:
    """Return derivatives by coordinate, along the last axis, with NaN for those not known."""
    shape = np.shape(next(iter(derivatives.values()), 0.0))
    result = np.full((*shape, len(space.axes)), np.nan)
    with np.errstate(over="ignore"):
        for i, (name, axis) in enumerate(space.axes.items()):
            if name in derivatives:
                result[..., i] = derivatives[name] * axis.stretch(trial.params[name])
    result[np.isinf(result)] = np.nan
    return result


def _read_fit(space: Space, trial: FrozenTrial) -> Fit:
    residuals, columns, *_ = arrays.read_residuals(trial)
    return Fit(residuals, _on_cube(space, trial, columns) if columns else None)


class Ceiling:
    """Finds the value of one minimised objective above which a trial counts as diverged.

    Meeting the constraints may cost far more than the best value. So the value of the best feasible
    trial, or of the one nearest to being feasible, is never diverged, and counts as a typical one.
    """

    def __init__(self) -> None:
        self.value = math.inf
        self._all: list[float] = []
        self._counts: Counter[float] = Counter()
        self._distinct: list[float] = []
        self._early: dict[float, int] = {}  # the earliest values, and their trials' numbers
        self._price: tuple[float, float] | None = None  # the least violation, and its best value

    def learn(
        self, number: int, value: float, violation: float | None = None, *, is_typical: bool
    ) -> bool:
        """Take in a value. Tell whether the ceiling has moved past an earlier value.

        ``violation`` is None for a trial that reported no constraint. The steps of a local search
        are not typical: they say nothing of how values are spread.
        """
        below = bisect.bisect(self._all, self.value)
        if violation is not None and violation < math.inf:
            self._price = min(self._price or (violation, value), (violation, value))
        if is_typical:
            if value not in self._counts:
                bisect.insort(self._distinct, value)
            self._counts[value] += 1
            self._early[value] = min(self._early.get(value, number), number)
            if len(self._early) > _EARLY_TRIALS:
                del self._early[max(self._early, key=self._early.__getitem__)]
        self.value = self._find()
        has_changed = bisect.bisect(self._all, self.value) != below
        bisect.insort(self._all, value)
        return has_changed

    def _find(self) -> float:
        values = self._distinct
        if len(values) < 3:
            return math.inf
        best = values[0]
        price = self._price[1] if self._price else best
        typical = max(sorted(self._early)[len(self._early) // 2], values[len(values) // 2], price)
        # A power of two moves seldom, and each move past a value makes a sampler read all again.
        reach = _DIVERGED_RATIO * (typical - best)
        ceiling = best + 2.0 ** math.ceil(math.log2(reach)) if reach < 1e307 else math.inf
        below = max(values[-2], price)
        if self._counts[values[-1]] >= _SENTINEL_REPEATS and values[-1] - below > below - best:
            return min(ceiling, values[-1] / 2 + below / 2)
        return ceiling
