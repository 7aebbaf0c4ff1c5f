"""What the driver needs of a local method.

A search is a generator. It yields a batch of points and is sent their observations, so it is a
pure function of its start and of stored trials, and any worker can replay it.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.notes import Goal, Outcome

T = TypeVar("T")


class Batch(NamedTuple):
    """Points that can be evaluated side by side."""

    role: str
    points: list[Array]
    here: Observation
    """The trial that they step from."""


Steps = Generator[Batch, list[Observation | None], T]
"""None answers a point that gave no usable value."""


class Result(NamedTuple):
    outcome: Outcome
    end: Observation


class Surroundings(NamedTuple):
    """What a search is told about the rest of the study. It stays the same in every replay."""

    spread: float | None = None
    """The typical difference between values. If given, the search first tests for smoothness."""
    known: Sequence[Observation] = ()
    """Optima that it need not find again."""
    goal: Goal | None = None
    """What to descend, in a study of several objectives."""
    width: int = 1
    """How many trials can run side by side."""


class LocalMethod(Protocol):
    @property
    def name(self) -> str:
        """The stamp of its searches. Raise its version whenever it would ask for other points."""

    def suits(self, start: Observation) -> bool:
        """Tell whether a trial has what the method needs."""

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        """Search from ``start`` over the coordinates ``free``."""
