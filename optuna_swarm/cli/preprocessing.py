"""The scikit-learn pipeline from a table's features to the numbers that the SVM sees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from optuna_swarm.cli.columns import NUMERIC
from optuna_swarm.cli.errors import count, listing
from optuna_swarm.cli.table import check_size, column_names

MAX_CATEGORIES = 50


class Preprocessor:
    """Fills and standardises numbers, and gives each category a 0/1 input.

    All that it learns comes from the rows given to the constructor.
    """

    def __init__(self, rows: pd.DataFrame, numeric: list[str], categories: dict[str, list[str]]):
        self._numeric = numeric
        self._categories = categories
        scale = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
        )
        encode = OneHotEncoder(
            categories=list(categories.values()), handle_unknown="ignore", sparse_output=False
        )
        self._pipeline = ColumnTransformer(
            [("numbers", scale, numeric), ("categories", encode, list(categories))]
        ).fit(rows)

    @classmethod
    def fit(cls, rows: pd.DataFrame, kinds: Mapping[str, str]) -> Preprocessor:
        """Learn from training rows. A column's rarest categories beyond the limit get no input."""
        numeric = [name for name, kind in kinds.items() if kind == NUMERIC]
        categories = {
            name: sorted(key for key, _ in Counter(rows[name]).most_common(MAX_CATEGORIES))
            for name, kind in kinds.items()
            if kind != NUMERIC
        }
        width = len(numeric) + sum(map(len, categories.values()))
        check_size("the data, with a column for each category,", len(rows), width)
        return cls(rows, numeric, categories)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        """The name of each output column, and the name of the table's column that it came from."""
        pairs = [(name, name) for name in self._numeric] + [
            (f"{name}={key or '(missing)'}", name)
            for name, keys in self._categories.items()
            for key in keys
        ]
        distinct = column_names(name for name, _ in pairs)
        return [(name, column) for name, (_, column) in zip(distinct, pairs, strict=True)]

    def transform(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        # Rounded, so that machines whose last digits differ agree on a study's fingerprint.
        X: NDArray[np.float64] = np.ascontiguousarray(self._pipeline.transform(rows), dtype=float)
        return X.round(9) + 0.0

    def unseen(self, rows: pd.DataFrame) -> list[str]:
        """Return a note for each column with categories that have no input."""
        notes = []
        for name, keys in self._categories.items():
            others = rows[name][~rows[name].isin([*keys, ""])]
            if len(others):
                notes.append(
                    f"In column {name!r}, rare or new categories count as none of the known ones "
                    f"in {count(len(others), 'row')}: {listing(map(repr, others.unique()), 4)}."
                )
        return notes

    def to_json(self) -> dict[str, Any]:
        numbers = {}
        if self._numeric:
            imputer, scaler = self._pipeline.named_transformers_["numbers"].named_steps.values()
            learnt = zip(imputer.statistics_, scaler.mean_, scaler.scale_, strict=True)
            for name, (median, mean, scale) in zip(self._numeric, learnt, strict=True):
                numbers[name] = {"median": median, "mean": mean, "scale": scale}
        return {"numbers": numbers, "categories": self._categories}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Preprocessor:
        """Rebuild the pipeline: fit it on one row of medians, then set the scaler's figures."""
        numbers: dict[str, dict[str, float]] = state["numbers"]
        categories: dict[str, list[str]] = state["categories"]
        row: dict[str, Sequence[object]] = {name: keys[:1] for name, keys in categories.items()}
        row |= {name: [float(figures["median"])] for name, figures in numbers.items()}
        self = cls(pd.DataFrame(row), list(numbers), categories)
        if numbers:
            scaler = self._pipeline.named_transformers_["numbers"][-1]
            scaler.mean_ = np.array([figures["mean"] for figures in numbers.values()], float)
            scaler.scale_ = np.array([figures["scale"] for figures in numbers.values()], float)
            if not (np.isfinite([scaler.mean_, scaler.scale_]).all() and all(scaler.scale_ > 0)):
                raise ValueError("its means and scales are not all usable numbers")
        return self
