"""What an algorithm stores with a trial, in order to continue from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

EXTERNAL = "external"
"""The role of a trial that none of our samplers placed."""

# A step within this radius, on the unit cube, only refines the trial that it starts from.
_NEAR = 0.03


class Source(StrEnum):
    """What placed a trial of the default sampler. The values are stored."""

    SEARCH = "search"
    TRUST_REGION = "trust region"
    IDLE_TEST = "idle test"
    REPEAT = "repeat"  # a good setting runs again, to measure the noise or to average it out
    SCATTER = "scatter"
    MODEL = "model"
    TREND = "trend"
    STEP = "step"  # the best particle moves some numbers
    FLIP = "flip"  # the best particle changes one choice


class StopReason(StrEnum):
    """Why a local search ended. The values are stored."""

    CONVERGED = "converged"
    FLAT = "flat"  # in the same valley or plateau as a known optimum
    KNOWN = "known"  # at a known optimum
    STALLED = "stalled"  # before failing or infeasible trials, or at a ridge
    ROUGH = "rough"  # the objective is noisy or piecewise constant
    SUPERSEDED = "superseded"  # it cannot be replayed, so another goes on from its best trial


@dataclass(frozen=True, slots=True)
class Flight:
    """How a particle moved."""

    velocity: Sequence[float]
    exemplars: Sequence[int] = ()
    """In CLPSO, the particle that each coordinate follows."""
    stalled: int = 0
    """In CLPSO, the moves since the personal best improved."""


@dataclass(frozen=True, slots=True)
class Scalarization:
    """Makes one function of several objectives f: the largest of ``weights * (f - ideal)``."""

    weights: tuple[float, ...]
    ideal: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class SearchPlan:
    """All that is needed, beside its trials, to replay a local search."""

    index: int
    """Its place among the study's searches."""
    start: int
    """The number of the trial that it starts from."""
    method: str
    """The stamp of its method: a name and a version, such as ``"bfgs/1"``."""
    spread: float | None = None
    """The typical difference between values, if the search is to test for smoothness first."""
    goal: Scalarization | None = None
    """What it descends, in a study of several objectives."""
    width: int = 1
    """How many workers it is meant to keep busy."""
    beside: int = 0
    """How many searches have begun since the oldest one that was still under way."""
    idle: tuple[int, ...] = ()
    """The coordinates that had proved to have no effect, and which it leaves alone."""

    @property
    def settled(self) -> int:
        """The searches of lower index than this had all ended when it began."""
        return self.index - self.beside


@dataclass(frozen=True, slots=True)
class Claim:
    """A trial's claim on a *slot*: one of the points, numbered in order, that a search asks for."""

    plan: SearchPlan
    slot: int
    aim: float | None = None
    """A checksum of the step that was asked for, by which a changed replay is recognised."""
    replaces: Sequence[int] = ()
    """The unfinished trials whose claims on the slot have lapsed."""

    def conflicts_with(self, other: Claim | None) -> bool:
        """Tell whether both claim one slot, or begin one search in two ways."""
        if other is None or other.plan.index != self.plan.index:
            return False
        return other.slot == self.slot or other.plan != self.plan


@dataclass(frozen=True, slots=True)
class Ending:
    """How a local search ended. ``start`` and ``end`` are trial numbers."""

    index: int
    start: int
    outcome: StopReason
    end: int


@dataclass(slots=True)
class Note:
    """The part that one trial plays in the search."""

    role: str = EXTERNAL
    particle: int | None = None
    """The particle or ant that moved, or whose trial a local search started from."""
    iteration: int | None = None
    """How often it has moved before."""
    flight: Flight | None = None
    """None for a particle that was placed at random."""
    born: int = 0
    """The trial at which the particle last forgot its personal best."""
    ant: int | None = None
    """The ant's serial number."""
    diversity: float | None = None
    """The swarm's local diversity index before the move."""
    restart: int = 0
    """The trial at which the quadratic model last started afresh."""
    busy: int = 0
    """How many earlier trials were unfinished when this one was placed."""
    gp_hyperparameters: Sequence[float] = ()
    """Those of the surrogate, if they were fitted for this trial."""
    radius: float = 0.0
    """That of the trust region, or of the best particle's step."""
    suggestion: int | None = None
    """The checksum of the guess, or of the related study's setting, that the trial tries."""
    claim: Claim | None = None
    ended: Ending | None = None
    """The search that was found to have ended when this trial was placed."""
    source: Source | None = None
    parent: int | None = None
    """The trial that this one repeats, or changes in a few coordinates."""

    @property
    def is_local(self) -> bool:
        """Whether the trial refines another, and so says little of the rest of the space."""
        return self.claim is not None or 0 < self.radius < _NEAR

    @property
    def is_external(self) -> bool:
        return self.role == EXTERNAL
