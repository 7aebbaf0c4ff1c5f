"""Box-constrained BFGS that asks for its evaluations instead of making them.

A descent is a generator. It yields a batch of points and is sent their observations, so it is a
pure function of its start and of stored trials, and any worker can replay it.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.hessian import Hessian
from optuna_swarm.algorithms.line_search import Sample, next_step

T = TypeVar("T")

_EPSILON = float(np.finfo(float).eps)
_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
_SHORTEST_STEP = 1e-11
_LINE_TRIALS = 8
_PATIENCE = 0.1  # of a line search; shared out over the trials that the next gradient will cost
_NUDGE = 0.02  # a descent this near to a known optimum has joined it
_RUNNER_UP_TOLERANCE = 1e-4  # of the distance in value to the best known optimum


class Outcome(StrEnum):
    """Why a descent ended. The values are stored."""

    CONVERGED = "converged"
    FLAT = "flat"  # in the same valley or plateau as a known optimum
    KNOWN = "known"  # at a known optimum
    STALLED = "stalled"  # before failing or infeasible trials, or at a ridge
    ROUGH = "rough"  # the objective is noisy or piecewise constant


class Batch(NamedTuple):
    """Points that can be evaluated side by side."""

    role: str
    points: list[Array]
    origin: Array


Steps = Generator[Batch, list[Observation | None], T]
"""None answers a point that gave no usable value."""


@dataclass(frozen=True)
class BFGSSettings:
    tolerance: float
    initial_step: float


class Descent:
    """One local search from ``start`` over the coordinates ``free``.

    ``spread`` is the typical difference between values across the box; if it is not None, the
    descent first tests whether the objective is smooth. ``known`` are optima to keep away from.
    """

    def __init__(
        self,
        settings: BFGSSettings,
        start: Observation,
        free: Mask,
        spread: float | None = None,
        known: Sequence[Observation] = (),
    ) -> None:
        self.here = start
        self._settings = settings
        self._free = free
        self._spread = spread
        self._known = known
        self._joining = _NUDGE
        self._trusted = True  # whether reported gradients are used
        self._restoring = start.violation > 0  # descend the violation until a point is feasible
        self._hessian: Hessian | None = None
        self._gain = 0.0
        self._radius = 1.0  # caps the first step of a line search
        self._blocked = False
        # A direction with no structure in common with the objective's.
        self._oblique = np.cos(2.4 * np.arange(free.sum()) + 0.7) + 1.2

    def run(self) -> Steps[Outcome]:
        if not (self.here.usable and self._free.any()):  # the space has changed under the search
            return Outcome.STALLED
        first = self.here.merit
        if self._restoring:
            outcome = yield from self._descend()
            if self.here.violation > 0:
                return outcome
            self._restoring, self._hessian, self._spread = False, None, None
        outcome = yield from self._descend()
        if outcome in (Outcome.CONVERGED, Outcome.STALLED) and (yield from self._is_misled()):
            self._trusted, self._hessian = False, None
            outcome = yield from self._descend()
        if outcome is Outcome.CONVERGED and (yield from self._is_in_known_valley(first)):
            return Outcome.FLAT
        return outcome

    def _descend(self) -> Steps[Outcome]:
        if not (yield from self._is_smooth()):
            return Outcome.ROUGH
        g = yield from self._gradient()
        moved, fresh, slow = math.inf, self._hessian is None, 0
        while g is not None:
            before, x = self.here, self.here.x[self._free]
            pull = np.where(((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0)), 0.0, g)
            if not g.any() and moved == math.inf and np.isnan(self._reported(before)).all():
                return Outcome.ROUGH
            if not pull.any():
                return Outcome.CONVERGED
            if self._hessian is None:
                length = min(self._settings.initial_step, 10 * moved)
                self._hessian = Hessian(np.full(len(x), math.hypot(*pull) / length))
            p = self._hessian.step(x, g)
            negligible = self._negligible()
            if not fresh and max(-(g @ p), self._gain * 0.01) <= negligible:
                return Outcome.CONVERGED

            yield from self._line_search(p, g, fresh)
            if self.here is before:
                if fresh or self._blocked or moved < 1e-8:
                    near = moved < 1e-4 or -(g @ p) <= negligible
                    return Outcome.CONVERGED if near and not self._blocked else Outcome.STALLED
                self._hessian, fresh = None, True
                continue
            s = self.here.x[self._free] - x
            moved, self._gain = np.abs(s).max(), self._value(before) - self._value(self.here)
            self._radius = min(max(3 * moved, min(0.5 * self._radius, 0.15)), 0.5)
            if self._restoring and self.here.violation == 0:
                return Outcome.CONVERGED
            if any(self._has_joined(optimum) for optimum in self._known):
                return Outcome.KNOWN
            slow = slow + 1 if self._gain <= negligible or moved < 1e-9 else 0
            if slow >= 3:
                return Outcome.STALLED if self._blocked else Outcome.CONVERGED

            previous, g = g, (yield from self._gradient())
            if g is not None:
                y = g - previous
                if fresh and s @ y > 0:
                    # The first step meets the highest curvature; the others are taken as lower.
                    self._hessian = Hessian(np.full(len(x), 0.1 * (s @ y) / (s @ s)))
                self._hessian.update(s, y)
                fresh = False
        return Outcome.STALLED

    def _line_search(self, p: Array, g: Array, fresh: bool) -> Steps[None]:
        """Move ``here`` to the best point found along ``p``."""
        origin, x = self.here, self.here.x[self._free]
        reach = float(np.abs(p).max())
        self._blocked = False
        if not reach > 0:
            return
        room = np.where(p > 0, 1 - x, x)[p != 0] / np.abs(p[p != 0])
        longest = max(float(np.minimum(room, 1e12).max()), 1.0)
        samples = [Sample(0.0, self._value(origin), float(g @ p))]
        probes = np.isnan(self._reported(origin)).sum()
        step: float | None = min(1.0, self._radius / reach)
        while step is not None and step * reach > _SHORTEST_STEP and len(samples) <= _LINE_TRIALS:
            (seen,) = yield self._batch("line", [(x + step * p).clip(0.0, 1.0)])
            if seen is None or (seen.violation > 0 and not self._restoring):
                self._blocked = True
                samples.append(Sample(step, math.inf))
            else:
                slope = self._reported(seen) @ np.where(np.abs(x + step * p - 0.5) > 0.5, 0, p)
                samples.append(Sample(step, self._value(seen), float(slope)))
                if self._value(seen) < self._value(self.here):
                    self.here = seen
                if self._restoring and seen.violation == 0:
                    return
            step = next_step(samples, longest, _PATIENCE / (1 + probes))
            if self.here is origin and step and -step * samples[0].slope < self._rounding():
                return

    def _gradient(self) -> Steps[Array | None]:
        """Return the reported gradient, completed by forward differences."""
        g, x = self._reported(self.here).copy(), self.here.x[self._free]
        missing = np.isnan(g)
        if not missing.any():
            return g
        offsets = np.zeros((missing.sum(), len(x)))
        offsets[:, missing] = self._stencil(missing)
        found: dict[int, Observation] = {}
        for attempt in (1.0, -1.0, 0.7, -0.7, 0.4):
            wanted = [i for i in range(len(offsets)) if i not in found]
            points = [self._inward(attempt * offsets[i], 0.9) for i in wanted]
            answers = yield self._batch("probe", points)
            found |= {i: seen for i, seen in zip(wanted, answers, strict=True) if seen}
            if len(found) == len(offsets):
                break
        else:
            return None
        s = np.array([seen.x[self._free] for seen in found.values()]) - x
        rise = np.array([self._value(seen) for seen in found.values()]) - self._value(self.here)
        if self._hessian is not None:
            rise -= 0.5 * ((s @ self._hessian.matrix) * s).sum(axis=1) * (rise != 0)
        try:
            g[missing] = np.linalg.solve(s[:, missing], rise)
        except np.linalg.LinAlgError:  # the parameters cannot resolve so short a step
            return None
        return g if np.isfinite(g).all() else None

    def _stencil(self, missing: Mask) -> Array:
        """Return one offset per missing coordinate.

        They lie along conjugate directions and are scaled by the curvature. Differences along
        the axes lose most of their digits on an ill-conditioned objective; these do not.
        """
        if self._hessian is None:
            return _FIRST_PROBE * np.eye(missing.sum())
        inner = missing & (np.abs(self.here.x[self._free] - 0.5) < 0.5 - _LONGEST_PROBE)
        directions = np.diag(np.abs(self._hessian.matrix.diagonal()) ** -0.5)
        if inner.any():
            directions[np.ix_(inner, inner)] = self._hessian.conjugate_directions(inner)
        directions = directions[missing][:, missing]
        size = max(math.sqrt(10 * self._rounding()), 1e-6 * math.sqrt(self._gain))
        reach = np.abs(directions).max(axis=1, keepdims=True)
        return np.asarray(directions / reach * (size * reach).clip(_SHORTEST_PROBE, _LONGEST_PROBE))

    def _is_smooth(self) -> Steps[bool]:
        """Test, with one trial, whether a tiny step changes the value by a tiny amount."""
        spread, self._spread = self._spread, None
        if spread is None or not np.isnan(self._reported(self.here)).any():
            self._spread = spread
            return True
        (seen,) = yield self._batch("probe", [self._inward(5e-7 * self._oblique)])
        if seen is None or self._restoring:
            return True
        return 0 < abs(seen.merit - self.here.merit) < 3e-4 * max(spread, 1e-2 * abs(seen.merit))

    def _is_misled(self) -> Steps[bool]:
        """Test, with one trial, whether the reported gradient contradicts the values."""
        if np.isnan(self._reported(self.here)).all():
            return False
        reported = ~np.isnan(self._reported(self.here))
        (seen,) = yield self._batch("probe", [self._inward(1e-5 * self._oblique * reported)])
        if seen is None:
            return False
        s = (seen.x - self.here.x)[self._free]
        terms = np.nan_to_num([self._reported(self.here) * s, self._reported(seen) * s]) / 2
        error = abs(seen.merit - self.here.merit - terms.sum())
        floor = max(self._settings.tolerance, 1e-10) * abs(self.here.merit)
        return bool(error > 0.1 * np.abs(terms).sum() + floor)

    def _is_in_known_valley(self, first: float) -> Steps[bool]:
        """Where a known optimum is as good, step toward it and see if a descent comes back."""
        end, free = self.here, self._free
        margin = 10 * self._negligible() + 1e-6 * abs(first - end.merit)
        peers = [known for known in self._known if abs(known.merit - end.merit) <= margin]
        if not peers:
            return False
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= _NUDGE:
            return True
        (seen,) = yield self._batch("line", [end.x[free] + offset * _NUDGE / distance])
        if seen is None or seen.violation > 0:
            return False
        back = Descent(self._settings, seen, free, known=[end])
        back._trusted, back._joining = self._trusted, 0.2 * _NUDGE
        if seen.merit > end.merit + margin and (yield from back._descend()) is Outcome.KNOWN:
            return False
        return back.here.merit <= end.merit + margin

    def _has_joined(self, optimum: Observation) -> bool:
        shared = self.here.active & optimum.active
        distance = math.hypot(*(self.here.x - optimum.x)[shared])
        return distance < self._joining and optimum.merit <= self.here.merit

    def _negligible(self) -> float:
        """Return the gain that is not worth another iteration."""
        value = self._value(self.here)
        behind = value - min((known.merit for known in self._known), default=value)
        gap = 0.0 if self._restoring else _RUNNER_UP_TOLERANCE * behind
        return max(self._settings.tolerance * abs(value), gap, 1e-30)

    def _rounding(self) -> float:
        return 4 * _EPSILON * abs(self._value(self.here))

    def _value(self, observation: Observation) -> float:
        return observation.violation if self._restoring else observation.merit

    def _reported(self, observation: Observation) -> Array:
        if observation.gradient is None or self._restoring or not self._trusted:
            return np.full(len(self._oblique), np.nan)
        return observation.gradient[self._free]

    def _inward(self, offset: Array, shrink: float = 1.0) -> Array:
        """Return ``here + offset``, going the other way in coordinates that would leave the box."""
        x = self.here.x[self._free]
        return x + np.where(np.abs(x + offset - 0.5) > 0.5, -shrink * offset, offset)

    def _batch(self, role: str, points: list[Array]) -> Batch:
        whole = np.tile(self.here.x, (len(points), 1))
        whole[:, self._free] = points
        return Batch(role, list(whole), self.here.x)
