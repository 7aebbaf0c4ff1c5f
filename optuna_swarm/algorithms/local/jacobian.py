"""Differences of several outputs at once, for the methods that read constraints or residuals.

F   the outputs of a trial, and J their derivatives, one row to an output
h   the length of a probe. With noise e and curvature c, a difference errs by e / h + c h, which is
    least at h = sqrt(e / c). On the unit cube, the slope stands in for the curvature.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local import noise
from optuna_swarm.algorithms.local.method import Steps, batch, inward, oblique, probing_ahead

_SHORTEST_PROBE = 3e-8  # twice the root of float64's precision
_ROUNDED_PROBE = 3e-4  # the same for float32, or seven printed digits
_CHECK = 1e-5  # long enough that reported derivatives are not blamed for noise in the values
_AGREEMENT, _MISLED = 3e-3, 0.1  # errors of J that point to noise, and to a wrong report
_RETRIES = (1.0, -1.0, 0.7, -0.7)  # multiples of h, for a probe that fails
_WORTH_REPEATING = 3  # differences are taken again if probes should be this much longer


class Outputs(Protocol):
    """A function with several values, as read from trials."""

    def read(self, seen: Observation) -> Array | None:
        """Return F, unless some of it is missing or not finite."""

    def reported(self, seen: Observation) -> Array | None:
        """Return J for all coordinates, with NaN where it was not reported."""

    def sizes(self, rows: Array) -> Array:
        """Return the length of each row, or one for all if they share their units."""


class Differences:
    """Finds J. With ``width`` workers, it probes around a step before that is known to be good."""

    def __init__(self, outputs: Outputs, free: Mask, width: int) -> None:
        self.outputs, self.free = outputs, free
        self.trusted = True
        """Whether reported derivatives are used."""
        self.noise: Array = np.zeros(1)
        """Of each output, as far as it is known."""
        self._width = width
        self._h = _SHORTEST_PROBE
        self._checked: Observation | None = None
        self._ahead: dict[Observation, Sequence[Observation | None]] = {}

    def cost(self, here: Observation) -> int:
        """Return how many rounds of trials J takes, beyond that of the step to its point."""
        probes = len(self.missing(here))
        return 0 if probes < self._width else math.ceil(probes / self._width)

    def visit(self, here: Observation, points: list[Array]) -> Steps[list[Observation | None]]:
        """Evaluate the first point, and as many of the others as there are workers to spare."""
        missing = self.missing(here)
        groups = self._width // (1 + len(missing))
        points = points[: groups + self._width % (1 + len(missing))]
        probes = [self._probes(x, missing, 1.0) for x in points[:groups]]
        answers, around = yield from probing_ahead(here, self.free, points, probes)
        # A trial may report other derivatives than ``here`` did, and so need other probes.
        self._ahead = {seen: got for seen, got in around.items() if self.missing(seen) == missing}
        return [seen if seen and self.outputs.read(seen) is not None else None for seen in answers]

    def jacobian(self, here: Observation) -> Steps[Array | None]:
        values, missing = self.outputs.read(here), self.missing(here)
        if values is None:
            return None
        reported = self._reported(here)
        jacobian = np.empty((len(values), self.free.sum())) if reported is None else reported.copy()
        answers = self._ahead.pop(here, None)
        for multiple in _RETRIES:
            if not missing:
                return jacobian if np.isfinite(jacobian).all() else None
            if answers is None:
                points = self._probes(here.x[self.free], missing, multiple)
                answers = yield batch("probe", here, self.free, points)
            for i, seen in zip(list(missing), answers, strict=True):
                probed = self.outputs.read(seen) if seen else None
                if seen and probed is not None and (h := (seen.x - here.x)[self.free][i]):
                    jacobian[:, i] = (probed - values) / h
                    missing.remove(i)
            answers = None
        return jacobian if not missing and np.isfinite(jacobian).all() else None

    def first(self, here: Observation, sounding: noise.Sounding) -> Steps[Array | None]:
        """Return the first J, checked against a probe that has been spent already."""
        if sounding.grid:
            self._h = max(self._h, _ROUNDED_PROBE)
        jacobian = yield from self.jacobian(here)
        if jacobian is None or sounding.probe is None:
            return jacobian
        is_faulty = yield from self._judge(here, jacobian, sounding.probe)
        return (yield from self.jacobian(here)) if is_faulty else jacobian

    def check(self, here: Observation, jacobian: Array) -> Steps[bool]:
        """Look for a fault in J with one trial. Tell whether J should be found again."""
        if here is self._checked:
            return False
        self._checked, x = here, here.x[self.free]
        reach = _CHECK if self._h < _CHECK and self._reported(here) is not None else 7 * self._h
        (seen,) = yield batch("probe", here, self.free, [inward(x, reach * oblique(len(x)))])
        return seen is not None and (yield from self._judge(here, jacobian, seen))

    def _judge(self, here: Observation, jacobian: Array, probe: Observation) -> Steps[bool]:
        """If J does not predict the probe, stop trusting reports, or lengthen the probes."""
        values, probed = self.outputs.read(here), self.outputs.read(probe)
        if values is None or probed is None:
            return False
        s, sizes = (probe.x - here.x)[self.free], self.outputs.sizes
        there = self._reported(probe)  # the mean of both ends is nearly exact
        there = jacobian if there is None else np.where(np.isnan(there), jacobian, there)
        error = sizes((probed - values - (jacobian + there) @ s / 2)[:, None])
        error -= 1e-14 * sizes(values[:, None])
        scale = sizes(((np.abs(jacobian) + np.abs(there)) @ np.abs(s) / 2)[:, None])
        if (error <= _AGREEMENT * scale).all() and scale.any():
            return False
        if len(self.missing(here)) < len(s):
            self.trusted = not (error > _MISLED * scale).any()
            if not (self.trusted and self.missing(here)):
                return not self.trusted
        measured = yield from noise.measure(self.free, here, self.outputs.read)
        if measured is None:
            return False
        self.noise, self._ahead, before = measured, {}, self._h
        slopes = np.where(sizes(jacobian) > 0, sizes(jacobian), sizes(values[:, None]))
        wanted = 2 * np.sqrt(sizes(measured[:, None])[slopes > 0] / slopes[slopes > 0])
        self._h = float(np.clip(wanted.max(initial=0.0), before, noise.LONGEST_PROBE))
        return self._h > _WORTH_REPEATING * before

    def _reported(self, seen: Observation) -> Array | None:
        reported = self.outputs.reported(seen) if self.trusted else None
        return None if reported is None else reported[:, self.free]

    def missing(self, seen: Observation) -> list[int]:
        reported = self._reported(seen)
        if reported is None:
            return list(range(self.free.sum()))
        return list(np.flatnonzero(np.isnan(reported).any(axis=0)))

    def _probes(self, x: Array, coordinates: list[int], multiple: float) -> list[Array]:
        offsets = multiple * self._h * np.eye(len(x))[coordinates]
        return list(inward(x, offsets, 0.9))
