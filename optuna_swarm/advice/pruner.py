"""Stops trials whose learning curves are unlikely to end among the best."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from optuna import Study, Trial
from optuna.pruners import BasePruner, NopPruner
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.advice.curves import Run, Sample, Spending, front_of, read_sample
from optuna_swarm.advice.forecast import Standing, draw_ends
from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.gp.cost import growth
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.reports.cost import read_surge

# The forecast is fitted to the front, and to the latest other complete curves up to this number.
_CURVES_IN_FORECAST = 40
# A curve's level is its mean over this share of the steps so far, which averages out noise.
_SMOOTHING_SHARE = 0.2
# This chance of becoming the best is worth the whole cost of a typical trial.
_FAIR_CHANCE = 0.2
# A sure gain is worth at least this share of what the study has spent.
_AFFORDABLE_SHARE = 0.3
# A trial can still be stopped later, so its remaining cost is multiplied by the share that is done,
# raised to this power.
_DISCOUNT_POWER = 0.6
# Many curves start flat, so no trial is stopped before it has cost this share of a typical one.
_GRACE_SHARE = 0.06
# A smaller rise in the cost of a step may be a rounding error.
_LEAST_SURGE = 1.01
# A curve must win by this share of its recent change. Otherwise it only repeats an earlier run.
_LEAST_LEAD = 1e-3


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

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        own = Run.of(study, trial)
        if not len(own.steps):
            return False
        step = own.steps[-1]
        sample = read_sample(study, trial.number)
        complete = [run for run in sample.complete if run.steps[0] <= step]
        ends = [run.steps[-1] for run in complete if run.steps[-1] > step]
        front = front_of(complete)
        if not (ends and front):  # nothing is left to save, or there is nothing to beat
            return False
        if own.has_diverged:
            return not any(step in run.gaps for run in complete)

        is_timed = bool(getattr(study.sampler, "_cost_aware", False))
        costs = _Costs(sample, own, complete, is_timed=is_timed)
        steps_left = float(np.mean(ends)) - step
        remaining, typical = costs.outlook(steps_left, _surge(trial, own.steps - costs.origin))
        # Only complete curves can show that the forecast is wrong, so now and then a trial is left
        # to finish. The more there are, the longer the wait for the next.
        must_finish = costs.total(sample.spent_since_complete) > (1 + sample.n_complete) * remaining
        if must_finish or costs.own <= _GRACE_SHARE * typical:
            return False
        share_done = costs.own_length / (costs.own_length + steps_left)
        chance = _chance_of_front(own, complete, front, steps_left, 1 - share_done)
        # The longer a study has run, the longer it is likely to go on, and the more it can afford.
        worth = max(typical / _FAIR_CHANCE, _AFFORDABLE_SHARE * costs.total(sample.spent))
        return bool(chance * worth < remaining * share_done**_DISCOUNT_POWER)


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


class _Costs:
    """What the running trial and the sample's finished ones have cost.

    A trial whose cost is not known is taken to have the others' cost for each step.
    """

    def __init__(self, sample: Sample, own: Run, complete: list[Run], *, is_timed: bool) -> None:
        # Where steps count from 0, the first report has cost a step too.
        from_zero = [run.steps[1] for run in complete if len(run.steps) > 1 and run.steps[0] == 0]
        self.origin = -min(from_zero, default=0.0)
        """The step at which a trial has cost nothing."""
        runs = [*dict.fromkeys([*complete, *sample.latest]), own]
        self._lengths = np.array([run.steps[-1] - self.origin or 1.0 for run in runs])
        reported, seconds = np.transpose([run.costs for run in runs])
        uses_seconds = is_timed and np.isnan(reported).all()
        self._unit = 1 if uses_seconds else 0  # the place in ``Run.costs``
        costs = seconds if uses_seconds else reported
        known = costs > 0
        self._per_step = costs[known].sum() / self._lengths[known].sum() if known.any() else 1.0
        self._costs = np.where(known, costs, self._per_step * self._lengths)
        self.own = self._costs[-1]
        self.own_length = self._lengths[-1]

    def total(self, spending: Spending) -> float:
        unknown_length = spending.unknown_steps - self.origin * spending.n_unknown
        return float((spending.known + self._per_step * unknown_length)[self._unit])

    def outlook(self, steps_left: float, surge: float) -> tuple[float, float]:
        """Return the cost of the running trial's remaining steps, and that of a typical trial."""
        stretches = np.maximum((self.own_length + steps_left) / self._lengths, 1.0)
        totals = self._costs * stretches ** growth(self._costs[:-1], self._lengths[:-1])
        remaining = totals[-1] - self.own
        if surge > _LEAST_SURGE:  # steps that have grown more expensive are likely to do so again
            remaining = max(remaining, self.own * steps_left / self.own_length * surge**2)
        return remaining, np.median(totals[:-1])


def _surge(trial: FrozenTrial, lengths: Array) -> float:
    """Return the factor by which the cost of a step has risen, beyond what its length explains."""
    spacing = len(lengths) * (1 - lengths[-2] / lengths[-1]) if len(lengths) > 1 else 1.0
    return read_surge(trial) / max(float(spacing), 1.0)


def _chance_of_front(
    own: Run, complete: list[Run], front: list[Run], steps_left: float, share_left: float
) -> float:
    """Return the chance that no run of the front will dominate the running one at its end."""
    on_front = set(front)
    others = [run for run in reversed(complete) if run not in on_front]
    runs = [*front, *others[: max(_CURVES_IN_FORECAST - len(front), 0)]]
    returned = np.array([run.finals for run in runs])
    curves = _as_returned([*runs, own], returned)
    standing = _standing(curves, steps_left, share_left)

    # What a trial returns may be in other units than what it reports, so only its rank is used.
    lasts = np.sort([run.values[-1] for run in curves[:-1]], axis=0)
    finals = np.take_along_axis(lasts, (returned[:, None] > returned).sum(axis=1), axis=0)
    ends = draw_ends(standing, finals) + _LEAST_LEAD * np.abs(standing.changes[-1])
    return float((ends[:, None] < finals[: len(front)]).any(axis=2).all(axis=1).mean())


def _as_returned(runs: list[Run], returned: Array) -> list[Run]:
    """Return curves of what each trial would have returned, had it ended at each step.

    That is its report or, where trials return their best report as with early stopping, the best
    so far. ``returned`` has a row for each run but the last.
    """
    is_last = np.isclose(returned, [run.values[-1] for run in runs[:-1]], atol=0).all(axis=0)
    if is_last.all():
        return runs
    bests = [np.minimum.accumulate(run.values) for run in runs]
    is_best = np.isclose(returned, [best[-1] for best in bests[:-1]], atol=0).all(axis=0)
    return [
        replace(run, values=np.where(is_best & ~is_last, best, run.values))
        for run, best in zip(runs, bests, strict=True)
    ]


def _standing(runs: list[Run], steps_left: float, share_left: float) -> Standing:
    """Return each curve's level at the last run's latest steps, and its change since halfway there.

    Between its reports a curve is taken to be straight, and after its end to be flat.
    """
    steps = runs[-1].steps
    recent = steps[-math.ceil(_SMOOTHING_SHARE * len(steps)) :]
    at = np.append(steps[(len(steps) - 1) // 2], recent)
    values = np.array([[np.interp(at, run.steps, v) for v in run.values.T] for run in runs])
    levels = values[..., 1:].mean(axis=2)
    stretch = recent.mean() - at[0]
    return Standing(levels, levels - values[..., 0], steps_left / (stretch or math.inf), share_left)
