"""What the search for members found, as an estimator reports it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_swarm import local_optima
from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.tuning.averaging.plans import Kind
from optuna_swarm.svm.tuning.results import Outcome


class Tuned(NamedTuple):
    """A member, for all features and the rows' raw weights, and where it came from."""

    member: Member
    study: str | None  # The name of the study of its widths. None: no trial was left for it.
    source: str | None  # That of the study whose trial the member is.
    spreads: Floats  # The variances of its inputs.


def described(members: Sequence[Member]) -> list[str]:
    """Return a few words on each member."""
    return [f"{m.weight:.0%} {Kind(m.kernel, m.inputs)}" for m in members]


@dataclass(frozen=True)
class Found:
    """The members to fit. It names their studies, so that it can be pickled without a database."""

    tuned: Sequence[Tuned]
    n_tuned: int
    score: float | None = None  # From folds, where the model's own residuals cannot give it.
    optimism: float = 1.0  # By about this factor, new rows' errors exceed the left-out rows'.

    @property
    def members(self) -> list[Member]:
        return [each.member for each in self.tuned]

    def weighing(self, total: float) -> Found:
        """Return the members that had a trial, with equal parts of a total weight."""
        kept = [each for each in self.tuned if each.study]
        kept = [t._replace(member=replace(t.member, weight=total / len(kept))) for t in kept]
        return replace(self, tuned=kept)

    def outcome(self, studies: dict[str, Study], heaviest: Tuned | None = None) -> Outcome:
        """Return the outcome that describes one member, by default the first."""
        first = heaviest or self.tuned[0]
        assert first.study
        assert first.source
        return Outcome(
            params={"C": first.member.C, "gamma": first.member.gamma},
            score=math.nan,
            study=studies[first.study],
            result_study=studies[first.source],
            optima=local_optima(studies[first.study]),
            relevances=first.member.gamma * first.spreads,
            n_tuned=self.n_tuned,
            extra=self,
        )

    def completed(
        self, outcome: Outcome, model: Any, studies: dict[str, Study], *, keeps_params: bool = False
    ) -> Outcome:
        """Return the outcome for the heaviest member, with the whole average's relevances.

        If the average begins with an SVM, ``outcome`` is that SVM's.
        """
        by_kind = {Kind(t.member.kernel, t.member.inputs): t for t in self.tuned}
        has_svm = model.members_[0].loss != "squared_error"
        used = [by_kind[Kind(m.kernel, m.inputs)] for m in model.members_[has_svm:]]
        by_member = [each.member.gamma * each.spreads for each in used]
        shares = np.array([outcome.relevances] * has_svm + by_member)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        own = self.outcome(studies, used[0]) if used[0].study else outcome
        return replace(
            outcome if keeps_params else own,
            score=model.validation_score_ if self.score is None else self.score,
            result_study=own.result_study,
            relevances=[member.weight for member in model.members_] @ shares,
            details={"members": described(model.members_)},
            shown=own.params,
        )
