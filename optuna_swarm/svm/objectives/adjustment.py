"""The objective that adjusts C and the widths of a machine that has already been tuned."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from optuna.trial import BaseTrial

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Gamma
from optuna_swarm.svm.objectives.base import Criterion, Direction, Range
from optuna_swarm.svm.objectives.identity import Identity, gamma_of

FACTOR = "gamma_factor"
# Added to a loss, it keeps the logarithm of a perfect fit finite.
_TINY = 1e-300


class Validation(Protocol):
    """A way to judge a machine's C and widths: a score, or a loss with a gradient."""

    direction: Direction
    metric: str
    has_gradient: bool

    def evaluate(self, *, C: float, gamma: Any) -> Any:
        """Return a result that has a ``value``. For a loss it is an `Evaluation`."""


class Adjustment(Criterion):
    """Suggests C, and either one factor on all the given widths or a new width for each feature.

    Parameters
    ----------
    validation : Validation
    identity : Identity
    gamma : float or array
        The widths that the factor applies to.
    ranges : dict
        That of C comes first. Then follows ``"gamma_factor"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    starts : list of dict
        The first trials.
    penalty : float
        A loss is multiplied by exp(penalty * d^2), where d is the distance from the first start on
        log scales. It keeps the search there where the loss is flat.
    unit : float
        A typical size of the loss.
    """

    def __init__(
        self,
        validation: Validation,
        identity: Identity,
        gamma: Gamma,
        ranges: dict[str, Range],
        starts: Sequence[Mapping[str, float]],
        *,
        penalty: float = 0.0,
        unit: float = 1.0,
    ) -> None:
        self.identity = identity
        self.ranges = ranges
        self.starts = starts
        self.direction = validation.direction
        self.metric = validation.metric
        self.has_gradient = validation.has_gradient
        self._validation = validation
        self._gamma = gamma
        self._penalty = penalty
        self._unit = unit

    def point(self, params: Mapping[str, float]) -> tuple[float, Gamma]:
        """Return the C and the widths that a trial's parameters stand for."""
        C = params[next(iter(self.ranges))]
        if FACTOR in self.ranges:
            return C, params[FACTOR] * self._gamma
        return C, gamma_of(params, np.size(self._gamma))

    def __call__(self, trial: BaseTrial) -> float:
        params = self.suggest(trial)
        C, gamma = self.point(params)
        result = self._validation.evaluate(C=C, gamma=gamma)
        if not self.has_gradient:
            return float(result.value)
        if result.accuracy is not None:
            trial.set_user_attr("accuracy", result.accuracy)
            trial.set_user_attr("loss", result.value)

        by_widths = result.gradient["gamma"]
        if FACTOR in self.ranges:
            by_widths = np.sum(by_widths * self._gamma)
        values = np.array([params[name] for name in self.ranges])
        offsets = np.log(values / [self.starts[0][name] for name in self.ranges])
        loss = result.value + _TINY
        penalised: float = loss * math.exp(self._penalty * offsets @ offsets)
        # A loss may fall by orders of magnitude, and BFGS descends its logarithm more easily.
        slopes = np.append(result.gradient["C"], by_widths) / loss
        slopes += 2 * self._penalty * offsets / values
        gradient = dict(zip(self.ranges, slopes, strict=True))
        report_gradient(trial, gradient, value=math.log(penalised / self._unit))
        return penalised
