"""Learning curves of any number of objectives.

The curve of one objective is Optuna's own intermediate values. Optuna has no place for several, so
they go in system attributes, whose format is described in docs/reference/formats.md.
"""

from __future__ import annotations

import itertools
import math
import warnings

from numpy.typing import ArrayLike
from optuna import Trial
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.checks import check_integer
from optuna_swarm.samplers.reports.arguments import to_array

CURVE_KEY = "optuna_swarm:curve"

# Each report rewrites the last part, so parts are kept far below MySQL's 65,535 bytes.
_NUMBERS_PER_PART = 300

Curve = dict[int, tuple[float, ...]]


def report_step(trial: BaseTrial, values: ArrayLike, step: int) -> None:
    """Report the objectives' values at a step, like ``trial.report`` but for any number of them.

    Parameters
    ----------
    trial : optuna.Trial
        The running trial.
    values : float or sequence of float
        One for each objective, in the study's order. NaN marks a run that has diverged.
    step : int
        How far the trial has come, such as its epoch. As with ``trial.report``, a step that was
        already reported is ignored with a warning.

    Examples
    --------
    >>> def objective(trial):
    ...     width = trial.suggest_int("width", 1, 100)
    ...     for epoch in range(1, 11):
    ...         loss = 1 / width + 1 / epoch
    ...         report_step(trial, [loss, width], epoch)
    ...     return loss, width
    """
    if not isinstance(trial, BaseTrial):
        raise TypeError(f"trial must be the objective's trial, got {trial!r}.")
    numbers: list[float] = to_array("values", values).ravel().tolist()
    step = check_integer("step", step, 0)
    if not isinstance(trial, Trial):  # an objective that is only being run again
        return
    if len(numbers) != (count := len(trial.study.directions)):
        raise ValueError(
            f"values must have one number for each objective: {count}, got {len(numbers)}."
        )
    if count == 1:
        trial.report(numbers[0], step)
        return

    latest = internals.read_trial(trial.study, trial.number)
    parts = _read_parts(latest) if latest else []
    if any(row[0] == step for part in parts for row in part):
        warnings.warn(f"Step {step} was already reported, so this report is ignored.", stacklevel=2)
        return
    if not parts or len(parts[-1]) * (1 + count) >= _NUMBERS_PER_PART:
        parts.append([])
    new = [step, *(x if math.isfinite(x) else str(x) for x in numbers)]  # JSON has no NaN
    records.write(trial.study, trial, f"{CURVE_KEY}:{len(parts) - 1}", {"rows": [*parts[-1], new]})


def read_curve(trial: FrozenTrial) -> Curve:
    """Return what ``report_step`` or ``trial.report`` stored, in the order of the steps."""
    if trial.intermediate_values:
        return {step: (value,) for step, value in sorted(trial.intermediate_values.items())}
    rows = sorted(itertools.chain(*_read_parts(trial)), key=lambda row: row[0])
    return {int(step): tuple(map(float, values)) for step, *values in rows}


def _read_parts(trial: FrozenTrial) -> list[list[list[float | str]]]:
    parts = (records.read(trial, f"{CURVE_KEY}:{part}") for part in itertools.count())
    return [part["rows"] for part in itertools.takewhile(bool, parts)]
