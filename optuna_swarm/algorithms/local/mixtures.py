"""Lets any local method search within mixtures.

In each mixture one amount, the *pivot*, makes up for what the others gain or lose. The method does
not see it, except that the ends of its range are two more known constraints.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from optuna_swarm.algorithms.base import Array, Cube, Fit, Mask, Observation
from optuna_swarm.algorithms.local.base import LocalMethod, Result, Steps, Surroundings


class Pivots:
    """For a search from ``start`` that may move the coordinates ``free``."""

    def __init__(self, cube: Cube, start: Observation, free: Mask) -> None:
        self.free = free.copy()
        """The coordinates that the method moves."""
        self._cube = cube
        self._start = start
        self._pivots: list[int] = []
        self._rates: list[Array] = []  # for each pivot, how it changes with each coordinate
        for mixture in cube.mixtures:
            is_active = start.active[mixture.coordinates]
            if is_active.any() and not (is_active.all() and mixture.holds(start.x)):
                self.free[:] = False
            room = mixture.left(start.x[None], ~self.free)[0][0]
            self.free[mixture.coordinates] = room > 0
            if room.any():
                amounts = mixture.amounts(start.x)
                leeway = np.where(room, np.minimum(amounts, room - amounts), -np.inf)
                pivot = np.lexsort((amounts, leeway))[-1]
                rates = np.zeros(cube.size)
                rates[mixture.coordinates] = -mixture.widths / mixture.widths[pivot]
                self._pivots.append(int(mixture.coordinates[pivot]))
                self.free[self._pivots[-1]] = False
                self._rates.append(rates * self.free)

    def run(self, method: LocalMethod, around: Surroundings) -> Steps[Result]:
        if not self._pivots:
            return method.run(self._start, self.free, around)
        return self._run_without_pivots(method, around)

    def _run_without_pivots(self, method: LocalMethod, around: Surroundings) -> Steps[Result]:
        originals: dict[Observation, Observation] = {}

        @cache
        def view(trial: Observation) -> Observation:
            seen = self.hidden_in(trial)
            originals[seen] = trial
            return seen

        known = [view(optimum) for optimum in around.known]
        around = around._replace(known=known, known_constraints=self._constraints)
        steps = method.run(view(self._start), self.free, around)
        try:
            batch = next(steps)
            while True:
                points = [self._whole(point).clip(0.0, 1.0) for point in batch.points]
                answers = yield batch._replace(points=points, here=originals[batch.here])
                batch = steps.send([view(trial) if trial else None for trial in answers])
        except StopIteration as stop:
            return Result(stop.value.outcome, originals[stop.value.end])

    def _whole(self, point: Array) -> Array:
        whole, origin = point.copy(), self._start.x
        whole[self._pivots] = origin[self._pivots] + np.dot(self._rates, point - origin)
        return whole

    def _constraints(self, point: Array) -> Array:
        whole, known = self._whole(point), self._cube.known_constraints
        pivots = whole[self._pivots]
        return np.concatenate([-pivots, pivots - 1, known(whole.clip(0.0, 1.0)) if known else []])

    def slopes(self) -> Array:
        """Return how each coordinate, a row, changes with each of those that a method moves."""
        slopes = np.diag(self.free).astype(float)
        slopes[self._pivots] = np.reshape(self._rates, (-1, len(slopes)))
        return slopes

    def hidden_in(self, trial: Observation) -> Observation:
        """Return a trial as a method sees it."""
        x, active = trial.x.copy(), trial.active.copy()
        x[self._pivots] = self._start.x[self._pivots]
        active[self._pivots] = False
        return replace(
            trial,
            x=x,
            active=active,
            gradient=None if trial.gradient is None else self._chained(trial.gradient),
            gradients={i: self._chained(g) for i, g in trial.gradients.items()},
            constraint_gradients={
                name: self._chained(g) for name, g in trial.constraint_gradients.items()
            },
            fit=self._chained_fit(trial.fit) if trial.fit else None,
        )

    def _chained_fit(self, read: Callable[[], Fit]) -> Callable[[], Fit]:
        def chained() -> Fit:
            residuals, jacobian = read()
            return Fit(residuals, None if jacobian is None else self._chained(jacobian))

        return chained

    def _chained(self, derivatives: Array) -> Array:
        """Add what each coordinate does by way of its pivot."""
        for pivot, rates in zip(self._pivots, self._rates, strict=True):
            through_pivot = derivatives[..., pivot, None] * rates
            derivatives = derivatives + np.where(rates, through_pivot, 0.0)
        return derivatives
