"""Probabilities for an SVM, by Platt's sigmoid on cross-validated margins."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedKFold

from optuna_swarm.svm.arrays import Floats
from optuna_swarm.svm.models.classifier import KernelSVC


def check_calibratable(y: NDArray[Any]) -> None:
    """Refuse a class that cannot be in a training and a test fold at once."""
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < 2:
        raise ValueError(
            f"Class {classes.tolist()[counts.argmin()]!r} has one row, and probabilities need at "
            "least two of each class."
        )


def calibrate(model: KernelSVC, X: Floats, y: NDArray[Any]) -> CalibratedClassifierCV:
    """Return a classifier with the model's parameters and ``predict_proba``."""
    check_calibratable(y)
    n_folds = min(5, np.unique(y, return_counts=True)[1].max())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(StratifiedKFold(n_folds, shuffle=True, random_state=0).split(X, y))
    return CalibratedClassifierCV(model, cv=splits, ensemble=False).fit(X, y)


class LazilyCalibratedSVC(KernelSVC):
    """A fold's model, which pays for probabilities only if the scorer asks for them."""

    training_rows: Callable[[], tuple[Floats, NDArray[Any]]]

    def predict_proba(self, X: Any) -> Floats:
        calibrated = calibrate(KernelSVC(**self.get_params()), *self.training_rows())
        probabilities: Floats = calibrated.predict_proba(X)
        return probabilities
