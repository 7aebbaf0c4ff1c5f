"""From a raw table to the numbers that a model sees, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats, Indices, is_frame, is_measurement, unmasked
from optuna_swarm.data.near_copies import find_dependence
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular import cells, frames
from optuna_swarm.tabular.frames import Notation
from optuna_swarm.tabular.inputs import (
    ColumnEncoder,
    Dates,
    Indicators,
    Latest,
    Numbers,
    Scale,
    n_rows,
)
from optuna_swarm.tabular.kinds import (
    CATEGORICAL,
    DATE,
    DURATION,
    NUMERIC,
    Names,
    chosen_kinds,
    time_kind,
)
from optuna_swarm.tabular.messages import ColumnError, Notice, TableWarning, count, listing, warn_of
from optuna_swarm.tabular.schema import Features, Schema
from optuna_swarm.tabular.target_means import Supervision, TargetMeans

MAX_CATEGORIES = 50
# With y, a column with more categories gets their mean targets, and indicators only for so many.
_FEW_CATEGORIES = 12
# The outputs come in this order.
_ENCODERS: list[type[ColumnEncoder]] = [Numbers, Indicators, Dates, TargetMeans, Latest]
_Encoder = TypeVar("_Encoder", bound=ColumnEncoder)


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a raw table into standardised numbers, as ``optuna-swarm tune`` does.

    Gaps in numbers get the median and, if there are several, an output that marks them. A date
    gives its trend and its place in the calendar. Categories get a 0/1 output each, and if there
    are many and ``fit`` has y, their mean target. Row identifiers, free text and empty columns are
    left out with a warning. Later tables are matched by their columns' names.

    The options add to those that `read_table` leaves in a frame's ``attrs``.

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
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read dates such as 01/02/03, if the training rows do not show it.
    first_year : int, optional
        The earliest year that a two-digit year can mean, if the training rows do not show it.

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
    # The names in the file that the training rows came from, the target's among them.
    header_: Sequence[str] = ()
    # Each training row's group of near copies, if mean targets were cross-fitted by those.
    near_copies_: Indices | None = None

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
        date_order: str | None = None,
        first_year: int | None = None,
    ) -> None:
        self.numeric = numeric
        self.categorical = categorical
        self.drop = drop
        self.missing = missing
        self.keep_case = keep_case
        self.keep_wild = keep_wild
        self.decimal = decimal
        self.date_order = date_order
        self.first_year = first_year

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @property
    def kinds_(self) -> dict[str, str]:
        return self.schema_.kinds

    @property
    def uses_(self) -> dict[str, str]:
        found: dict[str, list[str]] = {name: [] for name in self.kinds_}
        for encoder in self._encoders:
            for name, use in encoder.uses().items():
                is_duration = self.kinds_[name] == DURATION
                found[name].append(use.replace("value", "length") if is_duration else use)
        return {name: ", and ".join(uses) for name, uses in found.items()}

    @property
    def has_means(self) -> bool:
        """Whether some outputs are mean targets, which `fit_transform` cross-fits."""
        return self._get(TargetMeans) is not None

    def fit(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Self:
        """Learn the columns' kinds, medians, scales and categories from X, and means from y."""
        self.fit_transform(X, y, groups, times)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Floats:
        """Fit, and return the outputs for X. A row's mean targets come from other rows.

        Those are no copies of it, are of other ``groups``, and are earlier by ``times``.
        """
        outputs = self.learn(X, None if y is None else _as_targets(y), groups=groups, times=times)
        warn_of(self.notices_)
        return outputs

    def transform(self, X: Any) -> Floats:
        """Return the outputs for X, whose columns may be in any order, with others among them."""
        check_is_fitted(self, "schema_")
        outputs, notices = self.inputs_of(self._validated(X, reset=False))
        warn_of(notices)
        return outputs

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the outputs' names: numeric columns, ``column=category``, then the others."""
        check_is_fitted(self, "schema_")
        if input_features is not None:
            given = np.asarray(input_features, dtype=object)
            if not np.array_equal(given, getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal {self.n_features_in_}")
        names = [name for encoder in self._encoders for _, name in encoder.inputs]
        return np.array(frames.column_names(names), dtype=object)

    def learn(
        self, X: Any, y: NDArray[Any] | None, *, time: str | None = None, **about_rows: Any
    ) -> Floats:
        """As `fit_transform`, for a y of floats or of class numbers, and without warning.

        ``time`` names the column of X that orders the rows. ``about_rows`` may have ``groups``,
        ``times`` and ``weights``.
        """
        X = self._validated(X, reset=True)
        frame, notation = self._as_frame(X)
        notices: list[Notice] = []
        if notation.schema:
            schema = Schema.from_json(notation.schema)
        else:
            chosen: dict[str, str | None] = {}
            if not is_frame(X):  # A matrix of numbers holds features only.
                chosen = dict.fromkeys(frame.select_dtypes("number").columns, NUMERIC)
            options = self.numeric, self.categorical, self.drop
            chosen |= {**notation.kinds, **chosen_kinds(frame, notation.source, notices, *options)}
            if time is not None:
                time = frames.resolve_column(frame, notation.source, "times", time)
                chosen[time] = time_kind(frame[time], notation)
            schema = Schema.learn(frame, replace(notation, kinds=chosen), time, notices)
        features = schema.features(frame, notation, notices, is_new=False)

        def having(*kinds: str) -> list[str]:
            return [name for name, kind in schema.kinds.items() if kind in kinds]

        numeric = [name for name in having(NUMERIC, DURATION) if name != schema.time]
        self.schema_ = schema
        self.header_ = notation.header.splitlines()
        self._encoders: list[ColumnEncoder] = []
        self._set(Numbers.fit(features, numeric, keep_wild=notation.keep_wild))
        self._set(Indicators.fit(features, having(CATEGORICAL), MAX_CATEGORIES))
        self._set(Dates.fit(features, having(DATE), schema.time))
        indicators = self._get(Indicators) or Indicators({})
        names = [name for name, keys in indicators.keys.items() if len(keys) > _FEW_CATEGORIES]
        outputs = self._learn_means(features, names, y, **about_rows)
        self.notices_ = notices + self._remarks(features, frame.index, notation, is_new=False)
        return outputs

    def relearn(self, X: Any, y: NDArray[Any], **about_rows: Any) -> tuple[Self, Floats]:
        """Return a copy for other training rows, and those rows' outputs.

        The outputs and their scales stay. The mean targets, and the range of dates, are theirs.
        """
        frame, notation = self._as_frame(X)
        frame = self.schema_.align(frame, notation, [])
        features = self.schema_.features(frame, notation, [], is_new=True)
        other = copy(self)
        if dates := self._get(Dates):
            other._set(dates.widened(features))
        means = self._get(TargetMeans)
        return other, other._learn_means(
            features, list(means.means if means else []), y, **about_rows
        )

    def with_constant(self, value: float) -> Self:
        """Return a copy with a last output that has this value."""
        other = copy(self)
        other._set(Latest(value))
        return other

    def inputs_of(self, X: Any) -> tuple[Floats, list[Notice]]:
        """Return the outputs for a frame, a matrix or records, and what there is to say of them."""
        notices: list[Notice] = []
        is_record = isinstance(X, Mapping) and self.decimal is None
        if is_record and (features := self.schema_.record_features(X)):
            index: Any = [0]
            notation = Notation()
        else:
            frame, notation = self._as_frame(X)
            index = frame.index
            frame = self.schema_.align(frame, notation, notices)
            features = self.schema_.features(frame, notation, notices, is_new=True)
        # A frame whose index counts a file's lines has the cells as they were written.
        if notation.unit is None and (indicators := self._get(Indicators)):
            notices += indicators.restore_words(features)
        notices += self._remarks(features, index, notation, is_new=True)
        return self._apply(features), notices

    def to_json(self) -> dict[str, Any]:
        """Return what was learnt from the features, for a model file."""
        return {key: part for each in self._encoders for key, part in each.to_json().items()}

    @classmethod
    def from_json(cls, schema: Schema, state: Mapping[str, Any]) -> Self:
        """Return the fitted encoder that a model file describes."""
        names = list(schema.kinds)
        encoder = cls._of(schema, [k.from_json(state, names) for k in _ENCODERS if k.key in state])
        if set(encoder.input_columns_) - {""} != set(names):
            raise ValueError("its encoders do not fit its columns")
        return encoder

    @classmethod
    def of_numbers(
        cls, columns: int | Sequence[str], mean: Floats, scale: Floats, ranges: Ranges
    ) -> Self:
        """Return a fitted encoder for numeric columns, given by their names or their number."""
        if isinstance(columns, int):
            names = [f"feature {i + 1}" for i in range(columns)]
        else:
            names = frames.column_names(columns)
        # Names such as x0, x1 are those that scikit-learn makes up for a matrix.
        named = not isinstance(columns, int) and names != [f"x{i}" for i in range(len(names))]
        schema = Schema(
            names, named, dict.fromkeys(names, NUMERIC), decimals=dict.fromkeys(names, "")
        )
        scales = [Scale(*row) for row in np.c_[ranges.middle, mean, scale].tolist()]
        return cls._of(schema, [Numbers(dict(zip(names, scales, strict=True)), ranges)])

    @classmethod
    def _of(cls, schema: Schema, encoders: Sequence[ColumnEncoder]) -> Self:
        fitted = cls(missing=schema.missing or None, keep_case=schema.keep_case)
        fitted.schema_ = schema
        fitted.n_features_in_ = sum(name != schema.target for name in schema.columns)
        fitted._encoders = []
        fitted.input_columns_ = []
        for encoder in encoders:
            fitted._set(encoder)
        return fitted

    def _get(self, kind: type[_Encoder]) -> _Encoder | None:
        return next((encoder for encoder in self._encoders if isinstance(encoder, kind)), None)

    def _set(self, encoder: ColumnEncoder) -> None:
        """Use an encoder in place of any of its kind. Copies of this object keep theirs."""
        encoders = [each for each in self._encoders if type(each) is not type(encoder)]
        if encoder.inputs:
            encoders.append(encoder)
        self._encoders = sorted(encoders, key=lambda each: _ENCODERS.index(type(each)))
        self.input_columns_ = [column for each in self._encoders for column, _ in each.inputs]

    def _apply(self, features: Features) -> Floats:
        source = "the data, with a column for each category,"
        frames.check_size(source, n_rows(features), len(self.input_columns_))
        parts = [encoder.transform(features) for encoder in self._encoders]
        return np.ascontiguousarray(np.hstack(parts) if len(parts) > 1 else parts[0])

    def _learn_means(
        self,
        features: Features,
        names: list[str],
        y: NDArray[Any] | None,
        *,
        groups: Any = None,
        times: Any = None,
        weights: Floats | None = None,
    ) -> Floats:
        """Learn the named columns' mean targets, and return all outputs with cross-fitted means."""
        outputs = self._apply(features)
        self.near_copies_ = None
        indicators = self._get(Indicators)
        if y is None or indicators is None or not names:
            return outputs
        check_consistent_length(outputs, y)
        dependence = find_dependence(outputs, y, groups, times)
        if groups is None:
            self.near_copies_ = dependence.groups
        target = Supervision(y, np.ones(len(y)) if weights is None else weights, dependence)
        measured = [values for name, values in features.items() if name not in indicators.keys]
        earlier = self._get(TargetMeans)
        means, cross_fitted = TargetMeans.fit_transform(
            features, names, target.allowing_for_chance(measured), earlier
        )
        if earlier is None:
            fewer = Indicators.fit(features, names, _FEW_CATEGORIES)
            self._set(Indicators(indicators.keys | fewer.keys))
        self._set(means)
        outputs = self._apply(features)
        outputs[:, outputs.shape[1] - cross_fitted.shape[1] :] = cross_fitted
        return outputs

    def _remarks(
        self, features: Features, index: Any, notation: Notation, *, is_new: bool
    ) -> list[Notice]:
        """Name wild cells, shifted columns, and the categories that have no output."""
        notices = []
        if numbers := self._get(Numbers):
            notices += numbers.about_ranges(
                features, lambda i: notation.row(index[i]), is_new=is_new
            )
        indicators, means = self._get(Indicators), self._get(TargetMeans)
        with_means = means.levels if means else {}
        for name, levels in ((indicators.levels if indicators else {}) | with_means).items():
            is_unknown = levels.places(features[name]) < 0
            if not is_unknown.any():
                continue
            if others := [key for key in np.asarray(features[name], object)[is_unknown] if key]:
                message = (
                    f"In column {name!r}, rare or new categories count as none of the known ones "
                    f"in {count(len(others), 'row')}: "
                    f"{listing(map(repr, dict.fromkeys(others)), 4)}."
                )
                # Among so many categories that they have means, new ones are to be expected.
                is_odd = is_new and name not in with_means and 2 * len(others) > len(is_unknown)
                notices.append(TableWarning(message) if is_odd else Notice(message))
        return notices

    def _validated(self, X: Any, *, reset: bool) -> Any:
        """Check a matrix as scikit-learn does, and note the training rows' width and names."""
        X = frames.from_records(X)
        if not is_frame(X):
            options = {"dtype": None, "accept_sparse": "csr", "ensure_all_finite": False}
            return validate_data(self, unmasked(X), reset=reset, **options)
        if reset:
            if not all(X.shape):
                raise ColumnError(f"the table has no data: its shape is {X.shape}")
            self.n_features_in_ = X.shape[1]
            if all(isinstance(name, str) for name in X.columns):
                self.feature_names_in_ = np.array(list(X.columns), dtype=object)
            elif hasattr(self, "feature_names_in_"):
                del self.feature_names_in_
        return X

    def _as_frame(self, X: Any) -> tuple[pd.DataFrame, Notation]:
        """Return X as a frame, and its notation with this encoder's options."""
        frame, notation = frames.as_frame(X)
        names = ("decimal", "date_order", "first_year", "keep_case", "keep_wild")
        options = {name: getattr(self, name) for name in names if getattr(self, name)}
        missing = [*notation.missing, *cells.as_texts(self.missing)]
        return frame, replace(notation, missing=missing, **options)


def _as_targets(y: Any) -> NDArray[Any] | None:
    """Return floats for a measurement, and otherwise class numbers. None for several targets."""
    values = np.asarray(unmasked(y))
    if values.size != len(values):
        return None
    codes, _ = pd.factorize(values.ravel(), sort=True)
    if (codes < 0).any():
        raise ValueError(f"y has no value (NaN) at position {codes.argmin()}.")
    return values.ravel().astype(float) if is_measurement(values.ravel()) else codes
