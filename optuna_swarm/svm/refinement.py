"""The objective that moves C, and all widths together, from the bound's optimum.

The bound ranks widths well, but where classes overlap it prefers too small a C and too narrow a
kernel. An estimate of the error corrects that, and with two parameters it hardly overfits.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, Trial

from optuna_swarm import report_gradient
from optuna_swarm.svm import stored
from optuna_swarm.svm.cross_validation import CVAccuracy
from optuna_swarm.svm.kernel import Gamma
from optuna_swarm.svm.leave_one_out import LeaveOneOut

_GREATEST_START = 4.0  # Where the bound chooses a larger C, it is almost flat in C.
_PULL = 0.5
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


class Refinement:
    """Suggests ``"C"`` and ``"gamma_factor"``, and returns what the validator makes of them."""

    def __init__(
        self, validator: LeaveOneOut | CVAccuracy, C: float, gamma: Gamma, record: stored.Record
    ) -> None:
        self._validator, self._gamma = validator, gamma
        self._record = {"objective": "Refinement", **record}
        self._C = min(C, _GREATEST_START)
        # Good points lie along a valley on which C times gamma is about constant, and it may have
        # a second minimum where the SVM is almost linear.
        self.starts = [
            {"C": self._C, "gamma_factor": 1.0},
            {"C": self._C * 64, "gamma_factor": 1 / 32},
        ]
        self.direction: Literal["minimize", "maximize"] = (
            "minimize" if isinstance(validator, LeaveOneOut) else "maximize"
        )

    def __call__(self, trial: Trial) -> float:
        C = trial.suggest_float("C", self._C / 4, self._C * 4096, log=True)
        factor = trial.suggest_float("gamma_factor", 1 / 256, 4.0, log=True)
        if isinstance(self._validator, CVAccuracy):
            return self._validator.evaluate(C=C, gamma=factor * self._gamma).value

        estimate = self._validator.evaluate(C, factor * self._gamma, slopes=True)
        offsets, weight = np.log([C / self._C, factor]), _PULL / self._validator.n_rows
        pull = math.exp(weight * offsets @ offsets)
        slopes = pull * (estimate.slopes + estimate.loss * 2 * weight * offsets)
        report_gradient(trial, {"C": slopes[0] / C, "gamma_factor": slopes[1] / factor})
        trial.set_user_attr("accuracy", estimate.accuracy)
        trial.set_user_attr("loss", estimate.loss)
        return pull * estimate.loss

    def verdict(self, trial: FrozenTrial) -> Verdict:
        """Return what a complete trial found."""
        point = trial.params["C"], trial.params["gamma_factor"] * self._gamma
        if isinstance(self._validator, CVAccuracy):
            return Verdict(*point, trial.values[0])
        return Verdict(*point, trial.user_attrs["accuracy"], trial.user_attrs["loss"])

    def _claim(self, study: Study) -> None:
        validator = self._validator
        metric = validator._metric if isinstance(validator, CVAccuracy) else "leave-one-out loss"
        stored.claim(study, self._record, metric)
