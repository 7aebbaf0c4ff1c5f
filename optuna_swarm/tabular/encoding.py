"""From a table's features to the numbers that a model sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from optuna_swarm.data.arrays import Floats
from optuna_swarm.tabular.encoders.base import ColumnEncoder, Rows
from optuna_swarm.tabular.encoders.categories import MAX_CATEGORIES, Indicators
from optuna_swarm.tabular.encoders.dates import Dates, Latest
from optuna_swarm.tabular.encoders.numbers import Numbers, OutOfRangeWarning, Scale, WildCellWarning
from optuna_swarm.tabular.encoders.target_means import Supervision, TargetMeans
from optuna_swarm.tabular.kinds import CATEGORICAL, DATE, DURATION, NUMERIC
from optuna_swarm.tabular.messages import Notice
from optuna_swarm.tabular.table import check_size, column_names

__all__ = ["MAX_CATEGORIES", "Encoding", "OutOfRangeWarning", "Scale", "WildCellWarning"]

# A column with more categories gets their mean targets, and indicators only for so many.
_FEW_CATEGORIES = 12
_ENCODERS: list[type[ColumnEncoder]] = [Numbers, Indicators, Dates, TargetMeans, Latest]
_Encoder = TypeVar("_Encoder", bound=ColumnEncoder)


@dataclass(frozen=True)
class Encoding:
    """The encoders of a table's kinds of column, in the order of their inputs."""

    encoders: Sequence[ColumnEncoder]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "numbers" in state:  # A pickle from before there were encoders.
            parts = Numbers(state["numbers"], state["ranges"]), Indicators(state["categories"])
            state = {"encoders": parts}
        vars(self).update(state)

    @classmethod
    def learn(
        cls,
        rows: pd.DataFrame,
        kinds: Mapping[str, str],
        *,
        time: str | None = None,
        replaces_outliers: bool = True,
        marks_gaps: bool = True,
    ) -> Encoding:
        """Learn from training rows, without their targets. ``time`` names their order."""

        def columns(*wanted: str) -> list[str]:
            return [name for name, kind in kinds.items() if kind in wanted]

        numeric = [name for name in columns(NUMERIC, DURATION) if name != time]
        encoders = [
            Numbers.fit(rows, numeric, replaces_outliers=replaces_outliers, marks_gaps=marks_gaps),
            Indicators.fit(rows, dict.fromkeys(columns(CATEGORICAL), MAX_CATEGORIES)),
            Dates.fit(rows, columns(DATE), time),
        ]
        return cls([encoder for encoder in encoders if encoder.inputs])

    def many_levelled(self) -> list[str]:
        """Return the columns that `supervised` may give their mean targets."""
        found = self.get(Indicators)
        return [n for n, keys in found.keys.items() if len(keys) > _FEW_CATEGORIES] if found else []

    def supervised(self, rows: pd.DataFrame, target: Supervision) -> tuple[Encoding, Floats]:
        """Return the encoding with mean targets, and the rows' inputs with cross-fitted ones.

        If it has such means already, they are learnt again for the same inputs.
        """
        names, like, indicators = self.many_levelled(), self.get(TargetMeans), self.get(Indicators)
        if not (indicators and (names or like)):
            return self, self.apply(rows)
        target = target.allowing_for_chance([rows[n] for n in rows if n not in indicators.keys])
        means, cross_fitted = TargetMeans.fit_transform(rows, names, target, like)
        fewer = Indicators.fit(rows, dict.fromkeys(names, _FEW_CATEGORIES))
        fewer = Indicators(indicators.keys | fewer.keys)
        rest = Encoding([fewer if e is indicators else e for e in self.encoders if e is not like])
        X = np.hstack([rest.apply(rows), cross_fitted])
        return Encoding([*rest.encoders, *[means] * bool(means.inputs)]), X

    def reaching(self, rows: pd.DataFrame) -> Encoding:
        """Return the encoding for more training rows, whose dates may be later."""
        return Encoding([e.reaching(rows) if isinstance(e, Dates) else e for e in self.encoders])

    def get(self, kind: type[_Encoder]) -> _Encoder | None:
        return next((encoder for encoder in self.encoders if isinstance(encoder, kind)), None)

    @cached_property
    def input_columns(self) -> list[str]:
        """The table's column that each input comes from."""
        return [column for encoder in self.encoders for column, _ in encoder.inputs]

    @property
    def input_names(self) -> list[str]:
        return column_names(name for encoder in self.encoders for _, name in encoder.inputs)

    def uses(self, kinds: Mapping[str, str]) -> dict[str, str]:
        """Say what is made of each column."""
        found: dict[str, list[str]] = {name: [] for name in kinds}
        for name, use in (pair for encoder in self.encoders for pair in encoder.uses().items()):
            found[name].append(use.replace("value", "length") if kinds[name] == DURATION else use)
        return {name: ", and ".join(uses) for name, uses in found.items()}

    @property
    def is_as_format_2(self) -> bool:
        """Whether the numbers and categories are surely encoded as they were for that format."""
        numbers, indicators = self.get(Numbers), self.get(Indicators)
        sizes = [len(keys) for keys in indicators.keys.values()] if indicators else []
        return not (numbers and numbers.gappy) and max(sizes, default=0) < _FEW_CATEGORIES

    def apply(self, rows: Rows) -> Floats:
        """Return the inputs of new rows."""
        n_rows = len(rows) if isinstance(rows, pd.DataFrame) else 1
        check_size("the data, with a column for each category,", n_rows, len(self.input_columns))
        parts = [encoder.transform(rows, n_rows) for encoder in self.encoders]
        return np.ascontiguousarray(np.hstack(parts) if len(parts) > 1 else parts[0])

    def remarks(self, rows: Rows, unit: str, *, are_new: bool) -> list[Notice]:
        """Name outliers, unknown categories and, in new rows, shifted columns."""
        index = rows.index if isinstance(rows, pd.DataFrame) else [0]
        found = (each.remarks(rows, index, unit, are_new=are_new) for each in self._remarking)
        return [notice for notices in found for notice in notices]

    def to_json(self) -> dict[str, Any]:
        return {key: part for encoder in self.encoders for key, part in encoder.to_json().items()}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], kinds: Mapping[str, str]) -> Encoding:
        found = [kind.from_json(state, list(kinds)) for kind in _ENCODERS if kind.key in state]
        encoding = cls([encoder for encoder in found if encoder.inputs])
        if set(encoding.input_columns) - {""} != set(kinds):
            raise ValueError("its encoders do not fit its columns")
        return encoding

    @cached_property
    def _remarking(self) -> Sequence[ColumnEncoder]:
        """A category that has a mean target is known, though it has no indicator."""
        if not ((means := self.get(TargetMeans)) and (indicators := self.get(Indicators))):
            return self.encoders
        rest = Indicators({n: keys for n, keys in indicators.keys.items() if n not in means.means})
        return [rest if encoder is indicators else encoder for encoder in self.encoders]
