"""What the allocator leaves to a schedule: who gets a trial, and where searches start and end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation
from optuna_swarm.algorithms.gp.pool import TrialPool
from optuna_swarm.algorithms.hybrid.pace import Records
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.hybrid.trend import Trend
from optuna_swarm.algorithms.local.replay import Ledger, Replay
from optuna_swarm.algorithms.notes import Scalarization

STARTUP = 6
"""Trials before which a model knows too little."""


class Source(Enum):
    """What places a trial."""

    DESIGN = auto()  # a random point, before there is enough to model
    MODEL = auto()  # the surrogate's choice among the swarm's candidates
    TREND = auto()  # a cheap quadratic's choice
    SWARM = auto()  # a particle's move
    RESTART = auto()  # a particle is thrown to a random place
    TRUST_REGION = auto()  # the lowest point of a quadratic around the best trial
    LOCAL = auto()  # a step of a local search


class Start(NamedTuple):
    """Where a local search begins."""

    trial: Observation
    spread: float | None = None
    """The typical difference between values, if smoothness is to be tested."""
    goal: Scalarization | None = None
    """What it descends, if the study has several objectives."""


@dataclass(frozen=True)
class State:
    """What the finished trials say, as each part of the search has folded them."""

    cube: Cube
    swarm: RepulsedSwarm
    ledger: Ledger
    pool: TrialPool
    trend: Trend
    records: Records

    @property
    def archive(self) -> Archive:
        return self.swarm.clpso.swarm.archive

    def floats(self, seen: Observation) -> int:
        return int((seen.active & self.cube.continuous).sum())

    def free(self, start: Observation, movable: Mask) -> Mask:
        """Return the coordinates that a search from ``start`` would move."""
        return start.active & self.cube.continuous & movable

    def can_start(self, start: Observation | None, movable: Mask) -> bool:
        """Tell whether a trial is new to the searches, and has something to move."""
        if start is None or not start.usable or start.note.claim:
            return False
        if start.number in self.ledger.starts or self.ledger.is_outdated(start):
            return False
        return bool(self.free(start, movable).any())

    def can_model(self) -> bool:
        """Tell whether enough is known for a surrogate. A failure tells half as much as a value."""
        trials = self.pool.sample()
        informative = sum(seen.at_its_place.informative for seen in trials)
        return bool(self.cube.size and informative) and informative + len(trials) >= 2 * STARTUP


class Schedule(Protocol):
    def allocate(self, state: State, context: Context, search: Replay | None) -> Source:
        """Decide what places the next trial. ``search`` has a use for it."""

    def tell(self, state: State, observation: Observation) -> None:
        """Take in a trial, and pass it to the swarm if that is to learn from it."""

    def choose_start(self, state: State, context: Context, movable: Mask) -> Observation | None:
        """Return the trial that a search starts from now, if one does. None is under way."""

    def start_at(self, state: State, trial: Observation) -> Start:
        """Return what a search from a trial is told."""

    def known(self, state: State, before: float) -> Sequence[Observation]:
        """Return the optima, of searches of lower index than ``before``, not to find again."""

    def abandons(self, state: State, replay: Replay) -> bool:
        """Tell whether a search is to end before it has converged."""
