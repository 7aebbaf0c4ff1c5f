"""Finds the search that an earlier release began, so that its studies go on as they were.

1. The first release took all rows as they were, and tuned one plain SVM. Its first study lacks the
   user attribute ``"kernel"``, which later ones have.
2. The second made no inputs of dates, gaps, mean targets or a trend, and grew no trees. On a large
   table its classifier began with an SVM on a few rows, which gave the studies their names. On a
   small one, the SVM's companions had studies of their own.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import optuna
from optuna import Study
from optuna.storages import BaseStorage
from sklearn.base import is_classifier

from optuna_swarm.svm.data import MAX_SVM_ROWS
from optuna_swarm.svm.objectives.base import warn_of_earlier_objective
from optuna_swarm.svm.objectives.identity import Identity
from optuna_swarm.svm.tuning.averaging.sample import TuningSample
from optuna_swarm.svm.tuning.averaging.search import MemberStages
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import StageRunner
from optuna_swarm.svm.tuning.search import Search
from optuna_swarm.svm.tuning.training import Training

KEY = "kernel"
TODAY = 3


def as_begun(
    search: Search,
    estimator: Any,
    storage: BaseStorage,
    plan: Callable[[Training, int], Search],
    earlier_rows: Callable[[], Training],
) -> Search:
    """Return today's search, unless the storage holds an earlier release's of the same call.

    ``plan`` gives a release's search of some rows, and ``earlier_rows`` are the second release's.
    """
    first = re.compile(re.escape(estimator.study_name or "") or r"SwarmSV[CR]-\w+")
    names = filter(first.fullmatch, optuna.get_all_study_names(storage))
    stored = {name: optuna.load_study(study_name=name, storage=storage) for name in names}
    marks = {mark.data for mark in map(Identity.of, stored.values()) if mark}
    if not marks:
        return search

    def is_stored(search: Search) -> bool:
        return search.name in stored and search.first().identity.marks(stored[search.name])

    def candidates() -> Iterator[tuple[Search, int]]:
        yield search, TODAY
        if (rows := earlier_rows()).data in marks:
            yield plan(rows, 2), 2
            if any(map(_is_first_release, stored.values())) and _was_possible(estimator, rows):
                yield (
                    plan(Training.as_released(rows.given, standardize=estimator.standardize), 1),
                    1,
                )

    with warnings.catch_warnings(action="ignore"):  # Most candidates will not be used.
        found, release = next((pair for pair in candidates() if is_stored(pair[0])), (None, 0))
    if found and release == 1:
        warn_of_earlier_objective(found.name)
    elif found and _is_first_release(stored[found.name]):
        return replace(found, steps=found.steps[:1])
    return found or search


def resume_companions(
    sample: Callable[[], TuningSample], runner: StageRunner, result: TuningResult
) -> TuningResult:
    """Go on with the companions' studies, if the second release began them."""
    if any(name.startswith(f"{runner.name}:matern:resized-") for name in runner.studies):
        return MemberStages(sample()).beside_svm(runner, result)
    return result


def _is_first_release(study: Study) -> bool:
    mark = Identity.of(study)
    is_svm = mark is not None and mark.objective in ("RadiusMarginBound", "CVAccuracy")
    return is_svm and KEY not in study.user_attrs


def _was_possible(estimator: Any, training: Training) -> bool:
    """Tell whether the first release took this call."""
    given = training.given
    lacks_splitter = estimator.cv is None or isinstance(estimator.cv, Integral)
    is_new = given.sample_weight is not None or given.times is not None
    is_new |= given.groups is not None and lacks_splitter
    return is_classifier(estimator) and not is_new and len(given.X) <= MAX_SVM_ROWS
