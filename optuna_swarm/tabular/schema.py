"""Which columns a model learns from, how to read them, and how to find them in another table."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells, columns, dates
from optuna_swarm.tabular.dates import DateForm
from optuna_swarm.tabular.frames import Notation, column_names
from optuna_swarm.tabular.kinds import CATEGORICAL, DATE, DURATION, KINDS, NUMERIC, feature_kinds
from optuna_swarm.tabular.messages import ColumnError, Notice, count, listing

Features: TypeAlias = dict[str, Any]
"""Each feature's cells: floats with NaN for gaps, or the keys of categories with "" for gaps."""

# 1.234 is not among these, since it could have thousands.
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,2}|\.\d{4,})?")


@dataclass(frozen=True)
class Schema:
    """All that the training table decided about its columns. It is part of the model file."""

    # All names, in the table's order.
    columns: list[str]
    # False if the names are made up.
    named: bool
    # The kind of each column that is a feature, in the table's order.
    kinds: dict[str, str]
    # A saved model's target, which is among the columns only if the training file had it.
    target: str = ""
    # The feature that orders the rows. New rows may lack it.
    time: str | None = None
    missing: list[str] = field(default_factory=list)
    not_missing: list[str] = field(default_factory=list)
    keep_case: bool = False
    # For each numeric column, as `columns.decimal_marks` gave it.
    decimals: dict[str, str] = field(default_factory=dict)
    dates: dict[str, DateForm] = field(default_factory=dict)
    # The categorical columns in which NA is a code, and no gap.
    letter_codes: list[str] = field(default_factory=list)

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, notation: Notation, time: str | None, notices: list[Notice]
    ) -> Schema:
        """Decide each column's kind, and all that its cells' text leaves open."""
        kinds = feature_kinds(frame, notation, notices)
        if not kinds:
            reasons = [part for notice in notices for part in (" ", *notice.args)]
            raise ColumnError(f"{notation.source} has no column to learn from.", *reasons)

        def having(kind: str) -> list[str]:
            return [name for name in kinds if kinds[name] == kind]

        def has_letter_codes(name: str) -> bool:
            texts = columns.distinct_texts(frame[name], notation.missing)[1]
            return columns.holds_letter_codes(texts)

        return cls(
            columns=list(frame.columns),
            named=notation.named,
            kinds=kinds,
            time=time,
            missing=list(notation.missing),
            not_missing=list(notation.not_missing),
            keep_case=bool(notation.keep_case),
            decimals=columns.decimal_marks(frame, having(NUMERIC), notation, {}),
            dates={name: DateForm.learn(frame[name], notation) for name in having(DATE)},
            letter_codes=list(filter(has_letter_codes, having(CATEGORICAL))),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Schema:
        """Rebuild it with the features in the order of ``columns``, whatever that of the keys."""
        schema = cls(**state)
        kinds = {name: schema.kinds[name] for name in schema.columns if name in schema.kinds}
        texts = [schema.target, *schema.columns, *schema.missing, *schema.not_missing]
        if not (
            kinds == schema.kinds
            and set(kinds.values()) <= set(KINDS)
            and schema.target not in kinds
            and set(schema.decimals.values()) <= {"", ".", ","}
            and all(isinstance(text, str) for text in texts)
        ):
            raise ValueError("its columns do not fit together")
        forms = {name: DateForm(**state["dates"][name]) for name in kinds if kinds[name] == DATE}
        return replace(schema, kinds=kinds, dates=forms)

    def with_target(self, target: str, header: Sequence[str]) -> Schema:
        """Name the target. ``header`` has the names in the training file, if there was one."""
        if target in header and [name for name in header if name != target] == self.columns:
            return replace(self, target=target, columns=list(header))
        return replace(self, target=column_names([*self.columns, target])[-1])

    def align(self, frame: pd.DataFrame, notation: Notation, notices: list[Notice]) -> pd.DataFrame:
        """Give another table's columns the names that they had in training."""
        by_number = notation.sparse and all(name.startswith("feature ") for name in self.kinds)
        if by_number or (notation.named and self.named):
            found = self._match_by_name(list(frame.columns), notation, notices)
        else:
            found = self._match_by_position(list(frame.columns), notation, notices)
        aligned = frame[list(found.values())].set_axis(list(found), axis=1)
        if absent := [name for name in self.kinds if name not in found]:
            fillings = {name: np.nan if name == self.time else 0.0 for name in absent}
            return pd.concat([aligned, pd.DataFrame(fillings, index=frame.index)], axis=1)
        return aligned

    def notation_for(self, notation: Notation) -> Notation:
        """Add what was said about the training table's cells to what is said about another's."""
        missing = [*self.missing, *notation.missing]
        return replace(
            notation, missing=missing, not_missing=self.not_missing, keep_case=self.keep_case
        )

    def features(
        self, frame: pd.DataFrame, notation: Notation, notices: list[Notice], *, is_new: bool
    ) -> Features:
        """Read the features of a frame whose columns have the training table's names."""
        notation = self.notation_for(notation)
        numeric = [name for name, kind in self.kinds.items() if kind == NUMERIC]
        marks = columns.decimal_marks(frame, numeric, notation, self.decimals)
        features: Features = {}
        for name, kind in self.kinds.items():
            column = frame[name]
            if kind == NUMERIC:
                values = columns.to_numbers(column, marks[name], notation, notices, is_new=is_new)
                features[name] = values
            elif kind == DATE:
                features[name] = dates.to_days(column, self.dates[name], notation, notices)
            elif kind == DURATION:
                features[name] = dates.to_hours(column, notation, notices)
            else:
                na_is_code = name in self.letter_codes
                found = columns.to_categories(column, notation, notices, na_is_code=na_is_code)
                features[name] = found.keys
        notices += self._about_gaps(features)
        return features

    def record_features(self, record: Mapping[Any, Any]) -> Features | None:
        """As `features`, for one row and without pandas' cost. None if a cell needs more care."""
        features = {}
        for name, kind in self.kinds.items():
            if name not in record and name != self.time:
                return None
            value = self._ordinary_cell(record.get(name), name, kind)
            if value is None:
                return None
            features[name] = [value]
        return features

    def _ordinary_cell(self, value: Any, name: str, kind: str) -> float | str | None:
        if not pd.api.types.is_scalar(value):
            return None
        if value is None or value is pd.NA or value != value:
            return "" if kind == CATEGORICAL else np.nan
        if kind == NUMERIC and isinstance(value, Real | np.bool_) and not self.missing:
            return float(value) if abs(float(value)) < columns.LARGEST_NUMBER else None
        text = cells.from_value(value)
        if cells.is_missing(text) or any(cells.key(m) == cells.key(text) for m in self.missing):
            return None
        if kind == CATEGORICAL:
            return cells.key(text, keep_case=self.keep_case)
        if kind == NUMERIC:
            return float(text) if _PLAIN_NUMBER.fullmatch(text) else None
        if kind == DATE:
            return dates.ordinary_day(text, self.dates[name])
        hours = dates.hours_of(text)
        return None if np.isnan(hours) else hours

    def _about_gaps(self, features: Features) -> list[Notice]:
        filled, own_category = [], []
        for name, kind in self.kinds.items():
            if kind == CATEGORICAL:
                if n_gaps := np.count_nonzero(features[name] == ""):
                    own_category.append(f"{name} ({n_gaps:,})")
            elif name != self.time and (n_gaps := np.count_nonzero(np.isnan(features[name]))):
                filled.append(f"{name} ({n_gaps:,})")
        return [
            Notice(f"Missing cells in {listing(counts)} {remedy}.")
            for counts, remedy in (
                (filled, "are filled with the training rows' median"),
                (own_category, "count as a category of their own"),
            )
            if counts
        ]

    def _match_by_name(
        self, present: list[str], notation: Notation, notices: list[Notice]
    ) -> dict[str, str]:
        found = _match_names(list(dict.fromkeys([*self.columns, self.target])), present)
        if notation.target is not None:
            found[self.target] = notation.target
        absent = [name for name in self.kinds if name not in found and name != self.time]
        if absent and not notation.sparse:
            raise ColumnError(
                f"{notation.source} lacks {count(len(absent), 'column')} of the training data: "
                f"{listing(map(repr, absent))} (it has {listing(map(repr, present))})"
            )
        if unknown := sorted(set(present) - set(found.values())):
            notices.append(Notice(f"Ignored, as not in the training data: {listing(unknown)}."))
        return found

    def _match_by_position(
        self, present: list[str], notation: Notation, notices: list[Notice]
    ) -> dict[str, str]:
        inputs = [name for name in self.columns if name != self.target]
        layouts = [self.columns, inputs] if notation.target is None else [[*inputs, self.target]]
        for names in layouts:
            if len(names) == len(present):
                if notation.named or self.named:
                    notices.append(Notice("Columns are matched by position, for lack of names."))
                return dict(zip(names, present, strict=True))
        raise ColumnError(
            f"{notation.source} has {count(len(present), 'column')} that cannot be matched by "
            f"name; the training data had {len(inputs)} besides the target: {listing(inputs)}"
        )


def _match_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """Pair equal names, then those of the rest that are spelled nearly alike, one to one."""
    exact = set(wanted) & set(present)
    rest = [name for name in present if name not in exact]
    rivals = Counter(cells.name_key(name) for name in [*wanted, *rest] if name not in exact)
    near = {cells.name_key(name): name for name in rest}
    found = {}
    for name in wanted:
        if name in exact:
            found[name] = name
        elif (key := cells.name_key(name)) in near and rivals[key] == 2:
            found[name] = near[key]
    return found
