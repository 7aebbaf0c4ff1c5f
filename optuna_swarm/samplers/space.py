"""Maps Optuna's distributions to the unit cube and back."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from optuna_swarm.algorithms.base import Array, Cube

MAX_PARAMETERS = 2000
"""Keeps a trial's record under MySQL's 65,535 bytes, and a dense Hessian affordable."""

# Between ends that are closer than this ratio, a logarithm is nearly linear and only loses digits.
_LEAST_LOG_RATIO = 1 + 1e-6
# A range that changes again within this many trials is taken to depend on other parameters.
_SETTLED_TRIALS = 4
# With fewer numbers than this among the choices, their order says nothing.
_FEWEST_RANKED = 3


def storable(value: Any) -> Any:
    """Return a value in a form that every storage gives back unchanged.

    Tuples become lists. What JSON lacks, such as NaN or a class, becomes a text that describes it.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, dict):
        return {str(key): storable(item) for key, item in value.items()}
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__eq__ is not object.__eq__:
        # Equal objects lie at different addresses, which is all that their repr shows.
        return f"<{kind.__name__} {storable(getattr(value, '__dict__', id(value)))}>"
    return f"<{value!r}>"


class Axis:
    """One parameter as a coordinate in [0, 1]. A discrete value owns a cell of it."""

    def __init__(self, distribution: BaseDistribution, hull: tuple[float, float] | None = None):
        self.distribution = distribution
        self.choices = 0
        self.is_ranked = False
        """Whether the choices are numbers, whose cells lie in the order of their size."""
        self.step: float | None
        if isinstance(distribution, CategoricalDistribution):
            self.choices = len(distribution.choices)
            numbers: list[Any] = [choice for choice in distribution.choices if _is_number(choice)]
            self.is_ranked = len(numbers) >= _FEWEST_RANKED
            others = [choice for choice in distribution.choices if not _is_number(choice)]
            self._cells = sorted(numbers) + others if self.is_ranked else list(distribution.choices)
            self.low, self.high = 0.0, self.choices - 1.0
            self.step = 1
            self.log = False
        elif isinstance(distribution, FloatDistribution | IntDistribution):
            self.low, self.high = hull or (distribution.low, distribution.high)
            self.step = distribution.step
            self.log = distribution.log
        else:
            raise TypeError(f"{type(distribution).__name__} is not a supported distribution.")
        margin = (self.step or 0) / 2
        self.log = self.log and self.high + margin > (self.low - margin) * _LEAST_LOG_RATIO
        self.start = self._warp(self.low - margin)
        self.width = self._warp(self.high + margin) - self.start
        if self.width == math.inf:
            raise ValueError(
                f"The range from {self.low} to {self.high} is too wide: its length overflows."
            )

    @property
    def count(self) -> float:
        """How many values the parameter can take."""
        if self.distribution.single():
            return 1
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    def encode(self, param: Any) -> float:
        """Return the coordinate of a value. It is outside [0, 1] if the value is out of range."""
        value = self._cell_of(param) if self.choices else param
        if self.step and math.isfinite(steps := (value - self.low) / self.step):
            value = self.low + round(steps) * self.step  # 0.3 and 0.1 + 0.2 are one point
        if self.log and value <= 0:
            return -math.inf
        return (self._warp(value) - self.start) / self.width

    def locate(self, value: Any) -> float:
        """Return the coordinate nearest to any value, or NaN if the axis has no such kind."""
        return min(max(self.encode(value), 0.0), 1.0) if self._is_its_kind(value) else math.nan

    def covers(self, value: Any) -> bool:
        return self._is_its_kind(value) and (self.choices > 0 or self.low <= value <= self.high)

    def holds(self, value: Any) -> bool:
        """Tell whether a value can be passed on as it is, without a rounding error."""
        return self.step is None and isinstance(value, float) and self.covers(value)

    def _is_its_kind(self, value: Any) -> bool:
        if self.choices:
            return not math.isnan(self._cell_of(value))
        return isinstance(value, Real) and math.isfinite(value)

    def _cell_of(self, choice: Any) -> float:
        """Return the cell of a choice, even as a storage has changed it, or else NaN."""
        if choice in self._cells:
            return self._cells.index(choice)
        stored = storable(self._cells)
        return stored.index(storable(choice)) if storable(choice) in stored else math.nan

    def decode(self, x: float) -> Any:
        value = self.start + x * self.width
        if self.log:
            value = math.exp(value)
        if self.step:
            value = self.low + round((value - self.low) / self.step) * self.step
        elif x <= 0 or x >= 1:
            value = self.low if x <= 0 else self.high
        value = float(min(max(value, self.low), self.high))
        return (
            self._cells[int(value)] if self.choices else self.distribution.to_external_repr(value)
        )

    def bounced(self, value: Any, share: float) -> Any:
        """Return a value in range. One beyond it comes back by a ``share`` of its overshoot."""
        if self.holds(value):
            return value
        if math.isnan(wall := self.locate(value)):
            return self.decode(share)
        return self.decode(wall - share * min(max(self.encode(value) - wall, -1.0), 1.0))

    def around(self, value: Any, rng: np.random.Generator) -> Iterator[Any]:
        """Yield ``value``, and then other values of the range, the nearest first."""
        yield value
        x = self.encode(value)
        if not self.step:
            yield self.decode(x + rng.uniform(0.001, 0.01) * (0.5 - x))
            return
        start = self._cell_of(value) if self.choices else round((value - self.low) / self.step)
        side = 1 if rng.random() < 0.5 else -1
        for distance in range(1, int(self.count)):
            for cell in (start + side * distance, start - side * distance):
                if 0 <= cell < self.count:
                    yield self.decode(
                        (self._warp(self.low + cell * self.step) - self.start) / self.width
                    )

    def stretch(self, param: float) -> float:
        """Return the derivative of the value with respect to the coordinate."""
        return self.width * param if self.log else self.width

    def _warp(self, value: float) -> float:
        return math.log(value) if self.log else value


class _Grid:
    """The discrete axes as arrays, to round many points at once."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._discrete = [i for i, axis in enumerate(axes) if axis.step]
        rows = [(a.start, a.width, a.low, a.high, a.step, a.log) for a in axes if a.step]
        self._columns = np.array(rows, dtype=float).reshape(-1, 6).T

    def snap(self, x: Array) -> Array:
        if not self._discrete:
            return x
        start, width, low, high, step, log = self._columns
        values = start + x[:, self._discrete] * width
        np.exp(values, out=values, where=log > 0)
        values = (low + ((values - low) / step).round() * step).clip(low, high)
        np.log(values, out=values, where=log > 0)
        snapped = x.copy()
        snapped[:, self._discrete] = (values - start) / width
        return snapped


class Space:
    """Axes in the order of their names, which is the same on every storage."""

    def __init__(
        self,
        axes: Mapping[str, Axis],
        fixed: Mapping[str, Any] | None = None,
        dependent: Collection[str] = (),
    ) -> None:
        if len(axes) > MAX_PARAMETERS:
            raise ValueError(
                f"The study has {len(axes)} parameters, but optuna-swarm's samplers handle at "
                f"most {MAX_PARAMETERS}."
            )
        self.axes = dict(sorted(axes.items()))
        self.fixed = {name: value for name, value in (fixed or {}).items() if name in axes}
        """The parameters that the user now holds at one value."""
        self.dependent = axes.keys() & dependent
        """The parameters whose ranges depend on other parameters."""
        self.cube = Cube(
            continuous=np.array([axis.step is None for axis in self.axes.values()], dtype=bool),
            choices=np.array([axis.choices for axis in self.axes.values()], dtype=np.int64),
            snap=_Grid(list(self.axes.values())).snap,
            ranked=tuple(i for i, axis in enumerate(self.axes.values()) if axis.is_ranked),
            counts=tuple(axis.count for axis in self.axes.values()),
        )

    def encode(self, params: Mapping[str, Any]) -> Array:
        """Return the point of a trial, with NaN for the parameters that it lacks."""
        axes = self.axes.items()
        return np.array([axis.encode(params[n]) if n in params else np.nan for n, axis in axes])

    def locate(self, params: Mapping[str, Any]) -> Array | None:
        """Return the point nearest to any parameters, with NaN for those not given."""
        if not params:
            return None
        x = [axis.locate(params[n]) if n in params else np.nan for n, axis in self.axes.items()]
        return None if np.isnan(x).all() else np.array(x)

    def decode(self, x: Array) -> dict[str, Any]:
        return {
            n: axis.decode(u) for (n, axis), u in zip(self.axes.items(), x.tolist(), strict=True)
        }

    def snap(self, x: Array) -> Array:
        return self.encode(self.decode(x))


@dataclass
class _Range:
    """The ranges that one parameter has had, and for how many ``trials`` the latest has held."""

    latest: BaseDistribution
    hull: tuple[float, float] | None
    trials: int = 0
    is_dependent: bool = False
    shift: int = 0
    """The greatest common divisor of the moves of an integer's lower end."""

    @property
    def is_held(self) -> bool:
        """Whether the range has been cut to a single value. Earlier trials keep their axis."""
        return self.latest.single() and not self.is_dependent

    def axis(self) -> Axis:
        if self.is_dependent and self.hull and isinstance(self.latest, IntDistribution):
            low, high = map(int, self.hull)
            step = math.gcd(self.latest.step, self.shift)  # the steps start from a moving end
            return Axis(IntDistribution(low, high, log=self.latest.log, step=step))
        return Axis(self.latest, self.hull if self.is_dependent or self.is_held else None)


class SpaceLearner:
    """Learns the space from trials: every parameter that any of them has.

    A parameter follows its latest range. If its range keeps changing, as when it depends on
    another parameter, it takes the hull of all of them.
    """

    def __init__(self, declared: Mapping[str, BaseDistribution]) -> None:
        self._declared = declared
        self._ranges: dict[str, _Range] = {}

    def learn(self, distributions: Mapping[str, BaseDistribution]) -> bool:
        """Take in a trial's distributions, and tell whether the space has changed."""
        changed = False
        for name, distribution in distributions.items():
            known = self._ranges.get(name)
            if known is None:
                known = self._ranges[name] = _Range(distribution, _bounds(distribution))
                changed = True
            elif vars(distribution) != vars(known.latest) and known.hull:
                low, high = _bounds(distribution) or known.hull
                if isinstance(distribution, IntDistribution):
                    shift = math.gcd(known.shift, int(low - known.hull[0]))
                    changed |= shift != known.shift
                    known.shift = shift
                hull = min(low, known.hull[0]), max(high, known.hull[1])
                changed |= not known.is_dependent or hull != known.hull
                if not known.is_dependent:  # a dependent range keeps its axis
                    known.is_dependent = known.trials < _SETTLED_TRIALS
                    known.latest = distribution
                    known.trials = 0
                known.hull = hull
            known.trials += 1
        return changed

    def space(self, fixed: Mapping[str, Any] | None = None) -> Space:
        """``fixed`` holds parameters that the user has fixed, maybe outside their ranges."""
        learnt = {name: r for name, r in self._ranges.items() if name not in self._declared}
        axes = {name: known.axis() for name, known in learnt.items()}
        axes |= {name: Axis(distribution) for name, distribution in self._declared.items()}
        axes = {name: axis for name, axis in axes.items() if axis.low < axis.high}
        held = {n: Axis(r.latest).decode(0.0) for n, r in learnt.items() if r.is_held}
        held |= fixed or {}
        for name in held.keys() & axes.keys():
            axis, value = axes[name], held[name]
            if not axis.choices and math.isfinite(axis.locate(value) + axis.encode(value)):
                axes[name] = Axis(axis.distribution, (min(axis.low, value), max(axis.high, value)))
        return Space(axes, held, [name for name, r in self._ranges.items() if r.is_dependent])


def _is_number(choice: Any) -> bool:
    return isinstance(choice, Real) and not isinstance(choice, bool) and choice == choice


def _bounds(distribution: BaseDistribution) -> tuple[float, float] | None:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return distribution.low, distribution.high
    return None
