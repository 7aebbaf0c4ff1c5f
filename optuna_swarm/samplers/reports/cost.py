"""Lets an objective say what a trial has cost."""

from __future__ import annotations

import math
from typing import SupportsFloat

from optuna import Study
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.reports.arguments import Recipient, to_float

COST_KEY = "optuna_swarm:cost"
# A surge is a rise of the cost divided by the mean rise. The last two are stored.
_NO_SURGES = [1.0, 1.0]


def report_cost(trial: BaseTrial | int, cost: SupportsFloat, *, study: Study | None = None) -> None:
    """Store what a running trial has cost so far.

    A sampler with ``cost_aware=True`` uses it in place of the trial's duration. Other samplers
    ignore it. Call it at each step if the trial may be pruned.

    Parameters
    ----------
    trial : optuna.Trial, optuna.trial.FrozenTrial or int
        The trial. The last two need ``study``.
    cost : float
        The trial's total so far, in any unit that the whole study shares.
    study : optuna.Study, optional
        The study of a trial that is frozen or known by its number, as in a remote ask and tell.

    Raises
    ------
    ValueError
        If the cost is negative, not finite, or less than the trial has already reported.

    Examples
    --------
    >>> def objective(trial):
    ...     trees = trial.suggest_int("trees", 10, 1000, log=True)
    ...     report_cost(trial, trees)
    ...     return 1 / trees
    """
    total = to_float("The cost", cost)
    if not 0 <= total < math.inf:
        raise ValueError(f"The cost must be finite and not negative, got {total}.")
    if stored := Recipient.find(trial, study).stored:
        owner, running = stored
        latest = internals.read_trial(owner, running.number)
        record = records.read(latest, COST_KEY) if latest else {}
        if total < (earlier := record.get("cost", 0.0)):
            raise ValueError(
                f"The cost of trial {running.number} fell from {earlier} to {total}. Report the "
                "trial's total so far, not the cost of one step."
            )
        rises, surges = record.get("rises", 0), record.get("surges", _NO_SURGES)
        if total > earlier:
            rises += 1
            surges = [surges[-1], rises * (1 - earlier / total)]
        records.write(owner, running, COST_KEY, {"cost": total, "rises": rises, "surges": surges})


def read_cost(trial: FrozenTrial) -> float | None:
    """Return the last cost that a trial reported, if any."""
    return records.read(trial, COST_KEY).get("cost")


def read_surge(trial: FrozenTrial) -> float:
    """Return the last surge of a trial's cost.

    It is capped at the square of the surge before, so that a single slow step does not count.
    """
    before, last = records.read(trial, COST_KEY).get("surges", _NO_SURGES)
    return float(min(last, before**2))
