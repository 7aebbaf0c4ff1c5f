"""Probabilities from margins on held-out rows.

Source: J. Platt, "Probabilistic outputs for support vector machines", 1999. With m_k a row's margin
for class k, the probabilities are softmax(slope * m_k + offset_k): for two classes, his sigmoid.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.model_file.arrays import StoredArrays


def check_calibratable(y: NDArray[Any]) -> None:
    """Refuse a class that cannot be in a training and a test fold at once."""
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < 2:
        raise ValueError(
            f"Class {classes.tolist()[counts.argmin()]!r} has one row, and probabilities need at "
            "least two of each class."
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    """One slope, which is never negative, and an offset for each class."""

    slope: float
    offsets: Floats

    @classmethod
    def fit(cls, margins: Floats, codes: Indices, weights: Floats) -> Calibration:
        """Maximise the likelihood of rows that the margins' models did not see."""
        n, k = margins.shape
        weights = weights / weights.mean()
        # Platt's soft targets, which keep a separable table from giving certainty.
        doubt = 1 / (np.bincount(codes, minlength=k)[codes] + 2)
        targets = np.tile(doubt[:, None] / (k - 1), k)
        targets[np.arange(n), codes] = 1 - doubt
        targets *= weights[:, None]
        scale = float(np.sqrt(np.mean(margins**2))) or 1.0

        def loss(theta: Floats) -> tuple[float, Floats]:
            logs = log_softmax(theta[0] / scale * margins + theta[1:], axis=1)
            excess = np.exp(logs) * weights[:, None] - targets
            slopes = np.r_[np.vdot(excess, margins) / scale, excess.sum(axis=0)]
            return -float(np.vdot(targets, logs)) / n, slopes / n

        bounds = [(0.0, None), *[(None, None)] * k]
        theta = minimize(loss, np.eye(k + 1)[0], jac=True, bounds=bounds, tol=1e-12).x
        return cls(float(theta[0] / scale), theta[1:])

    def logits(self, margins: Floats) -> Floats:
        return self.slope * margins + self.offsets

    def probabilities(self, margins: Floats) -> Floats:
        """Return each class's probability."""
        result: Floats = softmax(self.logits(margins), axis=1)
        return result

    def to_array(self) -> Floats:
        return np.append(self.slope, self.offsets)

    @classmethod
    def read(cls, stored: StoredArrays, name: str, n_classes: int) -> Calibration:
        numbers = stored.read(name, "f", 1 + n_classes)
        return cls(float(numbers[0]), numbers[1:])
