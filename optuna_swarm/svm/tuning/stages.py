"""`SwarmSVC`'s stages: one width, a width for each feature, the refinement and the final choice."""

from __future__ import annotations

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm import LocalOptimum, local_optima
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm.objectives.base import MAX_WIDTHS, typical_gamma, variances
from optuna_swarm.svm.objectives.identity import gamma_of, width_names
from optuna_swarm.svm.objectives.refinement import Verdict
from optuna_swarm.svm.tuning.criteria import Criteria
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner, complete_trials

WIDTHS = ":widths"
REFINED = ":refined-"
SUFFIXES = rf"({WIDTHS})?({REFINED}\w+-\d+)?"

# With a gradient, and without one.
_SHARED = Patience(4, 2e-3, 60), Patience(20, 1e-3, 60)
_PER_FEATURE = Patience(5, 5e-3, 150), Patience(40, 3e-3, 150)
_REFINEMENT = Patience(4, 3e-3, 20), Patience(12, 1e-3, 30)

# Widths for d features lower the logarithm of the bound even where all features matter alike: on
# n rows, by less than _CHANCE_PER_WIDTH * d / n, and because of the pull by less than _CHANCE.
_CHANCE_PER_WIDTH = 2.5
_CHANCE = 0.15
_NEAR_PLATEAU = 0.98
_MOST_OPTIMA = 4
_AS_GOOD = 0.01


class Choice(NamedTuple):
    """The chosen parameters, and the study whose optima led to them."""

    point: Verdict
    study: Study
    optima: list[LocalOptimum]


def run_stages(criteria: Criteria, runner: StageRunner, widths: str) -> Choice:
    """Run or resume the studies, and choose from their results."""
    n_features = criteria.X.shape[1]
    is_bound = criteria.objective == "bound"
    descends = is_bound and runner.follows_gradients
    if widths == "auto" and not (is_bound and 1 < n_features <= MAX_WIDTHS):
        widths = "shared"
    per_feature = None if widths == "shared" else criteria.per_feature
    total = runner.n_trials or 0
    to_refine = min(total // 5, 20) if is_bound else 0

    typical = typical_gamma(criteria.X)
    study = runner.run(
        Stage(
            runner.name,
            criteria.shared,
            starts=[{"C": 1.0, "gamma": factor * typical} for factor in (1, 8)],
            patience=_SHARED[not descends],
            descends=descends,
            leaves=total * 3 // 5 if per_feature else to_refine,
            takes_surplus=not per_feature,
            initial_step=0.05,
        )
    )
    if study is None:
        raise ValueError(
            f"No trial of study {runner.name!r} has a value. Does the scorer return NaN on these "
            "folds?"
        )
    if per_feature:
        best = _anchor(criteria, study).params
        start = {"C": best["C"], **dict.fromkeys(width_names(n_features), best["gamma"])}
        sequel = runner.run(
            Stage(
                runner.name + WIDTHS,
                per_feature,
                starts=[start],
                patience=_PER_FEATURE[not descends],
                descends=descends,
                leaves=to_refine,
                initial_step=0.1,
            )
        )
        if sequel and (widths == "per_feature" or _widths_pay(criteria, study, sequel)):
            study = sequel

    optima = local_optima(study)
    points = [(o.params["C"], gamma_of(o.params, n_features)) for o in optima]
    if not is_bound:
        return Choice(Verdict(*points[0], optima[0].value), study, optima)
    judge = criteria.refinement(*points[0])
    winner, *rivals = (judge.evaluate(C=C, gamma=gamma) for C, gamma in points[:_MOST_OPTIMA])
    for rival in [*rivals, _refine(criteria, runner, study)]:
        if rival and rival.beats(winner):
            winner = rival
    return Choice(winner, study, optima)


def _least_bound(study: Study) -> float:
    """With the hinge loss a trial's value is SER, and the bound travels with the gradient."""
    return min(read_gradient(trial)[1] or trial.values[0] for trial in complete_trials(study))


def _widths_pay(criteria: Criteria, shared: Study, per_feature: Study) -> bool:
    """Tell whether the widths lowered the bound, pull included, by more than chance would."""
    gain = math.log(_least_bound(shared) / _least_bound(per_feature))
    per_row = np.count_nonzero(variances(criteria.X)) / len(criteria.X)
    return bool(gain > min(_CHANCE_PER_WIDTH * per_row, _CHANCE))


def _anchor(criteria: Criteria, study: Study) -> FrozenTrial:
    """Return the trial to go on from: the best or, if the bound has learnt nothing, the first.

    A kernel so narrow that it is the identity has a bound that depends on the class sizes alone.
    Where nothing is better, the search ends on that plateau, and no gradient leads off it.
    """
    if criteria.objective == "bound":
        sizes = np.unique(criteria.y, return_counts=True)[1].tolist()
        plateau = sum(4 * a * b / (a + b) for a, b in combinations(sizes, 2)) / len(criteria.y)
        if _least_bound(study) > _NEAR_PLATEAU * plateau:
            return complete_trials(study)[0]
    return study.best_trial


def _refine(criteria: Criteria, runner: StageRunner, study: Study) -> Verdict | None:
    """Return the refined point, unless there was no trial or no time left."""
    prefix = f"{study.study_name}{REFINED}{criteria.identity.settings[:6]}-"
    anchor = _anchor(criteria, study)
    # Another process may have begun from a trial about as good, before the last results came in.
    begun = (
        trial
        for trial in complete_trials(study)
        if f"{prefix}{trial.number}" in runner.studies
        and math.isclose(trial.values[0], anchor.values[0], rel_tol=_AS_GOOD)
    )
    base = next(begun, anchor)
    gamma = gamma_of(base.params, criteria.X.shape[1])
    objective = criteria.refinement(base.params["C"], gamma)
    descends = objective.has_gradient and runner.follows_gradients
    refined = runner.run(
        Stage(
            f"{prefix}{base.number}",
            objective,
            starts=objective.starts,
            patience=_REFINEMENT[not descends],
            descends=descends,
            initial_step=0.12,
        )
    )
    return objective.verdict(refined.best_trial) if refined else None
