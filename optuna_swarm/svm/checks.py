"""Checks of the estimators' arguments and training data, and the limits on their size."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from optuna_swarm.data.arrays import MAX_ROWS, Floats, Gamma, Indices, unmasked

Loss: TypeAlias = Literal["squared_hinge", "hinge"]
ClassWeight: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None

LOSSES = ("squared_hinge", "hinge")
# The most rows for which a whole kernel matrix is held. It then takes 0.8 GB.
MAX_MATRIX_ROWS = 10_000
# The most cells of a dense table, which then takes 2 GB.
MAX_CELLS = 250_000_000
# The most rows for the hinge losses, which have no low-rank solver.
MAX_SVM_ROWS = 200_000
MAX_CLASSES = 200


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_positive(name: str, value: Any) -> float:
    """Return a positive, finite number as a float."""
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}.")
    return float(value)


def check_gamma(gamma: ArrayLike, n_features: int) -> Gamma:
    """Return one width as a float, or one for each feature as an array."""
    if np.ndim(gamma) == 0:
        return check_positive("gamma", np.asarray(gamma).item())
    widths = np.array(gamma, dtype=float)
    if widths.shape != (n_features,):
        raise ValueError(
            f"gamma must be a number or have one entry for each of the {n_features} features; "
            f"got shape {widths.shape}."
        )
    if not (np.isfinite(widths).all() and (widths >= 0).all()):
        raise ValueError("The entries of gamma must be finite and not negative.")
    return widths


def check_rows(n_rows: int) -> None:
    """Refuse more training rows than a model can hold."""
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"There are {n_rows:,} rows, and a kernel machine takes at most {MAX_ROWS:,}: it keeps "
            "them all. Use fewer rows, or gradient boosting."
        )


def check_svm_rows(n_rows: int) -> None:
    """Refuse more training rows than a plain SVM can be solved on."""
    if n_rows > MAX_SVM_ROWS:
        raise ValueError(
            f"There are {n_rows:,} rows, and a plain SVM takes at most {MAX_SVM_ROWS:,}: its time "
            "grows with their square. Use fewer rows, SwarmSVC with its default kernel, loss and "
            "objective, or Nystroem with LinearSVC."
        )


def check_numbers(y: NDArray[Any]) -> Floats:
    """Return a regressor's targets as floats."""
    check_rows(len(y))
    try:
        numbers = np.asarray(y, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers ({error}). For labels, use a classifier.") from None
    if not (np.abs(numbers) < 1e100).all():
        raise ValueError("y contains NaN, infinity or values beyond 1e100. Leave those rows out.")
    return numbers


def check_size(X: Any) -> None:
    """Refuse a matrix that is too large to hold in dense form."""
    rows, columns = X.shape
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"X has {rows:,} rows and {columns:,} features, which takes "
            f"{8e-9 * rows * columns:.1f} GB of memory in dense form; the limit is "
            f"{8e-9 * MAX_CELLS:.0f} GB. Use fewer rows or features (TruncatedSVD, SelectKBest), "
            "or a linear model such as LinearSVC."
        )


def dense(X: Any) -> Floats:
    """Return a validated matrix as a dense array whose squared distances are finite."""
    check_size(X)
    array: Floats = np.asarray(X.toarray() if issparse(X) else X, dtype=float, order="C")
    if np.isnan(array.max()):  # scikit-learn can be told not to look.
        raise ValueError("X contains NaN. Fill the missing cells, or give SwarmSVC a data frame.")
    if max(array.max(), -array.min()) > 1e100:
        raise ValueError("X has values beyond 1e100, too large for a kernel. Rescale it.")
    return array


def encode_classes(y: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each row's index among them."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}; an SVM needs two or more."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and an SVM is fitted for each pair of them, so the "
            f"limit is {MAX_CLASSES}. If y is a quantity, use a regressor."
        )
    check_rows(len(y))
    return classes, codes


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Return a weight for each row, by default 1."""
    weights = np.asarray(1.0 if sample_weight is None else unmasked(sample_weight), dtype=float)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must have one entry for each of the {n_rows:,} rows; got shape "
            f"{weights.shape}."
        )
    if (gaps := np.isnan(weights)).any():
        raise ValueError(f"sample_weight has no value (NaN) at position {gaps.argmax()}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError("The entries of sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero.")
    return np.full(n_rows, weights)


def with_weight(
    X: Floats, y: NDArray[Any], sample_weight: ArrayLike | None
) -> tuple[Floats, NDArray[Any], Floats]:
    """Return the rows whose weight is not zero, and those weights."""
    weights = check_weights(sample_weight, len(X))
    kept = slice(None) if weights.all() else weights > 0
    return X[kept], y[kept], weights[kept]


def class_weights(
    class_weight: ClassWeight, classes: NDArray[Any], codes: Indices, weights: Floats | None = None
) -> Floats:
    """Return the factor on C for each class. "balanced" evens out the sums of ``weights``."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        sizes = np.bincount(codes, weights)
        return np.asarray(sizes.sum() / (len(classes) * sizes))
    given = dict(class_weight) if isinstance(class_weight, Mapping) else class_weight
    factors: Floats = compute_class_weight(given, classes=classes, y=classes[codes])
    if not (np.isfinite(factors).all() and (factors > 0).all()):
        raise ValueError(f"class_weight must be positive and finite; got {class_weight!r}.")
    return factors
