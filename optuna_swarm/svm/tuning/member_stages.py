"""The stages that tune least-squares members: for numbers, large tables and dependent rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from optuna_swarm.data.arrays import Gamma
from optuna_swarm.svm.kernels import Candidate, Ranks
from optuna_swarm.svm.models.average import Member, as_seen_by, stack
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.adjustment import FACTOR, Adjustment
from optuna_swarm.svm.objectives.base import Criterion, Range, Widths, variances
from optuna_swarm.svm.objectives.cross_validation import MembersScore
from optuna_swarm.svm.objectives.identity import (
    Identity,
    fingerprint,
    scorer_fingerprint,
    width_names,
)
from optuna_swarm.svm.objectives.least_squares import (
    BlockError,
    Evidence,
    LeastSquaresObjective,
    LeaveOneOutError,
)
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.solvers.least_squares import held_out_residuals
from optuna_swarm.svm.solvers.low_rank import neighbourhoods
from optuna_swarm.svm.tuning.data import TuningData
from optuna_swarm.svm.tuning.results import Tuned, TuningResult
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner

# When each kind of study ends: if the sampler follows gradients, and if it does not.
_WIDTHS_PATIENCE = Patience(3, 2.5e-3, 40), Patience(30, 2.5e-3, 100)
_FACTOR_PATIENCE = Patience(2, 2e-3, 12), Patience(10, 2e-3, 25)
_RESIZED_WIDTHS_PATIENCE = Patience(4, 1.5e-3, 20), Patience(20, 1.5e-3, 60)
_RESCORING_PATIENCE = Patience(8, 1e-3, 20), Patience(8, 1e-3, 20)

# A member's search starts here, near most tables' optima. Gamma is a share of the typical one.
_START_C = 10.0
_START_GAMMA = 0.2
_LARGEST_C = 2.0**28
# The length of a descent's first step, in the logarithms of the parameters.
_FIRST_STEP = 1.5
# The penalty on unequal widths, and that on leaving the start of an adjustment. Each is divided by
# the number of rows.
_WIDTHS_PENALTY = 0.5
_ADJUSTMENT_PENALTY = 0.25
# The evidence reads a weight as a precision. That misleads it once the rows are worth less than
# this share of as many equal ones, by Kish's formula.
_EVEN_ENOUGH = 0.7

# The objectives solve blocks of rows apart. Larger blocks find better widths at the square of the
# cost, which only a large final fit outweighs. So a block is a share of the table, within limits.
_BLOCK_SHARE = 1 / 40
_SMALLEST_BLOCK = 500
_LARGEST_BLOCK = 2000
# A companion has only two parameters, which blocks of this size already settle.
_COMPANION_BLOCK = 200

# On a table of more rows than this, each member's fit is slow. So at most two are fitted, and none
# that has less than a tenth of the weight on the tuned rows.
_LARGE_TABLE = 2000
_MOST_MEMBERS = 2
_LEAST_WEIGHT = 0.1

# Members are resized on neighbourhoods of this many rows. Together those hold a fifth of the table,
# within limits.
_NEIGHBOURHOOD_ROWS = 700
_RESIZING_SHARE = 0.2
_RESIZING_ROWS = (2000, 6000)
# From this many rows on, a model can use weak features that the subsample dismissed. Then resizing
# moves each width on its own.
_ROWS_TO_RESIZE_EACH_WIDTH = 10_000
# The least widths at its two starts, as shares of the mean width. On a log scale, a width near zero
# has no slope to follow. Features that matter only together have none at the first start either.
# The second suits them, but is worse where features are idle.
_LEAST_WIDTHS = (0.1, 0.4)


def candidates_for(kernel: Any) -> list[Candidate]:
    """Return the members to try for the option ``kernel``, in the order in which they are tuned."""
    if kernel == "auto":
        return [Candidate("matern", "values"), Candidate("laplace", "ranks")]
    if kernel in ("matern", "laplace"):
        return [Candidate(kernel, "values"), Candidate(kernel, "ranks")]
    return [Candidate(kernel, "values")]


def tune_members(
    data: TuningData,
    runner: StageRunner,
    candidates: Sequence[Candidate],
    objective: str = "auto",
) -> TuningResult:
    """Tune each candidate, rescore them by the user's scorer, and resize them for all rows.

    Of a given number of trials, a quarter is for rescoring and a fifth for resizing.
    """
    kind = _objective_class(data, objective)
    mark = _identity(data, kind.__name__)
    runner.name_after(mark.data, mark.settings, candidates)
    is_rescored = data.cv is not None or data.scoring is not None
    is_resized = len(data.rows) < len(data.all_Y) or len(data.rows) >= 2 * _SMALLEST_BLOCK
    scorer = _members_score(data) if is_rescored else None  # It refuses bad folds.
    for_rescoring = runner.share(1 / 4) if is_rescored else 0
    for_resizing = runner.share(1 / 5) if is_resized else 0

    later = for_rescoring + for_resizing
    tuned = tune_candidates(data, runner, candidates, kind, reserved=later)
    if len(data.all_Y) > _LARGE_TABLE and len(tuned) > 1:
        tuned = _worth_fitting(data, tuned, kind)

    score, factors, source = None, (1.0, 1.0), None
    if scorer:
        score, factors, source = _rescore(data, runner, scorer, tuned, reserved=for_resizing)
    if is_resized:
        for k, each in enumerate(tuned):
            still_to_come = len(tuned) - 1 - k
            tuned[k] = _resize(data, runner, each, for_resizing * still_to_come // len(tuned))

    result = []
    for each in tuned:
        member = _for_all_rows(data, each.member).scaled(*factors)
        result.append(each._replace(member=member, source=source or each.source))
    return TuningResult(result, len(data.rows), score)


def tune_candidates(
    data: TuningData,
    runner: StageRunner,
    candidates: Sequence[Candidate],
    kind: type[LeastSquaresObjective],
    reserved: int,
) -> list[Tuned]:
    """Give each candidate a study of C and its widths. The members are for the tuned rows."""
    tuned = []
    available = runner.share(1) - reserved
    for k, candidate in enumerate(candidates):
        objective = _objective(data, kind, candidate)
        start = dict.fromkeys(objective.ranges, _START_GAMMA * objective.typical_gamma)
        still_to_come = len(candidates) - 1 - k
        stage = Stage(
            runner.name + (candidate.suffix if k else ""),
            f"A least-squares machine: {candidate}. C, and its widths.",
            objective,
            [start | {"C": _START_C}],
            _WIDTHS_PATIENCE,
            _first_step(objective),
            reserved=reserved + available * still_to_come // len(candidates),
        )
        if study := runner.run(stage):
            member = objective.member(study.best_params)
            tuned.append(Tuned(member, stage.name, stage.name, _variances(data, member)))
    return tuned


def tune_companion(
    data: TuningData, runner: StageRunner, candidate: Candidate, svm_gamma: Gamma, reserved: int
) -> Tuned | None:
    """Tune the C of a member beside an SVM, and one factor on the SVM's widths."""
    kind = _objective_class(data, "auto")
    objective = _objective(data, kind, candidate, "shared", _COMPANION_BLOCK)
    proportions = svm_gamma / np.mean(svm_gamma)
    gamma = _START_GAMMA * objective.typical_gamma * proportions
    start = Member(candidate.kernel, candidate.inputs, _START_C, gamma)
    identity = _identity(data, "Companion", start)
    adjustment = _adjustment(objective.error, identity, start, per_feature=False)
    stage = Stage(
        f"{runner.name}{candidate.suffix}:companion-{identity.settings[:6]}",
        f"A member of the average: {candidate}. C, and one factor on the SVM's widths.",
        adjustment,
        adjustment.starts,
        _FACTOR_PATIENCE,
        _first_step(adjustment),
        reserved=reserved,
    )
    if not (study := runner.run(stage)):
        return None
    C, gamma = adjustment.point(study.best_params)
    member = _for_all_rows(data, replace(start, C=C, gamma=gamma))
    return Tuned(member, stage.name, stage.name, _variances(data, member))


def _worth_fitting(
    data: TuningData, tuned: Sequence[Tuned], kind: type[LeastSquaresObjective]
) -> list[Tuned]:
    """Return the members that weigh most in an average on the tuned rows."""
    residuals = []
    for member, *_ in tuned:
        blocks = _objective(data, kind, member.candidate).error.blocks
        kernel = member.make_kernel()
        parts = [held_out_residuals(kernel.matrix(block.X), member.C, block) for block in blocks]
        residuals.append(np.vstack(parts))
    weights = np.concatenate([block.weights for block in blocks])
    shares = stack(residuals, weights, _LEAST_WEIGHT)
    heaviest = np.argsort(-shares, kind="stable")[:_MOST_MEMBERS]
    return [tuned[k] for k in heaviest if shares[k]]


def _members_score(data: TuningData) -> MembersScore:
    training = data.training
    model: Callable[..., Any]
    if data.codes is None:
        model = KernelSVR
        scoring = data.scoring or "r2"
    else:
        model = partial(KernelSVC, class_weight=data.class_weight)
        scoring = data.scoring or "accuracy"
    X, weights = training.X[data.rows], training.weights[data.rows]
    return MembersScore(model, X, data.y, weights, data.dependence.groups, data.splits, scoring)


def _rescore(
    data: TuningData,
    runner: StageRunner,
    scorer: MembersScore,
    tuned: Sequence[Tuned],
    reserved: int,
) -> tuple[float, tuple[float, Any], str | None]:
    """Find the factors on all members' C and widths that the user's scorer likes best.

    Return the score, the two factors, and the name of their study if it had any trials.
    """
    scorer.members = [_for_all_rows(data, each.member) for each in tuned]
    folds = [part for split in data.splits for part in split]
    identity = _identity(data, "Rescoring", *scorer.members)
    identity = identity.extended(scorer_fingerprint(scorer.scoring), *folds)
    ranges = {"C_factor": (1 / 32, 32.0), FACTOR: (1 / 8, 8.0)}
    starts = [{"C_factor": factor, FACTOR: 1.0} for factor in (1.0, 0.25, 4.0)]
    adjustment = Adjustment(scorer, identity, 1.0, ranges, starts)
    stage = Stage(
        f"{runner.name}:rescored-{identity.settings[:6]}",
        "One factor on all members' C, and one on their widths, by the chosen score.",
        adjustment,
        starts,
        _RESCORING_PATIENCE,
        reserved=reserved,
    )
    if study := runner.run(stage):
        return study.best_value, adjustment.point(study.best_params), stage.name
    return scorer.evaluate(C=1.0, gamma=1.0).value, (1.0, 1.0), None


def _resize(data: TuningData, runner: StageRunner, tuned: Tuned, reserved: int) -> Tuned:
    """Correct a member that was tuned on blocks of a subsample, for the size of the whole table.

    Among more rows a prediction rests on nearer ones, and the best C and widths change. A few
    neighbourhoods of the whole table have its density, at the cost of a subsample.
    """
    member = tuned.member
    if not (blocks := _neighbourhoods(data, member)):
        return tuned
    per_feature = bool(np.ndim(member.gamma)) and len(data.all_Y) >= _ROWS_TO_RESIZE_EACH_WIDTH
    identity = _identity(data, "Resizing", member)
    error = LeaveOneOutError.on_blocks(member.kernel, blocks)
    adjustment = _adjustment(error, identity, member, per_feature=per_feature)
    stage = Stage(
        f"{runner.name}{member.candidate.suffix}:resized-{identity.settings[:6]}",
        f"{member.candidate}: C and the widths, corrected for the size of the table.",
        adjustment,
        adjustment.starts,
        _RESIZED_WIDTHS_PATIENCE if per_feature else _FACTOR_PATIENCE,
        _first_step(adjustment),
        reserved=reserved,
    )
    if not (study := runner.run(stage)):
        return tuned
    C, gamma = adjustment.point(study.best_params)
    return tuned._replace(member=replace(member, C=C, gamma=gamma), source=stage.name)


def _neighbourhoods(data: TuningData, member: Member) -> list[MergedRows]:
    """Return a few blocks of near rows, spread evenly over the whole table."""
    X = data.training.X
    if data.screening:
        X = X[:, data.columns]
    merged = MergedRows.merge(X, data.all_Y, data.all_costs, data.training.dependence)[0]
    rows = as_seen_by(member, merged)[0]
    leaves = neighbourhoods(member.make_kernel(), rows.X, _NEIGHBOURHOOD_ROWS)[1]
    wanted = np.clip(_RESIZING_SHARE * len(rows), *_RESIZING_ROWS)
    count = min(math.ceil(wanted / len(leaves[0])), len(leaves))
    blocks = (rows[leaves[(2 * k + 1) * len(leaves) // (2 * count)]] for k in range(count))
    return [block for block in blocks if block.n_units > 1]


def _adjustment(
    error: BlockError, identity: Identity, member: Member, *, per_feature: bool
) -> Adjustment:
    """Return the objective that moves a member's C, and its widths together or each on its own."""
    C, gamma = member.C, member.gamma
    ranges: dict[str, Range] = {"C": (C / 1024, max(min(C * 256, _LARGEST_C), C))}
    if per_feature:
        names = width_names(np.size(gamma))
        first = np.maximum(gamma, _LEAST_WIDTHS[0] * np.mean(gamma))
        second = np.maximum(first, _LEAST_WIDTHS[1] * np.mean(gamma))
        points = [first] if (first == second).all() else [first, second]
        starts = [{"C": C} | dict(zip(names, point.tolist(), strict=True)) for point in points]
        ranges |= {name: (starts[0][name] / 256, starts[0][name] * 256) for name in names}
    else:
        starts = [{"C": C, FACTOR: 1.0}]
        ranges[FACTOR] = (1 / 256, 256.0)
    penalty = _ADJUSTMENT_PENALTY / sum(map(len, error.blocks))
    return Adjustment(error, identity, gamma, ranges, starts, penalty=penalty, unit=error.unit)


def _objective_class(data: TuningData, objective: str) -> type[LeastSquaresObjective]:
    """The evidence overfits less, but it takes the rows as independent and equally precise."""
    if objective != "auto":
        return Evidence if objective == "evidence" else LeaveOneOutError
    weights = np.bincount(data.dependence.copies, data.costs)
    is_even = weights.sum() ** 2 > _EVEN_ENOUGH * len(weights) * (weights @ weights)
    return Evidence if is_even and not data.dependence.has_groups_or_times else LeaveOneOutError


def _objective(
    data: TuningData,
    kind: type[LeastSquaresObjective],
    candidate: Candidate,
    widths: Widths | None = None,
    block_size: int | None = None,
) -> LeastSquaresObjective:
    """Return the objective of a candidate's C and widths."""
    dependence = data.dependence
    if block_size is None:
        block_size = int(np.clip(_BLOCK_SHARE * len(data.all_Y), _SMALLEST_BLOCK, _LARGEST_BLOCK))
    objective = kind(
        data.X,
        data.Y,
        task="regress",
        kernel=candidate.kernel,
        inputs=candidate.inputs,
        widths=widths or _kind_of_widths(data),
        groups=dependence.units if dependence.has_groups_or_times else None,
        sample_weight=data.costs,
        pull=_WIDTHS_PENALTY,
        block_size=block_size,
    )
    own = objective.identity.extended(_preparation(data))
    names = data.names if own.features else None
    objective.identity = replace(own, data=data.training.fingerprint, features=names)
    return objective


def _kind_of_widths(data: TuningData) -> Widths:
    return "per_feature" if data.is_per_feature else "shared"


def _identity(data: TuningData, objective: str, *members: Member) -> Identity:
    """Return the mark of a study that goes on from the given members."""
    candidates = [member.candidate for member in members]
    points = [np.log(np.append(member.gamma, member.C) + 1e-300).round(6) for member in members]
    settings = fingerprint(_preparation(data), candidates, *points)
    return Identity(objective, data.training.fingerprint, settings)


def _preparation(data: TuningData) -> str:
    """Return a digest of how the tuned rows were made from the given ones."""
    is_scaled = data.training.preprocessor.scaler is not None
    settings = is_scaled, _kind_of_widths(data), data.rows, data.columns
    return fingerprint(*settings, data.class_factors.round(9), *data.training.preparation)


def _for_all_rows(data: TuningData, member: Member) -> Member:
    """Return a member for the rows' own weights, and for all columns."""
    return replace(member, C=member.C / data.mean_cost, gamma=data.all_widths(member.gamma))


def _variances(data: TuningData, member: Member) -> Any:
    X = data.training.X[data.rows]
    return variances(Ranks.learn(X)(X) if member.inputs == "ranks" else X)


def _first_step(criterion: Criterion) -> float:
    """Return the first step of a descent, as a share of the widest range."""
    return _FIRST_STEP / math.log(max(high / low for low, high in criterion.ranges.values()))
