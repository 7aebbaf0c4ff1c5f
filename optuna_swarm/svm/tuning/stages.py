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
from optuna_swarm.svm.objectives.base import typical_gamma, variances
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
# n rows, by less than _CHANCE_PER_WIDTH * d / n, and because of the penalty by less than _CHANCE.
_CHANCE_PER_WIDTH = 2.5
_CHANCE = 0.15
_HELD_OUT_CHANCE = 0.5  # The held-out loss falls by less than d / n, and less than this.
_NEAR_PLATEAU = 0.98
_MOST_OPTIMA = 4
_AS_GOOD = 0.01


class Choice(NamedTuple):
    """The chosen parameters, and the study whose optima led to them."""

    point: Verdict
    study: Study
    optima: list[LocalOptimum]
    source: Study  # The one whose trial the point is.


def run_stages(criteria: Criteria, runner: StageRunner) -> Choice:
    """Run or resume the studies, and choose from their results."""
    n_features, widths = criteria.X.shape[1], criteria.widths
    descends = criteria.objective != "cv" and runner.follows_gradients
    per_feature = None if widths == "shared" else criteria.per_feature
    total = runner.n_trials or 0
    to_refine = 0 if criteria.is_final else min(total // 5, 20)

    typical = typical_gamma(criteria.X)
    # The bound's second minimum is at a narrower kernel, and a validated loss's at a wider one.
    second = (16.0, typical / 8) if criteria.objective == "held-out" else (1.0, 8 * typical)
    study = runner.run(
        Stage(
            runner.name,
            criteria.shared,
            starts=[{"C": C, "gamma": gamma} for C, gamma in [(1.0, typical), second]],
            patience=_SHARED[not descends],
            descends=descends,
            leaves=total * 3 // 5 if per_feature else to_refine,
            takes_surplus=not per_feature,
            initial_step=0.05,
            title="First stage: C, and one kernel width for all features.",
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
                title="Second stage: C, and a kernel width for each feature.",
            )
        )
        if sequel and (widths == "per_feature" or _widths_pay(criteria, study, sequel)):
            study = sequel

    optima = local_optima(study)
    points = [(o.params["C"], gamma_of(o.params, n_features)) for o in optima]
    if criteria.is_final:
        score = study.best_trial.user_attrs.get("accuracy", optima[0].value)
        return Choice(Verdict(*points[0], score), study, optima, study)
    judge = criteria.refinement(*points[0])
    winner, *rivals = (judge.evaluate(C=C, gamma=gamma) for C, gamma in points[:_MOST_OPTIMA])
    for rival in rivals:
        if rival.beats(winner):
            winner = rival
    refined = _refine(criteria, runner, study)
    if refined and refined[0].beats(winner):
        return Choice(refined[0], study, optima, refined[1])
    return Choice(winner, study, optima, study)


def _least_bound(study: Study) -> float:
    """With the hinge loss a trial's value is SER, and the bound travels with the gradient."""
    return min(read_gradient(trial)[1] or trial.values[0] for trial in complete_trials(study))


def _widths_pay(criteria: Criteria, shared: Study, per_feature: Study) -> bool:
    """Tell whether the widths lowered the bound, penalty included, by more than chance would."""
    gain = math.log(_least_bound(shared) / _least_bound(per_feature))
    per_row = np.count_nonzero(variances(criteria.X)) / criteria.n_independent
    if criteria.objective == "held-out":
        return bool(gain > min(per_row, _HELD_OUT_CHANCE))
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


def _refine(criteria: Criteria, runner: StageRunner, study: Study) -> tuple[Verdict, Study] | None:
    """Return the refined point and its study, unless there was no trial or no time left."""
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
            title="Refinement: the SVM's C, and one factor on all widths, by validation error.",
        )
    )
    return (objective.verdict(refined.best_trial), refined) if refined else None
