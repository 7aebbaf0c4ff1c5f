"""The stages that tune least-squares members: a study for each, and then their corrections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.svm.kernels.named import Kind
from optuna_swarm.svm.models.average import stack
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.identity import gamma_of
from optuna_swarm.svm.objectives.least_squares import LeastSquaresObjective
from optuna_swarm.svm.objectives.scorers import scorer_fingerprint
from optuna_swarm.svm.solvers.least_squares import held_out_residuals
from optuna_swarm.svm.tuning.averaging.rescoring import Rescoring, scaled
from optuna_swarm.svm.tuning.averaging.resizing import Reshaping, Resizing
from optuna_swarm.svm.tuning.averaging.sample import TuningSample
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner
from optuna_swarm.svm.tuning.search import Search, Step

# With a gradient, and without one.
_WIDTHS = Patience(3, 2.5e-3, 40), Patience(30, 2.5e-3, 100)
_TWO_FACTORS = Patience(2, 2e-3, 12), Patience(10, 2e-3, 25)
_RESHAPING = Patience(4, 1.5e-3, 20), Patience(20, 1.5e-3, 60)
_RESCORING = Patience(8, 1e-3, 20), Patience(8, 1e-3, 20)
_RESHAPED_ROWS = 10_000  # With fewer, the subsample has seen about all that the model can.
_START = 10.0, 0.2  # C, and gamma as a share of the typical one: near most tables' optima.
_STEP = 1.5  # of a descent at its start, in the logarithms of the parameters
_MANY_ROWS = 2000  # On more, only some of the members are fitted:
_MOST_MEMBERS, _LEAST_SHARE = 2, 0.1


def _step(criterion: Criterion) -> float:
    return _STEP / math.log(max(high / low for low, high in criterion.ranges.values()))


@dataclass
class MemberStages:
    """The stages for a sample's members. Those that it does not need leave the result as it is."""

    sample: TuningSample
    is_first: bool = True  # Whether the first member's study has the search's own name.

    def search(self, name: str, *more: Step, trees: bool) -> Search:
        """Return the search that has no SVM."""
        sample, steps = self.sample, [self.widths, self.rescore, self.resize, *more]
        first = partial(sample.objective, sample.plan.kinds[0])
        return Search(sample.training, name, first, steps, len(sample.rows), trees)

    def widths(self, runner: StageRunner, result: TuningResult) -> TuningResult:
        """Tune each candidate's C and widths, and keep those that are worth fitting."""
        sample, kinds = self.sample, self.sample.plan.kinds
        budget = (runner.n_trials or 0) // (2 if result.tuned else 1)  # An SVM has had half.
        later = budget // 4 * bool(sample.scorer) + budget // 5 * sample.is_smaller
        found: list[tuple[Member, str, LeastSquaresObjective]] = []
        for k, kind in enumerate(kinds):
            objective = sample.objective(kind)
            start = dict.fromkeys(objective.ranges, _START[1] * objective.typical_gamma)
            stage = Stage(
                runner.name + ("" if self.is_first and k == 0 else kind.suffix),
                f"A member of the average: {kind}. C, and its widths.",
                objective,
                [start | {"C": _START[0]}],
                _WIDTHS,
                _step(objective),
                leaves=later + (budget - later) * (len(kinds) - 1 - k) // len(kinds),
            )
            if study := runner.run(stage):
                found.append((objective.member(study.best_params), stage.name, objective))
        if len(sample.training.X) > _MANY_ROWS and len(found) > 1:
            found = [found[k] for k in _worth_fitting(found)]
        tuned = [sample.tuned(member, name) for member, name, _ in found]
        if result.tuned:  # an SVM
            share = (1 - sample.plan.svm_weight) / max(len(tuned), 1)
            tuned = [each._replace(member=replace(each.member, weight=share)) for each in tuned]
        return replace(result, tuned=[*result.tuned, *tuned])

    def beside_svm(self, runner: StageRunner, result: TuningResult) -> TuningResult:
        """Tune each companion's C and a factor on the SVM's widths, as the second release did."""
        sample, (svm, *companions) = self.sample, result.tuned
        gamma = svm.member.gamma
        shape = gamma[sample.columns] if isinstance(gamma, np.ndarray) else gamma
        for k, kind in enumerate(sample.plan.kinds):
            objective = sample.objective(kind, "shared")
            start = _START[1] * objective.typical_gamma * shape / np.mean(shape)
            member = replace(companions[k].member, C=_START[0], gamma=start)
            identity = objective.identity.extended(np.log(start + 1e-300).round(6).tolist())
            criterion = Resizing(member, objective.blocks, identity, type(objective))
            name = f"{runner.name}{kind.suffix}:resized-{identity.settings[:6]}"
            title = f"A member of the average: {kind}. C, and one factor on the SVM's widths."
            stage = Stage(name, title, criterion, criterion.starts, _TWO_FACTORS, _step(criterion))
            if study := runner.run(stage):
                companions[k] = sample.tuned(criterion.member(study.best_params), name)
        return replace(result, tuned=[svm, *companions])

    def rescore(self, runner: StageRunner, result: TuningResult) -> TuningResult:
        """Find the factors on C and on the widths that the user's scorer likes best."""
        sample, members = self.sample, result.members
        if sample.scorer is None:
            return result
        identity = sample.identity("Rescoring", *members).extended(
            scorer_fingerprint(sample.scorer.scoring), *(part for s in sample.splits for part in s)
        )
        criterion = Rescoring(
            members, sample.training, sample.rows, sample.splits, sample.scorer, identity
        )
        stage = Stage(
            f"{runner.name}:rescored-{identity.settings[:6]}",
            "One factor on all members' C, and one on their widths, by the chosen score.",
            criterion,
            criterion.starts,
            _RESCORING,
            leaves=(runner.n_trials or 0) // 5 * sample.is_smaller,
        )
        if not (study := runner.run(stage)):
            return replace(result, score=criterion.evaluate(C=1.0, gamma=1.0))
        pairs = zip(result.tuned, scaled(members, study.best_params), strict=True)
        tuned = [each._replace(member=member, source=stage.name) for each, member in pairs]
        return replace(result, tuned=tuned, score=study.best_value)

    def resize(self, runner: StageRunner, result: TuningResult) -> TuningResult:
        """Correct each member for the size of the whole table."""
        sample, tuned = self.sample, list(result.tuned)
        for k, each in enumerate(tuned if sample.is_smaller else ()):
            params = runner.studies[each.study].best_params
            member = replace(
                each.member, C=params["C"], gamma=gamma_of(params, len(sample.columns))
            )
            if not (blocks := sample.neighbourhoods(member)):
                continue
            kind, identity = Kind(member.kernel, member.inputs), sample.identity("Resizing", member)
            reshapes = np.ndim(member.gamma) and len(sample.Y) >= _RESHAPED_ROWS
            criterion = (Reshaping if reshapes else Resizing)(member, blocks, identity)
            stage = Stage(
                f"{runner.name}{kind.suffix}:resized-{identity.settings[:6]}",
                f"{kind}: C and the widths, corrected for the size of the table.",
                criterion,
                criterion.starts,
                _RESHAPING if reshapes else _TWO_FACTORS,
                _step(criterion),
                leaves=(runner.n_trials or 0) // 5 * (len(tuned) - 1 - k) // len(tuned),
            )
            if study := runner.run(stage):
                member, source = (
                    sample.for_all_rows(criterion.member(study.best_params)),
                    stage.name,
                )
                if each.source != each.study:  # The scorer's factors still apply.
                    source = each.source
                    (member,) = scaled([member], runner.studies[source].best_params)
                tuned[k] = each._replace(member=member, source=source)
        return replace(result, tuned=tuned)


def _worth_fitting(found: Sequence[tuple[Member, str, LeastSquaresObjective]]) -> Indices:
    """Return the members that weigh most in the sample's own average."""
    residuals = [
        np.vstack([held_out_residuals(m.make_kernel().matrix(b.X), m.C, b) for b in own.blocks])
        for m, _, own in found
    ]
    weights: Floats = np.concatenate([block.weights for block in found[0][2].blocks])
    shares = stack(residuals, weights, _LEAST_SHARE)
    return np.argsort(-shares, kind="stable")[: min(_MOST_MEMBERS, np.count_nonzero(shares))]
