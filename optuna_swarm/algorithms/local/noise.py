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

LONGEST_NOISY_PROBE = 1e-2
"""A difference over a longer distance is not a slope, however noisy the objective is."""

# A value with fewer digits is probably exact, and one with more is a full float64.
_PRINTED_DIGITS = range(4, 13)
# The tiny step changes a smooth objective by much less than this share of its spread.
_TINY_STEP, _JUMP_SHARE = 5e-7, 3e-4
# Values on a grid coarser than this share of their spread are a staircase, as an accuracy is.
_COARSEST_GRID = 1e-4
# The trials on the line are unevenly spaced, so as not to keep step with a grid.
_LINE_POSITIONS = np.array([0.0, 1.0, 1.73, 2.91, 3.57])
# The first of these spacings over which the values change is used.
_SPACINGS = (1e-6, 5e-5, 2e-3)


class SmoothnessTest(NamedTuple):
    """What one or two tiny steps have shown."""

    is_smooth: bool
    probe: Observation | None = None
    grid: float = 0.0
    """The spacing of the numbers that the values are rounded to, or 0."""


class ValueNoise(NamedTuple):
    """The error of a value."""

    deviation: float
    level: float
    """The size of the value at which the deviation was measured."""
    scale: float
    """By how much values differ across the cube."""
    is_grid: bool = False
    """Whether the deviation is only known from the values' digits."""

    def at(self, value: float) -> float:
        """Return the error at a value. Near 0 it falls with the slope, as the square root."""
        assumed = self.deviation * math.sqrt(min(abs(value) / (self.level or 1e-300), 1.0))
        return min(assumed, resolution(value) or assumed) if self.is_grid else assumed


def resolution(value: float) -> float:
    """Return the spacing of the float32 or the printed numbers, if the value is one; else 0."""
    _, digits, exponent = Decimal(repr(float(value))).normalize().as_tuple()
    if not isinstance(exponent, int) or len(digits) < _PRINTED_DIGITS.start:
        return 0.0
    spacings = [10.0**exponent] if len(digits) in _PRINTED_DIGITS else []
    if abs(value) < 1e38 and float(np.float32(value)) == value:
        spacings.append(float(np.spacing(np.float32(abs(value)))))
    return min(spacings, default=0.0)


def test_smoothness(
    evaluator: Evaluator, here: Observation, spread: float, goal: Scalarization | None
) -> Steps[SmoothnessTest]:
    """Test whether a tiny step changes the value, and only by a tiny amount.

    Of several objectives, one must change and none may jump. ``spread`` is in the goal's units.
    """

    def values(trial: Observation) -> Array:
        return np.array(trial.values if goal else [trial.merit])

    before, weights = values(here), np.array(goal.weights if goal else [1.0])
    scale = max(spread, 1e-2 * np.abs(weights * before).max())
    trial = yield from evaluator.probe_once(here, _TINY_STEP)
    if trial is None:
        return SmoothnessTest(True)
    change = np.abs(weights * (values(trial) - before)).max()
    grids = [min(map(resolution, pair)) for pair in zip(before, values(trial), strict=True)]
    grid = float((weights * grids).max())
    if change or not 0 < grid < _COARSEST_GRID * scale:
        return SmoothnessTest(bool(0 < change < _JUMP_SHARE * scale), trial, grid)
    length = 30 * max(grid / scale, _TINY_STEP)  # long enough to cross many steps of the grid
    trial = yield from evaluator.probe_once(here, length)
    return SmoothnessTest(trial is not None and bool((values(trial) != before).any()), trial, grid)


def measure(
    evaluator: Evaluator, here: Observation, read: Callable[[Observation], Array | None]
) -> Steps[Array | None]:
    """Return the deviation of the noise in each output of ``read``, if it can be measured."""
    region = evaluator.region(here.x)
    free, x = region.free, region.x
    direction = oblique(len(x))[::-1] * np.where(x > 0.5, -1, 1)
    for spacing in _SPACINGS:
        ends = region.probes(_LINE_POSITIONS[-1] * spacing * direction[None])
        shares = _LINE_POSITIONS[1:] / _LINE_POSITIONS[-1]
        line = (x + share * (end - x) for end in ends for share in shares)
        answers = yield from evaluator.probe(here, list(map(region.nearest, line)))
        found = [trial for trial in (here, *answers) if trial]
        outputs = [values for trial in found if (values := read(trial)) is not None]
        if len(outputs) < len(_LINE_POSITIONS):
            return None
        rises = np.array(outputs) - outputs[0]
        if np.diff(rises, axis=0).any(axis=1).all():
            distances = np.array([(trial.x[free] - x) @ (ends[0] - x) for trial in found])
            basis = np.vander(distances / distances[-1], 3)
            errors = rises - basis @ np.linalg.pinv(basis) @ rises
            noise = np.sqrt((errors**2).sum(axis=0) / (len(_LINE_POSITIONS) - 3))
            return np.asarray(noise) if math.isfinite(noise.sum()) else None
    return None
