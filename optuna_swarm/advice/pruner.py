"""Stops trials whose learning curves are unlikely to end among the best."""

from __future__ import annotations

import numpy as np
from optuna import Study, Trial
from optuna.pruners import BasePruner, NopPruner
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.advice.curves import (
    REPORTED_COST,
    SECONDS,
    CurveSample,
    LearningCurve,
    Spending,
    front_of,
    read_sample,
)
from optuna_swarm.advice.forecast import chance_of_front
from optuna_swarm.algorithms.gp.cost import growth
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.reports.cost import read_surge

# This chance of becoming the best is worth the whole cost of a typical trial.
_FAIR_CHANCE = 0.2
# A sure gain is worth at least this share of what the study has spent.
_AFFORDABLE_SHARE = 0.3
# A trial can still be stopped later, so its remaining cost is multiplied by the share that is done,
# raised to this power.
_DISCOUNT_POWER = 0.6
# Many curves start flat, so no trial is stopped before it has cost this share of a typical one.
_GRACE_SHARE = 0.06
# If the cost of a step has risen by a smaller factor, that may be a rounding error.
_LEAST_SURGE = 1.01


class SwarmPruner(BasePruner):
    """Stops a trial when its curve, read beside the others, is unlikely to end among the best.

    The study's complete trials show how far a curve's level and slope at this step tell its end, so
    it waits longer where curves are noisy or cross. A trial goes on while its chance to become the
    best is worth the rest of its cost. It works with any sampler, and takes no setting.

    Costs are those of :func:`report_cost`. Without them every step costs the same, unless the
    sampler is ``cost_aware``, when durations are used.

    Notes
    -----
    * Nothing is pruned before one trial is complete and feasible. Now and then a trial is allowed
      to finish, to check the forecasts.
    * It learns how cost grows with the steps, so time spent before the first step is not expected
      again. With :func:`report_cost` at each step, it also sees when one trial's steps become ever
      more expensive.
    * Steps may be uneven, and may differ between trials. A diverged run stops at once, unless a
      complete trial had no value at that step either.
    * A trial may return its last report or, as with early stopping, its best.
    * It stores nothing, and a decision takes no longer as the study grows.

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
        """Tell whether to stop a trial. Optuna calls this from ``trial.should_prune()``.

        Parameters
        ----------
        study : optuna.Study
            The trial's study.
        trial : optuna.trial.FrozenTrial
            The running trial, with the values that it has reported.

        Returns
        -------
        bool
            Whether the trial should be pruned.
        """
        running = LearningCurve.of(study, trial)
        if not len(running.steps):
            return False
        step = running.steps[-1]
        sample = read_sample(study, trial.number)
        complete = [curve for curve in sample.complete if curve.steps[0] <= step]
        last_steps = [curve.steps[-1] for curve in complete if curve.steps[-1] > step]
        front = front_of(complete)
        if not (last_steps and front):  # Nothing is left to save, or there is nothing to beat.
            return False
        if running.has_diverged:
            has_recovered_before = any(step in curve.gaps for curve in complete)
            return not has_recovered_before

        is_timed = bool(getattr(study.sampler, "_cost_aware", False))
        costs = _Costs(sample, running, complete, is_timed=is_timed)
        steps_left = float(np.mean(last_steps)) - step
        remaining, typical = costs.remaining_and_typical(steps_left, read_surge(trial))
        # Only complete curves can show that the forecast is wrong, so now and then a trial is left
        # to finish. The more there are, the longer the wait for the next.
        must_finish = costs.total(sample.spent_since_complete) > (1 + sample.n_complete) * remaining
        if must_finish or costs.so_far <= _GRACE_SHARE * typical:
            return False
        share_done = costs.steps_so_far / (costs.steps_so_far + steps_left)
        chance = chance_of_front(running, complete, front, steps_left, 1 - share_done)
        # The longer a study has run, the longer it is likely to go on, and the more it can afford.
        worth = max(typical / _FAIR_CHANCE, _AFFORDABLE_SHARE * costs.total(sample.spent))
        return bool(chance * worth < remaining * share_done**_DISCOUNT_POWER)


def should_prune(trial: BaseTrial) -> bool:
    """Tell whether to stop a trial, like ``trial.should_prune`` but for any number of objectives.

    With one objective the study's pruner decides. Optuna's pruners cannot judge several, so then
    :class:`SwarmPruner` does, unless the study has ``NopPruner``. It stops a trial that is unlikely
    to end on the Pareto front.

    Parameters
    ----------
    trial : optuna.Trial
        The objective's trial, after it has reported a step's values with :func:`report_step`.

    Returns
    -------
    bool
        Whether the objective should raise ``optuna.TrialPruned``.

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
    study = trial.study
    latest = internals.read_trial(study, trial.number)
    if latest is None or isinstance(study.pruner, NopPruner):
        return False
    pruner = study.pruner if isinstance(study.pruner, SwarmPruner) else SwarmPruner()
    return pruner.prune(study, latest)


class _Costs:
    """What the running trial and the sample's finished ones have cost.

    The measure is the reported cost or, if ``is_timed`` and no trial reports one, the duration. A
    trial whose cost is not known is taken to have the others' cost for each step.
    """

    def __init__(
        self,
        sample: CurveSample,
        running: LearningCurve,
        complete: list[LearningCurve],
        *,
        is_timed: bool,
    ) -> None:
        # The origin is the step at which a trial has cost nothing. Where steps count from 0, the
        # first report has cost a step too, so the origin is one step before it.
        second_steps = [c.steps[1] for c in complete if len(c.steps) > 1 and c.steps[0] == 0]
        self._origin = -min(second_steps, default=0.0)
        self._running = running

        # The arrays below have an entry for each finished curve, and then one for the running one.
        curves = [*dict.fromkeys([*complete, *sample.latest]), running]
        self._lengths = np.array([curve.steps[-1] - self._origin or 1.0 for curve in curves])
        both_measures = np.array([curve.costs for curve in curves])
        uses_seconds = is_timed and np.isnan(both_measures[:, REPORTED_COST]).all()
        self._measure = SECONDS if uses_seconds else REPORTED_COST
        costs = both_measures[:, self._measure]
        is_known = costs > 0
        self._per_step = 1.0
        if is_known.any():
            self._per_step = costs[is_known].sum() / self._lengths[is_known].sum()
        self._costs = np.where(is_known, costs, self._per_step * self._lengths)
        self.so_far = self._costs[-1]
        """What the running trial has cost."""
        self.steps_so_far = self._lengths[-1]

    def total(self, spending: Spending) -> float:
        """Return what some trials have cost together."""
        unknown_length = spending.unknown_steps - self._origin * spending.n_unknown
        return float((spending.known + self._per_step * unknown_length)[self._measure])

    def remaining_and_typical(self, steps_left: float, surge: float) -> tuple[float, float]:
        """Return the cost of the running trial's remaining steps, and that of a typical trial.

        ``surge`` is the factor by which the running trial's cost per report has lately risen.
        """
        stretches = np.maximum((self.steps_so_far + steps_left) / self._lengths, 1.0)
        costs_to_end = self._costs * stretches ** growth(self._costs[:-1], self._lengths[:-1])
        remaining = costs_to_end[-1] - self.so_far
        surge /= self._widening_of_reports()
        if surge > _LEAST_SURGE:  # Steps that have grown more expensive are likely to do so again.
            remaining = max(remaining, self.so_far * steps_left / self.steps_so_far * surge**2)
        return remaining, np.median(costs_to_end[:-1])

    def _widening_of_reports(self) -> float:
        """Return how many times more steps the running trial's last report covers than usual."""
        lengths = self._running.steps - self._origin
        if len(lengths) < 2:
            return 1.0
        return max(float(len(lengths) * (1 - lengths[-2] / lengths[-1])), 1.0)
