"""How inexact an objective is: from the digits of its values, or from a few trials on a line.

The measurement follows Moré and Wild, "Estimating computational noise" (SIAM J. Sci. Comput. 33,
2011): over a short enough line, what a low polynomial does not explain is noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.local.base import Steps, oblique
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.notes import Scalarization

LONGEST_PROBE = 1e-2
"""However noisy the objective: over a longer distance, a difference is no slope."""

_PRINTED = range(4, 13)  # with fewer digits a value is likely exact; with more, float64
_TINY = 5e-7  # a step that changes a smooth objective by much less than _JUMP of its spread
_JUMP = 3e-4
_FINE = 1e-4  # of the spread; a coarser grid of values is a staircase, as an accuracy is
_STATIONS = np.array([0.0, 1.0, 1.73, 2.91, 3.57])  # uneven, so as not to keep step with a grid
_SPACINGS = (1e-6, 5e-5, 2e-3)  # the first over which the values change


class SmoothnessTest(NamedTuple):
    """What one or two tiny steps have shown."""

    is_smooth: bool
    probe: Observation | None = None
    grid: float = 0.0
    """The spacing of the numbers that the values are rounded to, or 0."""


class Noise(NamedTuple):
    """The error of a value."""

    deviation: float
    level: float
    """The size of the value at which it was found."""
    scale: float
    """By how much values differ across the cube."""
    is_grid: bool = False
    """Whether it is only known from the values' digits."""

    def at(self, value: float) -> float:
        """Rounded inputs err as the slope does, which falls as the root of a value near 0."""
        assumed = self.deviation * math.sqrt(min(abs(value) / (self.level or 1e-300), 1.0))
        return min(assumed, resolution(value) or assumed) if self.is_grid else assumed


def resolution(value: float) -> float:
    """Return the spacing of the float32 or the printed numbers, if the value is one; else 0."""
    _, digits, exponent = Decimal(repr(float(value))).normalize().as_tuple()
    if not isinstance(exponent, int) or len(digits) < _PRINTED.start:
        return 0.0
    spacings = [10.0**exponent] if len(digits) in _PRINTED else []
    if abs(value) < 1e38 and float(np.float32(value)) == value:
        spacings.append(float(np.spacing(np.float32(abs(value)))))
    return min(spacings, default=0.0)


def test_smoothness(
    evaluator: Evaluator, here: Observation, spread: float, goal: Scalarization | None
) -> Steps[SmoothnessTest]:
    """Test whether a tiny step changes the value, and only by a tiny amount.

    Of several objectives, one must change and none may jump. ``spread`` is in the goal's units.
    """

    def values(seen: Observation) -> Array:
        return np.array(seen.values if goal else [seen.merit])

    before, weights = values(here), np.array(goal.weights if goal else [1.0])
    scale = max(spread, 1e-2 * np.abs(weights * before).max())
    seen = yield from evaluator.probe_once(here, _TINY)
    if seen is None:
        return SmoothnessTest(True)
    change = np.abs(weights * (values(seen) - before)).max()
    grids = [min(map(resolution, pair)) for pair in zip(before, values(seen), strict=True)]
    grid = float((weights * grids).max())
    if change or not 0 < grid < _FINE * scale:
        return SmoothnessTest(bool(0 < change < _JUMP * scale), seen, grid)
    length = 30 * max(grid / scale, _TINY)  # it should pass many of the grid's numbers
    seen = yield from evaluator.probe_once(here, length)
    return SmoothnessTest(seen is not None and bool((values(seen) != before).any()), seen, grid)


def measure(
    evaluator: Evaluator, here: Observation, read: Callable[[Observation], Array | None]
) -> Steps[Array | None]:
    """Return the deviation of the noise in each output of ``read``, if it can be measured."""
    region, free, x = evaluator.region(here.x), evaluator.free, here.x[evaluator.free]
    direction = oblique(len(x))[::-1] * np.where(x > 0.5, -1, 1)
    for spacing in _SPACINGS:
        ends = region.probes(_STATIONS[-1] * spacing * direction[None])
        line = (
            x + station / _STATIONS[-1] * (end - x) for end in ends for station in _STATIONS[1:]
        )
        answers = yield from evaluator.probe(here, list(map(region.nearest, line)))
        found = [seen for seen in (here, *answers) if seen]
        outputs = [values for seen in found if (values := read(seen)) is not None]
        if len(outputs) < len(_STATIONS):
            return None
        rises = np.array(outputs) - outputs[0]
        if np.diff(rises, axis=0).any(axis=1).all():
            stations = np.array([(seen.x[free] - x) @ (ends[0] - x) for seen in found])
            basis = np.vander(stations / stations[-1], 3)
            errors = rises - basis @ np.linalg.pinv(basis) @ rises
            noise = np.sqrt((errors**2).sum(axis=0) / (len(_STATIONS) - 3))
            return np.asarray(noise) if math.isfinite(noise.sum()) else None
    return None
