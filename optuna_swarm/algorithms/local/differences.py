"""What a local search learns from trials very near to its point: slopes, scales and smoothness."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation, positions
from optuna_swarm.algorithms.hessian import Hessian

T = TypeVar("T")
_EPSILON = float(np.finfo(float).eps)
_SHORTEST_PROBE, _FIRST_PROBE, _LONGEST_PROBE = 1e-11, 1e-6, 1e-4
_UNEVEN = 20  # the ratio of the slopes' quartiles; it is about 4 if no parameter is special


class Batch(NamedTuple):
    """Points that can be evaluated side by side."""

    role: str
    points: list[Array]
    origin: Array


Steps = Generator[Batch, list[Observation | None], T]
"""None answers a point that gave no usable value."""


class Prober:
    """The objective around the point ``here``, as a function of the coordinates ``free``."""

    def __init__(self, start: Observation, free: Mask) -> None:
        self.here = start
        self._free = free
        self._trusted = True  # whether reported gradients are used
        self._restoring = start.violation > 0  # descend the violation until a point is feasible
        self._hessian: Hessian | None = None
        self._gain = 0.0  # of the last iteration
        # A direction with no structure in common with the objective's.
        self._oblique = np.cos(2.4 * np.arange(free.sum()) + 0.7) + 1.2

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

    def _scales(self, g: Array) -> Steps[Array]:
        """Return the relative curvatures along the axes, if the slopes differ enough to ask.

        It costs one trial per parameter, where BFGS would spend many iterations on each.
        """
        equal = np.ones(len(g))
        low, high = np.quantile(np.abs(g), [0.25, 0.75])
        if len(g) < 4 or high <= _UNEVEN * low or not np.isnan(self._reported(self.here)).all():
            return equal
        answers = yield self._batch("probe", [self._inward(-0.01 * row) for row in np.diag(equal)])
        if len(found := [seen for seen in answers if seen]) < len(g):
            return equal
        s = (positions(found) - self.here.x)[:, self._free].diagonal()
        rise = np.array([self._value(seen) for seen in found]) - self._value(self.here)
        curvatures = np.maximum(np.abs(2 * (rise - g * s) / s**2), np.abs(g))
        scales = np.maximum(curvatures / curvatures.max(), 1e-8)
        return scales if np.isfinite(scales).all() else equal

    def _is_smooth(self, spread: float | None) -> Steps[bool]:
        """Test, with one trial, whether a tiny step changes the value by a tiny amount."""
        if spread is None or not np.isnan(self._reported(self.here)).any():
            return True
        (seen,) = yield self._batch("probe", [self._inward(5e-7 * self._oblique)])
        if seen is None or self._restoring:
            return True
        return 0 < abs(seen.merit - self.here.merit) < 3e-4 * max(spread, 1e-2 * abs(seen.merit))

    def _is_misled(self, tolerance: float) -> Steps[bool]:
        """Test, with one trial, whether the reported gradient contradicts the values."""
        reported = ~np.isnan(self._reported(self.here))
        if not reported.any():
            return False
        (seen,) = yield self._batch("probe", [self._inward(1e-5 * self._oblique * reported)])
        if seen is None:
            return False
        s = (seen.x - self.here.x)[self._free]
        terms = np.nan_to_num([self._reported(self.here) * s, self._reported(seen) * s]) / 2
        error = abs(seen.merit - self.here.merit - terms.sum())
        floor = max(tolerance, 1e-10) * abs(self.here.merit)
        return bool(error > 0.1 * np.abs(terms).sum() + floor)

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
