"""Reading a study's trials and attributes the same way in every figure and table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import moocore
import numpy as np
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.labels import without_breaks
from optuna_swarm.samplers.records import violation


def sign_of(study: Study) -> int:
    """Return the factor that makes smaller values better."""
    if len(study.directions) > 1:
        raise ValueError(
            f"Study {study.study_name!r} has {len(study.directions)} objectives, "
            "so no trial is best or worst. plot_front and plot_hypervolume take such a study."
        )
    return -1 if study.direction == StudyDirection.MAXIMIZE else 1


def has_values(trial: FrozenTrial) -> bool:
    """Tell whether a trial is complete with finite values. It may be infeasible."""
    return trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values))


def value_of(trial: FrozenTrial) -> float:
    """Return the trial's value, or NaN unless it is complete, finite and feasible."""
    return trial.values[0] if has_values(trial) and not violation(trial) else math.nan


def losses_of(study: Study, trials: Sequence[FrozenTrial]) -> Array:
    """Return a row of minimised objectives for each trial; NaN unless complete and feasible."""
    signs = [-1 if d == StudyDirection.MAXIMIZE else 1 for d in study.directions]
    losses = np.full((len(trials), len(signs)), np.nan)
    for row, trial in zip(losses, trials, strict=True):
        if has_values(trial) and not violation(trial):
            row[:] = np.multiply(signs, trial.values)
    return losses


def on_front(losses: Array) -> Mask:
    """Mark the rows that no other beats in all objectives; of equal rows, one."""
    is_on_front = np.zeros(len(losses), dtype=bool)
    is_finite = np.isfinite(losses).all(axis=1)
    if is_finite.any():
        is_on_front[is_finite] = moocore.is_nondominated(losses[is_finite])
    return is_on_front


def svm_attr(study: Study, key: str) -> Any:
    """Return one of the user attributes that the SVM objectives and estimators store, or {}."""
    return without_breaks(study.user_attrs.get(key) or {})


def svm_mark(study: Study) -> dict[str, Any]:
    """Return the attribute by which an SVM objective has marked a study, or {}."""
    mark = study.user_attrs.get("swarm_svm")
    return svm_attr(study, "swarm_svm") if isinstance(mark, dict) and "objective" in mark else {}


def is_stage(study: Study) -> bool:
    """Tell whether a study is one stage of an SVM estimator's search.

    Only then were the attributes "stage", "result" and so on written by this package. A user's
    study may have attributes of the same names, and may use an SVM objective too.
    """
    return bool(svm_mark(study)) and "result_study" in str(study.user_attrs.get("stage"))


def holds_result(study: Study) -> bool:
    """Tell whether this is the one of an estimator's studies that describes its chosen model."""
    return is_stage(study) and svm_attr(study, "result_study") == study.study_name


def improvements(trials: Iterable[FrozenTrial], sign: int) -> list[FrozenTrial]:
    """Return the trials that are better than all before them."""
    found = []
    best = math.inf
    for trial in trials:
        if (loss := sign * value_of(trial)) < best:
            found.append(trial)
            best = loss
    return found
