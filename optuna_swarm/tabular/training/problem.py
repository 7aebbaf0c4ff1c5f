"""Training and test arrays, encoded with what the training rows alone tell."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.tabular.encoding import Encoding
from optuna_swarm.tabular.messages import ColumnError, Notice, Option
from optuna_swarm.tabular.table import Floats
from optuna_swarm.tabular.training.dataset import Dataset


@dataclass(frozen=True)
class Problem:
    """What a search sees, and the rows that then test its model."""

    data: Dataset
    test: Dataset | None  # None where the test rows are a part of ``data``
    encoding: Encoding
    X_train: Floats
    y_train: NDArray[Any]
    X_test: Floats
    y_test: NDArray[Any]
    notices: list[Notice]

    @classmethod
    def of(cls, data: Dataset, test: Dataset | float, seed: int = 0) -> Problem:
        """Test on another file, or on a share of the rows that ``seed`` draws."""
        if isinstance(test, Dataset):
            train, y_train, rows, y_test = data.features, data.y, test.features, test.y
        else:
            held = _hold_out(data, test, seed)
            train, y_train = data.features[~held], data.y[~held]
            rows, y_test = data.features[held], data.y[held]
        encoding = Encoding.learn(train, data.schema.kinds)
        X_train, X_test = encoding.apply(train), encoding.apply(rows)
        notices = [*encoding.remarks(train), *_about_copies(X_train, X_test)]
        other = test if isinstance(test, Dataset) else None
        return cls(data, other, encoding, X_train, y_train, X_test, y_test, notices)

    def study_name(self, *settings: object) -> str:
        """Return a name that changes with the training rows and with ``settings``."""
        digest = hashlib.sha256(json.dumps([self.encoding.input_names, settings]).encode())
        digest.update(np.ascontiguousarray(self.X_train, "<f8").data)
        digest.update(self.y_train.astype("<i8").tobytes())
        return f"{self.data.name}-{digest.hexdigest()[:10]}"


def _hold_out(data: Dataset, share: float, seed: int) -> NDArray[np.bool_]:
    """Draw ``share`` of each class, leaving it at least two rows.

    Unlike scikit-learn's stratified split this takes classes of one row, and its draw does not
    depend on that library's version, which would change the study's name.
    """
    rng, y = np.random.RandomState(seed), data.y
    held = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        held[rows[: max(0, min(round(share * len(rows)), len(rows) - 2))]] = True
    if not held.any():
        raise ColumnError(
            f"{data.source} has too few rows ({len(y)}) to hold any out: add rows, raise ",
            *(Option("holdout"), " or pass ", Option("test")),
        )
    return held


def _about_copies(X_train: Floats, X_test: Floats) -> list[Notice]:
    """Point out test rows that the search will have seen after all, if they are 5% or more."""
    seen = {hash(row.tobytes()) for row in X_train}
    copies = sum(hash(row.tobytes()) in seen for row in X_test)
    if 20 * copies < len(X_test):
        return []
    return [
        Notice(
            f"{copies:,} of these equal a training row. If they are copies, and not cases that "
            "happen to be alike, the estimate is optimistic."
        )
    ]
