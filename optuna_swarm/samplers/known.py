"""The user's ``known_constraints``, as a function on the unit cube."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.feasible import FeasibleRegion
from optuna_swarm.samplers.reports.arguments import to_array
from optuna_swarm.samplers.space import Axis, Space, SpaceLearner

KnownConstraintsFunc = Callable[[dict[str, Any]], Sequence[float]]


class KnownConstraints:
    """Wraps the user's function. The constructor refuses one that allows no declared setting."""

    def __init__(self, function: KnownConstraintsFunc, declared: Mapping[str, BaseDistribution]):
        if not callable(function):
            raise TypeError(
                f"known_constraints must be a function of a dict of parameters, got {function!r}."
            )
        if not declared:
            raise ValueError(
                "known_constraints needs search_space, since even the first trial must keep to "
                "them. Declare every parameter that they depend on."
            )
        self._function = function
        self._lowest = {
            name: Axis(distribution).decode(0.0) for name, distribution in declared.items()
        }
        space = SpaceLearner(declared).space()
        FeasibleRegion(replace(space.cube, known_constraints=self.on_cube(space)))

    def on_cube(self, space: Space) -> Callable[[Array], Array]:
        return lambda x: self._values(space.decode(x))

    def allows(self, params: Mapping[str, Any]) -> bool:
        return bool((self._values(params) <= 0).all())

    def _values(self, params: Mapping[str, Any]) -> Array:
        """Call the function. Single-valued parameters are no coordinates, and are added here."""
        declared = {name: params.get(name, only) for name, only in self._lowest.items()}
        try:
            values = self._function(declared)
        except KeyError as error:
            raise ValueError(
                f"known_constraints asks for {error}, but search_space has only {list(declared)}."
            ) from error
        return to_array("What known_constraints returns", values).ravel()
