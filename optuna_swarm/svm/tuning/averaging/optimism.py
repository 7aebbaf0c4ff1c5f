"""How much larger new rows' errors are than those of the left-out rows that tuning has seen."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.tuning.averaging.sample import TuningSample
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import StageRunner

_MOST_FACTOR = 2.0


def allow_for_tuning(
    sample: TuningSample, runner: StageRunner, found: TuningResult
) -> TuningResult:
    """Return the result with its optimism.

    By Akaike's final prediction error, p fitted parameters make the squared errors of n rows too
    small by (n - p) / (n + p). Screening fits far more, so it is repeated inside folds.
    """
    n = sample.training.dependence.effective_rows(sample.Y)
    p = 1 + (len(sample.columns) if sample.kind_of_widths == "per_feature" else 1)
    factor = min(math.sqrt((n + p) / max(n - p, 1)), _MOST_FACTOR)
    if sample.screen is not None and len(sample.rows) == len(sample.Y):
        factor = max(factor, _after_screening(found, sample))
    return replace(found, optimism=factor)


def _after_screening(found: TuningResult, sample: TuningSample) -> float:
    assert sample.screen
    X, y, weights = sample.training.X, sample.Y[:, 0], sample.training.raw_weights
    seen = KernelSVR(members=found.members).fit(X, y, weights).validation_score_
    members = [replace(m, gamma=np.asarray(m.gamma)[sample.columns].mean()) for m in found.members]
    squares, tested = [], []
    for (train, test), columns in zip(sample.splits, sample.screen.by_split, strict=True):
        model = KernelSVR(members=members).fit(X[np.ix_(train, columns)], y[train], weights[train])
        with already_checked():
            squares.append((model.predict(X[np.ix_(test, columns)]) - y[test]) ** 2)
        tested.append(weights[test])
    honest = np.average(np.concatenate(squares), weights=np.concatenate(tested))
    claimed = (1 - seen) * np.cov(y, aweights=weights, bias=True)
    return math.sqrt(honest / claimed) if claimed > 0 else 1.0
