"""Why each row got its prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.attribution import shapley_values, typical_rows

MAX_COLUMNS = 499  # A row takes 32 predictions for each.


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each column's contribution to each row's prediction: its Shapley value, by sampling.

    Each row is compared with 16 typical training rows, which takes 32 predictions for each column.

    Attributes
    ----------
    predictions : array of shape (n_rows,)
        As ``predict`` gives them.
    quantity : {"value", "probability", "margin"}
        What is explained: the predicted number, or else the predicted class's probability or, if
        the model has none, its margin.
    baseline : array of shape (n_rows,)
        Its mean over typical training rows.
    contributions : array of shape (n_rows, n_columns)
        A row's contributions and its baseline sum to the quantity.
    columns : list of str
        The columns' names.
    """

    predictions: NDArray[Any]
    quantity: str
    baseline: Floats
    contributions: Floats
    columns: list[str]

    @classmethod
    def of(cls, predictor: Any, X: Floats, sources: Sequence[str]) -> Explanation:
        """Explain a predictor's answers. ``sources`` names each input's column, if it has one."""
        places = {name: k for k, name in enumerate(dict.fromkeys(filter(None, sources)))}
        if len(places) > MAX_COLUMNS:
            raise ValueError(
                f"The model has {len(places):,} columns, and at most {MAX_COLUMNS} are explained."
            )
        if not len(X):
            return cls(np.empty(0), "value", np.empty(0), np.empty((0, len(places))), list(places))
        columns = np.array([places.get(name, 0) for name in sources])
        background = typical_rows(predictor.seen_rows())
        background = np.where(np.array(sources, dtype=object) == "", X[0], background)
        predictor = predictor.unchecked()
        predictions = predictor.predict(X)
        quantity, method = "value", predictor.predict
        explained = np.zeros(len(X), np.intp)
        if hasattr(predictor, "classes_"):
            explained = np.searchsorted(predictor.classes_, predictions)
            quantity, method = "margin", predictor.margins
        if hasattr(predictor, "predict_proba"):
            quantity, method = "probability", predictor.predict_proba
        found = shapley_values(
            lambda rows: method(rows).reshape(len(rows), -1), X, explained, background, columns
        )
        return cls(predictions, quantity, *found, list(places))

    def to_frame(self) -> Any:
        """Return the contributions as a pandas frame."""
        import pandas as pd

        return pd.DataFrame(self.contributions, columns=self.columns)
