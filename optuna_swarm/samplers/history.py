"""Turns a study's trials into observations, reading each finished trial once."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Array, Fit, Observation
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.reports import arrays
from optuna_swarm.samplers.space import Space, SpaceLearner

_ROUNDING = 1e-12


class History:
    """A study as the algorithms see it: on the unit cube, minimising. It is only a cache."""

    def __init__(self, study: Study, declared: Mapping[str, BaseDistribution]) -> None:
        self.signs = [-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions]
        self._sign = self.signs[0]
        self._learner = SpaceLearner(declared)
        self.space = self._learner.space()
        self.finished: list[FrozenTrial] = []
        self.unfinished: dict[int, FrozenTrial | None] = {}
        self.is_constrained = False
        """Whether any finished trial has constraints."""
        self._next = 0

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
        changed = False
        for trial in trials:
            if trial.state.is_finished():
                del self.unfinished[trial.number]
                self.finished.append(trial)
                self.is_constrained = self.is_constrained or bool(records.read_constraints(trial))
                changed |= self._learner.learn(trial.distributions)
            else:
                self.unfinished[trial.number] = trial
        if changed:
            self.space = self._learner.space()

    def running(self) -> dict[int, Note]:
        """Return the notes of the unfinished trials that have one."""
        trials = (trial for trial in self.unfinished.values() if trial)
        return {t.number: records.read_note(t) for t in trials if records.has_note(t)}

    def pending(self) -> list[Observation]:
        """Return where the unfinished trials are, as far as they have been suggested."""
        return [self.observe(trial) for trial in self.unfinished.values() if trial]

    def observe(self, trial: FrozenTrial) -> Observation:
        x = self.space.encode(trial.params)
        active = ~np.isnan(x)
        if not active.all():
            x[~active] = np.random.default_rng(trial.number).random(len(x))[~active]
        inside = np.abs(x - 0.5).max(initial=0.0) <= 0.5 + _ROUNDING
        x = x.clip(0.0, 1.0)
        number, note = trial.number, records.read_note(trial)

        if inside and trial.state == TrialState.PRUNED and (step := trial.last_step) is not None:
            last = self._sign * trial.intermediate_values[step]
            progress = (-step, math.inf if math.isnan(last) else last)
            return Observation(number, x, active, progress=progress, note=note)
        values = trial.values if inside and trial.state == TrialState.COMPLETE else None
        if not values or not all(map(math.isfinite, values)):
            return Observation(number, x, active, note=note)

        value = values[0]
        reports = [records.read_gradient(trial, i) for i in range(len(self.signs))]
        gradients = {
            i: self.signs[i] * _on_cube(self.space, trial, slopes)
            for i, (slopes, _) in enumerate(reports)
            if slopes
        }
        merit = reports[0][1]
        normals = arrays.read_constraint_gradients(trial)
        return Observation(
            number,
            x,
            active,
            value=self._sign * value,
            violation=records.violation(trial),
            merit=self._sign * (value if merit is None else merit),
            gradient=gradients.get(0),
            note=note,
            values=tuple(map(operator.mul, self.signs, values)),
            gradients=gradients,
            constraints=records.read_constraints(trial),
            constraint_gradients={k: _on_cube(self.space, trial, n) for k, n in normals.items()},
            fit=partial(_read_fit, self.space, trial) if arrays.has_residuals(trial) else None,
        )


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
    residuals, columns = arrays.read_residuals(trial)
    return Fit(residuals, _on_cube(space, trial, columns) if columns else None)
