"""The Jacobian of a search's outputs, from reported derivatives and finite differences.

F   the outputs of a trial, and J their derivatives, one row to an output
s   the offset of a probe, over which F rises by J s + q
q   the part of that rise that is due to curvature
h   the lengths of the probes along the axes

With noise e and curvature c, a difference errs by e / h + c h, which is least at h = sqrt(e / c).
On the unit cube, the slope stands in for a curvature that has not been measured. Noise is called
*loud* if it is that of a simulation rather than of rounding. It calls for central differences.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation, positions
from optuna_swarm.algorithms.local import noise
from optuna_swarm.algorithms.local.base import Answers, Steps, oblique
from optuna_swarm.algorithms.local.evaluator import Evaluator

WRONG_REPORT_ERROR = 0.1
"""A relative error of J above this means that the reported derivatives are wrong."""
NOISE_ERROR = 3e-3
"""A relative error of J above this points to noise."""
CHECK_LENGTH = 1e-5
"""Reported derivatives are checked over this length, so that noise is not blamed on them."""

# Probes are twice the square root of the precision: float64's, or that of float32 or seven digits.
_SHORTEST_PROBE = 3e-8
_ROUNDED_PROBE = 3e-4
# Noise that needs probes longer than this is loud.
_LOUD_PROBE = 2e-3
# The longest probes under loud noise, before and after the curvature has been measured.
_FIRST_LOUD_PROBE, _LONGEST_LOUD_PROBE = 0.1, 0.3
# A probe whose trial fails is tried again at these multiples of s.
_RETRY_MULTIPLES = (1.0, -1.0, 0.6, -0.6)
# Under loud noise, central differences pay once the steps are shorter than this.
_SHORT_STEP = 0.15
_NEGLIGIBLE_NOISE = 1e-14
_CLEAR_SIGNAL_TO_NOISE = 10
# Differences are taken again if the probes should be this many times longer.
_GROWTH_TO_REPEAT = 3
# The noise changes from place to place, so each new sample of it has this much weight.
_NEW_NOISE_WEIGHT = 0.4
# A central difference tolerates a q of so many deviations of the noise, or this share of the rise.
_MOST_Q_IN_DEVIATIONS, _MOST_Q_SHARE = 5, 0.05


class Outputs(Protocol):
    """A function with one or more values, as read from trials."""

    def read(self, trial: Observation) -> Array | None:
        """Return F, unless some of it is missing or not finite."""

    def reported(self, trial: Observation) -> Array | None:
        """Return J for all coordinates, with NaN where it was not reported."""

    def sizes(self, rows: Array) -> Array:
        """Return the length of each row, or one for all if they share their units."""


class Differences:
    """Finds J. With ``width`` workers, it probes around a step before its result is known."""

    def __init__(self, outputs: Outputs, evaluator: Evaluator, width: int = 1) -> None:
        self.outputs = outputs
        self.evaluator = evaluator
        self.free = evaluator.free
        self.lengths = ProbeLengths(int(self.free.sum()))
        self.trusted = True
        """Whether reported derivatives are used."""
        self.measured: Observation | None = None
        """Where the noise was last measured."""
        self.checked: Observation | None = None
        """Where J was last compared with a further trial."""
        self.axis_curvatures: Array | None = None
        """If the last differences were central, each output's second derivatives along the axes."""
        self._width = width
        self._last_base: Observation | None = None
        self._ahead: dict[Observation, Answers] = {}

    def reported(self, trial: Observation) -> Array | None:
        reported = self.outputs.reported(trial) if self.trusted else None
        return None if reported is None else reported[:, self.free]

    def missing(self, trial: Observation) -> Mask:
        """Return the free coordinates that need a probe."""
        if (reported := self.reported(trial)) is None:
            return self.free[self.free]
        return np.asarray(np.isnan(reported).any(axis=0))

    def rounds_needed(self, here: Observation) -> int:
        """Return how many rounds of trials J takes, beyond that of the step to its point."""
        probes = int(self.missing(here).sum())
        return 0 if probes < self._width else math.ceil(probes / self._width)

    def visit(self, here: Observation, points: list[Array]) -> Steps[Answers]:
        """Evaluate the first point, and as many of the others as there are workers to spare."""
        missing = self.missing(here)
        groups, spare = divmod(self._width, 1 + int(missing.sum()))
        points = points[: groups + spare]
        offsets = [np.diag(self.lengths.h)[missing]] * groups
        answers, around = yield from self.evaluator.step_and_probe(here, points, offsets)
        # A trial may report other derivatives than ``here`` did, and so need other probes.
        self._ahead = {
            s: probed for s, probed in around.items() if (self.missing(s) == missing).all()
        }
        return list(map(self._usable, answers))

    def jacobian(
        self,
        here: Observation,
        offsets: Array | None = None,
        hessian: Array | None = None,
        probed: Answers | None = None,
    ) -> Steps[Array | None]:
        """Return the reported J, completed by probes along the axes or at ``offsets``.

        The ``hessian`` of a single output gives q. Probes in ``probed`` have been made already.
        """
        values = self.outputs.read(here)
        missing, reported = self.missing(here), self.reported(here)
        if values is None:
            return None
        jacobian = np.zeros((len(values), len(missing))) if reported is None else reported.copy()
        if missing.any():
            offsets = np.diag(self.lengths.h)[missing] if offsets is None else offsets
            answers = yield from self._probe(here, offsets, probed or self._ahead.pop(here, []))
            if not answers or len(probes := list(filter(None, answers))) < len(answers):
                return None
            s, rises = (positions(probes) - here.x)[:, self.free], self._rises(here, probes)
            last, self._last_base = self._last_base, here
            self.axis_curvatures = None
            if hessian is not None:
                rises -= 0.5 * ((s @ hessian) * s).sum(axis=1, keepdims=True) * (rises != 0)
            elif self.lengths.is_loud and last and np.abs(here.x - last.x).max() < _SHORT_STEP:
                rises -= yield from self._curvatures(here, s, rises)
            rises -= s[:, ~missing] @ jacobian[:, ~missing].T
            reach = np.abs(s).max(axis=1, keepdims=True)
            jacobian[:, missing] = (np.linalg.pinv(s[:, missing] / reach) @ (rises / reach)).T
        return jacobian if np.isfinite(jacobian).all() else None

    def _probe(self, here: Observation, offsets: Array, probed: Answers) -> Steps[Answers]:
        """Return a trial for each offset that there is room for, on one side or the other."""
        region = self.evaluator.region(here.x)
        points = region.probes(offsets, 0.9)
        is_probed = len(probed) == len(points)
        found = list(map(self._usable, probed if is_probed else [None] * len(points)))
        for side in _RETRY_MULTIPLES:
            wanted = {
                i: other
                for i, z in enumerate(points)
                if not found[i]
                for other in ([z] if side == 1 else region.probes(side * (z - region.x)[None], 0.9))
            }
            answers = yield from self.evaluator.probe(here, [*wanted.values()])
            for i, trial in zip(wanted, answers, strict=True):
                has_moved = trial and (trial.x != here.x)[self.free].any()
                found[i] = self._usable(trial) if has_moved else None
        return found

    def _curvatures(self, here: Observation, s: Array, rises: Array) -> Steps[Array]:
        """Return q, from a second probe on each line. One more trial samples the noise."""
        region = self.evaluator.region(here.x)
        points = []
        for row in s:
            sides = (region.x + t * row for t in (-1.0, 2.0))
            allowed = (z for z in sides if np.abs(z - 0.5).max() <= 0.5 and region.allows(z))
            points.append(next(allowed, region.x + row / 2))
        points += region.probes(_SHORTEST_PROBE * oblique(len(region.x))[None])
        answers = yield from self.evaluator.probe(here, points)
        q = np.zeros_like(rises)
        for i, trial in enumerate(map(self._usable, answers)):
            if trial and i < len(s):
                t = (trial.x - here.x)[self.free] @ s[i] / (s[i] @ s[i])
                q[i] = (self._rises(here, [trial])[0] - t * rises[i]) / (t * t - t)
            elif trial:
                self.lengths.track_noise(self._rises(here, [trial])[0])
        self.lengths.suit_curvature(s, rises, q)
        self.axis_curvatures = 2 * (np.linalg.pinv(s * s) @ q).T
        return q

    def first_jacobian(self, here: Observation, test: noise.SmoothnessTest) -> Steps[Array | None]:
        """Return the first J, checked against a probe that has been spent already."""
        if test.grid:
            self.lengths.suit_rounding()
        jacobian = yield from self.jacobian(here)
        if jacobian is None:
            return None
        if (yield from self._diagnose(here, jacobian, test.probe, WRONG_REPORT_ERROR)):
            self._last_base = None
            return (yield from self.jacobian(here))
        return jacobian

    def check(self, here: Observation, jacobian: Array, *, has_failed: bool = False) -> Steps[bool]:
        """Look for a fault in J with one trial. Tell whether J should be found again.

        A report that is slightly off is still of use, until the search ``has_failed`` with it.
        """
        if here is self.checked:
            return False
        reach = (7 * self.lengths.h).clip(0 if self.reported(here) is None else CHECK_LENGTH, 0.1)
        probe = yield from self.evaluator.probe_once(here, reach)
        tolerated = NOISE_ERROR if has_failed else WRONG_REPORT_ERROR
        return (yield from self._diagnose(here, jacobian, probe, tolerated))

    def discrepancy(
        self, here: Observation, jacobian: Array, probe: Observation, floor: Array | float
    ) -> float:
        """Return the largest share of a rise to a probe that neither J nor ``floor`` explains."""
        s = (probe.x - here.x)[self.free]
        sizes = self.outputs.sizes
        there = self.reported(probe)  # the mean of the slopes at both ends is nearly exact
        there = jacobian if there is None else np.where(np.isnan(there), jacobian, there)
        miss = self._rises(here, [probe])[0] - (jacobian + there) @ s / 2
        error = sizes(miss[:, None]) - sizes(np.broadcast_to(floor, miss.shape)[:, None])
        scale = sizes(((np.abs(jacobian) + np.abs(there)) @ np.abs(s) / 2)[:, None])
        return float((error.clip(0) / scale.clip(1e-300)).max())

    def _diagnose(
        self, here: Observation, jacobian: Array, probe: Observation | None, tolerated: float
    ) -> Steps[bool]:
        """Tell whether J should be found again: without the reports, or with longer probes."""
        if not (probe := self._usable(probe)):
            return False
        self.checked = here
        missing, values = self.missing(here), self._values(here)
        floor = 1e-14 * np.abs(values) + 4 * self.lengths.noise
        discrepancy = self.discrepancy(here, jacobian, probe, floor)
        if discrepancy <= NOISE_ERROR and jacobian.any():
            return False
        if not missing.all():
            self.trusted = discrepancy <= tolerated
            if not (self.trusted and missing.any()):
                return not self.trusted
        if self.lengths.is_loud or (measured := (yield from self.measure(here))) is None:
            return False
        self._ahead = {}
        sizes = map(self.outputs.sizes, (measured[:, None], jacobian, values[:, None]))
        return self.lengths.suit_noise(measured, *sizes)

    def measure(self, here: Observation) -> Steps[Array | None]:
        self.measured = here
        return noise.measure(self.evaluator, here, self.outputs.read)

    def _usable(self, trial: Observation | None) -> Observation | None:
        return trial if trial and self.outputs.read(trial) is not None else None

    def _values(self, trial: Observation) -> Array:
        return cast(Array, self.outputs.read(trial))

    def _rises(self, here: Observation, probes: Sequence[Observation]) -> Array:
        return np.array([self._values(probe) - self._values(here) for probe in probes])


class ProbeLengths:
    def __init__(self, size: int) -> None:
        self.h: Array = np.full(size, _SHORTEST_PROBE)
        self.noise: Array = np.zeros(1)
        """The deviation of each output, as far as it is known."""
        self.is_loud = False

    def suit_rounding(self) -> None:
        self.h = self.h.clip(_ROUNDED_PROBE)

    def suit_noise(self, noise: Array, errors: Array, slopes: Array, values: Array) -> bool:
        """Lengthen the probes to suit the noise. Tell whether to take the differences again.

        ``errors``, ``slopes`` and ``values`` are the sizes of the noise, of J and of F. Where a
        slope is lost in the noise, the size of F stands in for it.
        """
        self.noise = noise
        before = self.h.max()
        is_clear = slopes * before > _CLEAR_SIGNAL_TO_NOISE * errors * math.sqrt(len(self.h))
        slopes = np.where(is_clear, slopes, (values + errors) * (errors > _NEGLIGIBLE_NOISE))
        wanted = 2 * np.sqrt(errors[slopes > 0] / slopes[slopes > 0]).max(initial=0.0)
        self.h = self.h.clip(min(wanted, _FIRST_LOUD_PROBE))
        self.is_loud = wanted > _LOUD_PROBE
        return bool(self.is_loud or self.h.max() > _GROWTH_TO_REPEAT * before)

    def track_noise(self, rise: Array) -> None:
        """Update the noise from the difference between two trials at almost the same point."""
        found = np.abs(rise) / math.sqrt(2)
        pooled = np.sqrt((1 - _NEW_NOISE_WEIGHT) * self.noise**2 + _NEW_NOISE_WEIGHT * found**2)
        # The noise may fall more steeply than a running mean can follow.
        self.noise = np.minimum(pooled, _CLEAR_SIGNAL_TO_NOISE * found + self.noise / 5)

    def suit_curvature(self, s: Array, rises: Array, q: Array) -> None:
        """Make each probe, a row of ``s``, as long as every output's curvature allows."""
        sizes = np.linalg.norm(rises, axis=0)
        tolerated = np.maximum(_MOST_Q_IN_DEVIATIONS * self.noise, _MOST_Q_SHARE * sizes)
        excess = (np.abs(q) / tolerated.clip(1e-300)).max(axis=1, initial=1e-9)
        self.h[np.abs(s).argmax(axis=1)] *= (excess**-0.7).clip(0.1, 3)
        self.h = self.h.clip(_SHORTEST_PROBE, _LONGEST_LOUD_PROBE)

    def slope_error(self, s: Array, weights: Array) -> float:
        """Return the error of a weighted sum of slopes along ``s``."""
        return math.hypot(*weights * self.noise) * math.hypot(*s / self.h)
