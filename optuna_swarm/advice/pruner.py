"""Stops trials whose learning curves are unlikely to end among the best."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import moocore
import numpy as np
from optuna import Study, Trial
from optuna.pruners import BasePruner, NopPruner
from optuna.study import StudyDirection
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from optuna_swarm.advice.forecast import Standing, draw_ends
from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.gp.cost import growth
from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.reports.cost import read_cost, read_surge
from optuna_swarm.samplers.reports.steps import read_curve

_MOST_COMPLETE = 40  # the best and the latest trials; the bound keeps a decision's cost flat
_SMOOTHING = 0.2  # the share of the steps so far over which a curve's noise is averaged out
_FAIR_CHANCE = 0.2  # of becoming the best, for which a typical trial's whole cost is worth paying
_AFFORDABLE = 0.3  # of what the study has spent: what a sure gain is worth, if that is more
_OPTION = 0.6  # the power of the share done that discounts the rest: a trial can yet be stopped
_GRACE = 0.06  # of a typical trial's cost: too little to save, and many curves start flat
_SURGING = 1.01  # more than rounding
_REPEAT = 1e-3  # of a curve's recent change: by less, it only repeats a run and does not beat it
_DIVERGED = 1e100  # stands for NaN and infinities, and still leaves room for sums


class SwarmPruner(BasePruner):
    """Stops a trial when its curve, read beside the others, is unlikely to end among the best.

    The study's complete trials show how far a curve's level and slope at this step tell its end, so
    it waits longer where curves are noisy or cross. A trial goes on while its chance to become the
    best is worth the rest of its cost. It works with any sampler, and takes no setting.

    Costs are those of :func:`report_cost`. Without them every step costs the same, unless the
    sampler is ``cost_aware``, when durations are used.

    Examples
    --------
    >>> import optuna
    >>> def objective(trial):
    ...     x = trial.suggest_float("x", -1, 1)
    ...     for epoch in range(1, 21):
    ...         trial.report(x**2 + 1 / epoch, epoch)
    ...         if trial.should_prune():
    ...             raise optuna.TrialPruned
    ...     return x**2 + 1 / epoch
    >>> study = optuna.create_study(pruner=SwarmPruner())
    >>> study.optimize(objective, n_trials=20)
    """

    def __init__(self) -> None:
        self._read: dict[int, _Run] = {}  # only a cache of finished trials

    def __getstate__(self) -> dict[str, Any]:
        return {"_read": {}}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        signs = np.array([-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions])
        own = _Run.of(trial, signs)
        if not len(own.steps):
            return False
        step, runs = own.steps[-1], self._finished(study, signs)
        begun = [run for run in runs if len(run.steps) and run.steps[0] <= step]
        complete = [run for run in begun if run.finals]
        ends = [run.steps[-1] for run in complete if run.steps[-1] > step]
        feasible = [run for run in complete if run.is_feasible and not run.has_diverged]
        if not (ends and feasible):  # nothing is left to save, or there is nothing to beat
            return False
        if own.has_diverged:
            return not any(step in run.gaps for run in complete)

        # Where steps count from 0, the first report has cost a step too.
        from_zero = [run.steps[1] for run in complete if len(run.steps) > 1 and run.steps[0] == 0]
        start = -min(from_zero, default=0.0)
        left = float(np.mean(ends)) - step
        lengths = np.array([run.steps[-1] - start or 1.0 for run in (*begun, own)])
        timed = bool(getattr(study.sampler, "_cost_aware", False))
        costs = _costs([*begun, own], lengths, timed=timed)
        rest, typical = _outlook(costs, lengths, left, _surge(trial, own.steps - start))
        # Only complete curves can show that the forecast is wrong, so now and then one is bought.
        is_due = costs[begun.index(complete[-1]) + 1 :].sum() > (1 + len(complete)) * rest
        if is_due or costs[-1] <= _GRACE * typical:
            return False
        done = lengths[-1] / (lengths[-1] + left)
        chance = _chance(own, complete, feasible, left, 1 - done)
        # The longer a study has run, the longer it is likely to go on, and the more it can afford.
        worth = max(typical / _FAIR_CHANCE, _AFFORDABLE * costs[:-1].sum())
        return bool(chance * worth < rest * done**_OPTION)

    def _finished(self, study: Study, signs: Array) -> list[_Run]:
        runs = []
        for trial in study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED)):
            run = self._read.get(trial.number)
            if run is None or run.trial is not trial:
                run = self._read[trial.number] = _Run.of(trial, signs)
            runs.append(run)
        return runs


def should_prune(trial: BaseTrial) -> bool:
    """Tell whether to stop a trial, like ``trial.should_prune`` but for any number of objectives.

    With one objective the study's pruner decides. Optuna's pruners cannot judge several, so then
    :class:`SwarmPruner` does, unless the study has ``NopPruner``. It stops a trial that is unlikely
    to end on the Pareto front. Report the values with :func:`report_step`.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import report_step
    >>> def objective(trial):
    ...     width = trial.suggest_int("width", 1, 100)
    ...     rate = trial.suggest_float("rate", 0.01, 1)
    ...     for epoch in range(1, 11):
    ...         loss = 1 / width + 1 / (rate * epoch)
    ...         report_step(trial, [loss, width], epoch)
    ...         if should_prune(trial):
    ...             raise optuna.TrialPruned
    ...     return loss, width
    >>> study = optuna.create_study(directions=["minimize"] * 2, pruner=SwarmPruner())
    >>> study.optimize(objective, n_trials=20)
    """
    if not isinstance(trial, BaseTrial):
        raise TypeError(f"trial must be the objective's trial, got {trial!r}.")
    if not isinstance(trial, Trial) or len(trial.study.directions) == 1:
        return trial.should_prune()
    study, latest = trial.study, internals.read_trial(trial.study, trial.number)
    if latest is None or isinstance(study.pruner, NopPruner):
        return False
    pruner = study.pruner if isinstance(study.pruner, SwarmPruner) else SwarmPruner()
    return pruner.prune(study, latest)


@dataclass(frozen=True, eq=False)
class _Run:
    """A trial's curve, minimised."""

    trial: FrozenTrial
    steps: Array
    values: Array
    gaps: Array
    """Steps left out, which had no finite value though a later one has."""
    finals: tuple[float, ...]
    """Empty unless the trial is complete."""
    is_feasible: bool
    cost: float | None
    seconds: float

    @classmethod
    def of(cls, trial: FrozenTrial, signs: Array) -> _Run:
        curve = read_curve(trial)
        steps = np.array(list(curve), dtype=float)
        values = np.reshape(list(curve.values()), (-1, len(signs))) * signs
        is_number = np.abs(values) < _DIVERGED
        is_whole = is_number.all(axis=1)
        is_gap = ~is_whole & (steps < steps[is_whole].max(initial=-1))
        is_complete = trial.state == TrialState.COMPLETE
        finals = (signs * trial.values).clip(-_DIVERGED, _DIVERGED) if is_complete else ()
        end = trial.datetime_complete or datetime.now()
        return cls(
            trial,
            steps[~is_gap],
            np.where(is_number, values, _DIVERGED)[~is_gap],
            steps[is_gap],
            tuple(finals),
            not records.violation(trial),
            read_cost(trial),
            (end - (trial.datetime_start or end)).total_seconds(),
        )

    @property
    def has_diverged(self) -> bool:
        return bool(self.values[-1].max() == _DIVERGED)


def _surge(trial: FrozenTrial, lengths: Array) -> float:
    """Return how much dearer a trial's steps have grown, beyond what their spacing explains."""
    spacing = len(lengths) * (1 - lengths[-2] / lengths[-1]) if len(lengths) > 1 else 1.0
    return read_surge(trial) / max(float(spacing), 1.0)


def _outlook(costs: Array, lengths: Array, left: float, surge: float) -> tuple[float, float]:
    """Return what the last trial's ``left`` steps will cost, and what a typical whole one does."""
    stretches = np.maximum((lengths[-1] + left) / lengths, 1.0)
    totals = costs * stretches ** growth(costs[:-1], lengths[:-1])
    rest = totals[-1] - costs[-1]
    if surge > _SURGING:  # its steps have grown dearer, and are likely to do as much again
        rest = max(rest, costs[-1] * left / lengths[-1] * surge**2)
    return rest, np.median(totals[:-1])


def _chance(
    own: _Run, complete: list[_Run], feasible: list[_Run], left: float, share: float
) -> float:
    """Return the chance that no feasible trial will dominate a run.

    It has ``left`` steps to go, which are a ``share`` of all.
    """
    is_best = moocore.is_nondominated([run.finals for run in feasible])
    front = [run for run, best in zip(feasible, is_best, strict=True) if best]
    others = [run for run in reversed(complete) if run not in front]
    runs = [*front, *others[: max(_MOST_COMPLETE - len(front), 0)]]
    returned = np.array([run.finals for run in runs])
    curves = _counted([*runs, own], returned)
    standing = _standing(curves, left, share)

    # What a trial returns may be in other units than what it reports, so only its rank is used.
    lasts = np.sort([run.values[-1] for run in curves[:-1]], axis=0)
    finals = np.take_along_axis(lasts, (returned[:, None] > returned).sum(axis=1), axis=0)
    ends = draw_ends(standing, finals) + _REPEAT * np.abs(standing.changes[-1])
    return float((ends[:, None] < finals[: len(front)]).any(axis=2).all(axis=1).mean())


def _counted(runs: list[_Run], returned: Array) -> list[_Run]:
    """Return the curves, as their best so far where trials return their best report, not the last.

    All runs but the last have ``returned``. Early stopping returns the best.
    """
    is_last = np.isclose(returned, [run.values[-1] for run in runs[:-1]], atol=0).all(axis=0)
    if is_last.all():
        return runs
    bests = [np.minimum.accumulate(run.values) for run in runs]
    is_best = np.isclose(returned, [best[-1] for best in bests[:-1]], atol=0).all(axis=0)
    counts, pairs = is_best & ~is_last, zip(runs, bests, strict=True)
    return [replace(run, values=np.where(counts, best, run.values)) for run, best in pairs]


def _standing(runs: list[_Run], left: float, share: float) -> Standing:
    """Return where curves stand at the last one's last steps, and how far they came since halfway.

    Between its reports a curve is taken to be straight, and after its end to be flat.
    """
    steps = runs[-1].steps
    recent = steps[-math.ceil(_SMOOTHING * len(steps)) :]
    at = np.append(steps[(len(steps) - 1) // 2], recent)
    values = np.array([[np.interp(at, run.steps, v) for v in run.values.T] for run in runs])
    levels, stretch = values[..., 1:].mean(axis=2), recent.mean() - at[0]
    return Standing(levels, levels - values[..., 0], left / (stretch or math.inf), share)


def _costs(runs: list[_Run], lengths: Array, *, timed: bool) -> Array:
    """Return what trials have cost. One that does not say has the others' cost for each step."""
    costs = np.array([run.cost for run in runs], dtype=float)
    if timed and np.isnan(costs).all():
        costs = np.array([run.seconds for run in runs])
    known = costs > 0
    rate = costs[known].sum() / lengths[known].sum() if known.any() else 1.0
    return np.where(known, costs, rate * lengths)
