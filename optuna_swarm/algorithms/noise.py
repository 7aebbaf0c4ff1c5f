"""What is known of a study's noise: from settings that were run again, and from reported errors.

Scattered trials cannot tell noise from roughness, so nothing here is inferred from a model.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Literal

from optuna_swarm.algorithms.base import Observation, number_of, setting_of

NoiseKind = Literal["exact", "noisy", "unknown"]

# Two runs that differ by less than this share of the value differ by the order of a sum.
_ROUNDING = 1e-12


class Noise:
    """A fold over finished trials. An *output* is an objective's place or a constraint's name."""

    def __init__(self) -> None:
        self.repeated: dict[bytes, list[Observation]] = {}
        """The runs of each setting that has had several, oldest first."""
        self._first: dict[bytes, Observation] = {}
        self._told: dict[int, list[float]] = {}  # each objective's reported errors, sorted
        self._deviations: dict[int | str, float | None] = {}  # only a cache

    def tell(self, trial: Observation) -> None:
        if not (trial.usable or trial.pruned):
            return
        for objective, error in enumerate(trial.errors):
            bisect.insort(self._told.setdefault(objective, []), error)
        setting = setting_of(trial.x, trial.active)
        if (first := self._first.setdefault(setting, trial)) is not trial:
            bisect.insort(self.repeated.setdefault(setting, [first]), trial, key=number_of)
            self._deviations.clear()

    def runs(self, trial: Observation) -> Sequence[Observation]:
        """Return all runs of a trial's setting."""
        return self.repeated.get(setting_of(trial.x, trial.active), [trial])

    def has_run(self, trial: Observation) -> bool:
        """Tell whether a finished trial has measured a trial's setting."""
        return setting_of(trial.x, trial.active) in self._first

    def kind(self, output: int | str = 0) -> NoiseKind:
        deviation = self.deviation(output)
        if deviation is None:
            return "unknown"
        return "noisy" if deviation else "exact"

    def deviation(self, output: int | str = 0) -> float | None:
        """Return the standard deviation of the noise, or None if nothing has shown it.

        Reported errors count first, unless they call an output exact whose repeats differ.
        """
        told = self._told.get(output) if isinstance(output, int) else None
        if told and told[-1] > 0:
            positive = bisect.bisect(told, 0.0)
            return told[(positive + len(told)) // 2]
        if output not in self._deviations:
            self._deviations[output] = self._measure(output)
        measured = self._deviations[output]
        return 0.0 if told and measured is None else measured

    def freedom(self, output: int | str = 0) -> float:
        """Return the degrees of freedom of ``deviation``, which are infinite if it was reported."""
        told = self._told.get(output) if isinstance(output, int) else None
        if told and (told[-1] > 0 or not self.deviation(output)):
            return math.inf
        return sum(len(group) - 1 for group in self._repeated_values(output))

    def _repeated_values(self, output: int | str) -> list[list[float]]:
        groups = (group for runs in self.repeated.values() for group in _groups(runs, output))
        return [group for group in groups if len(group) > 1]

    def _measure(self, output: int | str) -> float | None:
        """Pool the variances of the repeated settings."""
        groups = self._repeated_values(output)
        if not groups:
            return None
        offsets: list[float] = []
        for group in groups:
            if not all(is_tie(value, group[0]) for value in group):
                mean = sum(value / len(group) for value in group)
                offsets += [value - mean for value in group]
        freedom = sum(len(group) - 1 for group in groups)
        return math.hypot(*sorted(offsets)) / math.sqrt(freedom)


def is_tie(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_ROUNDING)


def _groups(runs: Sequence[Observation], output: int | str) -> Iterator[list[float]]:
    """Yield what some runs of one setting measured. Pruned runs are compared at a common step."""
    if isinstance(output, str):
        values = (run.constraints.get(output, math.nan) for run in runs if run.usable)
        yield [value for value in values if math.isfinite(value)]
        return
    complete = [run.values[output] for run in runs if run.usable]
    yield complete
    curves = [curve for run in runs if len(complete) < 2 and (curve := run.curve())]
    if curves and (shared := set.intersection(*(set(c.steps.tolist()) for c in curves))):
        yield [float(c.values[c.steps == max(shared), output][0]) for c in curves]
