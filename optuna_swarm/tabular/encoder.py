"""The command's preprocessing, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Indices, is_frame, unmasked
from optuna_swarm.data.near_copies import find_dependence
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.encoders.base import Rows
from optuna_swarm.tabular.encoders.categories import Indicators
from optuna_swarm.tabular.encoders.dates import Latest
from optuna_swarm.tabular.encoders.numbers import Numbers, Scale, usual
from optuna_swarm.tabular.encoders.target_means import Supervision, TargetMeans
from optuna_swarm.tabular.encoding import Encoding
from optuna_swarm.tabular.frames import as_table, from_records
from optuna_swarm.tabular.kinds import NUMERIC, Names, chosen_kinds, feature_kinds, time_kind
from optuna_swarm.tabular.messages import ColumnError, Notice, TableWarning, warn_of
from optuna_swarm.tabular.schema import Schema
from optuna_swarm.tabular.table import Floats, Table, column_names


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a raw table into standardised numbers, as ``optuna-swarm tune`` does.

    Gaps in numbers get the median and, if there are several, an output that marks them. A date
    gives its trend and its place in the calendar. Categories get a 0/1 output each, and if there
    are many and ``fit`` has y, their mean target. Row identifiers, free text and empty columns are
    left out with a warning. Later tables are matched by their columns' names.

    Parameters
    ----------
    numeric, categorical, drop : list of str, optional
        Columns to use as numbers, to use as categories, and to leave out. By default a column's
        cells decide.
    missing : list of str, optional
        Further marks of a missing value, such as ``["-999"]``.
    keep_case : bool, default=False
        Whether categories that differ only in letter case are different.
    keep_wild : bool, default=False
        Whether cells such as -999, or 37800 among values near 40, are taken as they are. By
        default they are replaced, with a warning.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are held as text.

    Attributes
    ----------
    kinds_ : dict
        "numeric", "categorical", "date" or "duration", for each column that is used.
    uses_ : dict
        What is made of each of those, in words.
    input_columns_ : list of str
        The table's column that each output comes from.
    notices_ : list of Notice
        What `fit` decided.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"mass": [1.0, None, 3.0], "sex": ["F", "m", "M"]})
    >>> TableEncoder().fit(frame).get_feature_names_out().tolist()
    ['mass', 'sex=f', 'sex=m']
    """

    schema_: Schema
    encoding_: Encoding
    near_copies_: Indices | None = None  # Their groups, if mean targets were cross-fitted by them.

    def __init__(
        self,
        *,
        numeric: Names = None,
        categorical: Names = None,
        drop: Names = None,
        missing: Sequence[object] | None = None,
        keep_case: bool = False,
        keep_wild: bool = False,
        decimal: str | None = None,
    ) -> None:
        self.numeric = numeric
        self.categorical = categorical
        self.drop = drop
        self.missing = missing
        self.keep_case = keep_case
        self.keep_wild = keep_wild
        self.decimal = decimal

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @classmethod
    def of(cls, schema: Schema, encoding: Encoding) -> Self:
        """Return a fitted encoder, from the parts that a model file holds."""
        encoder = cls(missing=schema.missing or None, keep_case=schema.keep_case)
        encoder.schema_, encoder.encoding_ = schema, encoding
        encoder.n_features_in_ = sum(name != schema.target for name in schema.columns)
        return encoder

    @classmethod
    def of_numbers(
        cls, columns: int | Sequence[str], mean: Floats, scale: Floats, ranges: Ranges | None = None
    ) -> Self:
        """Return a fitted encoder for numeric columns, given by their names or their number."""
        if isinstance(columns, int):
            names = [f"feature {i + 1}" for i in range(columns)]
        else:
            names = column_names(columns)
        middle = mean if ranges is None else ranges.middle
        figures = zip(names, np.c_[middle, mean, scale].tolist(), strict=True)
        numbers = {name: Scale(*row) for name, row in figures}
        # Names such as x0, x1 are those that scikit-learn makes up for a matrix.
        named = not isinstance(columns, int) and names != [f"x{i}" for i in range(len(names))]
        schema = Schema(names, named, "", dict.fromkeys(names, NUMERIC))
        return cls.of(schema, Encoding([Numbers(numbers, ranges or usual(numbers))]))

    @property
    def kinds_(self) -> dict[str, str]:
        return self.schema_.kinds

    @property
    def input_columns_(self) -> list[str]:
        return self.encoding_.input_columns

    @property
    def uses_(self) -> dict[str, str]:
        return self.encoding_.uses(self.kinds_)

    @property
    def has_means(self) -> bool:
        """Whether some outputs are mean targets, which `fit_transform` cross-fits."""
        return self.encoding_.get(TargetMeans) is not None

    def fit(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Self:
        """Learn the columns' kinds, medians, scales and categories from X, and means from y."""
        self.fit_transform(X, y, groups, times)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Floats:
        """Fit, and return the outputs for X. A row's mean targets come from other rows.

        Those are no copies of it, are of other ``groups``, and are earlier by ``times``.
        """
        return self.learn(X, y if y is None else _as_targets(y), groups=groups, times=times)

    def learn(
        self,
        X: Any,
        y: NDArray[Any] | None,
        *,
        time: str | None = None,
        as_format_2: bool = False,
        **about_rows: Any,
    ) -> Floats:
        """As `fit_transform`, for a y of floats or of class numbers. ``time`` is a column of X."""
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        table = self._table(X, reset=True)
        missing = cells.marks(self.missing)
        source = Columns(table, self.decimal, missing, table.not_missing, self.keep_case)
        chosen = chosen_kinds(table, self.numeric, self.categorical, self.drop)
        if time := time and table.resolve("times", time):
            chosen[time] = time_kind(source, time) or NUMERIC
        if not is_frame(X):  # A matrix of numbers holds features only.
            typed = (name for name in table.cells if isinstance(table.cells[name], np.ndarray))
            chosen = dict.fromkeys(typed, NUMERIC) | chosen
        before = len(table.notices)
        kinds = feature_kinds(source, chosen, reads_times=not as_format_2)
        # A program's user reads no report of the table, so these are worth a warning.
        table.notices[before:] = [TableWarning(*notice.args) for notice in table.notices[before:]]
        self.schema_ = Schema.of(source, "", kinds, time)
        rows = self.schema_.features(source, may_retype=True)
        self.encoding_ = Encoding.learn(
            rows, kinds, time=time, replaces_outliers=not self.keep_wild, marks_gaps=not as_format_2
        )
        inputs = self._supervise(rows, None if as_format_2 else y, **about_rows)
        self.notices_ = [*table.notices, *self.encoding_.remarks(rows, table.unit, are_new=False)]
        warn_of(self.notices_)
        return inputs

    def relearn(self, X: Any, y: NDArray[Any], **about_rows: Any) -> tuple[Self, Floats]:
        """Return a copy with the mean targets of other training rows, and those rows' outputs."""
        other, rows = copy(self), self.schema_.features(self.schema_.align(as_table(X)))
        other.encoding_ = self.encoding_.reaching(rows)
        return other, other._supervise(rows, y, is_again=True, **about_rows)

    def with_constant(self, value: float) -> Self:
        """Return a copy with a last output that has this value."""
        other = copy(self)
        other.encoding_ = Encoding([*self.encoding_.encoders, Latest(value)])
        return other

    def transform(self, X: Any) -> Floats:
        """Return the outputs for X, whose columns may be in any order, with others among them."""
        check_is_fitted(self, "encoding_")
        inputs, notices = self.encode(self._table(X, reset=False), self.decimal)
        warn_of(notices)
        return inputs

    def inputs_of(self, X: Any) -> tuple[Floats, list[Notice]]:
        """As `encode`, for a frame, a matrix or records. One row as a dict takes a short cut."""
        is_quick = isinstance(X, Mapping) and self.decimal is None
        if is_quick and (row := self.schema_.record(X)):
            return self._applied(row, "row", restores_words=True)
        return self.encode(as_table(X), self.decimal)

    def encode(
        self, table: Table, decimal: str | None = None, missing: Sequence[str] = ()
    ) -> tuple[Floats, list[Notice]]:
        """Return the outputs for a file's table, and all that there is to say about it."""
        rows = self.schema_.features(self.schema_.align(table, decimal, missing))
        inputs, notices = self._applied(rows, table.unit, restores_words=table.from_frame)
        return inputs, [*table.notices, *notices]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the outputs' names: numeric columns, ``column=category``, then the others."""
        check_is_fitted(self, "encoding_")
        if input_features is not None:
            given = np.asarray(input_features, dtype=object)
            if not np.array_equal(given, getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal {self.n_features_in_}")
        return np.array(self.encoding_.input_names, dtype=object)

    def _supervise(
        self,
        rows: pd.DataFrame,
        y: NDArray[Any] | None,
        *,
        groups: Any = None,
        times: Any = None,
        weights: Floats | None = None,
        is_again: bool = False,
    ) -> Floats:
        inputs, self.near_copies_ = self.encoding_.apply(rows), None
        if y is None or not (self.has_means if is_again else self.encoding_.many_levelled()):
            return inputs
        check_consistent_length(inputs, y)
        dependence = find_dependence(inputs, y, groups, times)
        self.near_copies_ = dependence.groups if groups is None else None
        target = Supervision(y, np.ones(len(y)) if weights is None else weights, dependence)
        self.encoding_, inputs = self.encoding_.supervised(rows, target)
        return inputs

    def _applied(
        self, rows: Rows, unit: str, *, restores_words: bool
    ) -> tuple[Floats, list[Notice]]:
        notices = self._restore_words(rows) if restores_words else []
        notices += self.encoding_.remarks(rows, unit, are_new=True)
        return self.encoding_.apply(rows), notices

    def _table(self, X: Any, *, reset: bool) -> Table:
        if not is_frame(X := from_records(X)):
            X = validate_data(
                self,
                unmasked(X),
                reset=reset,
                dtype=None,
                accept_sparse="csr",
                ensure_all_finite=False,
            )
            return as_table(X)
        table = as_table(X)
        if reset:
            if not (len(table) and table.cells):
                raise ColumnError(f"{table.source} has no data: its shape is {X.shape}")
            self.n_features_in_ = len(table.cells)
            if all(isinstance(name, str) for name in X.columns):
                self.feature_names_in_ = np.array(list(X.columns), dtype=object)
            elif hasattr(self, "feature_names_in_"):
                del self.feature_names_in_
        return table

    def _restore_words(self, rows: Rows) -> list[Notice]:
        """Undo ``pandas.read_csv``, which reads the categories None and NA as gaps."""
        notices: list[Notice] = []
        indicators = self.encoding_.get(Indicators)
        for name, word in indicators.gap_words.items() if indicators else ():
            if "" in (keys := list(rows[name])):
                rows[name] = [key or word for key in keys]
                notices.append(
                    TableWarning(
                        f"Column {name!r} had no gaps in training, but the category {word!r}, "
                        "which pandas reads as one. Its gaps are taken for that category."
                    )
                )
        return notices


def _as_targets(y: Any) -> NDArray[Any] | None:
    """Return floats for a measurement, and otherwise class numbers. None for several targets."""
    values = np.asarray(unmasked(y))
    if values.size != len(values):
        return None
    codes, classes = pd.factorize(values.ravel(), sort=True)
    if (codes < 0).any():
        raise ValueError(f"y has no value (NaN) at position {codes.argmin()}.")
    is_measured = values.dtype.kind == "f" or (values.dtype.kind in "iu" and len(classes) > 20)
    return values.ravel().astype(float) if is_measured else codes
