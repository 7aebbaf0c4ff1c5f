"""Avoids repeats where a parameter's range depends on other parameters.

There different points of the cube give the same trial, so repeats are found among real values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from optuna.trial import FrozenTrial

from optuna_swarm.samplers.space import Axis, Space

Point = frozenset[tuple[str, float, float]]
"""For each parameter of a trial: its name, its value's key, and how many values its range has."""
Chances = defaultdict[frozenset[tuple[str, float]], float]


class Visited:
    """Tells whether all trials that begin with some values have been run.

    Suppose that the remaining parameters were drawn at random, each from its real range. The
    beginning is used up if the chances of the visited trials sum to 1. This needs neither the form
    of the dependence nor the order of the parameters, which some storages lose.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._points: set[Point] = set()
        self._chances: dict[frozenset[str], Chances] = {}  # by the names in a beginning

    def add(self, trial: FrozenTrial) -> None:
        if (point := self._point(trial)) not in self._points:
            self._points.add(point)
            for names, chances in self._chances.items():
                _add_chances(chances, names, [point])

    def first_free(
        self, begun: Mapping[str, Any], name: str, values: Iterable[Any], running: list[FrozenTrial]
    ) -> Any:
        """Return the first of ``values`` that leaves an untried trial, or else the very first."""
        keys = {n: self._key(n, value) for n, value in begun.items() if n in self._space.axes}
        names = frozenset([*keys, name])
        if names not in self._chances:
            self._chances[names] = _add_chances(defaultdict(float), names, self._points)
        in_flight = set(map(self._point, running)) - self._points
        chances = self._chances[names], _add_chances(defaultdict(float), names, in_flight)
        used_up = []
        for value in values:
            beginning = frozenset((keys | {name: self._key(name, value)}).items())
            if sum(each.get(beginning, 0.0) for each in chances) < 1 - 1e-9:
                return value
            used_up.append(value)
        return used_up[0]

    def _key(self, name: str, value: Any) -> float:
        axis = self._space.axes[name]
        if axis.step and not axis.choices:  # a range that moves can take its steps with it
            return float(round(value / axis.step, 6))
        return axis.encode(value)

    def _point(self, trial: FrozenTrial) -> Point:
        axes = self._space.axes.copy()
        for name in self._space.dependent & trial.params.keys():
            axes[name] = Axis(trial.distributions[name])
        names = axes.keys() & trial.params.keys()
        return frozenset((n, self._key(n, trial.params[n]), axes[n].count) for n in names)


def _add_chances(chances: Chances, names: frozenset[str], points: Iterable[Point]) -> Chances:
    for point in points:
        if chance := math.prod(1 / count for name, _, count in point if name not in names):
            chances[frozenset((name, key) for name, key, _ in point if name in names)] += chance
    return chances
