"""When a search has nothing left to gain, whatever its method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from optuna_swarm.algorithms.base import Observation

JOINED = 0.02
"""A search this near to a known optimum, on the unit cube, has joined it."""
RUNNER_UP = 1e-4
"""A search that is behind a known optimum refines its own only to this share of the gap."""
FINEST = 1e-10
"""The least tolerance for which differences along the axes are precise enough."""

_MOST_SLOW_STEPS = 3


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
