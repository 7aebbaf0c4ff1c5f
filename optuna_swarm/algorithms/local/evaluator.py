"""Where a local search may go, and how it asks for its trials.

``Subspace`` is the box together with the known constraints, which cost no trial to evaluate.
``Evaluator`` asks only for points in the region, and retries beside a trial that failed. The retry
shows whether trials fail because of where they are, or at random.

x   the free coordinates of a point that is allowed, and p a step from it
c   the known constraints
R   a triangular root of a model's Hessian. In u = R p it is the identity, which suits SLSQP.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import minimize

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.base import ROUNDING, Answers, Batch, Steps, oblique

# Even if 40% of trials crash, only one point in 250 is given up.
_MOST_RETRIES = 5
# A retry moves back toward the current point by this share of its offset, so that it is new.
_RETRY_SHIFT = {"probe": 0.05, "line": 1e-3}
# The known constraints are differenced over the square root of float64's precision.
_DIFFERENCE_STEP = 1.5e-8
# SLSQP may end just outside a constraint, so these shares of its step are tried in turn.
_BACKTRACK_SHARES = np.r_[1, 1 - np.geomspace(1e-9, 0.1, 9), 0.5 ** np.arange(1, 30)]
# A probe that the constraints cut to less than this share of its length is dropped.
_LEAST_PROBE_SHARE = 1e-3


class Evaluator:
    """Points are given by their coordinates ``free``. The others are those of ``here``."""

    def __init__(self, free: Mask, known: Callable[[Array], Array] | None) -> None:
        self.free = free
        self._known = known
        self._failures = 0
        self._has_recovered = False  # a retry has succeeded, so trials crash at random

    def region(self, origin: Array) -> Subspace:
        return Subspace(origin, self.free, self._known)

    def step(self, here: Observation, point: Array) -> Steps[Observation | None]:
        """Evaluate the allowed point that is nearest to ``point``."""
        region = self.region(here.x)
        (trial,) = yield from self.evaluate("line", here, [region.whole(region.nearest(point))])
        return trial

    def probe(self, here: Observation, points: Sequence[Array]) -> Steps[Answers]:
        return self.evaluate("probe", here, list(map(self.region(here.x).whole, points)))

    def probe_once(self, here: Observation, lengths: Array | float) -> Steps[Observation | None]:
        """Probe in a direction that involves all coordinates."""
        points = self.region(here.x).probes((lengths * oblique(self.free.sum()))[None])
        return next(iter((yield from self.probe(here, points))), None)

    def step_and_probe(
        self, here: Observation, steps: Sequence[Array], offsets: Sequence[Array]
    ) -> Steps[tuple[Answers, dict[Observation, Answers]]]:
        """Evaluate steps together with probes at ``offsets[i]`` from the first few of them.

        Return the steps' trials, and the probes' trials by the trial that they surround.
        """
        region = self.region(here.x)
        points = [region.whole(region.nearest(step)) for step in steps]
        groups = [
            self.region(z).probes(rows, 0.9) for z, rows in zip(points, offsets, strict=False)
        ]
        bases = dict(enumerate((i for i, group in enumerate(groups) for _ in group), len(steps)))
        points += [region.whole(x) for group in groups for x in group]
        answers = yield from self._ask(Batch("line", points, here, bases))
        around = {
            trial: [answers[place] for place, base in bases.items() if base == i]
            for i, trial in enumerate(answers[: len(groups)])
            if trial and np.abs(trial.x - points[i])[self.free].max() <= ROUNDING  # not moved aside
        }
        answers[:1] = yield from self._retry(Batch("line", points[:1], here), answers[:1])
        return answers[: len(steps)], around

    def evaluate(self, role: str, here: Observation, points: list[Array]) -> Steps[Answers]:
        """Evaluate points that are given with all their coordinates, not only the free ones."""
        batch = Batch(role, points, here)
        return (yield from self._retry(batch, (yield from self._ask(batch))))

    def _ask(self, batch: Batch) -> Steps[Answers]:
        """A point is answered by None, without a trial, if it is not allowed or not new."""
        kept = [i for i, point in enumerate(batch.points) if self._is_wanted(batch.here, point)]
        kept = [i for i in kept if batch.ahead.get(i, i) in kept]
        ahead = {kept.index(i): kept.index(base) for i, base in batch.ahead.items() if i in kept}
        points = [batch.points[i] for i in kept]
        answers = (yield batch._replace(points=points, ahead=ahead)) if kept else []
        found = dict(zip(kept, answers, strict=True))
        return [found.get(i) for i in range(len(batch.points))]

    def _is_wanted(self, here: Observation, point: Array) -> bool:
        is_new = bool(np.isfinite(point).all() and (point != here.x).any())
        return is_new and self.region(point).allows(point[self.free])

    def _retry(self, batch: Batch, answers: Answers) -> Steps[Answers]:
        """Until a retry has succeeded, only the 1st, 2nd, 4th... failure retries a step."""
        role, points, here = batch.role, list(batch.points), batch.here
        for attempt in range(_MOST_RETRIES):
            failed = [
                i
                for i, trial in enumerate(answers)
                if not trial and self._is_wanted(here, points[i])
                if (points[i] != here.x)[self.free].any()
            ]
            if not failed:
                break
            self._failures += not attempt
            is_due = not attempt and (role == "probe" or self._failures.bit_count() == 1)
            if not (is_due or self._has_recovered):
                break
            for i in failed:
                points[i] = points[i] + _RETRY_SHIFT[role] * self.free * (here.x - points[i])
            again = yield from self._ask(Batch(role, [points[i] for i in failed], here))
            self._has_recovered |= any(again)
            for i, trial in zip(failed, again, strict=True):
                answers[i] = trial
        return answers


@dataclass(frozen=True)
class Subspace:
    """The points that differ from ``origin`` only in the coordinates ``free``."""

    origin: Array
    free: Mask
    known: Callable[[Array], Array] | None

    @property
    def x(self) -> Array:
        return self.origin[self.free]

    def whole(self, x: Array) -> Array:
        point = self.origin.copy()
        point[self.free] = x
        return point

    def constraints(self, x: Array) -> Array:
        """Return c. A value that is not finite has no slope, so only its sign is kept."""
        if self.known is None:
            return np.empty(0)
        values = self.known(self.whole(x.clip(0, 1)))
        return np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=-1.0)

    def slopes(self, x: Array) -> Array:
        x, values = x.clip(0, 1), self.constraints(x)
        points = inward(x, _DIFFERENCE_STEP * np.eye(len(x)))
        rises = np.array([self.constraints(point) - values for point in points])
        return np.asarray(rises.T / (points - x).diagonal())

    def allows(self, x: Array) -> bool:
        return self.known is None or bool((self.constraints(x) <= 0).all())

    def nearest(self, point: Array) -> Array:
        """Return the allowed point that is nearest to a point of the box."""
        if self.allows(point):
            return point
        return self.minimum(self.x - point, np.eye(len(point)), point - self.x)

    def minimum(self, g: Array, root: Array, p: Array) -> Array:
        """Return the allowed point that minimises g p + |R p|² / 2. ``p`` does so in the box."""
        x = self.x
        size = math.hypot(*root @ p)
        if not (0 < size < math.inf and root.diagonal().all()):
            return x
        basis = size * solve_triangular(root, np.eye(len(x)))
        linear = g @ basis / size / size
        slopes = self.slopes(x + p)
        margins = ROUNDING * np.linalg.norm(slopes, axis=1)
        norms = np.linalg.norm(np.vstack([slopes @ basis, basis, basis]), axis=1)
        norms[norms == 0] = 1.0
        tolerance = max(1e-13, 1e-15 / np.abs(p).max())

        def slacks(u: Array) -> Array:
            z = x + basis @ u
            inside = -(self.constraints(z) + margins) / norms[: len(margins)] - 2 * tolerance
            return np.append(inside, np.r_[z, 1 - z] / norms[len(margins) :])

        def slack_slopes(u: Array) -> Array:
            rows = np.vstack([-self.slopes(x + basis @ u) @ basis, basis, -basis])
            return np.asarray(rows / norms[:, None])

        found = minimize(
            lambda u: (linear @ u + u @ u / 2, linear + u),
            root @ p / size,
            jac=True,
            method="SLSQP",
            constraints={"type": "ineq", "fun": slacks, "jac": slack_slopes},
            options={"ftol": tolerance, "maxiter": 40},
        )
        p = basis @ found.x if np.isfinite(found.x).all() else p
        shortened = ((x + share * p).clip(0, 1) for share in _BACKTRACK_SHARES)
        return next(filter(self.allows, shortened), x)

    def probes(self, offsets: Array, shrink: float = 1.0) -> list[Array]:
        """Return allowed points that span what the offsets span, as far as there is room."""
        x = self.x
        if all(map(self.allows, points := list(inward(x, offsets, shrink)))):
            return points
        points = []
        for offset in offsets:
            sides = [inward(x, sign * offset, shrink) for sign in (1, -1)]
            points += list(filter(self.allows, sides))[:1] or map(self.nearest, sides)
        # A pivoted QR factorisation picks the points whose directions are independent.
        shares = np.linalg.pinv(offsets.T) @ (np.array(points) - x).T
        triangle, order = qr(shares, mode="r", pivoting=True)
        rank = (abs(triangle.diagonal()) > _LEAST_PROBE_SHARE).sum()
        return [points[i] for i in sorted(order[:rank])]


def inward(x: Array, offset: Array, shrink: float = 1.0) -> Array:
    """Return ``x + offset``, going the other way in coordinates that would leave the box."""
    return x + np.where(np.abs(x + offset - 0.5) > 0.5, -shrink * offset, offset)


def blocked_by_wall(x: Array, g: Array) -> Mask:
    """Return the coordinates that lie on a wall of the box, with the descent pointing out of it."""
    return ((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0))
