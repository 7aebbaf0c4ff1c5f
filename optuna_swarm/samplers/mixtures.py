"""Parameters that sum to a total: how they are declared, checked and stored with a study.

The format is described in docs/reference/formats.md.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution

from optuna_swarm.algorithms.base import Cube
from optuna_swarm.algorithms.feasible import EmptyRegionError, FeasibleRegion
from optuna_swarm.algorithms.simplex import TOLERANCE, Simplex
from optuna_swarm.samplers import internals
from optuna_swarm.samplers.checks import check_count, check_real
from optuna_swarm.samplers.space import Axis, Space, SpaceLearner

FORMAT = 1
KEY = "optuna_swarm:mixtures"


@dataclass(frozen=True)
class Mixture:
    """Parameters that sum to a total, such as the shares of a recipe.

    Pass a list of them to a sampler as ``mixtures``, with each amount's range in ``search_space``.
    Every trial then meets them, and ``trial.params`` holds the real amounts.

    Parameters
    ----------
    names : sequence of str
        Two or more floats or integers, with or without a step. None may be log-scaled.
    total : float
        What they sum to, each within its own range.
    at_most : int, optional
        How many of them may be above the lower end of their range.

    Examples
    --------
    >>> import optuna
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> space = {name: optuna.distributions.IntDistribution(0, 100) for name in "abcd"}
    >>> mixture = Mixture(["a", "b", "c", "d"], total=100, at_most=2)
    >>> sampler = CLPSOBFGSSampler(search_space=space, mixtures=[mixture])
    >>> amounts = optuna.create_study(sampler=sampler).ask(space).params.values()
    >>> sum(amounts), sum(amount > 0 for amount in amounts) <= 2
    (100, True)
    """

    names: Sequence[str]
    total: float = 1.0
    at_most: int | None = None

    def __post_init__(self) -> None:
        is_list = isinstance(self.names, Iterable) and not isinstance(self.names, str)
        names = tuple(self.names) if is_list else ()
        if not is_list or not all(isinstance(name, str) for name in names):
            raise TypeError(f"A mixture's names must be a list of strings, got {self.names!r}.")
        if len(names) < 2:
            raise ValueError(f"A mixture needs at least two names, got {list(names)}.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"A mixture names {repeated[0]!r} more than once.")
        total = check_real("A mixture's total", self.total, "(-inf, inf)")
        object.__setattr__(self, "names", tuple(map(str, names)))
        object.__setattr__(self, "total", total)
        object.__setattr__(self, "at_most", check_count("A mixture's at_most", self.at_most))


@dataclass(frozen=True)
class Mixtures:
    """All mixtures of a study, with the ranges of their amounts."""

    each: tuple[Mixture, ...] = ()
    ranges: Mapping[str, BaseDistribution] = field(default_factory=dict)

    @classmethod
    def given(
        cls, mixtures: Iterable[Mixture], declared: Mapping[str, BaseDistribution]
    ) -> Mixtures:
        """Check a sampler's argument, and refuse a mixture that cannot be met."""
        each = tuple(mixtures) if isinstance(mixtures, Iterable) else None
        if each is None or not all(isinstance(mixture, Mixture) for mixture in each):
            raise TypeError(f"mixtures must be a list of Mixture, got {mixtures!r}.")
        ranges: dict[str, BaseDistribution] = {}
        for name in (name for mixture in each for name in mixture.names):
            if name in ranges:
                raise ValueError(f"{name!r} is in two mixtures, but can be in only one.")
            ranges[name] = _checked_range(name, declared)
        checked = cls(each, ranges)
        for mixture in each:
            if obstacle := checked._obstacle(mixture, {}):
                raise ValueError(f"The mixture of {_listed(mixture)} cannot be met: {obstacle}.")
        return checked

    @classmethod
    def stored(cls, attrs: Mapping[str, Any]) -> Mixtures:
        """Read the mixtures from a study's system attributes."""
        if (record := internals.read_long_record(attrs, KEY, FORMAT)) is None:
            return cls()
        ranges = {name: json_to_distribution(text) for name, text in record["ranges"].items()}
        return cls(tuple(Mixture(**fields) for fields in record["mixtures"]), ranges)

    def of_study(
        self, study: Study, attrs: Mapping[str, Any], declared: Mapping[str, BaseDistribution]
    ) -> Mixtures:
        """Return these mixtures or, if there are none, the study's. Store any change."""
        stored = Mixtures.stored(attrs)
        current = self if self.each else stored
        if any(declared.get(name, known) != known for name, known in current.ranges.items()):
            current = Mixtures.given(stored.each, {**stored.ranges, **declared})
        if current != stored:
            ranges = {name: distribution_to_json(d) for name, d in current.ranges.items()}
            record = {"mixtures": [vars(mixture) for mixture in current.each], "ranges": ranges}
            internals.write_long_record(study, KEY, FORMAT, record)
        return current

    def check(self, given: Mapping[str, Any]) -> None:
        """Refuse ``given`` parameters that break a mixture, whatever the others are."""
        for mixture in self.each:
            amounts = {name: given[name] for name in mixture.names if name in given}
            if amounts and (obstacle := self._obstacle(mixture, amounts)):
                raise EmptyRegionError(
                    f"{amounts} breaks the mixture of {_listed(mixture)}: {obstacle}."
                )

    def are_met(self, params: Mapping[str, Any]) -> bool:
        """Tell whether a trial meets each mixture of which it has all amounts."""
        for mixture in self.each:
            if all(name in params for name in mixture.names):
                amounts = {name: params[name] for name in mixture.names}
                total, at_most = self._left(mixture, amounts)
                if abs(total) > TOLERANCE * self._size(mixture) or at_most < 0:
                    return False
        return True

    def could_pass(self, name: str, end: float) -> bool:
        """Tell whether only its range keeps a parameter at ``end``. No amount goes below 0."""
        mixture = next((mixture for mixture in self.each if name in mixture.names), None)
        if mixture is None:
            return True
        axis, slack = Axis(self.ranges[name]), TOLERANCE * self._size(mixture)
        rest = self._left(mixture, {name: end})[0]
        if end >= axis.high - slack:
            return rest > slack
        others = [Axis(self.ranges[other]) for other in mixture.names if other != name]
        has_room = sum(other.high - other.low for other in others) > rest + slack
        return axis.low != 0 and end <= axis.low + slack and has_room

    def cube_of(self, space: Space, given: Mapping[str, Any] | None = None) -> Cube:
        """Return a space's cube with the mixtures. An amount that it lacks is given, or single."""
        simplices = (self._simplex(mixture, space, given or {}) for mixture in self.each)
        return replace(space.cube, mixtures=tuple(s for s in simplices if len(s.coordinates)))

    def _simplex(self, mixture: Mixture, space: Space, given: Mapping[str, Any]) -> Simplex:
        places = [i for i, name in enumerate(space.axes) if name in mixture.names]
        axes = [axis for name, axis in space.axes.items() if name in mixture.names]
        constants = {n: given[n] for n in mixture.names if n in given and n not in space.axes}
        total, at_most = self._left(mixture, constants)
        return Simplex(
            np.array(places, dtype=np.intp),
            lowest=np.array([axis.encode(axis.low) for axis in axes]),
            widths=np.array([axis.width for axis in axes], dtype=float),
            room=np.array([axis.high - axis.low for axis in axes], dtype=float),
            steps=np.array([axis.step or 0 for axis in axes], dtype=float),
            total=total,
            at_most=at_most,
            size=self._size(mixture),
        )

    def _lows(self, mixture: Mixture) -> dict[str, float]:
        return {name: vars(self.ranges[name])["low"] for name in mixture.names}

    def _size(self, mixture: Mixture) -> float:
        return max(abs(mixture.total), sum(map(abs, self._lows(mixture).values()))) or 1.0

    def _left(self, mixture: Mixture, amounts: Mapping[str, float]) -> tuple[float, int]:
        """Return how much the other amounts add to their lower ends, and how many of them may."""
        lows = self._lows(mixture)
        used = sum(amount > lows[name] for name, amount in amounts.items())
        total = mixture.total - math.fsum({**lows, **amounts}.values())
        return total, (mixture.at_most or len(lows)) - used

    def _obstacle(self, mixture: Mixture, given: Mapping[str, Any]) -> str | None:
        """Return why a mixture cannot be met with the ``given`` amounts, if that is so."""
        slack = TOLERANCE * self._size(mixture)
        for name, amount in given.items():
            axis = Axis(self.ranges[name])
            if not axis.covers(amount):
                return f"{name!r} must be a number from {axis.low:g} to {axis.high:g}"
            if axis.step and abs(math.remainder(amount - axis.low, axis.step)) > slack:
                return f"{name!r} goes from {axis.low:g} in steps of {axis.step:g}"
        space = SpaceLearner({n: self.ranges[n] for n in mixture.names if n not in given}).space()
        simplex, wanted = self._simplex(mixture, space, given), f"{mixture.total:.10g}"
        least = mixture.total - simplex.total
        most = least + np.sort(simplex.room)[::-1][: simplex.at_most].sum()
        if simplex.at_most < 0:
            return f"at most {mixture.at_most} may be in use"
        if least > mixture.total + slack:
            return f"the amounts sum to at least {least:.10g}, but the total is {wanted}"
        if most < mixture.total - slack:
            limit = f"with {mixture.at_most} in use, " if mixture.at_most else ""
            return f"{limit}the amounts sum to at most {most:.10g}, but the total is {wanted}"
        try:
            FeasibleRegion(replace(space.cube, mixtures=(simplex,) if space.axes else ()))
        except EmptyRegionError:
            return f"no amounts in these steps sum to {wanted}"
        return None


def _checked_range(name: str, declared: Mapping[str, BaseDistribution]) -> BaseDistribution:
    if name not in declared:
        raise ValueError(
            f"A mixture names {name!r}, which is not among the declared parameters "
            f"{list(declared)}. Even the first trial needs each amount's range, from search_space."
        )
    if Axis(declared[name]).choices:
        raise ValueError(f"{name!r} is in a mixture, so it must be a number and not a choice.")
    if vars(declared[name])["log"]:
        raise ValueError(f"{name!r} is in a mixture, so it cannot be log-scaled.")
    return declared[name]


def _listed(mixture: Mixture) -> str:
    return ", ".join(map(repr, mixture.names))
