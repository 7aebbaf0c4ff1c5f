"""How long probes along the axes should be, given the noise of each output.

h   the length of a probe
q   the part of an output's rise over it that is curvature

With noise e and curvature c, a difference errs by e / h + c h, which is least at h = sqrt(e / c).
On the unit cube, the slope stands in for a curvature that has not been measured.
"""

from __future__ import annotations

import math

import numpy as np

from optuna_swarm.algorithms.base import Array

SHORTEST_PROBE = 3e-8
"""Twice the root of float64's precision."""

_ROUNDED_PROBE = 3e-4  # the same for float32, or seven printed digits
_LOUD_PROBE = 2e-3  # noise that needs longer probes is loud
_FIRST_LOUD_PROBE, _LONGEST_LOUD_PROBE = 0.1, 0.3  # before and after the curvature has been seen
_ROUNDING = 1e-14  # an output that is 0 but for this is not noisy
_CLEAR = 10  # times the noise: a rise that shows a slope
_WORTH_REPEATING = 3  # differences are taken again if probes should be this much longer
_RENEWED = 0.4  # the weight of each new sample of the noise, which changes from place to place
_CURVED, _BENT = 5, 0.05  # a central difference bears a q of so many deviations, or of the rise


class ProbeLengths:
    def __init__(self, size: int) -> None:
        self.h: Array = np.full(size, SHORTEST_PROBE)
        self.noise: Array = np.zeros(1)
        """The deviation of each output, as far as it is known."""
        self.is_loud = False
        """Whether the noise is that of a simulation, rather than of rounding."""

    def suit_rounding(self) -> None:
        self.h = self.h.clip(_ROUNDED_PROBE)

    def suit_noise(self, noise: Array, errors: Array, slopes: Array, values: Array) -> bool:
        """Take in the noise, and the sizes of it, of the slopes and of the outputs.

        Tell whether differences should be taken again. For a slope that is all noise, the size of
        the output stands in.
        """
        self.noise, before = noise, self.h.max()
        is_clear = slopes * before > _CLEAR * errors * math.sqrt(len(self.h))
        slopes = np.where(is_clear, slopes, (values + errors) * (errors > _ROUNDING))
        wanted = 2 * np.sqrt(errors[slopes > 0] / slopes[slopes > 0]).max(initial=0.0)
        self.h, self.is_loud = self.h.clip(min(wanted, _FIRST_LOUD_PROBE)), wanted > _LOUD_PROBE
        return bool(self.is_loud or self.h.max() > _WORTH_REPEATING * before)

    def track_noise(self, rise: Array) -> None:
        """Take in the difference between two trials at all but the same point."""
        found = np.abs(rise) / math.sqrt(2)
        pooled = np.sqrt((1 - _RENEWED) * self.noise**2 + _RENEWED * found**2)
        self.noise = np.minimum(pooled, _CLEAR * found + self.noise / 5)  # it may fall steeply

    def suit_curvature(self, s: Array, rises: Array, q: Array) -> None:
        """Make each probe, a row of ``s``, as long as every output's curvature allows."""
        sizes = np.linalg.norm(rises, axis=0)
        borne = np.maximum(_CURVED * self.noise, _BENT * sizes).clip(1e-300)
        excess = (np.abs(q) / borne).max(axis=1, initial=1e-9)
        self.h[np.abs(s).argmax(axis=1)] *= (excess**-0.7).clip(0.1, 3)
        self.h = self.h.clip(SHORTEST_PROBE, _LONGEST_LOUD_PROBE)

    def blur(self, s: Array, weights: Array) -> float:
        """Return the error of a weighted sum of slopes along ``s``."""
        return math.hypot(*weights * self.noise) * math.hypot(*s / self.h)
