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
from sklearn.base import is_regressor

from optuna_swarm import labels
from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.attribution import sensitivities
from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.objectives.identity import LONGEST_NAME, MOST_BYTES, relevances, size_of
from optuna_swarm.svm.tuning.training import TrainingData

_MOST_RELEVANCES = 100


class Tuned(NamedTuple):
    """A tuned machine, and where it came from."""

    member: Member
    study: str  # The name of the study that found its widths.
    source: str  # The name of the study whose best trial gave its final parameters.
    variances: Floats  # Of its inputs.


@dataclass(frozen=True)
class TuningResult:
    """What a search has found."""

    tuned: Sequence[Tuned]  # An SVM comes first.
    n_rows: int  # How many rows it was tuned on.
    score: float | None = None  # From a stage, where the model's own residuals cannot give it.
    optimism: float = 1.0  # By about this factor, new rows' errors exceed the left-out rows'.

    @property
    def members(self) -> list[Member]:
        """The least-squares machines."""
        return [each.member for each in self.tuned if not each.member.is_svm]

    def origins_of(self, members: Sequence[Member]) -> list[Tuned]:
        """Return the origin of each of a fitted model's members."""
        by_candidate = {each.member.candidate: each for each in self.tuned}
        return [by_candidate[member.candidate] for member in members]


class Relevances(NamedTuple):
    """The columns' shares in a fitted model, which sum to 1."""

    by_name: dict[str, float]
    by_column: Floats
    is_ranked: bool  # False if the model has one width, which says nothing of the columns.


def find_relevances(model: Any, tuned: Sequence[Tuned], training: TrainingData) -> Relevances:
    """Return the columns' relevances: from the widths or, where those mislead, by shuffling."""
    preprocessor = training.preprocessor
    names = preprocessor.reported_names
    shares = np.array([each.member.gamma * each.variances for each in tuned])
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    by_input = [member.weight for member in model.members_] @ shares

    # Widths overrate a column with several inputs, know nothing of trees, and underrate a large,
    # straight effect on a quantity, which needs only a very wide kernel.
    distinct, column_of_input = np.unique(names, return_inverse=True)
    widths_mislead = len(distinct) < len(names) or bool(model.trees_weight_)
    if widths_mislead or is_regressor(model):
        unchecked = model.unchecked()
        outputs = unchecked.predict if is_regressor(model) else unchecked.margins
        by_input = sensitivities(outputs, training.X, column_of_input, by_input)

    own = slice(-1 if preprocessor.has_trend else None)
    by_name = dict.fromkeys(preprocessor.labels, 0.0) | relevances(names[own], 1.0, by_input[own])
    by_source = relevances(preprocessor.sources[own], 1.0, by_input[own])
    by_column = np.array([by_source.get(name, 0.0) for name in preprocessor.columns])
    widths = (np.asarray(each.member.gamma) for each in tuned)
    is_ranked = widths_mislead or any(np.ptp(gamma[gamma > 0]) for gamma in widths)
    return Relevances(by_name, by_column, is_ranked)


def set_attr(study: Study, key: str, value: Any) -> None:
    """Set a user attribute, unless it has that value: a journal would grow on every rerun."""
    value = labels.with_breaks(value) if isinstance(value, dict) else value
    if study.user_attrs.get(key) != value:
        study.set_user_attr(key, value)


def publish(studies: Sequence[Study], estimator: Any, *, is_ranked: bool) -> None:
    """Point every study to a fitted estimator's result, and describe the model there."""
    gamma = estimator.best_params_["gamma"]
    score = estimator.best_score_
    result: dict[str, Any] = {"C": float(estimator.best_params_["C"])}
    if np.ndim(gamma):
        result["widths"] = "per feature"
    else:
        result |= {"widths": "shared", "gamma": float(gamma)}
    result["validation score"] = float(score) if math.isfinite(score) else None
    result["rows tuned on"] = estimator.n_samples_tuned_

    members, trees = estimator.members_, estimator.trees_weight_
    parts = [f"{(1 - trees) * member.weight:.0%} {member.label}" for member in members]
    if trees:
        parts.append(f"{trees:.0%} boosted trees")
    if len(parts) > 1 or not members[0].is_svm:
        result["members"] = parts

    ranking = _ranking(estimator.feature_relevances_) if is_ranked else {}
    name = estimator.result_study_.study_name
    for study in studies:
        is_result = study.study_name == name
        set_attr(study, "result_study", name)
        # A study that held the result of a shorter search loses it.
        set_attr(study, "result", result if is_result else None)
        set_attr(study, "relevances", ranking if is_result else None)


def _ranking(by_name: Mapping[str, float]) -> dict[str, float]:
    """Return the largest relevances in order, as many as fit a database's attribute."""
    names = sorted(filter(by_name.get, by_name), key=lambda name: -by_name[name])
    names = names[:_MOST_RELEVANCES]
    short_names = names
    if size_of(labels.with_breaks({name: by_name[name] for name in names})) > MOST_BYTES:
        short_names = labels.shortened(names, LONGEST_NAME)
    ranking = {short: by_name[name] for short, name in zip(short_names, names, strict=True)}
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
