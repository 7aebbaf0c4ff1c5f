"""What the driver needs of a local method, and when a search has nothing left to gain.

A search is a generator. It yields a batch of points and is sent their observations, so it is a
pure function of its start and of stored trials, and any worker can replay it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.notes import Scalarization, StopReason

T = TypeVar("T")

ROUNDING = 1e-14
"""What the way from the cube to a parameter and back can cost a coordinate."""
JOINED = 0.02
"""A search this near to a known optimum, on the unit cube, has joined it."""
RUNNER_UP = 1e-4
"""A search that is behind a known optimum refines its own only to this share of the gap."""
FINEST = 1e-10
"""The least tolerance for which differences along the axes are precise enough."""

_MOST_SLOW_STEPS = 3


class Batch(NamedTuple):
    """Points that can be evaluated side by side."""

    role: str
    points: list[Array]
    here: Observation
    """The trial that they step from."""
    ahead: Mapping[int, int] = {}
    """For each point that is a probe around another of the batch, the place of that one."""


Answers = list[Observation | None]
"""None answers a point that gave no usable value."""
Steps = Generator[Batch, Answers, T]


class Result(NamedTuple):
    outcome: StopReason
    end: Observation


class Lattice(NamedTuple):
    """The integers and stepped floats that a search may change."""

    coordinates: Mask
    snap: Callable[[Array], Array]


class Surroundings(NamedTuple):
    """What a search is told about the rest of the study. It stays the same in every replay."""

    spread: float | None = None
    """The typical difference between values. If given, the search first tests for smoothness."""
    known: Sequence[Observation] = ()
    """Optima that it need not find again."""
    goal: Scalarization | None = None
    """What to descend, in a study of several objectives."""
    width: int = 1
    """How many trials can run side by side."""
    lattice: Lattice | None = None
    known_constraints: Callable[[Array], Array] | None = None
    """Maps a whole point to values that must be at most 0 in every trial. It costs no trial."""
    curvature: Array | None = None
    """The merit's Hessian on the whole cube, as earlier trials suggest it. It may be indefinite."""


class LocalMethod(Protocol):
    @property
    def name(self) -> str:
        """The stamp of its searches. Raise its version whenever it would ask for other points."""

    def suits(self, start: Observation) -> bool:
        """Tell whether a trial has what the method needs."""

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        """Search from ``start`` over the coordinates ``free``."""


def oblique(size: int) -> Array:
    """Return a direction with no structure in common with the objective's."""
    return np.cos(2.4 * np.arange(size) + 0.7) + 1.2


class StoppingRule:
    """``value`` gives what the search minimises, for each of the ``known`` optima."""

    def __init__(
        self,
        tolerance: float,
        known: Sequence[Observation],
        value: Callable[[Observation], float],
        joined: float = JOINED,
    ) -> None:
        self.tolerance, self._joined = tolerance, joined
        self._known = {optimum: value(optimum) for optimum in known}
        self.slow_steps = 0
        """How many in a row have hardly gained."""

    def behind(self, value: float) -> float:
        return value - min(self._known.values(), default=value)

    def negligible(self, value: float, noise: float, runner_up: float = RUNNER_UP) -> float:
        """Return the gain that is not worth another iteration."""
        return max(self.tolerance * abs(value), runner_up * self.behind(value), noise)

    def count(self, *, is_slow: bool) -> None:
        self.slow_steps = self.slow_steps + 1 if is_slow else 0

    @property
    def has_slowed(self) -> bool:
        return self.slow_steps >= _MOST_SLOW_STEPS

    def has_joined(self, here: Observation, value: float) -> bool:
        return any(
            least <= value
            and math.hypot(*(here.x - optimum.x)[here.active & optimum.active]) < self._joined
            for optimum, least in self._known.items()
        )
