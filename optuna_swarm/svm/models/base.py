"""What the fitted classifier and the fitted regressor share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.ranges import Ranges, is_checked
from optuna_swarm.svm.checks import dense
from optuna_swarm.svm.models.trees import Trees

_BATCH_CELLS = 2**21


class KernelModel(BaseEstimator):  # type: ignore[misc]
    """It predicts some rows at a time."""

    _ranges: Ranges | None = None
    _trees: Trees | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def trees_weight_(self) -> float:
        """The boosted trees' share of the model. The members' weights divide the rest."""
        check_is_fitted(self)
        return self._trees.weight if self._trees else 0.0

    def _in_blocks(self, X: Any, method: Callable[[Floats], Floats], cells: int = 0) -> Floats:
        """Check new rows, and apply a method that needs so many more cells for each."""
        is_inner = is_checked() and isinstance(X, np.ndarray) and X.dtype == float
        if not (is_inner and X.shape[1:] == (getattr(self, "n_features_in_", None),)):
            check_is_fitted(self)
            X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        size = 1 + _BATCH_CELLS // (X.shape[1] + cells)
        if self._ranges and not is_checked():
            names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(X.shape[1])])
            self._ranges.warn(dense(X[:size]), names, "Are they scaled as the training rows were?")
        return np.concatenate([method(dense(X[batch])) for batch in gen_batches(X.shape[0], size)])
