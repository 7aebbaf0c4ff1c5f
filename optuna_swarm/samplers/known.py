"""The user's ``known_constraints``, as a function on the unit cube and a mark on the study."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.feasible import EmptyRegionError, FeasibleRegion
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.mixtures import Mixtures
from optuna_swarm.samplers.reports.arguments import to_array
from optuna_swarm.samplers.space import Axis, Space, SpaceLearner

KnownConstraintsFunc = Callable[[dict[str, Any]], Sequence[float]]

FORMAT = 1
KEY = "optuna_swarm:known_constraints"


class KnownConstraints:
    """Wraps the user's function. The constructor refuses one that allows no declared setting."""

    def __init__(
        self,
        function: KnownConstraintsFunc,
        declared: Mapping[str, BaseDistribution],
        mixtures: Mixtures,
    ) -> None:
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
        self._declared = declared
        self._lowest = {
            name: Axis(distribution).decode(0.0) for name, distribution in declared.items()
        }
        self._find_allowed({}, mixtures)

    def on_cube(self, space: Space) -> Callable[[Array], Array]:
        return lambda x: self._values(space.decode(x))

    def allows(self, params: Mapping[str, Any]) -> bool:
        return bool((self._values(params) <= 0).all())

    def check(self, given: Mapping[str, Any], mixtures: Mixtures) -> None:
        """Refuse ``given`` parameters that break the constraints whatever the rest are."""
        try:
            if not self._declared.keys().isdisjoint(given):
                self._find_allowed(given, mixtures)
        except EmptyRegionError:
            raise EmptyRegionError(f"{given} breaks known_constraints.") from None

    def _find_allowed(self, given: Mapping[str, Any], mixtures: Mixtures) -> None:
        ranges = {**self._declared, **mixtures.ranges}
        space = SpaceLearner({n: d for n, d in ranges.items() if n not in given}).space()

        def values(x: Array) -> Array:
            return self._values({**space.decode(x), **given})

        FeasibleRegion(replace(mixtures.cube_of(space, given), known_constraints=values))

    def _values(self, params: Mapping[str, Any]) -> Array:
        """Call the function. Single-valued parameters are no coordinates, and are added here."""
        declared = {name: params.get(name, only) for name, only in self._lowest.items()}
        try:
            values = self._function(declared)
        except KeyError as error:
            raise ValueError(
                f"known_constraints asks for {error}, but search_space has only {list(declared)}."
            ) from error
        if _has_truth_value(values):
            raise TypeError(
                f"known_constraints must return numbers, not True, False or None, got {values!r}. "
                "A setting is allowed if each is at most 0: for a + b <= 1, return [a + b - 1]."
            )
        return to_array("What known_constraints returns", values).ravel()


def check_mark(study: Study, attrs: Mapping[str, Any], known: KnownConstraints | None) -> None:
    """Mark a study that has known constraints, and refuse to sample it without any."""
    mark = internals.read_study_record(attrs, KEY, FORMAT)
    if known and not mark:
        internals.set_study_system_attr(study, KEY, {"format": FORMAT})
    if mark and not known:
        raise ValueError(
            f"The study {study.study_name!r} was run with known_constraints, but this sampler has "
            "none, so its trials could break them. A function cannot be stored: give every "
            "sampler of the study the same search_space and known_constraints. To go on without "
            "limits, pass the search_space and known_constraints=lambda params: []."
        )


def _has_truth_value(values: Any) -> bool:
    plain = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(plain, Sequence) and not isinstance(plain, str):
        return any(map(_has_truth_value, plain))
    return plain is None or isinstance(plain, bool)
