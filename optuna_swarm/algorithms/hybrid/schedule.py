"""What the driver leaves to a schedule: where to start, when to stop, what to do meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from optuna_swarm.algorithms.base import Context, Cube, Mask, Observation, Proposal
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.local.ledger import Ledger
from optuna_swarm.algorithms.local.replay import Replay
from optuna_swarm.algorithms.notes import Scalarization


@dataclass(frozen=True)
class State:
    """What the driver knows of the study."""

    cube: Cube
    swarm: RepulsedSwarm
    ledger: Ledger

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


class Schedule(Protocol):
    def tell(self, state: State, observation: Observation) -> None:
        """Take in a trial, and pass it to the swarm if that is to learn from it."""

    def choose_start(self, state: State, number: int, movable: Mask) -> Observation | None:
        """Return the trial that a search starts from now, if one does. None is under way."""

    def goal(self, state: State, start: Observation) -> Scalarization | None:
        """Return what a search from ``start`` descends, if the study has several objectives."""

    def spread(self, state: State, start: Observation) -> float | None:
        """Return the typical difference between values, if smoothness is to be tested."""

    def known(self, state: State, before: float) -> Sequence[Observation]:
        """Return the optima, of searches of lower index than ``before``, not to find again."""

    def abandons(self, state: State, replay: Replay) -> bool:
        """Tell whether a search is to end before it has converged."""

    def is_due(self, state: State, replay: Replay, context: Context) -> bool:
        """Tell whether a search that is under way gets this trial."""

    def explore(self, state: State, context: Context) -> Proposal:
        """Place a trial that no search takes."""
