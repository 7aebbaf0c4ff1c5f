"""Probabilities from margins on held-out rows.

Source: J. Platt, "Probabilistic outputs for support vector machines", 1999. With m_k a row's margin
for class k, the probabilities are softmax(slope * m_k + offset_k): for two classes, his sigmoid.

A decision threshold is a factor on each class's probability: the greatest product wins.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.errors import OptionError
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.checks import check_positive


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


def check_threshold(costs: Any, recall: Any, classes: NDArray[Any]) -> None:
    """Refuse options that name no threshold for these classes."""
    if costs is not None and recall is not None:
        raise OptionError("recall", None, "and costs each set the threshold: give one of them.")
    if costs is not None:
        factors_for_costs(costs, classes)
    if recall is not None:
        _wanted(recall, classes)


def factors_for_costs(costs: Mapping[Any, float], classes: NDArray[Any]) -> Floats:
    """Return the factors with the least expected cost: what it costs to miss each class."""
    factors = np.ones(len(classes))
    for label, cost in costs.items():
        factors[_place("costs", label, classes)] = check_positive("Each of the costs", cost)
    return factors


def factors_for_recall(
    recall: Any, classes: NDArray[Any], probabilities: Floats, codes: Indices, weights: Floats
) -> Floats:
    """Return the least factor with which one class is found so often, among left-out rows."""
    code, share = _wanted(recall, classes)
    own, weights = np.maximum(probabilities[codes == code], 1e-300), weights[codes == code]
    if not len(own):
        raise OptionError("recall", None, "needs rows of its class among those that are left out.")
    needed = np.delete(own, code, axis=1).max(axis=1) / own[:, code]
    # As for a prediction interval, the new row counts as one more.
    level = min(math.ceil((len(own) + 1) * share) / len(own), 1.0)
    order = np.argsort(needed)
    reached = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), level - 1e-9)
    factors = np.ones(len(classes))
    factors[code] = needed[order[reached]] * (1 + 1e-9)
    return factors


def _wanted(recall: Any, classes: NDArray[Any]) -> tuple[int, float]:
    if isinstance(recall, Real) and len(classes) == 2:
        recall = {classes[1]: recall}
    if not isinstance(recall, Mapping) or len(recall) != 1:
        raise OptionError("recall", None, "must name one class and its share, as {'ill': 0.9}.")
    ((label, share),) = recall.items()
    if not isinstance(share, Real) or not 0 < float(share) <= 1:
        raise OptionError("recall", None, f"must be a share above 0 and at most 1; got {share!r}.")
    return _place("recall", label, classes), float(share)


def _place(option: str, label: Any, classes: NDArray[Any]) -> int:
    if label not in (known := classes.tolist()):
        raise OptionError(option, None, f"names {label!r}, and the classes are {known[:20]}.")
    return int(known.index(label))
