"""What a search found, and how its studies tell a reader of the dashboard.

User attributes: each study has ``stage`` and ``result_study``. The study that the latter names also
has ``result`` and ``relevances``.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna import Study
from optuna.exceptions import ExperimentalWarning

from optuna_swarm import LocalOptimum
from optuna_swarm.data.arrays import Floats

_MOST_RELEVANCES = 100  # MySQL holds 64 kB in an attribute.
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Outcome:
    """The chosen parameters, and where they came from."""

    params: dict[str, Any]  # "C", for the rows' raw weights, and "gamma".
    score: float
    study: Study  # Of the objective, with the chosen kind of widths.
    result_study: Study  # The one whose trial gave the parameters.
    optima: list[LocalOptimum]
    relevances: Floats  # Of each input, on any scale.
    n_tuned: int
    details: dict[str, Any] = field(default_factory=dict)  # More for the attribute "result".
    extra: Any = None  # Whatever else the estimator needs to fit its model.
    shown: dict[str, Any] | None = None  # The result study's parameters, if they are not `params`.


def set_attr(study: Study, key: str, value: Any) -> None:
    """Set a user attribute, unless it has that value: a journal would grow on every rerun."""
    if study.user_attrs.get(key) != value:
        study.set_user_attr(key, value)


def publish(studies: Sequence[Study], outcome: Outcome, relevances: Mapping[str, float]) -> None:
    """Point every study to the result, and describe the model there."""
    params, name = outcome.shown or outcome.params, outcome.result_study.study_name
    gamma = params["gamma"]
    is_shared = np.ndim(gamma) == 0
    result = {
        "C": float(params["C"]),
        "widths": "shared" if is_shared else "per feature",
        **({"gamma": float(gamma)} if is_shared else {}),
        "validation score": float(outcome.score) if math.isfinite(outcome.score) else None,
        "rows tuned on": outcome.n_tuned,
        **outcome.details,
    }
    ranking: dict[str, float] = {}
    if not is_shared and np.ptp(gamma[gamma > 0]) > 0:
        for column in sorted(relevances, key=lambda key: -relevances[key])[:_MOST_RELEVANCES]:
            is_long = len(column) > _LONGEST_NAME
            label = f"{column[:45]}…{column[-45:]}" if is_long else column
            label += f" ({len(ranking) + 1})" * (label in ranking)
            if relevances[column] > 0:
                ranking[label] = relevances[column]
    for study in studies:
        is_result = study.study_name == name
        set_attr(study, "result_study", name)
        # A study that held the result of a shorter search loses it.
        set_attr(study, "result", result if is_result else None)
        set_attr(study, "relevances", ranking if is_result else None)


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
