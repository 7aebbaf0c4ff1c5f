"""`SwarmSVC`'s stages: one width, a width for each feature, the refinement and the final choice."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm import LocalOptimum, local_optima
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm import stored
from optuna_swarm.svm.kernel import Gamma
from optuna_swarm.svm.objective import MAX_WIDTHS, typical_gamma, variances
from optuna_swarm.svm.problem import Problem
from optuna_swarm.svm.refinement import Refinement
from optuna_swarm.svm.search import REFINED, WIDTHS, Patience, Search, Stage, complete_trials

# With a gradient, and without one.
_SHARED = Patience(4, 2e-3, 60), Patience(20, 1e-3, 60)
_PER_FEATURE = Patience(5, 5e-3, 150), Patience(40, 3e-3, 150)
_REFINEMENT = Patience(3, 3e-3, 20), Patience(12, 1e-3, 30)

# Widths for d features lower the logarithm of the bound even where all features matter alike: on
# n rows, by less than _CHANCE_PER_WIDTH * d / n, and because of the pull by less than _CHANCE.
_CHANCE_PER_WIDTH = 2.5
_CHANCE = 0.15
_MOST_OPTIMA = 4
_AS_GOOD = 0.01


class Choice(NamedTuple):
    """The chosen parameters, and the study whose optima led to them."""

    C: float
    gamma: Gamma
    score: float
    study: Study
    optima: list[LocalOptimum]


def tune(problem: Problem, search: Search, widths: str) -> Choice:
    """Run or resume the studies, and choose from their results."""
    n_features = problem.X.shape[1]
    is_bound = problem.objective == "bound"
    descends = is_bound and search.follows_gradients
    if widths == "auto" and not (is_bound and 1 < n_features <= MAX_WIDTHS):
        widths = "shared"
    per_feature = None if widths == "shared" else problem.per_feature
    if is_bound:
        problem.validator  # noqa: B018 - so that a bad scorer or fold is refused before any trial
    total = search.n_trials or 0
    to_refine = min(total // 5, 20) if is_bound else 0

    typical = typical_gamma(problem.X)
    study = search.run(
        Stage(
            search.name,
            problem.shared,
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
            f"No trial of study {search.name!r} has a value. Does the scorer return NaN on these "
            "folds?"
        )
    if per_feature:
        best = study.best_params
        start = {"C": best["C"], **dict.fromkeys(stored.width_names(n_features), best["gamma"])}
        sequel = search.run(
            Stage(
                search.name + WIDTHS,
                per_feature,
                starts=[start],
                patience=_PER_FEATURE[not descends],
                descends=descends,
                leaves=to_refine,
                initial_step=0.1,
            )
        )
        if sequel and (widths == "per_feature" or _widths_pay(problem, study, sequel)):
            study = sequel

    optima = local_optima(study)
    points = [(o.params["C"], stored.gamma_of(o.params, n_features)) for o in optima]
    if not is_bound:
        return Choice(*points[0], optima[0].value, study, optima)
    points = points[:_MOST_OPTIMA]
    scores = [problem.score(*point) for point in points]
    if refined := _refine(problem, search, study):
        points.append(refined[0])
        scores.append(refined[1])
    # Of equal scores the first wins, so the bound's choice stands unless another is better.
    winner = int(np.argmax(np.nan_to_num(scores, nan=-math.inf).round(12)))
    return Choice(*points[winner], scores[winner], study, optima)


def _widths_pay(problem: Problem, shared: Study, per_feature: Study) -> bool:
    """Tell whether the widths lowered the bound, pull included, by more than chance would."""

    def least(study: Study) -> float:
        # With the hinge loss, a trial's value is SER, and the bound travels with the gradient.
        return min(math.log(read_gradient(t)[1] or t.values[0]) for t in complete_trials(study))

    per_row = np.count_nonzero(variances(problem.X)) / len(problem.X)
    return bool(least(shared) - least(per_feature) > min(_CHANCE_PER_WIDTH * per_row, _CHANCE))


def _refine(
    problem: Problem, search: Search, study: Study
) -> tuple[tuple[float, Gamma], float] | None:
    """Return the refined point and its score, unless there was no trial or no time left."""
    prefix = f"{study.study_name}{REFINED}{problem.record['settings'][:6]}-"
    base = _base(study, [name[len(prefix) :] for name in search.studies if name.startswith(prefix)])
    gamma = stored.gamma_of(base.params, problem.X.shape[1])
    objective = Refinement(problem.validator, base.params["C"], gamma, problem.record)
    descends = problem.splits is None and search.follows_gradients
    stage = Stage(
        f"{prefix}{base.number}",
        objective,
        starts=[objective.start],
        patience=_REFINEMENT[not descends],
        descends=descends,
        initial_step=0.2,
    )
    if (refined := search.run(stage)) is None:
        return None
    best = refined.best_trial
    return objective.point(best), best.user_attrs.get("accuracy", best.values[0])


def _base(study: Study, begun: list[str]) -> FrozenTrial:
    """Return the best trial, or one about as good whose refinement has begun.

    Another process may have begun it before the study's last results came in.
    """
    best = study.best_trial
    for trial in complete_trials(study):
        if str(trial.number) in begun and trial.values[0] <= (1 + _AS_GOOD) * best.values[0]:
            return trial
    return best
