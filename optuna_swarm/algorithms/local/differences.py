"""The derivatives of a search's outputs: reported, or from probes that suit the noise.

F   the outputs of a trial, and J their derivatives, one row to an output
s   the offset of a probe, over which F rises by J s + q
q   the part of that rise that is curvature

How long probes along the axes should be, given the noise of each output.

h   the length of a probe
q   the part of an output's rise over it that is curvature

With noise e and curvature c, a difference errs by e / h + c h, which is least at h = sqrt(e / c).
On the unit cube, the slope stands in for a curvature that has not been measured.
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

AGREEMENT, MISLED = 3e-3, 0.1
"""Errors of J that point to noise, and to a wrong report."""
CHECK = 1e-5
"""A probe this long does not blame reported derivatives for noise in the values."""

_SIDES = (1.0, -1.0, 0.6, -0.6)  # multiples of s, for a probe that lies where trials fail
_SHORT_STEP = 0.15  # after one, loud noise is worth central differences


class Outputs(Protocol):
    """A function with one or more values, as read from trials."""

    def read(self, seen: Observation) -> Array | None:
        """Return F, unless some of it is missing or not finite."""

    def reported(self, seen: Observation) -> Array | None:
        """Return J for all coordinates, with NaN where it was not reported."""

    def sizes(self, rows: Array) -> Array:
        """Return the length of each row, or one for all if they share their units."""


class Differences:
    """Finds J. With ``width`` workers, it probes around a step before that is known to be good."""

    def __init__(self, outputs: Outputs, evaluator: Evaluator, width: int = 1) -> None:
        self.outputs, self.evaluator, self.free = outputs, evaluator, evaluator.free
        self.lengths = ProbeLengths(int(self.free.sum()))
        self.trusted = True
        """Whether reported derivatives are used."""
        self.measured: Observation | None = None
        """Where the noise was last measured."""
        self.checked: Observation | None = None
        """Where J was last compared with a further trial."""
        self.bends: Array | None = None
        """If the last differences were central, each output's second derivatives along the axes."""
        self._width = width
        self._probed: Observation | None = None
        self._ahead: dict[Observation, Answers] = {}

    def reported(self, seen: Observation) -> Array | None:
        reported = self.outputs.reported(seen) if self.trusted else None
        return None if reported is None else reported[:, self.free]

    def missing(self, seen: Observation) -> Mask:
        """Return the free coordinates that need a probe."""
        if (reported := self.reported(seen)) is None:
            return self.free[self.free]
        return np.asarray(np.isnan(reported).any(axis=0))

    def cost(self, here: Observation) -> int:
        """Return how many rounds of trials J takes, beyond that of the step to its point."""
        probes = int(self.missing(here).sum())
        return 0 if probes < self._width else math.ceil(probes / self._width)

    def visit(self, here: Observation, points: list[Array]) -> Steps[Answers]:
        """Evaluate the first point, and as many of the others as there are workers to spare."""
        missing = self.missing(here)
        groups, spare = divmod(self._width, 1 + int(missing.sum()))
        points, offsets = points[: groups + spare], [np.diag(self.lengths.h)[missing]] * groups
        answers, around = yield from self.evaluator.step_and_probe(here, points, offsets)
        # A trial may report other derivatives than ``here`` did, and so need other probes.
        self._ahead = {s: got for s, got in around.items() if (self.missing(s) == missing).all()}
        return list(map(self._usable, answers))

    def jacobian(
        self,
        here: Observation,
        offsets: Array | None = None,
        hessian: Array | None = None,
        got: Answers | None = None,
    ) -> Steps[Array | None]:
        """Return the reported J, completed by probes along the axes or at ``offsets``.

        The ``hessian`` of a single output gives q. Probes in ``got`` have been made already.
        """
        values, missing, reported = self.outputs.read(here), self.missing(here), self.reported(here)
        if values is None:
            return None
        jacobian = np.zeros((len(values), len(missing))) if reported is None else reported.copy()
        if missing.any():
            offsets = np.diag(self.lengths.h)[missing] if offsets is None else offsets
            answers = yield from self._probe(here, offsets, got or self._ahead.pop(here, []))
            if not answers or len(probes := list(filter(None, answers))) < len(answers):
                return None
            s, rises = (positions(probes) - here.x)[:, self.free], self._rises(here, probes)
            last, self._probed, self.bends = self._probed, here, None
            if hessian is not None:
                rises -= 0.5 * ((s @ hessian) * s).sum(axis=1, keepdims=True) * (rises != 0)
            elif self.lengths.is_loud and last and np.abs(here.x - last.x).max() < _SHORT_STEP:
                rises -= yield from self._curvatures(here, s, rises)
            rises -= s[:, ~missing] @ jacobian[:, ~missing].T
            reach = np.abs(s).max(axis=1, keepdims=True)
            jacobian[:, missing] = (np.linalg.pinv(s[:, missing] / reach) @ (rises / reach)).T
        return jacobian if np.isfinite(jacobian).all() else None

    def _probe(self, here: Observation, offsets: Array, got: Answers) -> Steps[Answers]:
        """Return a trial for each offset that there is room for, on one side or the other."""
        region = self.evaluator.region(here.x)
        points = region.probes(offsets, 0.9)
        found = list(map(self._usable, got if len(got) == len(points) else [None] * len(points)))
        for side in _SIDES:
            wanted = {
                i: other
                for i, z in enumerate(points)
                if not found[i]
                for other in ([z] if side == 1 else region.probes(side * (z - region.x)[None], 0.9))
            }
            answers = yield from self.evaluator.probe(here, [*wanted.values()])
            for i, seen in zip(wanted, answers, strict=True):
                has_moved = seen and (seen.x != here.x)[self.free].any()
                found[i] = self._usable(seen) if has_moved else None
        return found

    def _curvatures(self, here: Observation, s: Array, rises: Array) -> Steps[Array]:
        """Return q, from a second probe on each line. One more trial samples the noise."""
        region, q, points = self.evaluator.region(here.x), np.zeros_like(rises), []
        for row in s:
            sides = (region.x + t * row for t in (-1.0, 2.0))
            allowed = (z for z in sides if np.abs(z - 0.5).max() <= 0.5 and region.allows(z))
            points.append(next(allowed, region.x + row / 2))
        points += region.probes(SHORTEST_PROBE * oblique(len(region.x))[None])
        for i, seen in enumerate(
            map(self._usable, (yield from self.evaluator.probe(here, points)))
        ):
            if seen and i < len(s):
                t = (seen.x - here.x)[self.free] @ s[i] / (s[i] @ s[i])
                q[i] = (self._rises(here, [seen])[0] - t * rises[i]) / (t * t - t)
            elif seen:
                self.lengths.track_noise(self._rises(here, [seen])[0])
        self.lengths.suit_curvature(s, rises, q)
        self.bends = 2 * (np.linalg.pinv(s * s) @ q).T
        return q

    def first(self, here: Observation, test: noise.SmoothnessTest) -> Steps[Array | None]:
        """Return the first J, checked against a probe that has been spent already."""
        if test.grid:
            self.lengths.suit_rounding()
        jacobian = yield from self.jacobian(here)
        if jacobian is not None and (yield from self._judge(here, jacobian, test.probe)):
            self._probed = None
            return (yield from self.jacobian(here))
        return jacobian

    def check(self, here: Observation, jacobian: Array, *, has_failed: bool = False) -> Steps[bool]:
        """Look for a fault in J with one trial. Tell whether J should be found again.

        A report that is slightly off is still of use, until the search ``has_failed`` with it.
        """
        if here is self.checked:
            return False
        reach = (7 * self.lengths.h).clip(0 if self.reported(here) is None else CHECK, 0.1)
        probe = yield from self.evaluator.probe_once(here, reach)
        return (yield from self._judge(here, jacobian, probe, AGREEMENT if has_failed else MISLED))

    def discrepancy(
        self, here: Observation, jacobian: Array, probe: Observation, floor: Array | float
    ) -> float:
        """Return the largest share of a rise to a probe that neither J nor ``floor`` explains."""
        s, sizes = (probe.x - here.x)[self.free], self.outputs.sizes
        there = self.reported(probe)  # the mean of both ends is nearly exact
        there = jacobian if there is None else np.where(np.isnan(there), jacobian, there)
        miss = self._rises(here, [probe])[0] - (jacobian + there) @ s / 2
        error = sizes(miss[:, None]) - sizes(np.broadcast_to(floor, miss.shape)[:, None])
        scale = sizes(((np.abs(jacobian) + np.abs(there)) @ np.abs(s) / 2)[:, None])
        return float((error.clip(0) / scale.clip(1e-300)).max())

    def _judge(
        self, here: Observation, jacobian: Array, probe: Observation | None, borne: float = MISLED
    ) -> Steps[bool]:
        """If J does not predict the probe, stop trusting reports, or lengthen the probes."""
        if not (probe := self._usable(probe)):
            return False
        self.checked, missing, values = here, self.missing(here), self._values(here)
        floor = 1e-14 * np.abs(values) + 4 * self.lengths.noise
        discrepancy = self.discrepancy(here, jacobian, probe, floor)
        if discrepancy <= AGREEMENT and jacobian.any():
            return False
        if not missing.all():
            self.trusted = discrepancy <= borne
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

    def _usable(self, seen: Observation | None) -> Observation | None:
        return seen if seen and self.outputs.read(seen) is not None else None

    def _values(self, seen: Observation) -> Array:
        return cast(Array, self.outputs.read(seen))

    def _rises(self, here: Observation, probes: Sequence[Observation]) -> Array:
        return np.array([self._values(probe) - self._values(here) for probe in probes])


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
