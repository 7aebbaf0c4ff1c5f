"""Decision thresholds, as factors on the classes' probabilities: the greatest product wins."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.errors import OptionError
from optuna_swarm.svm.data import check_positive


def check_threshold(costs: Any, recall: Any, classes: NDArray[Any]) -> None:
    """Refuse options that name no threshold for these classes."""
    if costs is not None and recall is not None:
        raise OptionError("recall", None, "and costs each set the threshold: give one of them.")
    if costs is not None:
        for_costs(costs, classes)
    if recall is not None:
        _wanted(recall, classes)


def for_costs(costs: Mapping[Any, float], classes: NDArray[Any]) -> Floats:
    """Return the factors with the least expected cost: what it costs to miss each class."""
    factors = np.ones(len(classes))
    for label, cost in costs.items():
        factors[_place("costs", label, classes)] = check_positive("Each of the costs", cost)
    return factors


def for_recall(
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
