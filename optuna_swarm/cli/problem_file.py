"""The problem file of ``run`` and ``suggest``: parameters, objectives, limits and mixtures."""

from __future__ import annotations

import copy
import difflib
import json
import math
import tomllib
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial

from optuna_swarm import CLPSOBFGSSampler, Mixture
from optuna_swarm.cli.errors import UserError
from optuna_swarm.samplers.mixtures import Mixtures

Params = dict[str, Any]
Distribution = CategoricalDistribution | FloatDistribution | IntDistribution

# The squares of larger numbers could overflow.
_LARGEST_NUMBER = 1e100


@dataclass(frozen=True)
class Problem:
    space: dict[str, Distribution]
    directions: dict[str, str]
    """For each objective, "minimize" or "maximize"."""
    limits: dict[str, dict[str, float]]
    """For each result that has limits, its "min", its "max" or both."""
    mixtures: Sequence[Mixture]
    given: Params
    """The values of the parameters that are not chosen."""

    @property
    def results(self) -> list[str]:
        return list(self.directions | self.limits)

    def values(self, results: Mapping[str, float]) -> list[float]:
        return [results[name] for name in self.directions]

    def constraints(self, results: Mapping[str, float]) -> list[float]:
        """Return by how much each limit is broken. At most 0 meets it."""
        return [
            results[name] - bound if side == "max" else bound - results[name]
            for name, bounds in sorted(self.limits.items())
            for side, bound in sorted(bounds.items())
        ]

    def outside(self, params: Params) -> list[str]:
        """Return the parameters whose values are beyond their ranges."""
        return [
            name
            for name, each in self.space.items()
            if not isinstance(each, CategoricalDistribution)
            and not each.low <= params[name] <= each.high
        ]

    def tidy(self, params: Params) -> Params:
        """Return a setting in the file's order, with 0.3 for a step at 0.30000000000000004."""
        tidied = {name: params[name] for name in self.space}
        for name, each in self.space.items():
            if isinstance(each, FloatDistribution) and each.step:
                steps = round((params[name] - each.low) / each.step)
                nearest = float(exact(each.low) + steps * exact(each.step))
                if abs(nearest - params[name]) < 1e-6 * each.step:
                    tidied[name] = nearest
        return tidied

    def sampler(self, seed: int, **options: Any) -> CLPSOBFGSSampler:
        return CLPSOBFGSSampler(
            seed=seed, search_space=self.space, mixtures=self.mixtures, **options
        )

    def create_study(self, storage: BaseStorage, name: str) -> optuna.Study:
        directions: Any = list(self.directions.values())
        study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study.set_metric_names(list(self.directions))
        return study

    def study_of(self, trials: Iterable[FrozenTrial]) -> optuna.Study:
        """Return these trials as a study in memory, with this problem's ranges and mixtures."""
        storage = InMemoryStorage()
        study = self.create_study(storage, "experiments")
        Mixtures.given(self.mixtures, self.space).of_study(study, {}, self.space)  # stores them
        for trial in map(copy.copy, trials):
            trial.distributions = {name: self.space[name] for name in trial.params}
            # ``add_trial`` would refuse a value that is out of range, or between two steps.
            storage.create_new_trial(storage.get_study_id_from_name(study.study_name), trial)
        return study


def exact(number: float) -> Decimal:
    """Return a number as it is written, for sums without rounding errors."""
    return Decimal(str(number))


def spelled(value: object) -> str:
    """Return a parameter's value as the problem file has it, but without quotes."""
    return value if isinstance(value, str) else json.dumps(value)


def load_problem(path: str, given: Sequence[str] = ()) -> Problem:
    """Read a problem file. ``given`` has the arguments of ``--given``, as NAME=VALUE."""
    with _inside(path):
        try:
            file = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
        except OSError as error:
            raise ValueError(error.strerror or error) from None
        except UnicodeError:
            raise ValueError("it is not UTF-8 text") from None
        _table(file, ("minimize", "maximize", "parameters", "limits", "mixtures"))
        with _inside("[parameters]"):
            tables = _table(file.get("parameters", {}))
            if not tables:
                raise ValueError("there is none; add one, such as x = { low = 0, high = 1 }")
        space = {name: _distribution(name, table) for name, table in tables.items()}
        known = {name: space[name] for name, table in tables.items() if table.get("given")}
        directions = _directions(file)
        with _inside("[limits]"):
            bounds = _table(file.get("limits", {}))
        limits = {name: _limit(name, table) for name, table in bounds.items()}
        for name in directions | limits:
            if name in space:
                raise ValueError(f"{name!r} is a parameter, but objectives and limits are results")
        mixtures = _mixtures(file.get("mixtures", []), space, known)
        CLPSOBFGSSampler(search_space=space, mixtures=mixtures)  # refuses what cannot be met
    return Problem(space, directions, limits, mixtures, _given_values(given, known))


@contextmanager
def _inside(place: str) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except (TypeError, ValueError, UserError) as error:
        raise UserError(f"{place}: {error}") from None


def _table(value: Any, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{value!r} is not a table, as in {{ key = value }}")
    for key in value:
        if keys is not None and key not in keys:
            similar = difflib.get_close_matches(key, keys, 1)
            hint = f"did you mean {similar[0]!r}?" if similar else f"use {', '.join(keys)}"
            raise ValueError(f"unknown key {key!r}; {hint}")
    return value


def _number(table: Mapping[str, Any], key: str, *, whole: bool = False) -> Any:
    if key not in table:
        raise ValueError(f"{key} is missing")
    value = table[key]
    if type(value) not in (int, float) or not abs(value) <= _LARGEST_NUMBER:
        raise ValueError(f"{key} must be a finite number, not {value!r}")
    if whole and value % 1:
        raise ValueError(f"{key} must be a whole number, not {value!r}")
    return int(value) if whole else float(value)


def _distribution(name: str, table: Any) -> Distribution:
    with _inside(f"parameter {name!r}"):
        if name in ("minimize", "maximize") and not isinstance(table, dict):
            raise ValueError(f"{name} belongs at the top of the file, above [parameters]")
        _table(table, ("low", "high", "type", "log", "step", "choices", "given"))
        if not name.strip():
            raise ValueError("it needs a name")
        for key in ("log", "given"):
            if not isinstance(table.get(key, False), bool):
                raise ValueError(f"{key} must be true or false, not {table[key]!r}")
        return _choices(table) if "choices" in table else _range(table)


def _choices(table: Mapping[str, Any]) -> CategoricalDistribution:
    choices = table["choices"]
    if others := sorted(table.keys() - {"choices", "given"}):
        raise ValueError(f"choices do not go with {others[0]}")
    if not isinstance(choices, list) or not choices:
        raise ValueError('choices must be a list such as ["a", "b"], and not empty')
    for place, choice in enumerate(choices):
        is_number = isinstance(choice, float) and math.isfinite(choice)
        if not (is_number or isinstance(choice, str | int)):
            raise ValueError(f"a choice is a text, a number, true or false, not {choice!r}")
        if any(choice == other or spelled(choice) == spelled(other) for other in choices[:place]):
            raise ValueError(f"the choice {choice!r} comes twice")
    return CategoricalDistribution(choices)


def _range(table: Mapping[str, Any]) -> FloatDistribution | IntDistribution:
    kind, log = table.get("type", "float"), table.get("log", False)
    if kind not in ("float", "int"):
        raise ValueError(f'type must be "float" or "int", not {kind!r}')
    low, high = (_number(table, key, whole=kind == "int") for key in ("low", "high"))
    if low > high:
        raise ValueError(f"low ({table['low']}) is above high ({table['high']})")
    if log and low <= 0:
        raise ValueError(f"log needs a low above 0, not {table['low']}")
    step = _number(table, "step", whole=kind == "int") if "step" in table else None
    if table.get("given"):
        step = None  # what is not chosen may lie between two steps
    if step is not None:
        if log:
            raise ValueError("log does not go with step")
        if not step > 1e-15 * (high - low) or step > high - low > 0:
            raise ValueError(f"step must be above 0, and fit into the range, not {table['step']}")
        steps = (exact(high) - exact(low)) // exact(step)
        high = type(high)(exact(low) + steps * exact(step))
    if kind == "int":
        return IntDistribution(low, high, log=log, step=step or 1)
    return FloatDistribution(low, high, log=log, step=step)


def _directions(file: Mapping[str, Any]) -> dict[str, str]:
    directions = {}
    for direction in ("minimize", "maximize"):
        names = file.get(direction, [])
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str) or not name.strip():
                raise ValueError(f"{direction} takes a name or a list of names, not {name!r}")
            if name in directions:
                raise ValueError(f"{name!r} is an objective twice")
            directions[name] = direction
    if not directions:
        raise ValueError('there is no objective: begin with minimize = "NAME" or maximize = "NAME"')
    return directions


def _limit(name: str, table: Any) -> dict[str, float]:
    with _inside(f"the limit on {name!r}"):
        bounds = {side: _number(table, side) for side in _table(table, ("min", "max"))}
        if not bounds:
            raise ValueError("it needs min, max or both")
        if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
            raise ValueError(f"min ({table['min']}) is above max ({table['max']})")
    return bounds


def _mixtures(tables: Any, space: dict[str, Distribution], given: Collection[str]) -> list[Mixture]:
    if not isinstance(tables, list):
        raise ValueError("each mixture begins with [[mixtures]], in double brackets")
    mixtures = []
    for number, table in enumerate(tables, 1):
        with _inside(f"mixture {number}"):
            names = _table(table, ("names", "total", "at_most")).get("names")
            if not isinstance(names, list):
                raise ValueError("names must be a list of parameters")
            for name in names:
                if not isinstance(name, str) or name not in space:
                    raise ValueError(f"{name!r} is not in [parameters]")
                if name in given:
                    raise ValueError(f"{name!r} is given, but a mixture's amounts are chosen")
            total = _number(table, "total") if "total" in table else 1.0
            mixtures.append(Mixture(names, total, table.get("at_most")))
    return mixtures


def _given_values(arguments: Sequence[str], space: dict[str, Distribution]) -> Params:
    values = {}
    for argument in arguments:
        with _inside(f"--given {argument}"):
            name = next((name for name in space if argument.startswith(f"{name}=")), None)
            if name is None:
                raise ValueError("write NAME=VALUE, for a parameter that has given = true")
            if name in values:
                raise ValueError(f"{name} is given twice")
            values[name] = _given_value(argument.removeprefix(f"{name}="), space[name])
    for name in space:
        if name not in values:
            raise UserError(f"{name} is known before a run, not chosen: pass --given {name}=VALUE")
    return values


def _given_value(text: str, distribution: Distribution) -> Any:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if isinstance(distribution, CategoricalDistribution):
        choices = {spelled(choice): choice for choice in distribution.choices}
        matches = (
            [choices[text]] if text in choices else [c for c in choices.values() if c == number]
        )
        if not matches:
            raise ValueError(f"the choices are {', '.join(choices)}")
        return matches[0]
    low, high = distribution.low, distribution.high
    is_int = isinstance(distribution, IntDistribution)
    if not low <= number <= high or (is_int and number % 1):
        raise ValueError(
            f"it must be a {'whole ' if is_int else ''}number from {low:g} to {high:g}"
        )
    return int(number) if is_int else number
