"""The command's preprocessing, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.encoding import Encoding, Scale, usual
from optuna_swarm.tabular.frames import as_table, is_frame
from optuna_swarm.tabular.kinds import NUMERIC, Names, chosen_kinds, feature_kinds
from optuna_swarm.tabular.messages import ColumnError, Notice, TableWarning, warn_of
from optuna_swarm.tabular.schema import Schema
from optuna_swarm.tabular.table import Floats, Table, column_names


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a raw table into standardised numbers, as ``optuna-swarm tune`` does.

    Gaps in numeric columns are filled with the median. Each of a column's 50 commonest categories
    gets a 0/1 output, and "missing" is a category. Row identifiers, dates, free text and empty
    columns are left out with a warning. Later tables are matched by their columns' names.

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
        "numeric" or "categorical", for each column that is used.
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
        return cls.of(schema, Encoding(numbers, {}, ranges or usual(numbers)))

    @property
    def kinds_(self) -> dict[str, str]:
        return self.schema_.kinds

    @property
    def input_columns_(self) -> list[str]:
        return self.encoding_.input_columns

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the columns' kinds, medians, scales and categories from X."""
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        table = self._table(X, reset=True)
        missing = cells.marks(self.missing)
        source = Columns(table, self.decimal, missing, keep_case=self.keep_case)
        chosen = chosen_kinds(table, self.numeric, self.categorical, self.drop)
        if not is_frame(X):  # A matrix of numbers holds features only.
            typed = (name for name in table.cells if isinstance(table.cells[name], np.ndarray))
            chosen = dict.fromkeys(typed, NUMERIC) | chosen
        before = len(table.notices)
        kinds = feature_kinds(source, chosen)
        # A program's user reads no report of the table, so these are worth a warning.
        table.notices[before:] = [TableWarning(*notice.args) for notice in table.notices[before:]]
        schema = Schema(table.columns, table.named, "", kinds, missing, bool(self.keep_case))
        rows = schema.features(source, may_retype=True)
        self.schema_, self.encoding_ = (
            schema,
            Encoding.learn(rows, kinds, replaces_outliers=not self.keep_wild),
        )
        self.notices_ = [*table.notices, *self.encoding_.remarks(rows, table.unit, are_new=False)]
        warn_of(self.notices_)
        return self

    def transform(self, X: Any) -> Floats:
        """Return the outputs for X, whose columns may be in any order, with others among them."""
        check_is_fitted(self, "encoding_")
        inputs, notices = self.encode(self._table(X, reset=False), self.decimal)
        warn_of(notices)
        return inputs

    def fit_transform(self, X: Any, y: object = None) -> Floats:
        """Fit, and return the outputs for X without repeating the warnings."""
        return self.fit(X).encode(self._table(X, reset=False), self.decimal)[0]

    def encode(
        self, table: Table, decimal: str | None = None, missing: Sequence[str] = ()
    ) -> tuple[Floats, list[Notice]]:
        """Return the outputs for a file's table, and all that there is to say about it."""
        source = self.schema_.align(table, decimal, missing)
        rows = self.schema_.features(source)
        notices = self._restore_words(rows) if table.from_frame else []
        notices += self.encoding_.remarks(rows, table.unit, are_new=True)
        return self.encoding_.apply(rows), [*table.notices, *notices]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the outputs' names: numeric columns, then ``column=category``."""
        check_is_fitted(self, "encoding_")
        if input_features is not None:
            given = np.asarray(input_features, dtype=object)
            if not np.array_equal(given, getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal {self.n_features_in_}")
        return np.array(self.encoding_.input_names, dtype=object)

    def _table(self, X: Any, *, reset: bool) -> Table:
        if not is_frame(X):
            X = validate_data(
                self, X, reset=reset, dtype=None, accept_sparse="csr", ensure_all_finite=False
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

    def _restore_words(self, rows: pd.DataFrame) -> list[Notice]:
        """Undo ``pandas.read_csv``, which reads the categories None and NA as gaps."""
        notices: list[Notice] = []
        for name, keys in self.encoding_.categories.items():
            words = [key for key in keys if key.casefold() in ("none", "na", "null", "n/a")]
            gaps = rows[name] == ""
            if len(words) == 1 and "" not in keys and gaps.any():
                rows[name] = rows[name].astype(object).mask(gaps, words[0])
                notices.append(
                    TableWarning(
                        f"Column {name!r} had no gaps in training, but the category {words[0]!r}, "
                        "which pandas reads as one. Its gaps are taken for that category."
                    )
                )
        return notices
