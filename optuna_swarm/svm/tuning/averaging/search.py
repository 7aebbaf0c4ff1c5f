"""Tunes each candidate member in a study of its own, and keeps those that are worth fitting."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_swarm.data.arrays import Floats, Gamma, Indices
from optuna_swarm.svm.models.average import stack
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import Criterion
from optuna_swarm.svm.objectives.least_squares import LeastSquaresObjective
from optuna_swarm.svm.objectives.scorers import scorer_fingerprint
from optuna_swarm.svm.solvers.least_squares import held_out_residuals
from optuna_swarm.svm.tuning.averaging.outcomes import Found, Tuned
from optuna_swarm.svm.tuning.averaging.plans import Kind
from optuna_swarm.svm.tuning.averaging.rescoring import Rescoring, scaled
from optuna_swarm.svm.tuning.averaging.resizing import Reshaping, Resizing
from optuna_swarm.svm.tuning.averaging.sample import Sample
from optuna_swarm.svm.tuning.runner import Patience, Stage, StageRunner, complete_trials
from optuna_swarm.svm.tuning.starts import Start

MEMBER_SUFFIXES = r"(:(rbf|matern|laplace|additive)(-ranks)?)?(:(resized|rescored)-\w+)?"

# With a gradient, and without one.
_WIDTHS = Patience(3, 2.5e-3, 40), Patience(30, 2.5e-3, 100)
_TWO_FACTORS = Patience(2, 2e-3, 12), Patience(10, 2e-3, 25)
_RESHAPING = Patience(4, 1.5e-3, 20), Patience(20, 1.5e-3, 60)
_RESHAPED_ROWS = 10_000  # With fewer, the subsample has seen about all that the model can.
_RESCORING = Patience(8, 1e-3, 20)
_START = 10.0, 0.2  # C, and gamma as a share of the typical one: near most tables' optima.
_STEP = 1.5  # of a descent at its start, in the logarithms of the parameters
_MANY_ROWS = 2000  # On more, only some of the members are fitted:
_MOST_MEMBERS, _LEAST_SHARE = 2, 0.1


@dataclass
class MemberSearch:
    """Runs or resumes the studies of a sample's members."""

    sample: Sample
    runner: StageRunner

    def run(self, *, is_first: bool = False) -> Found:
        """With ``is_first``, the first study has the runner's own name."""
        sample, kinds = self.sample, self.sample.plan.kinds
        budget = self._trials_left()
        to_rescore = budget // 4 if sample.scorer else 0
        to_resize = budget // 5 if sample.is_smaller else 0
        tuned: list[Tuned] = []
        objectives, later = [], to_rescore + to_resize
        for k, kind in enumerate(kinds):
            objective = sample.objective(kind)
            name = self.runner.name + ("" if is_first and k == 0 else kind.suffix)
            leaves = later + (budget - later) * (len(kinds) - 1 - k) // len(kinds)
            if (found := self._widths(name, kind, objective, leaves)).study or k == 0:
                tuned.append(found)
                objectives.append(objective)
        if is_first and not tuned[0].study:
            raise ValueError(f"No trial of study {self.runner.name!r} has a value.")
        if len(sample.training.X) > _MANY_ROWS and len(tuned) > 1:
            tuned = [tuned[k] for k in _worth_fitting(tuned, objectives)]
        factors, score, source = self._rescore(tuned, to_resize)
        if sample.is_smaller:
            steps = enumerate(tuned, 1)
            tuned = [self._resize(t, to_resize * (len(tuned) - k) // len(tuned)) for k, t in steps]
        members = scaled([sample.for_all_rows(each.member) for each in tuned], factors)
        tuned = [
            Tuned(member, each.study, source or each.source, sample.spreads(member))
            for each, member in zip(tuned, members, strict=True)
        ]
        return Found(tuned, len(sample.rows), score)

    def run_beside(self, gamma: Gamma) -> Found:
        """Tune members that share an SVM's proportions among the widths, and its average."""
        sample, kinds, tuned = self.sample, self.sample.plan.kinds, []
        budget = self._trials_left()
        shape = gamma[sample.columns] if isinstance(gamma, np.ndarray) else gamma
        for k, kind in enumerate(kinds, 1):
            objective = sample.objective(kind, "shared")
            start = _START[1] * objective.typical_gamma * shape / np.mean(shape)
            member = Member(*kind, _START[0], start)
            identity = objective.identity.extended(np.log(start + 1e-300).round(6).tolist())
            criterion = Resizing(member, objective.blocks, identity, objective.formula)
            name = f"{self.runner.name}{kind.suffix}:resized-{identity.settings[:6]}"
            title = f"A member of the average: {kind}. C, and one factor on the SVM's widths."
            leaves = budget * (len(kinds) - k) // len(kinds)
            if params := self._best(name, criterion, criterion.starts, _TWO_FACTORS, leaves, title):
                member = sample.for_all_rows(criterion.member(params))
                tuned.append(Tuned(member, name, name, sample.spreads(member)))
        return Found(tuned, len(sample.rows)).weighing(1 - sample.plan.svm_weight)

    def _trials_left(self) -> int:
        """Return the members' share of a given number of trials."""
        name, total = self.runner.name, self.runner.n_trials or 0
        ours = re.compile(re.escape(name) + MEMBER_SUFFIXES)
        others = (study for key, study in self.runner.studies.items() if not ours.fullmatch(key))
        return max(0, total - sum(len(complete_trials(study)) for study in others))

    def _widths(
        self, name: str, kind: Kind, objective: LeastSquaresObjective, leaves: int
    ) -> Tuned:
        C, gamma = _START[0], _START[1] * objective.typical_gamma
        start = dict.fromkeys(objective.ranges, gamma) | {"C": C}
        title = f"A member of the average: {kind}. C, and its widths."
        params = self._best(name, objective, [start], _WIDTHS, leaves, title)
        study = name if params else None
        return Tuned(objective.member(params or start), study, study, np.empty(0))

    def _resize(self, tuned: Tuned, leaves: int) -> Tuned:
        member = tuned.member
        kind, identity = (
            Kind(member.kernel, member.inputs),
            self.sample.identity("Resizing", member),
        )
        name = f"{self.runner.name}{kind.suffix}:resized-{identity.settings[:6]}"
        if not (blocks := self.sample.neighbourhoods(member)):
            return tuned
        reshapes = np.ndim(member.gamma) and len(self.sample.Y) >= _RESHAPED_ROWS
        criterion = (Reshaping if reshapes else Resizing)(member, blocks, identity)
        title = f"{kind}: C and the widths, corrected for the size of the table."
        patience = _RESHAPING if reshapes else _TWO_FACTORS
        params = self._best(name, criterion, criterion.starts, patience, leaves, title)
        return tuned._replace(member=criterion.member(params), source=name) if params else tuned

    def _rescore(
        self, tuned: Sequence[Tuned], leaves: int
    ) -> tuple[Start, float | None, str | None]:
        """Return the factors that the user's scorer likes best, their score and their study."""
        sample, unchanged = self.sample, {"C_factor": 1.0, "gamma_factor": 1.0}
        if sample.scorer is None:
            return unchanged, None, None
        members = [sample.for_all_rows(each.member) for each in tuned]
        identity = sample.identity("Rescoring", *members).extended(
            scorer_fingerprint(sample.scorer.scoring), *(part for s in sample.splits for part in s)
        )
        criterion = Rescoring(
            members, sample.training, sample.rows, sample.splits, sample.scorer, identity
        )
        name = f"{self.runner.name}:rescored-{identity.settings[:6]}"
        title = "One factor on all members' C, and one on their widths, by the chosen score."
        stage = Stage(
            name, criterion, criterion.starts, _RESCORING, False, 0.1, leaves, title=title
        )
        if study := self.runner.run(stage):
            return study.best_params, study.best_value, name
        return unchanged, criterion.evaluate(C=1.0, gamma=1.0), None

    def _best(
        self,
        name: str,
        criterion: Criterion,
        starts: Sequence[Start],
        patience: tuple[Patience, Patience],
        leaves: int,
        title: str,
    ) -> Start | None:
        descends = self.runner.follows_gradients
        step = _STEP / math.log(max(high / low for low, high in criterion.ranges.values()))
        stage = Stage(
            name, criterion, starts, patience[not descends], descends, step, leaves, title=title
        )
        return study.best_params if (study := self.runner.run(stage)) else None


def _worth_fitting(tuned: Sequence[Tuned], objectives: Sequence[LeastSquaresObjective]) -> Indices:
    """Return the members that weigh most in the sample's own average."""
    residuals = [
        np.vstack([held_out_residuals(m.make_kernel().matrix(b.X), m.C, b) for b in own.blocks])
        for (m, *_), own in zip(tuned, objectives, strict=True)
    ]
    weights: Floats = np.concatenate([block.weights for block in objectives[0].blocks])
    shares = stack(residuals, weights, _LEAST_SHARE)
    return np.argsort(-shares, kind="stable")[: min(_MOST_MEMBERS, np.count_nonzero(shares))]
