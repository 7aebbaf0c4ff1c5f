"""Reading trials the same way in every figure and table."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.samplers.records import violation


def sign_of(study: Study) -> int:
    """Return the factor that makes smaller values better."""
    if len(study.directions) > 1:
        raise ValueError(
            f"Study {study.study_name!r} has {len(study.directions)} objectives, "
            "so no trial is best or worst. plot_front and plot_hypervolume take such a study."
        )
    return -1 if study.direction == StudyDirection.MAXIMIZE else 1


def value_of(trial: FrozenTrial) -> float:
    """Return the trial's value, or NaN unless it is complete, finite and feasible."""
    if trial.state != TrialState.COMPLETE or trial.value is None or not math.isfinite(trial.value):
        return math.nan
    return math.nan if violation(trial) else trial.value


def svm_mark(study: Study) -> dict[str, Any]:
    """Return what the SVM objectives store: ``features`` and ``variances``, if each has a width."""
    return dict(study.user_attrs.get("swarm_svm", {}))


def improvements(trials: Iterable[FrozenTrial], sign: int) -> list[FrozenTrial]:
    """Return the trials that are better than all before them."""
    found, best = [], math.inf
    for trial in trials:
        if (loss := sign * value_of(trial)) < best:
            found.append(trial)
            best = loss
    return found
