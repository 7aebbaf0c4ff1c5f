"""What the fitted classifier and the fitted regressor share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.checks import dense
from optuna_swarm.svm.models.trees import Trees
from optuna_swarm.tabular.messages import warn_of

# A batch of new rows has this many cells, which bounds the memory.
_BATCH_CELLS = 2**21


class KernelModel(BaseEstimator):  # type: ignore[misc]
    """A fitted model that checks new rows, and predicts them in batches."""

    _checks_rows = True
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

    def unchecked(self) -> Self:
        """Return the same model for a caller that has validated the rows, and warned of any.

        It shares all that the model has learnt.
        """
        model = object.__new__(type(self))
        model.__dict__ = vars(self) | {"_checks_rows": False}
        return model

    def _in_blocks(self, X: Any, method: Callable[[Floats], Floats], cells: int = 0) -> Floats:
        """Check new rows, and apply a method that needs ``cells`` more cells for each."""
        if self._checks_rows or not isinstance(X, np.ndarray):
            check_is_fitted(self)
            X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        size = 1 + _BATCH_CELLS // (X.shape[1] + cells)
        if self._checks_rows and self._ranges:
            names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(X.shape[1])])
            hint = "Are they scaled as the training rows were?"
            warn_of(self._ranges.about_new_rows(dense(X[:size]), names, hint=hint))
        return np.concatenate([method(dense(X[batch])) for batch in gen_batches(X.shape[0], size)])
