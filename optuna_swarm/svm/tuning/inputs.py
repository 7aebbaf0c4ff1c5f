"""From what a user passes to the numbers that a kernel sees."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_consistent_length, gen_batches
from sklearn.utils.validation import validate_data

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.dependence import is_missing
from optuna_swarm.data.errors import OptionError, WildCellWarning, warn
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.data import check_size, dense
from optuna_swarm.svm.objectives.base import MAX_WIDTHS, feature_names

_BATCH_CELLS = 2**22


def _is_frame(X: Any) -> bool:
    return hasattr(X, "shape") and hasattr(X, "columns") and hasattr(X, "dtypes")


def _is_numeric(dtype: Any) -> bool:
    """Tell of a column's type in pandas or, lacking ``kind``, in polars."""
    if hasattr(dtype, "kind"):
        return dtype.kind in "biuf"
    return bool(dtype.is_numeric() or str(dtype) == "Boolean")


def _needs_encoder(X: Any) -> bool:
    if not _is_frame(X):
        if hasattr(X, "collect"):
            raise ValueError("X is a lazy frame. Pass X.collect().")
        return False
    if not all(map(_is_numeric, X.dtypes)):
        return True
    return bool(np.isnan(check_array(X, dtype=float, ensure_all_finite=False)).any())


def column_or_values(X: Any, option: str, given: Any) -> Any:
    """Return ``groups`` or ``times`` as values, if they were given as the name of a column."""
    if not isinstance(given, str):
        return given
    if not _is_frame(X) or list(X.columns).count(given) != 1:
        raise OptionError(option, given, "must name one column of X, which must be a data frame.")
    return X[given]


def warn_of_identifiers(X: Any, targets: NDArray[Any]) -> None:
    """Name a frame's columns that tell rows apart, and so give their targets away."""
    if _is_frame(X) and 1 < len(X.columns) <= MAX_WIDTHS and find_spec("pandas"):
        from optuna_swarm.tabular.training.clues import about_frame

        for notice in about_frame(X, targets):
            warn(notice)


def plain_targets(y: Any) -> Any:
    """Refuse missing targets, and keep nullable or boxed integers and truth values as such."""
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim != 1:
        return y
    if (missing := is_missing(values)).any():
        raise ValueError(
            f"y has no value (NaN) in {missing.sum():,} of the rows, the first at position "
            f"{missing.argmax()}. Leave them out."
        )
    is_boxed = values.dtype == object and not all(isinstance(value, str) for value in values)
    return np.array(values.tolist()) if is_boxed or isinstance(y, list | tuple) else values


def _encode(X: Any, encoder: Any = None, aside: Sequence[str] = ()) -> tuple[Any, Floats]:
    """Return the encoder, a new one unless it is given, and its outputs for a frame."""
    if not find_spec("pandas"):
        raise ImportError("A frame with text or missing cells needs pandas: pip install pandas")
    from optuna_swarm.tabular import TableEncoder, TableError, TableWarning
    from optuna_swarm.tabular.frames import as_table

    def reworded(message: Any) -> Any:  # Its options are the encoder's, and no estimator's.
        return type(message)(message.worded("TableEncoder({}) in a pipeline".format))

    try:
        if encoder is None:
            encoder = TableEncoder(drop=aside or None).set_output(transform="default")
            with warnings.catch_warnings(action="ignore", category=TableWarning):
                numbers, notices = encoder.fit_transform(X), encoder.notices_
        else:
            numbers, notices = encoder.encode(as_table(X))
    except TableError as error:
        raise reworded(error) from None
    for notice in notices:
        if isinstance(notice, TableWarning):
            warn(reworded(notice))
    return encoder, numbers


@dataclass(frozen=True)
class Preprocessor:
    """A raw frame goes through ``encoder`` alone. Numbers are tamed, and then scaled."""

    features: list[str]  # The names of the columns that the user passed.
    sources: list[str]  # For each input, the one of those that it comes from.
    columns: list[str]  # For each input, the name under which its relevance is reported.
    encoder: Any = None
    ranges: Ranges | None = None
    scaler: StandardScaler | None = None

    @classmethod
    def read(
        cls, estimator: Any, X: Any, y: Any, columns: Sequence[str] | None, aside: list[str]
    ) -> tuple[Preprocessor, Floats, Any]:
        """Check training data as scikit-learn does, and return X as numbers, not yet scaled.

        The columns in ``aside`` are no features.
        """
        encoder, y = None, plain_targets(y)
        if aside or _needs_encoder(X):
            y = validate_data(estimator, y=y)
            check_consistent_length(X, y)
            validate_data(estimator, X, skip_check_array=True)
            encoder, numbers = _encode(X, aside=aside)
            features = feature_names(X, len(X.columns))
            as_given = dict(zip(encoder.schema_.columns, features, strict=True))
            sources = [as_given[name] for name in encoder.input_columns_]
        else:
            numbers, y = validate_data(
                estimator, X, y, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan"
            )
            check_size(numbers)
            sources = features = feature_names(X, numbers.shape[1])
        if columns is not None and len(columns) != len(features):
            raise ValueError(f"columns must name each of the {len(features):,} columns of X.")
        reported = dict(
            zip(features, map(str, features if columns is None else columns), strict=True)
        )
        inputs = cls(features, sources, [reported[name] for name in sources], encoder)
        return inputs, dense(numbers), y

    def learn(
        self, X: Floats, weights: Floats | None, *, standardize: bool, replaces_outliers: bool
    ) -> Preprocessor:
        """Return these inputs with the ranges and the scales of the given numbers."""
        if self.encoder is not None:
            return self
        ranges = Ranges.learn(X) if standardize and replaces_outliers else Ranges.spanning(X)
        scaler = (
            StandardScaler().fit(ranges.replace_outliers(X), sample_weight=weights)
            if standardize
            else None
        )
        return replace(self, ranges=ranges, scaler=scaler)

    def scale(self, X: Floats) -> Floats:
        """Return numbers as the kernel sees them."""
        X = self.ranges.replace_outliers(X) if self.ranges else X
        # Not by `transform`, whose output depends on scikit-learn's global settings.
        return (X - self.scaler.mean_) / self.scaler.scale_ if self.scaler else X

    def name_outliers(self, X: Floats) -> None:
        """Warn of the training cells that `scale` replaces."""
        if self.ranges is None or not (outliers := self.ranges.outliers(X)).any():
            return
        warn(
            "Cells that look like typing errors or codes for a missing value were replaced: "
            f"{self.ranges.name_cells(X, outliers, self.features)}.",
            WildCellWarning,
        )

    def numbers(self, estimator: Any, X: Any) -> Any:
        """Check new rows, warn of values out of range, and return a dense or a sparse matrix."""
        if self.encoder is not None:
            if not _is_frame(X):
                raise ValueError(
                    "X must be a data frame, as in fit, where it had text or missing cells."
                )
            if not len(X):
                raise ValueError("X has no rows.")
            return _encode(X, self.encoder)[1]
        assert self.ranges
        finite = "allow-nan" if _is_frame(X) else True
        X = validate_data(
            estimator, X, accept_sparse="csr", dtype=float, reset=False, ensure_all_finite=finite
        )
        seen = dense(X[: 1 + _BATCH_CELLS // X.shape[1]]) if issparse(X) else X
        self.ranges.warn(seen, self.features)
        return (
            np.where(np.isnan(X), self.ranges.middle, X)
            if finite == "allow-nan" and not issparse(X)
            else X
        )

    def blocks(self, estimator: Any, X: Any) -> Iterator[Floats]:
        """Yield new rows as the kernel sees them, some at a time."""
        X = self.numbers(estimator, X)
        for batch in gen_batches(X.shape[0], 1 + _BATCH_CELLS // X.shape[1]):
            yield self.scale(dense(X[batch]))

    def as_encoder(self, *, is_named: bool) -> Any:
        """Return a fitted `TableEncoder` that does the same, for a model file."""
        from optuna_swarm.tabular import TableEncoder

        if self.encoder is not None:
            return self.encoder
        n, scaler = len(self.features), self.scaler
        mean, scale = (scaler.mean_, scaler.scale_) if scaler else (np.zeros(n), np.ones(n))
        return TableEncoder.of_numbers(self.features if is_named else n, mean, scale, self.ranges)
