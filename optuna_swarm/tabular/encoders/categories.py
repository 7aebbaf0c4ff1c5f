"""Categories, as a 0/1 input for each of the commonest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import TRUTHS
from optuna_swarm.tabular.encoders.base import ColumnEncoder, Rows
from optuna_swarm.tabular.messages import Notice, TableWarning, count, listing

MAX_CATEGORIES = 50


class Levels:
    """Finds cells among some keys. Another table may spell 1.50 as 1.5, and true as 1."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._places = {key: place for place, key in enumerate(keys)}

    def __call__(self, column: Any) -> Indices:
        """Return each cell's place, or -1."""
        if isinstance(column, list):
            return np.array([self.place(key) for key in column], dtype=np.intp)
        codes, found = pd.factorize(column)
        return self(list(found))[codes]

    def place(self, key: str) -> int:
        return self._places[key] if key in self._places else self._by_value.get(_value(key), -1)

    @cached_property
    def _by_value(self) -> dict[float | None, int]:
        return {_value(key): place for key, place in self._places.items()} | {None: -1}


def _value(key: str) -> float | None:
    return TRUTHS.get(key.casefold(), cells.to_number(key, "."))


@dataclass(frozen=True)
class Indicators(ColumnEncoder):
    """A gap is a category, with the key "". One without an input has a 0 in each input."""

    key = "categories"

    keys: dict[str, list[str]]

    @classmethod
    def fit(cls, rows: Rows, most: Mapping[str, int]) -> Self:
        """Keep at most so many categories of each column."""
        keys = {}
        for name, limit in most.items():
            codes, found = pd.factorize(rows[name])
            keys[name] = sorted(found[np.argsort(-np.bincount(codes), kind="stable")[:limit]])
        return cls(keys)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [(n, f"{n}={key or '(missing)'}") for n, keys in self.keys.items() for key in keys]

    def transform(self, rows: Rows, n_rows: int) -> Floats:
        sizes = np.array([len(keys) for keys in self.keys.values()], dtype=np.intp)
        places = [levels(rows[name]) for name, levels in self._levels.items()]
        table = np.array(places, dtype=np.intp).reshape(len(sizes), n_rows)
        X, (columns, known) = np.zeros((n_rows, sizes.sum())), np.nonzero(table >= 0)
        X[known, (sizes.cumsum() - sizes)[columns] + table[columns, known]] = 1.0
        return X

    def uses(self) -> dict[str, str]:
        return {name: count(len(keys), "indicator") for name, keys in self.keys.items()}

    def remarks(self, rows: Rows, index: Any, unit: str, *, are_new: bool) -> list[Notice]:
        return unknown_categories(rows, self._levels, are_new=are_new)

    def to_json(self) -> dict[str, Any]:
        return {self.key: self.keys}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        found = {name: state[cls.key][name] for name in columns if name in state[cls.key]}
        if any(keys != sorted(set(map(str, keys))) for keys in found.values()):
            raise ValueError("its categories are not distinct texts in order")
        return cls(found)

    @cached_property
    def gap_words(self) -> dict[str, str]:
        """The columns without gaps whose one category, such as None, pandas reads as a gap."""
        words = {
            name: [key for key in keys if key.casefold() in ("none", "na", "null", "n/a")]
            for name, keys in self.keys.items()
            if "" not in keys
        }
        return {name: found[0] for name, found in words.items() if len(found) == 1}

    @cached_property
    def _levels(self) -> dict[str, Levels]:
        return {name: Levels(keys) for name, keys in self.keys.items()}


def unknown_categories(rows: Rows, known: Mapping[str, Levels], *, are_new: bool) -> list[Notice]:
    """Name the cells, other than gaps, that are none of their column's levels."""
    notices = []
    for name, levels in known.items():
        if -1 not in (places := levels(rows[name])):
            continue
        others = [key for key in np.asarray(rows[name], dtype=object)[places < 0] if key]
        if others:
            kind = TableWarning if are_new and 2 * len(others) > len(places) else Notice
            message = (
                f"In column {name!r}, rare or new categories count as none of the known ones "
                f"in {count(len(others), 'row')}: {listing(map(repr, dict.fromkeys(others)), 4)}."
            )
            notices.append(kind(message))
    return notices
