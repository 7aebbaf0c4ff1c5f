"""Recognises the studies of the first release's `SwarmSVC`, which go on as one plain SVM.

A first study of today has the user attribute ``"kernel"``, and theirs lack it.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import optuna

from optuna_swarm.svm.data import MAX_SVM_ROWS
from optuna_swarm.svm.objectives.base import warn_of_earlier_objective
from optuna_swarm.svm.tuning.criteria import Criteria
from optuna_swarm.svm.tuning.runner import StageRunner
from optuna_swarm.svm.tuning.training import Training

_KEY = "kernel"


def mark_as_new(criteria: Criteria, runner: StageRunner) -> None:
    """Create the first study with its attribute, unless it exists."""
    if runner.name not in optuna.get_all_study_names(runner.storage):
        optuna.create_study(
            storage=runner.storage,
            study_name=runner.name,
            direction=criteria.shared.direction,
            load_if_exists=True,
        ).set_user_attr(_KEY, "rbf")


def find_released(
    estimator: Any,
    training: Training,
    runner: StageRunner,
    plain: Callable[[Training], tuple[Criteria, str]],
) -> tuple[Criteria, str] | None:
    """Return the criteria and the name of such a study, if the same call would have made it.

    ``plain`` gives them for one plain SVM on the rows.
    """
    given, names = training.given, optuna.get_all_study_names(runner.storage)
    first = re.compile(re.escape(estimator.study_name or "") or r"SwarmSVC-\w+")
    load = partial(optuna.load_study, storage=runner.storage)
    studies = (load(study_name=name) for name in names if first.fullmatch(name))
    unmarked = {study.study_name for study in studies if _KEY not in study.user_attrs}
    if not unmarked or len(given.X) > MAX_SVM_ROWS:
        return None
    lacks_splitter = estimator.cv is None or isinstance(estimator.cv, Integral)
    is_new_call = given.sample_weight is not None or given.times is not None
    with warnings.catch_warnings(action="ignore"):  # These criteria may not be used.
        criteria, name = plain(training)
        if runner.has_study(name, criteria.shared.identity):
            return (criteria, name) if name in unmarked else None
        if is_new_call or (given.groups is not None and lacks_splitter):
            return None
        criteria, name = plain(Training.as_released(given, standardize=estimator.standardize))
    if not runner.has_study(name, criteria.shared.identity):
        return None
    warn_of_earlier_objective(name)
    return criteria, name
