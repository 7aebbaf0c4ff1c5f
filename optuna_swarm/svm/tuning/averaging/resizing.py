"""The objective that moves a member's C, and all its widths together.

It corrects a member that was tuned on a subsample. Among more rows a prediction rests on nearer
ones, and the best C and widths change. A few neighbourhoods of the whole table have its density at
a subsample's cost.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from optuna.trial import BaseTrial

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Gamma
from optuna_swarm.svm.data import check_gamma
from optuna_swarm.svm.kernels.named import KERNELS
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.closed_forms import ErrorResult
from optuna_swarm.svm.objectives.identity import Identity, gamma_of, width_names
from optuna_swarm.svm.objectives.least_squares import LeastSquaresObjective, LeaveOneOutError
from optuna_swarm.svm.targets import Targets

_PENALTY = 0.25  # toward the subsample's point, where the error is flat
# The least widths at the two starts, as shares of their mean. Features that matter only together
# have no slope at the first. The second suits them, but is worse where features are idle.
_LEAST_WIDTH, _LIFTED_WIDTH = 0.1, 0.4
_LARGEST_C = 2.0**28


class Resizing(Criterion):
    """Suggests ``"C"`` and ``"gamma_factor"`` for a member, and leaves out rows or groups."""

    direction = "minimize"

    def __init__(
        self,
        member: Member,
        blocks: Sequence[Targets],
        identity: Identity,
        like: type[LeastSquaresObjective] = LeaveOneOutError,
    ) -> None:
        self._member, self.identity = member, identity
        self._formula, self.metric = like.formula, like.metric
        centred = [block.Y - block.Y[0] for block in blocks]
        self._spread = float(np.vstack(centred).std(axis=0).max()) or 1.0
        self.blocks = [replace(b, Y=Y / self._spread) for b, Y in zip(blocks, centred, strict=True)]
        high = max(min(member.C * 256, _LARGEST_C), member.C)
        self.ranges = {"C": (member.C / 1024, high), "gamma_factor": (1 / 256, 256.0)}
        self.starts = [{"C": member.C, "gamma_factor": 1.0}]

    def __call__(self, trial: BaseTrial) -> float:
        params = self.suggest(trial)
        member, point = self.member(params), np.array(list(params.values()))
        result = self.evaluate(C=member.C, gamma=member.gamma)
        offsets = np.log(point / list(self.starts[0].values()))
        weight = _PENALTY / sum(map(len, self.blocks))
        slopes = np.append(result.gradient["C"], self._slopes(result.gradient["gamma"]))
        slopes = slopes / result.value + 2 * weight * offsets / point
        value = result.value * math.exp(weight * offsets @ offsets)
        gradient = dict(zip(self.ranges, slopes, strict=True))
        report_gradient(trial, gradient, value=math.log(value / self._spread))
        return value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> ErrorResult:
        kernel = KERNELS[self._member.kernel](check_gamma(gamma, self.blocks[0].X.shape[1]))
        return self._formula(self.blocks, kernel, C).times(self._spread)

    def member(self, params: Mapping[str, float]) -> Member:
        """Return the member that a trial's parameters describe."""
        gamma = params["gamma_factor"] * self._member.gamma
        return replace(self._member, C=params["C"], gamma=gamma)

    def _slopes(self, by_gamma: Gamma) -> Gamma:
        """Return the derivatives by the parameters other than C."""
        return float(np.sum(by_gamma * self._member.gamma))


class Reshaping(Resizing):
    """Suggests ``"C"`` and a width for each feature, as ``"gamma_0"``, ``"gamma_1"``, ...

    A subsample dismisses weak features that many rows can use. Inside a neighbourhood the strong
    features vary little, and the weak ones show.
    """

    def __init__(self, member: Member, blocks: Sequence[Targets], identity: Identity) -> None:
        # On a log scale, a width near zero has no slope to follow.
        gamma = np.maximum(member.gamma, _LEAST_WIDTH * np.mean(member.gamma))
        super().__init__(replace(member, gamma=gamma), blocks, identity)
        widths = dict(zip(width_names(len(gamma)), gamma.tolist(), strict=True))
        self.ranges = {"C": self.ranges["C"]} | {k: (g / 256, g * 256) for k, g in widths.items()}
        self.starts = [{"C": member.C} | widths]
        if (least := _LIFTED_WIDTH * float(np.mean(member.gamma))) > gamma.min():
            self.starts.append({"C": member.C} | {k: max(g, least) for k, g in widths.items()})

    def member(self, params: Mapping[str, float]) -> Member:
        gamma = gamma_of(params, self.blocks[0].X.shape[1])
        return replace(self._member, C=params["C"], gamma=gamma)

    def _slopes(self, by_gamma: Gamma) -> Gamma:
        return by_gamma
