"""The objective that adjusts tuned members to a user's own folds and scorer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from optuna.trial import BaseTrial
from sklearn.metrics import get_scorer

from optuna_swarm.data.arrays import Indices, Split
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.objectives.scorers import Scoring, scorer_name, takes_weights
from optuna_swarm.svm.tuning.training import Training


class Scorer(NamedTuple):
    """How the user wants models judged."""

    scoring: Scoring
    cv: Any
    model: Callable[..., Any]  # It takes ``members``.
    strata: Indices | None = None  # Of the tuned rows.


def scaled(members: Sequence[Member], params: Mapping[str, float]) -> list[Member]:
    """Return the members with a trial's factors on their C and their widths."""
    C, gamma = params["C_factor"], params["gamma_factor"]
    return [replace(member, C=C * member.C, gamma=gamma * member.gamma) for member in members]


class Rescoring(Criterion):
    """Suggests ``"C_factor"`` and ``"gamma_factor"`` for all members, and cross-validates them."""

    direction, has_gradient = "maximize", False

    def __init__(
        self,
        members: Sequence[Member],
        training: Training,
        rows: Indices,
        splits: Sequence[Split],
        scorer: Scorer,
        identity: Identity,
    ) -> None:
        self._members, self._splits, self._model = members, splits, scorer.model
        self._X, self._y = training.X[rows], training.y[rows]
        self._weights, self._groups = training.raw_weights[rows], training.dependence.groups
        self._groups = None if self._groups is None else self._groups[rows]
        self._score, self.metric = get_scorer(scorer.scoring), scorer_name(scorer.scoring)
        self.identity = identity
        self.ranges = {"C_factor": (1 / 32, 32.0), "gamma_factor": (1 / 8, 8.0)}
        self.starts = [{"C_factor": C, "gamma_factor": 1.0} for C in (1.0, 0.25, 4.0)]

    def __call__(self, trial: BaseTrial) -> float:
        C, gamma = self.suggest(trial).values()
        return self.evaluate(C=C, gamma=gamma)

    def evaluate(self, *, C: float, gamma: ArrayLike) -> float:
        """Return the mean score with these factors."""
        factors = {"C_factor": C, "gamma_factor": np.asarray(gamma).item()}
        model, scores = self._model(members=scaled(self._members, factors)), []
        is_weighted = np.ptp(self._weights) and takes_weights(self._score)
        for train, test in self._splits:
            groups = None if self._groups is None else self._groups[train]
            model.fit(self._X[train], self._y[train], self._weights[train], groups=groups)
            if hasattr(model, "calibrate"):
                model.calibrate(self._X[train], self._y[train])
            more = {"sample_weight": self._weights[test]} if is_weighted else {}
            with already_checked():
                scores.append(self._score(model, self._X[test], self._y[test], **more))
        return float(np.mean(scores))
