"""What a search found, and how its studies tell a reader of the dashboard.

User attributes: each study has ``stage`` and ``result_study``. The study that the latter names also
has ``result`` and ``relevances``.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna import Study
from optuna.exceptions import ExperimentalWarning

from optuna_swarm import labels
from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.identity import LONGEST_NAME, MOST_BYTES, size_of

_MOST_RELEVANCES = 100


class Tuned(NamedTuple):
    """A machine, for all features and the rows' raw weights, and where it came from."""

    member: Member
    study: str  # The name of the study of its widths.
    source: str  # That of the study whose trial its parameters are.
    spreads: Floats  # The variances of its inputs.


@dataclass(frozen=True)
class TuningResult:
    """What the stages so far have found. Each takes one, and returns the next."""

    tuned: Sequence[Tuned] = ()  # An SVM comes first.
    score: float | None = None  # From a stage, where the model's own residuals cannot give it.
    optimism: float = 1.0  # By about this factor, new rows' errors exceed the left-out rows'.

    @property
    def members(self) -> list[Member]:
        """The least-squares machines."""
        return [each.member for each in self.tuned if not each.member.is_svm]

    def behind(self, members: Sequence[Member]) -> list[Tuned]:
        """Return the origin of each of a fitted model's members."""
        by_kind = {each.member.label: each for each in self.tuned}
        return [by_kind[member.label] for member in members]


def set_attr(study: Study, key: str, value: Any) -> None:
    """Set a user attribute, unless it has that value: a journal would grow on every rerun."""
    value = labels.with_breaks(value) if isinstance(value, dict) else value
    if study.user_attrs.get(key) != value:
        study.set_user_attr(key, value)


def publish(studies: Sequence[Study], estimator: Any, *, is_ranked: bool) -> None:
    """Point every study to a fitted estimator's result, and describe the model there."""
    (C, gamma), score = estimator.best_params_.values(), estimator.best_score_
    share, members = estimator.trees_weight_, estimator.members_
    parts = [f"{(1 - share) * member.weight:.0%} {member.label}" for member in members]
    parts += [f"{share:.0%} boosted trees"] * bool(share)
    result = {
        "C": float(C),
        "widths": "per feature" if np.ndim(gamma) else "shared",
        **({} if np.ndim(gamma) else {"gamma": float(gamma)}),
        "validation score": float(score) if math.isfinite(score) else None,
        "rows tuned on": estimator.n_samples_tuned_,
        **({} if len(parts) == 1 and members[0].is_svm else {"members": parts}),
    }
    ranking = _ranking(estimator.feature_relevances_) if is_ranked else {}
    name = estimator.result_study_.study_name
    for study in studies:
        is_result = study.study_name == name
        set_attr(study, "result_study", name)
        # A study that held the result of a shorter search loses it.
        set_attr(study, "result", result if is_result else None)
        set_attr(study, "relevances", ranking if is_result else None)


def _ranking(relevances: Mapping[str, float]) -> dict[str, float]:
    names = sorted(filter(relevances.get, relevances), key=lambda name: -relevances[name])
    names = names[:_MOST_RELEVANCES]
    ranking = dict(
        zip(labels.shortened(names, LONGEST_NAME), map(relevances.__getitem__, names), strict=True)
    )
    while size_of(labels.with_breaks(ranking)) > MOST_BYTES:
        ranking.popitem()
    return ranking


def in_memory(study: Study) -> Study:
    """Return a copy of a study that needs no database."""
    copy = optuna.create_study(
        study_name=study.study_name, directions=study.directions, sampler=study.sampler
    )
    for key, value in study.user_attrs.items():
        copy.set_user_attr(key, value)
    if study.metric_names:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            copy.set_metric_names(study.metric_names)
    copy.add_trials(study.get_trials(deepcopy=False))
    return copy


Outcome = Found = TuningResult  # as pickles of earlier releases name it
