"""Which columns a model learns from, and how to find them again in another table."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells, times
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.kinds import CATEGORICAL, DATE, DURATION, KINDS, NUMERIC
from optuna_swarm.tabular.messages import ColumnError, count, listing
from optuna_swarm.tabular.table import Table, name_key

_PLAIN = re.compile(r"-?\d{1,15}(\.\d{1,2}|\.\d{4,})?")  # 1.234 could have thousands.


@dataclass(frozen=True)
class Schema:
    """The layout of the training table. It is part of the model file."""

    columns: list[str]  # all of them, in the table's order
    named: bool  # False where the names are made up
    target: str  # among the columns only if the table had it; "" for an encoder alone
    kinds: dict[str, str]  # of the columns that are features, in the table's order
    missing: list[str] = field(default_factory=list)
    keep_case: bool = False
    not_missing: list[str] = field(default_factory=list)
    time: str | None = None  # the feature that orders the rows; new rows may lack it
    dates: dict[str, times.DateForm] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Columns, target: str, kinds: dict[str, str], time: str | None) -> Schema:
        """Return the layout of a training table, whose features have these kinds."""
        table = source.table
        dates = {name: times.DateForm.of(source, name) for name in kinds if kinds[name] == DATE}
        marks = [*source.missing], bool(source.keep_case), [*source.not_missing]
        return cls(table.columns, table.named, target, kinds, *marks, time, dates)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_with_dates(state))

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Schema:
        """Rebuild it with the features in the order of ``columns``, whatever that of the keys."""
        schema = cls(**_with_dates(state))
        kinds = {name: schema.kinds[name] for name in schema.columns if name in schema.kinds}
        texts = [schema.target, *schema.columns, *schema.missing, *schema.not_missing]
        if not (
            kinds == schema.kinds
            and set(kinds.values()) <= set(KINDS)
            and schema.target not in kinds
            and all(isinstance(text, str) for text in texts)
        ):
            raise ValueError("its columns do not fit together")
        dates = {n: times.DateForm(*schema.dates[n]) for n in kinds if kinds[n] == DATE}
        return replace(schema, kinds=kinds, dates=dates)

    def align(
        self, table: Table, decimal: str | None = None, missing: Sequence[str] = ()
    ) -> Columns:
        """Give another table's columns the names that they had in training."""
        by_number = table.sparse and all(name.startswith("feature ") for name in self.kinds)
        by_name = by_number or (table.named and self.named)
        found = self._by_name(table) if by_name else self._by_position(table)
        columns = {name: table.cells[other] for name, other in found.items()}
        for name in self.kinds.keys() - found:
            columns[name] = np.full(len(table), np.nan if name == self.time else 0.0)
        marks = [*self.missing, *missing]
        table = replace(table, cells=columns)
        return Columns(table, decimal, marks, self.not_missing, self.keep_case)

    def features(self, source: Columns, *, may_retype: bool = False) -> pd.DataFrame:
        """Return floats, with NaN where missing, and category keys, with "" where missing."""
        values: dict[str, Any] = {}
        for name, kind in self.kinds.items():
            if kind == NUMERIC:
                values[name] = source.numbers(name, may_retype=may_retype)
            elif kind == DATE:
                values[name] = times.read_dates(source, name, self.dates[name])
            elif kind == DURATION:
                values[name] = times.read_durations(source, name)
            else:
                values[name] = source.categories(name).keys
        for numeric, remedy in (
            (True, "are filled with the training rows' median"),
            (False, "count as a category of their own"),
        ):
            gaps = {
                name: np.sum(pd.isna(values[name]) if numeric else values[name] == "")
                for name, kind in self.kinds.items()
                if (kind != CATEGORICAL) == numeric and name != self.time
            }
            if counts := [f"{name} ({rows:,})" for name, rows in gaps.items() if rows]:
                source.table.note(f"Missing cells in {listing(counts)} {remedy}.")
        return pd.DataFrame(values, index=source.table.index)

    def record(self, given: Mapping[Any, Any]) -> dict[str, list[Any]] | None:
        """Return `features` of one row without pandas' cost, or None if a cell needs more care."""
        row = {}
        for name, kind in self.kinds.items():
            if name not in given and name != self.time:
                return None
            if (value := self._cell(given.get(name), name, kind)) is None:
                return None
            row[name] = [value]
        return row

    def _cell(self, value: Any, name: str, kind: str) -> float | str | None:
        if not pd.api.types.is_scalar(value):
            return None
        if value is None or value is pd.NA or value != value:
            return "" if kind == CATEGORICAL else np.nan
        if kind == NUMERIC and isinstance(value, Real | np.bool_) and not self.missing:
            return float(value) if abs(float(value)) < 1e100 else None
        text = cells.from_value(value)
        if cells.is_missing(text) or any(cells.key(m) == cells.key(text) for m in self.missing):
            return None
        if kind == CATEGORICAL:
            return cells.key(text, keep_case=self.keep_case)
        if kind == NUMERIC:
            return cells.to_number(text, ".") if _PLAIN.fullmatch(text) else None
        if times.is_gap(text):
            return np.nan
        is_date = kind == DATE
        number = times.from_iso(text, self.dates[name].offset) if is_date else times.to_hours(text)
        return None if np.isnan(number) else number

    def _by_name(self, table: Table) -> dict[str, str]:
        found = _match_names(list(dict.fromkeys([*self.columns, self.target])), table.columns)
        if table.target is not None:
            found[self.target] = table.target
        absent = [name for name in self.kinds if name not in found and name != self.time]
        if absent and not table.sparse:
            raise ColumnError(
                f"{table.source} lacks {count(len(absent), 'column')} of the training data: "
                f"{listing(map(repr, absent))} (it has {listing(map(repr, table.columns))})"
            )
        if unknown := sorted(set(table.columns) - set(found.values())):
            table.note(f"Ignored, as not in the training data: {listing(unknown)}.")
        return found

    def _by_position(self, table: Table) -> dict[str, str]:
        inputs = [name for name in self.columns if name != self.target]
        layouts = [self.columns, inputs] if table.target is None else [[*inputs, self.target]]
        for names in layouts:
            if len(names) == len(table.columns):
                if table.named or self.named:
                    table.note("Columns are matched by position, for lack of names.")
                return dict(zip(names, table.columns, strict=True))
        raise ColumnError(
            f"{table.source} has {count(len(table.columns), 'column')} that cannot be matched by "
            f"name; the training data had {len(inputs)} besides the target: {listing(inputs)}"
        )


def _with_dates(state: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrade a layout without ``dates``, which read all dates in UTC."""
    upgraded = dict(state)
    orders, kinds = upgraded.pop("day_first", {}), state["kinds"]
    dates = {name: times.DateForm(orders.get(name), 0.0) for name in kinds if kinds[name] == DATE}
    return {"dates": dates} | upgraded


def _match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """Pair equal names, then those of the rest that are spelled nearly alike, one to one."""
    exact = set(wanted) & set(present)
    rest = [name for name in present if name not in exact]
    rivals = Counter(name_key(name) for name in [*wanted, *rest] if name not in exact)
    near = {name_key(name): name for name in rest}
    return {
        name: name if name in exact else near[name_key(name)]
        for name in wanted
        if name in exact or (name_key(name) in near and rivals[name_key(name)] == 2)
    }
