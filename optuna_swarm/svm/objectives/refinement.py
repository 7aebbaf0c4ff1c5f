"""The objective that moves C, and all widths together, from the bound's optimum.

The bound ranks widths well, but where classes overlap it prefers too small a C and too narrow a
kernel. An estimate of the error corrects that, and with two parameters it hardly overfits.
"""

from __future__ import annotations

import abc
import math
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Gamma
from optuna_swarm.svm.kernels.gaussian import Gaussian
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.objectives.leave_one_out import LeaveOneOut

_GREATEST_START = 4.0  # Where the bound chooses a larger C, it is almost flat in C.
_PENALTY = 0.5
_CLEARLY_LESS = 0.05  # A fall of the mean squared slack that outweighs a few more errors.


class Verdict(NamedTuple):
    """A point with its validation score and, if one row at a time was left out, its loss."""

    C: float
    gamma: Gamma
    score: float
    loss: float = 0.0
    doubt: float = 0.0  # How much more a rival must score.

    def beats(self, other: Verdict) -> bool:
        """Tell whether there is evidence for this point. A tie is none."""
        is_better = self.score > other.score + other.doubt + 1e-12
        return is_better or self.loss < other.loss - _CLEARLY_LESS or math.isnan(other.score)


class Refinement(Criterion):
    """Suggests ``"C"`` and ``"gamma_factor"`` around a given point, and validates them."""

    def __init__(self, C: float, gamma: Gamma, identity: Identity) -> None:
        self.identity, self._gamma, self._C = identity, gamma, min(C, _GREATEST_START)
        self.ranges = {"C": (self._C / 4, self._C * 4096), "gamma_factor": (1 / 256, 4.0)}
        # Good points lie along a valley on which C times gamma is about constant, and it may have
        # a second minimum where the SVM is almost linear.
        self.starts = [
            {"C": self._C, "gamma_factor": 1.0},
            {"C": self._C * 64, "gamma_factor": 1 / 32},
        ]

    @abc.abstractmethod
    def evaluate(self, *, C: float, gamma: Any) -> Verdict:
        """Validate any point."""

    def verdict(self, trial: FrozenTrial) -> Verdict:
        """Return what a complete trial found."""
        return Verdict(
            trial.params["C"],
            trial.params["gamma_factor"] * self._gamma,
            score=trial.user_attrs.get("accuracy", trial.values[0]),
            loss=trial.user_attrs.get("loss", 0.0),
        )


class FoldRefinement(Refinement):
    """Validates by a score on folds."""

    direction, has_gradient = "maximize", False

    def __init__(self, folds: CVAccuracy, C: float, gamma: Gamma, identity: Identity) -> None:
        super().__init__(C, gamma, identity)
        self._folds, self.metric = folds, folds.metric

    def __call__(self, trial: BaseTrial) -> float:
        C, factor = self.suggest(trial).values()
        return self.evaluate(C=C, gamma=factor * self._gamma).score

    def evaluate(self, *, C: float, gamma: Any) -> Verdict:
        return Verdict(C, gamma, self._folds.evaluate(C=C, gamma=gamma).value)


class LeaveOneOutRefinement(Refinement):
    """Validates by the leave-one-out loss, with a penalty on leaving the given point."""

    direction, has_gradient, metric = "minimize", True, "leave-one-out loss"

    def __init__(self, rows: LeaveOneOut, C: float, gamma: Gamma, identity: Identity) -> None:
        super().__init__(C, gamma, identity)
        self._rows = rows

    def __call__(self, trial: BaseTrial) -> float:
        C, factor = self.suggest(trial).values()
        estimate = self._rows.evaluate(C, Gaussian(factor * self._gamma), slopes=True)
        offsets, weight = np.log([C / self._C, factor]), _PENALTY / self._rows.n_rows
        penalty = math.exp(weight * offsets @ offsets)
        slopes = penalty * (estimate.slopes + estimate.loss * 2 * weight * offsets)
        report_gradient(trial, {"C": slopes[0] / C, "gamma_factor": slopes[1] / factor})
        trial.set_user_attr("accuracy", estimate.accuracy)
        trial.set_user_attr("loss", estimate.loss)
        return penalty * estimate.loss

    def evaluate(self, *, C: float, gamma: Any) -> Verdict:
        loss, accuracy, _ = self._rows.evaluate(C, Gaussian(gamma))
        deviation = math.sqrt(max(accuracy * (1 - accuracy), 0) / self._rows.n_rows)
        return Verdict(C, gamma, accuracy, loss, doubt=deviation / 2)
