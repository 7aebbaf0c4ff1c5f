"""`SwarmSVC`'s way from one width to a width for each feature, and its final choice."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.svm import stored
from optuna_swarm.svm.cross_validation import CVAccuracy
from optuna_swarm.svm.kernel import Floats, Gamma, Indices
from optuna_swarm.svm.objective import MAX_WIDTHS, typical_gamma
from optuna_swarm.svm.radius_margin import RadiusMarginBound
from optuna_swarm.svm.search import Patience, Search, Stage


def subsample(codes: Indices, size: int, seed: int) -> Indices:
    if len(codes) <= size:
        return np.arange(len(codes))
    return np.sort(np.random.default_rng(seed).permutation(len(codes))[:size])


class Problem:
    def __init__(self, X: Floats, y: NDArray[Any], rows: Indices, **settings: Any) -> None:
        self.X, self.y, self.settings = X[rows], y[rows], settings
        self.shared = self.objective("shared")
        self.fingerprint = stored.fingerprint(self.shared._record, settings["widths"])

    def objective(self, widths: Any) -> CVAccuracy | RadiusMarginBound:
        s = self.settings
        options = {"loss": s["loss"], "widths": widths, "class_weight": s["class_weight"]}
        objective: CVAccuracy | RadiusMarginBound
        if s["objective"] == "bound":
            objective = RadiusMarginBound(self.X, self.y, **options)
        else:
            objective = CVAccuracy(self.X, self.y, cv=s["cv"] or 5, scoring=s["scoring"], **options)
        if widths == "per_feature":
            objective._record["features"] = s["names"]
        return objective


class Choice(NamedTuple):
    study: Study
    trial: FrozenTrial
    C: float
    gamma: Gamma


def tune(problem: Problem, search: Search) -> Choice:
    d = problem.X.shape[1]
    more = problem.settings["widths"] != "shared" and 1 < d <= MAX_WIDTHS
    start = {"C": 1.0, "gamma": typical_gamma(problem.X)}
    study = search.run(Stage("", problem.shared, [start], Patience(6, 1e-3, 40), 1 - more / 2))
    if study is None:
        raise ValueError("No trial has a value.")
    if more:
        best = study.best_params
        start = {"C": best["C"], **dict.fromkeys(stored.width_names(d), best["gamma"])}
        stage = Stage(
            ":widths", problem.objective("per_feature"), [start], Patience(6, 3e-3, 60), 1
        )
        study = search.run(stage) or study
    trial = study.best_trial
    return Choice(study, trial, trial.params["C"], stored.gamma_of(trial.params, d))
