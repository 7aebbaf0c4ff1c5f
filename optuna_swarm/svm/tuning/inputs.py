"""From what a user passes to the numbers that a model sees."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import validate_data

from optuna_swarm.data.arrays import Floats, is_frame, unmasked
from optuna_swarm.data.dependence import is_missing
from optuna_swarm.data.errors import OptionError, warn
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.checks import dense
from optuna_swarm.svm.objectives.base import feature_names
from optuna_swarm.tabular.messages import Notice, Option, TableError, TableWarning, warn_of

# The trend of the latest rows. A trend is uniform with mean 0 and variance 1.
LATEST = 3**0.5
# New rows are scaled and predicted in batches of this many cells, which bounds the memory.
_BATCH_CELLS = 2**22


def _is_numeric(dtype: Any) -> bool:
    """Tell whether a type of pandas, which has a ``kind``, or of polars holds numbers."""
    if hasattr(dtype, "kind"):
        return dtype.kind in "biuf"
    return bool(dtype.is_numeric() or str(dtype) == "Boolean")


def _is_records(X: Any) -> bool:
    return isinstance(X[0] if isinstance(X, list) and X else X, Mapping) and not issparse(X)


def needs_encoder(X: Any) -> bool:
    """Tell whether X has anything but numbers: text, dates or gaps."""
    if hasattr(X, "collect") and not is_frame(X):
        raise ValueError("X is a lazy frame. Pass X.collect().")
    if is_frame(X) and not all(map(_is_numeric, X.dtypes)):
        return True
    X = check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite=False)
    return bool(np.isnan(X.data if issparse(X) else X).any())


def column_or_values(X: Any, option: str, given: Any) -> Any:
    """Return ``groups`` or ``times`` as values, if they were given as the name of a column."""
    if not isinstance(given, str):
        return given
    if not is_frame(X) or list(X.columns).count(given) != 1:
        raise OptionError(option, given, "must name one column of X, which must be a data frame.")
    if option != "times":
        return X[given]
    with _encoding():
        from optuna_swarm.tabular.frames import as_frame
        from optuna_swarm.tabular.kinds import read_times

        frame, notation = as_frame(X)
        return read_times(frame, frame.columns[list(X.columns).index(given)], notation)


def reading_of(data: Any) -> Mapping[str, Any]:
    """Return the ``attrs`` in which `read_table` tells how it read a frame or a column."""
    return data.attrs if isinstance(getattr(data, "attrs", None), dict) else {}


def warn_of_dependence(X: Any, targets: NDArray[Any], *, has_groups: bool, has_times: bool) -> None:
    """Name a frame's columns by which rows seem to vouch for each other."""
    if is_frame(X) and find_spec("pandas"):
        from optuna_swarm.tabular.checks import about_frame

        for notice in about_frame(X, targets, has_groups=has_groups, has_times=has_times):
            warn(notice)


def plain_targets(y: Any) -> Any:
    """Refuse missing targets, and keep nullable or boxed integers and truth values as such."""
    if "read_from" in reading_of(y) and y.ndim == 1:
        from optuna_swarm.tabular.columns import clean_labels

        y = clean_labels(y)
    values = np.asarray(unmasked(y), dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim and (missing := is_missing(values.ravel())).any():
        raise ValueError(
            f"y has no value (NaN, missing or masked) in {missing.sum():,} of the rows, the first "
            f"at position {missing.argmax()}. Leave them out."
        )
    if not values.size:
        raise ValueError("y has 0 samples, and a model needs rows to learn from.")
    if values.ndim != 1:
        return y
    is_boxed = values.dtype == object and not all(isinstance(value, str) for value in values)
    return np.array(values.tolist()) if is_boxed or isinstance(y, list | tuple) else values


@contextmanager
def _encoding() -> Iterator[list[Notice]]:
    """Pass on an encoder's errors, and the warnings among the notices that the block adds."""
    if not find_spec("pandas"):
        raise ImportError("A table with text or missing cells needs pandas: pip install pandas")
    notices: list[Notice] = []
    try:
        yield notices
    except TableError as error:
        raise error.for_fit() from None
    for notice in notices:
        if isinstance(notice, TableWarning):
            warn(notice.for_fit())


def encode_table(X: Any, y: Any, *, drop: Sequence[str], **about_rows: Any) -> tuple[Any, Floats]:
    """Return an encoder fitted to a raw table, and its outputs.

    ``about_rows`` is for `TableEncoder.learn`.
    """
    with _encoding() as notices:
        from optuna_swarm.tabular import TableEncoder

        encoder = TableEncoder(drop=drop or None)
        numbers = encoder.learn(X, y, **about_rows)
        notices += encoder.notices_
    return encoder, numbers


@dataclass(frozen=True)
class Preprocessor:
    """A raw table goes through ``encoder`` alone. Numbers lose their outliers, and are scaled.

    A *column* is one that the user passed. An *input* is one that the model sees.
    """

    columns: list[str]
    labels: list[str]  # For each column, the name under which its relevance is reported.
    sources: list[str]  # For each input, the column that it comes from, or "".
    standardize: bool
    encoder: Any = None
    ranges: Ranges | None = None
    scaler: StandardScaler | None = None
    has_trend: bool = False  # Whether a last input is made of times that new rows will lack.

    @classmethod
    def of(
        cls, X: Any, width: int, encoder: Any, labels: Sequence[str] | None, *, standardize: bool
    ) -> Preprocessor:
        """Name the inputs of X, which has ``width`` columns."""
        sources = columns = feature_names(X, width)
        if encoder is not None:
            as_given = dict(zip(encoder.schema_.columns, columns, strict=True))
            sources = [as_given[name] for name in encoder.input_columns_]
        if labels is not None and len(labels) != len(columns):
            raise ValueError(f"columns must name each of the {len(columns):,} columns of X.")
        labels = columns if labels is None else [str(label) for label in labels]
        return cls(columns, labels, sources, standardize, encoder)

    @property
    def reported_names(self) -> list[str]:
        """For each input, the name under which its relevance is reported, or ""."""
        labels = dict(zip(self.columns, self.labels, strict=True))
        return [labels.get(source, "") for source in self.sources]

    @property
    def is_mixed(self) -> bool:
        """Whether the table has categories, dates or durations."""
        return self.encoder is not None and set(self.encoder.kinds_.values()) != {"numeric"}

    def fitted(self, X: Floats, weights: Floats) -> Preprocessor:
        """Return it with the ranges and the scales of the given numbers, unless it has some."""
        if self.encoder is not None or self.ranges is not None:
            return self
        if not self.standardize:
            return replace(self, ranges=Ranges.spanning(X))
        ranges = Ranges.learn(X)
        unequal = weights if np.ptp(weights) else None
        scaler = StandardScaler().fit(ranges.replace_outliers(X), sample_weight=unequal)
        return replace(self, ranges=ranges, scaler=scaler)

    def with_trend(self) -> Preprocessor:
        return replace(self, sources=[*self.sources, ""], has_trend=True)

    def scale(self, X: Floats) -> Floats:
        """Return numbers as the model sees them, but for a trend."""
        X = self.ranges.replace_outliers(X) if self.ranges else X
        # Not by `transform`, whose output depends on scikit-learn's global settings.
        return (X - self.scaler.mean_) / self.scaler.scale_ if self.scaler else X

    def warn_of_outliers(self, X: Floats) -> None:
        """Warn of the training cells that `scale` replaces."""
        if self.ranges is not None:
            warn_of(self.ranges.about_training_rows(X, self.columns, Option("standardize", False)))

    def numbers(self, estimator: Any, X: Any) -> Any:
        """Check new rows, warn of values out of range, and return a dense or a sparse matrix."""
        if self.encoder is not None and (is_frame(X) or _is_records(X)):
            if not len(X):
                raise ValueError("X has no rows.")
        elif self.is_mixed:
            raise ValueError("X must be a data frame or a dict, as in fit it had text or dates.")
        elif _is_records(X):
            X = self._from_records(X)
        else:
            options = {"accept_sparse": "csr", "dtype": float, "ensure_all_finite": "allow-nan"}
            X = validate_data(estimator, unmasked(X), reset=False, **options)
        if self.encoder is not None:
            with _encoding() as notices:
                X, found = self.encoder.inputs_of(X)
                notices += found
            return X
        assert self.ranges
        first_rows = X[: 1 + _BATCH_CELLS // X.shape[1]].toarray() if issparse(X) else X
        warn_of(self.ranges.about_new_rows(first_rows, self.columns))
        return X

    def filled(self, X: Any) -> Floats:
        """Return some of `numbers` as a dense matrix, with the training medians in its gaps."""
        X = X.toarray() if issparse(X) else X
        return dense(np.where(np.isnan(X), self.ranges.middle, X) if self.ranges else X)

    def blocks(self, estimator: Any, X: Any) -> Iterator[Floats]:
        """Yield new rows as the model sees them, some at a time."""
        X = self.numbers(estimator, X)
        for batch in gen_batches(X.shape[0], 1 + _BATCH_CELLS // X.shape[1]):
            block = self.scale(self.filled(X[batch]))
            yield np.column_stack([block, np.full(len(block), LATEST)]) if self.has_trend else block

    def as_encoder(self, *, is_named: bool) -> Any:
        """Return a fitted `TableEncoder` that does the same, for a model file."""
        from optuna_swarm.tabular import TableEncoder

        n, scaler, encoder = len(self.columns), self.scaler, self.encoder
        if encoder is None:
            assert self.ranges
            mean, scale = (scaler.mean_, scaler.scale_) if scaler else (np.zeros(n), np.ones(n))
            names = self.columns if is_named else n
            encoder = TableEncoder.of_numbers(names, mean, scale, self.ranges)
        return encoder.with_constant(LATEST) if self.has_trend else encoder

    def _from_records(self, X: Any) -> Floats:
        """Take one row as a dict, a list of such, or a dict of columns."""
        records = X if isinstance(X, list) else [X]
        if absent := [name for name in self.columns if any(name not in row for row in records)]:
            raise ValueError(f"X lacks the column {absent[0]!r} of the training data.")
        cells = [np.array([row[name] for name in self.columns], float).T for row in records]
        return np.vstack(cells)
