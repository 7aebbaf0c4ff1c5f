"""The stages that tune a classifier's SVM, and the members that are averaged with it."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.data.arrays import Floats, Gamma, Split
from optuna_swarm.samplers.records import read_gradient
from optuna_swarm.svm.checks import Loss, class_weights
from optuna_swarm.svm.kernels import Candidate
from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.objectives.adjustment import FACTOR, Adjustment
from optuna_swarm.svm.objectives.base import SVMObjective, Widths, typical_gamma, variances
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.identity import (
    Identity,
    fingerprint,
    gamma_of,
    scorer_fingerprint,
    width_names,
)
from optuna_swarm.svm.objectives.least_squares import LeaveOneOutError
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
from optuna_swarm.svm.objectives.span import SpanEstimate
from optuna_swarm.svm.rows import RowsByClass
from optuna_swarm.svm.tuning.data import TuningData
from optuna_swarm.svm.tuning.member_stages import (
    candidates_for,
    tune_candidates,
    tune_companion,
)
from optuna_swarm.svm.tuning.results import Tuned, TuningResult
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner, complete_trials

# When each study ends: if the sampler follows gradients, and if it does not.
_SHARED_PATIENCE = Patience(3, 2e-3, 60), Patience(20, 1e-3, 60)
_PER_FEATURE_PATIENCE = Patience(5, 5e-3, 150), Patience(40, 3e-3, 150)
_REFINEMENT_PATIENCE = Patience(3, 3e-3, 20), Patience(12, 1e-3, 30)
# Of a given number of trials, the refinement gets a fifth and each companion a tenth, up to these.
_MOST_REFINING_TRIALS = 20
_MOST_COMPANION_TRIALS = 8

# The bound often has a second minimum, at a kernel that is about this much narrower.
_SECOND_START = 8.0
# Widths for d features lower the logarithm of the bound even where all features matter alike: on
# n rows, by less than _CHANCE_PER_WIDTH * d / n, and because of the penalty by less than _CHANCE.
_CHANCE_PER_WIDTH = 2.5
_CHANCE = 0.15
# A bound above this share of that of a kernel that only memorises has learnt nothing.
_NEAR_PLATEAU = 0.98
# Trials whose values differ by less than this share are equally good starts for the refinement.
_EQUALLY_GOOD = 0.01

# Where the bound chooses a larger C than this, it is almost flat in C.
_GREATEST_START = 4.0
# A least-squares machine may choose a C at which an SVM is hard to solve.
_LARGEST_C = 2.0**15
# The penalty on leaving the start of the refinement. It is divided by the number of rows.
_REFINEMENT_PENALTY = 0.5
# A fall of the mean squared slack by this much outweighs a few more errors.
_CLEARLY_LESS = 0.05

# The SVM has the weight that its companions leave. On small tables, fitted weights predict worse.
_COMPANION_WEIGHT = 0.25


class SVMOptions(NamedTuple):
    """The classifier's options that only its SVM has."""

    objective: str
    loss: Loss
    widths: str
    has_companions: bool


class _Point(NamedTuple):
    """An SVM's parameters for the tuned rows, and their validation score."""

    C: float
    gamma: Gamma
    score: float


def tune_svm(data: TuningData, runner: StageRunner, options: SVMOptions) -> TuningResult:
    """Tune one width, then a width for each feature, refine the better, and add the companions."""
    shared = _objective(data, options, "shared")
    identity = _refinement_identity(data, options, shared)
    runner.name_after({"data": identity.data, "settings": identity.settings}, options.widths)
    companions = candidates_for("auto") if options.has_companions else []
    for_each_companion = min(runner.share(1 / 10), _MOST_COMPANION_TRIALS)
    for_companions = len(companions) * for_each_companion
    is_dependent = data.dependence.has_groups_or_times
    # Among dependent rows, the accuracy on folds is too coarse to improve on the closed form.
    is_refined = options.objective == "bound" and not (
        is_dependent and _has_defaults(data, options)
    )
    reserved = for_companions
    if is_refined:
        reserved += min(runner.share(1 / 5), _MOST_REFINING_TRIALS)

    if is_dependent and options.objective == "bound":
        # The bound takes rows as independent. A least-squares SVM can leave out whole groups.
        gaussian = [Candidate("rbf", "values")]
        tune_candidates(data, runner, gaussian, LeaveOneOutError, reserved)
        study = runner.studies[runner.name]
    else:
        study = _tune_shared_width(data, runner, shared, reserved)
        if data.is_per_feature:
            study = _tune_each_width(data, runner, options, study, reserved)

    if is_refined:
        point, source = _refine(data, runner, options, identity, study, for_companions)
    else:
        point, source = _best_point(data, options, study), study

    C = point.C / float(data.training.weights.mean())
    svm = Member("rbf", "values", C, data.all_widths(point.gamma), loss=options.loss)
    spreads = variances(data.training.X[data.rows])
    tuned = [Tuned(svm, study.study_name, source.study_name, spreads)]
    for candidate in companions:
        for_companions -= for_each_companion
        if found := tune_companion(data, runner, candidate, point.gamma, for_companions):
            tuned.append(found._replace(member=replace(found.member, weight=_COMPANION_WEIGHT)))
    return TuningResult(tuned, len(data.rows), _fair_score(data, options, point))


def _tune_shared_width(
    data: TuningData, runner: StageRunner, objective: SVMObjective, reserved: int
) -> Study:
    typical = typical_gamma(data.X)
    stage = Stage(
        runner.name,
        "First stage: C, and one kernel width for all features.",
        objective,
        [{"C": 1.0, "gamma": typical}, {"C": 1.0, "gamma": _SECOND_START * typical}],
        _SHARED_PATIENCE,
        initial_step=0.05,
        reserved=max(reserved, runner.share(3 / 5)) if data.is_per_feature else reserved,
        takes_surplus=not data.is_per_feature,
    )
    study = runner.run(stage)
    assert study, "The first stage always has a trial."
    return study


def _tune_each_width(
    data: TuningData, runner: StageRunner, options: SVMOptions, shared: Study, reserved: int
) -> Study:
    """Return the study of a width for each feature or, if those gain too little, ``shared``."""
    start = _trial_to_go_on_from(data, shared).params
    stage = Stage(
        f"{runner.name}:widths",
        "Second stage: C, and a kernel width for each feature.",
        _objective(data, options, "per_feature"),
        [{"C": start["C"], **dict.fromkeys(width_names(len(data.columns)), start["gamma"])}],
        _PER_FEATURE_PATIENCE,
        reserved=reserved,
    )
    study = runner.run(stage)
    if study and (options.widths == "per_feature" or _gains_more_than_chance(data, shared, study)):
        return study
    return shared


def _gains_more_than_chance(data: TuningData, shared: Study, per_feature: Study) -> bool:
    gain = math.log(_least_bound(shared) / _least_bound(per_feature))
    widths_per_row = np.count_nonzero(variances(data.X)) / len(data.X)
    return bool(gain > min(_CHANCE_PER_WIDTH * widths_per_row, _CHANCE))


def _least_bound(study: Study) -> float:
    """With the hinge loss a trial's value is not the bound, which is stored with the gradient."""
    return min(read_gradient(trial)[1] or trial.values[0] for trial in complete_trials(study))


def _best_point(data: TuningData, options: SVMOptions, study: Study) -> _Point:
    """Return a study's best parameters, with their score on the folds."""
    C = min(study.best_params["C"], _LARGEST_C)
    gamma = gamma_of(study.best_params, len(data.columns))
    if options.objective == "cv":
        return _Point(C, gamma, study.best_value)
    return _Point(C, gamma, _validation(data, options).evaluate(C=C, gamma=gamma).value)


def _refine(
    data: TuningData,
    runner: StageRunner,
    options: SVMOptions,
    identity: Identity,
    study: Study,
    reserved: int,
) -> tuple[_Point, Study]:
    """Move C and all widths together by an estimate of the error. Return the point and its study.

    The bound ranks widths well, but where classes overlap it prefers too small a C and too narrow
    a kernel. The estimate corrects that, and with two parameters it hardly overfits.
    """
    prefix = f"{study.study_name}:refined-{identity.settings[:6]}-"
    base = _trial_to_go_on_from(data, study)
    # Another process may have begun from a trial about as good, before the last results came in.
    for trial in complete_trials(study):
        is_as_good = math.isclose(trial.values[0], base.values[0], rel_tol=_EQUALLY_GOOD)
        if is_as_good and f"{prefix}{trial.number}" in runner.studies:
            base = trial
            break

    validation = _validation(data, options)
    C = min(base.params["C"], _GREATEST_START)
    adjustment = Adjustment(
        validation,
        identity,
        gamma_of(base.params, len(data.columns)),
        ranges={"C": (C / 4, C * 4096), FACTOR: (1 / 256, 4.0)},
        # Good points lie along a valley on which C times gamma is about constant, and it may have
        # a second minimum where the SVM is almost linear.
        starts=[{"C": C, FACTOR: 1.0}, {"C": C * 64, FACTOR: 1 / 32}],
        penalty=_REFINEMENT_PENALTY / len(data.X),
    )
    stage = Stage(
        f"{prefix}{base.number}",
        "Refinement: the SVM's C, and one factor on all widths, by validation error.",
        adjustment,
        adjustment.starts,
        _REFINEMENT_PATIENCE,
        initial_step=0.12,
        reserved=reserved,
    )
    refined = runner.run(stage)

    C = min(study.best_params["C"], _LARGEST_C)
    gamma = gamma_of(study.best_params, len(data.columns))
    before: Any
    if isinstance(validation, SpanEstimate):
        before = validation.evaluate(C=C, gamma=gamma, with_gradient=False)
    else:
        before = validation.evaluate(C=C, gamma=gamma)
    if refined and _is_clearly_better(refined.best_trial, before, len(data.X)):
        best = refined.best_trial
        score = best.user_attrs.get("accuracy", best.values[0])
        return _Point(*adjustment.point(best.params), score), refined
    return _Point(C, gamma, getattr(before, "accuracy", before.value)), study


def _trial_to_go_on_from(data: TuningData, study: Study) -> FrozenTrial:
    """Return the best trial or, if the bound has learnt nothing, the first.

    A kernel so narrow that it is the identity has a bound that depends on the class sizes alone.
    On noisy classes the search ends on that plateau, and no gradient leads off it.
    """
    if "bound" in study.best_trial.user_attrs:
        sizes = np.unique(data.y, return_counts=True)[1].tolist()
        plateau = sum(4 * a * b / (a + b) for a, b in combinations(sizes, 2)) / len(data.y)
        if _least_bound(study) > _NEAR_PLATEAU * plateau:
            return complete_trials(study)[0]
    return study.best_trial


def _is_clearly_better(refined: FrozenTrial, before: Any, n_rows: int) -> bool:
    """Tell whether there is evidence for the refined point. A tie is none."""
    if "accuracy" not in refined.user_attrs:  # It was scored on folds.
        return bool(refined.values[0] > before.value + 1e-12 or math.isnan(before.value))
    standard_error = math.sqrt(max(before.accuracy * (1 - before.accuracy), 0) / n_rows)
    errs_less = refined.user_attrs["accuracy"] > before.accuracy + standard_error / 2 + 1e-12
    return bool(errs_less or refined.user_attrs["loss"] < before.value - _CLEARLY_LESS)


def _fair_score(data: TuningData, options: SVMOptions, point: _Point) -> float:
    """Return the point's score or, after screening, one from folds that screen for themselves.

    The kept features fit these rows, so on pure noise the former can be perfect.
    """
    score = point.score
    if _leaves_one_out(data, options):
        # Without a signal, leaving a row out tips the model toward the other classes, and the
        # estimate can fall to zero. No guess is worse than always naming the rarest class.
        sizes = data.costs @ data.Y
        score = max(score, float(sizes.min() / sizes.sum()))
    if data.screening is None:
        return score
    X = data.training.X[data.rows]
    scores = []
    for split, columns in data.screening.by_split:
        fold = _cross_validation(data, options, X[:, columns], [split])
        scores.append(fold.evaluate(C=point.C, gamma=np.mean(point.gamma)).value)
    return float(np.nanmin([score, np.mean(scores)]))


def _has_defaults(data: TuningData, options: SVMOptions) -> bool:
    """Tell whether the user has left the loss and the way to validate it to the estimator."""
    is_users_choice = data.cv is not None or data.scoring is not None
    return (options.objective, options.loss) == ("bound", "squared_hinge") and not is_users_choice


def _leaves_one_out(data: TuningData, options: SVMOptions) -> bool:
    """Tell whether the span estimate validates the SVM. Otherwise folds do."""
    return _has_defaults(data, options) and not data.dependence.has_groups_or_times


def _validation(data: TuningData, options: SVMOptions) -> SpanEstimate | CVAccuracy:
    if not _leaves_one_out(data, options):
        return _cross_validation(data, options, data.X, data.splits)
    classes, codes = np.unique(data.y, return_inverse=True)
    weights = _sample_weight(data)
    rows = RowsByClass.arrange(data.X, codes, weights, merge=False)
    factors = class_weights(data.class_weight, classes, codes, weights)
    return SpanEstimate(rows, factors, data.dependence.copies)


class _TieBreakingCV(CVAccuracy):
    break_ties = True  # As the refitted classifier does.


def _cross_validation(
    data: TuningData, options: SVMOptions, X: Floats, splits: list[Split], widths: Widths = "shared"
) -> CVAccuracy:
    return _TieBreakingCV(
        X,
        data.y,
        cv=splits,
        scoring=data.scoring or "accuracy",
        loss=options.loss,
        widths=widths,
        class_weight=data.class_weight,
        sample_weight=_sample_weight(data),
    )


def _objective(data: TuningData, options: SVMOptions, widths: Widths) -> SVMObjective:
    """Return the objective of the first or the second stage."""
    objective: SVMObjective
    if options.objective == "cv":
        objective = _cross_validation(data, options, data.X, data.splits, widths)
    else:
        objective = RadiusMarginBound(
            data.X,
            data.y,
            loss=options.loss,
            widths=widths,
            class_weight=data.class_weight,
            sample_weight=_sample_weight(data),
            equal_rows="apart",  # Copies are merged already.
        )
    training = data.training
    is_scaled = training.preprocessor.scaler is not None
    screened = ["screened", data.columns] if data.screening else []
    own = objective.identity.extended(
        fingerprint(is_scaled, data.rows, *training.preparation, *screened)
    )
    names = data.names if own.features else None
    objective.identity = replace(own, data=training.fingerprint, features=names)
    return objective


def _refinement_identity(data: TuningData, options: SVMOptions, shared: SVMObjective) -> Identity:
    """Return the mark of the refinement, which depends on all settings."""
    scorer = scorer_fingerprint(data.scoring or "accuracy")
    settings: list[Any] = [shared.identity.settings, options.objective, scorer]
    if not _leaves_one_out(data, options):
        settings += [part for split in data.splits for part in split]
    elif data.dependence.has_copies:
        settings.append("equal rows leave together")
    return Identity("Refinement", shared.identity.data, fingerprint(*settings))


def _sample_weight(data: TuningData) -> Floats | None:
    """Return the tuned rows' weights with a mean of 1, or None if all rows weigh the same."""
    weights = data.training.weights
    if not np.ptp(weights):
        return None
    tuned = (weights / weights.mean())[data.rows]
    return np.asarray(tuned / tuned.mean())
