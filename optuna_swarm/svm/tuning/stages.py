"""The stages that tune the SVM: one width, a width for each feature, and the refinement."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import typical_gamma, variances
from optuna_swarm.svm.objectives.identity import gamma_of, width_names
from optuna_swarm.svm.objectives.refinement import Verdict
from optuna_swarm.svm.tuning import released
from optuna_swarm.svm.tuning.criteria import Criteria
from optuna_swarm.svm.tuning.results import Tuned, TuningResult
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner, complete_trials

# With a gradient, and without one.
_SHARED = Patience(3, 2e-3, 60), Patience(20, 1e-3, 60)
_PER_FEATURE = Patience(5, 5e-3, 150), Patience(40, 3e-3, 150)
_REFINEMENT = Patience(3, 3e-3, 20), Patience(12, 1e-3, 30)

# Widths for d features lower the logarithm of the bound even where all features matter alike: on
# n rows, by less than _CHANCE_PER_WIDTH * d / n, and because of the penalty by less than _CHANCE.
_CHANCE_PER_WIDTH = 2.5
_CHANCE = 0.15
_HELD_OUT_CHANCE = 0.5  # The held-out loss falls by less than d / n, and less than this.
_NEAR_PLATEAU = 0.98
_AS_GOOD = 0.01
# With the SVM's widths and these C, they err no more than with studies of their own.
_COMPANIONS = Member("matern", "values", 1.0, 1.0, 0.25), Member("laplace", "ranks", 2.0, 1.0, 0.25)


def tune_svm(
    criteria: Criteria, runner: StageRunner, result: TuningResult, *, has_half: bool = False
) -> TuningResult:
    """Run or resume the SVM's studies, with all of a given number of trials or with half."""
    n_features, widths = criteria.X.shape[1], criteria.widths
    per_feature = None if widths == "shared" else criteria.per_feature
    others = (runner.n_trials or 0) // 2 * has_half
    total = (runner.n_trials or 0) - others
    to_refine = 0 if criteria.is_final else min(total // 5, 20)

    typical = typical_gamma(criteria.X)
    # The bound's second minimum is at a narrower kernel, and a validated loss's at a wider one.
    second = (16.0, typical / 8) if criteria.objective == "held-out" else (1.0, 8 * typical)
    study = runner.run(
        Stage(
            runner.name,
            "First stage: C, and one kernel width for all features.",
            criteria.shared,
            [{"C": C, "gamma": gamma} for C, gamma in [(1.0, typical), second]],
            _SHARED,
            initial_step=0.05,
            leaves=others + (total * 3 // 5 if per_feature else to_refine),
            takes_surplus=not per_feature,
            attributes={released.KEY: "rbf"},
        )
    )
    assert study
    if per_feature:
        best = _anchor(criteria, study).params
        sequel = runner.run(
            Stage(
                f"{runner.name}:widths",
                "Second stage: C, and a kernel width for each feature.",
                per_feature,
                [{"C": best["C"], **dict.fromkeys(width_names(n_features), best["gamma"])}],
                _PER_FEATURE,
                leaves=others + to_refine,
            )
        )
        if sequel and (widths == "per_feature" or _widths_pay(criteria, study, sequel)):
            study = sequel

    trial, source = study.best_trial, study
    C, gamma = trial.params["C"], gamma_of(trial.params, n_features)
    if criteria.is_final:
        point = Verdict(C, gamma, trial.user_attrs.get("accuracy", trial.values[0]))
    else:
        point = criteria.refinement(C, gamma).evaluate(C=C, gamma=gamma)
        if (refined := _refine(criteria, runner, study, others)) and refined[0].beats(point):
            point, source = refined
    training, gamma = criteria.training, criteria.all_widths(point.gamma)
    svm = Member("rbf", "values", point.C / training.mean_weight, gamma, loss=criteria.loss)
    spreads = variances(training.X[criteria.rows])
    tuned = Tuned(svm, study.study_name, source.study_name, spreads)
    return TuningResult([tuned], criteria.fair_score(point))


def add_companions(criteria: Criteria, runner: StageRunner, result: TuningResult) -> TuningResult:
    """Give the SVM two least-squares members with its widths."""
    (svm,), weight = result.tuned, criteria.mean_cost
    members = (replace(m, C=m.C / weight, gamma=svm.member.gamma) for m in _COMPANIONS)
    return replace(result, tuned=[svm, *(svm._replace(member=member) for member in members)])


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


def _refine(
    criteria: Criteria, runner: StageRunner, study: Study, leaves: int
) -> tuple[Verdict, Study] | None:
    """Return the refined point and its study, unless there was no trial or no time left."""
    prefix = f"{study.study_name}:refined-{criteria.identity.settings[:6]}-"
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
    title = "Refinement: the SVM's C, and one factor on all widths, by validation error."
    stage = Stage(
        f"{prefix}{base.number}", title, objective, objective.starts, _REFINEMENT, 0.12, leaves
    )
    return (
        (objective.verdict(refined.best_trial), refined) if (refined := runner.run(stage)) else None
    )
