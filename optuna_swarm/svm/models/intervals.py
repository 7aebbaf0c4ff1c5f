"""Prediction intervals from the residuals of rows that were left out.

They are the jackknife intervals of R. Barber, E. Candès, A. Ramdas and R. Tibshirani, "Predictive
inference with the jackknife+", 2021: of n absolute residuals, the ceil((n + 1) coverage)-th. Each
residual is first divided by a local scale: a product of curves in the prediction and in the few
inputs with which the residuals clearly grow or shrink.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.errors import SVMWarning, warn
from optuna_swarm.model_file.arrays import StoredArrays

# A model keeps at most this many residuals.
_MOST_ERRORS = 10_000
# Each knot of a curve rests on a bin of at least this many rows.
_BIN_ROWS = 50
_MOST_BINS = 10
# At most this many inputs get a curve, if Kruskal and Wallis's test over all inputs finds them.
_MOST_INPUTS = 3
_SIGNIFICANCE = 0.01
# A bin's scale is the mean of these quantiles of its residuals.
_TAIL = np.linspace(0.7, 0.95, 6)
# Beyond its last bin, a curve is extended by at most this factor.
_MOST_GROWTH = 4.0
# Where a bin is predicted all but exactly, its scale is still this share of the overall one.
_LEAST_SCALE = 0.02


class ScaleCurve(NamedTuple):
    """A factor on the width: piecewise linear, and flat beyond its knots."""

    column: int  # The input that it follows. The number of inputs stands for the prediction.
    knots: Floats
    factors: Floats

    @classmethod
    def fit(cls, column: int, values: Floats, bins: NDArray[Any], errors: Floats) -> ScaleCurve:
        rows = [bins == k for k in np.unique(bins)]
        scales = np.array([np.quantile(errors[own], _TAIL).mean() for own in rows])
        scales = np.maximum(scales / (scales.mean() or 1.0), _LEAST_SCALE)
        knots = np.array([np.median(values[own]) for own in rows])
        # In a long tail the errors go on growing beyond the middle of the last bin.
        if len(knots) > 2 and values.max() > knots[-1]:
            slope = (scales[-1] - scales[-3]) / (knots[-1] - knots[-3])
            growth = np.clip(1 + slope * (values.max() - knots[-1]) / scales[-1], 1, _MOST_GROWTH)
            knots, scales = np.append(knots, values.max()), np.append(scales, growth * scales[-1])
        return cls(column, knots, scales)

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.knots, self.factors)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Scaled absolute residuals in order, and their scale. Without curves, widths are equal."""

    errors: Floats
    curves: Sequence[ScaleCurve] = ()

    @classmethod
    def fit(cls, X: Floats, predicted: Floats, y: Floats, weights: Floats, factor: float) -> Self:
        """Learn from rows that their predictions did not see. ``factor`` widens all intervals."""
        errors = np.abs(y - predicted)
        curves: list[ScaleCurve] = []
        if (n_bins := min(len(y) // _BIN_ROWS, _MOST_BINS)) > 1:
            table = np.column_stack([X, predicted])
            bins = (stats.rankdata(table, axis=0) - 1) * n_bins // len(y)
            column: int | None = X.shape[1]  # The prediction comes first, and needs less evidence.
            if _p_values(bins[:, -1:], errors)[0] > 5 * _SIGNIFICANCE:
                column = _most_significant(bins, errors)
            while column is not None and len(curves) <= _MOST_INPUTS:
                curves.append(ScaleCurve.fit(column, table[:, column], bins[:, column], errors))
                errors = errors / curves[-1](table[:, column])
                bins[:, column] = 0
                column = _most_significant(bins, errors)
        # Resample the residuals by their rows' weights, so that all weigh alike.
        order = np.argsort(errors)
        count = min(round(weights.sum() ** 2 / (weights @ weights)), _MOST_ERRORS)
        ends = np.cumsum(weights[order]) / weights.sum()
        kept = order[np.searchsorted(ends, (np.arange(count) + 0.5) / count)]
        return cls(factor * errors[kept], curves)

    def bounds(self, X: Floats, predicted: Floats, coverage: float) -> Floats:
        """Return bounds that hold this share of new rows' values."""
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise ValueError(f"coverage must be a share between 0 and 1, as 0.9; got {coverage!r}.")
        n = len(self.errors)
        if (rank := math.ceil((n + 1) * coverage)) > n:
            warn(
                f"The model has only {n:,} residuals, which support a coverage of at most "
                f"{n / (n + 1):.2%}. The intervals have that coverage.",
                SVMWarning,
            )
        half = np.full(len(X), self.errors[min(rank, n) - 1])
        for curve in self.curves:
            half *= curve(X[:, curve.column] if curve.column < X.shape[1] else predicted)
        return np.column_stack([predicted - half, predicted + half])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        columns = np.array([curve.column for curve in self.curves], dtype=np.int64)
        curves = {f"scale_{k}": np.array(curve[1:]) for k, curve in enumerate(self.curves)}
        return {"errors": self.errors, "scale_columns": columns} | curves

    @classmethod
    def from_arrays(cls, stored: StoredArrays) -> Self:
        errors = stored.read("errors", "f", None)
        stored.require("errors", len(errors) and (np.diff(errors, prepend=0.0) >= 0).all())
        columns = stored.read("scale_columns", "i", None).tolist()
        tables = [stored.read(f"scale_{k}", "f", 2, None) for k in range(len(columns))]
        stored.require(
            "scale_columns",
            min(columns, default=0) >= 0 and all(t.size and t[1].min() > 0 for t in tables),
        )
        return cls(
            errors, [ScaleCurve(k, *table) for k, table in zip(columns, tables, strict=True)]
        )


def _p_values(bins: NDArray[Any], errors: Floats) -> Floats:
    """Return for each column the chance that its bins' errors would differ so much in rank."""
    ranks = stats.rankdata(errors)
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1.0)
    statistic, used = np.zeros((2, bins.shape[1]))
    for is_in in (bins == k for k in range(_MOST_BINS)):
        statistic += (ranks @ is_in) ** 2 / np.maximum(is_in.sum(axis=0), 1)
        used += is_in.any(axis=0)
    return np.asarray(stats.chi2.sf(statistic, np.maximum(used - 1, 1)))


def _most_significant(bins: NDArray[Any], errors: Floats) -> int | None:
    """Return the column on which the errors depend most clearly, if that is significant."""
    p_values = _p_values(bins, errors)
    return int(p_values.argmin()) if p_values.min() < _SIGNIFICANCE / len(p_values) else None
