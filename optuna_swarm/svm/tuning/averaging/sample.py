"""What members are tuned on: some rows and columns, and the objectives made from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.metrics import get_scorer

from optuna_swarm.data.arrays import Floats, Indices, Split
from optuna_swarm.svm.kernels.named import Kind
from optuna_swarm.svm.kernels.ranks import Ranks
from optuna_swarm.svm.models.average import as_seen_by
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.objectives.base import MAX_WIDTHS, Widths, variances
from optuna_swarm.svm.objectives.identity import Identity, fingerprint
from optuna_swarm.svm.objectives.least_squares import (
    Evidence,
    LeastSquaresObjective,
    LeaveOneOutError,
)
from optuna_swarm.svm.solvers.low_rank import neighbourhoods
from optuna_swarm.svm.targets import Targets
from optuna_swarm.svm.tuning.averaging.plans import EnsemblePlan
from optuna_swarm.svm.tuning.averaging.rescoring import Scorer
from optuna_swarm.svm.tuning.results import Tuned
from optuna_swarm.svm.tuning.screening import Screen, screen
from optuna_swarm.svm.tuning.training import Training

_FOLDS = 5
# Larger blocks find better widths, at the square of the cost, which only a large fit outweighs.
_BLOCK_ROWS = 500, 2000
_ROWS_A_BLOCK_ROW = 40
_NEIGHBOURS = 700  # rows in a neighbourhood, at most
_ALL_NEIGHBOURS = 2000, 6000  # in all of them: a fifth of the table, within these limits
# The evidence reads a weight as a precision. That misleads it once the rows are worth less than
# this share of as many equal ones, by Kish's formula.
_EVEN_ENOUGH = 0.7


@dataclass
class TuningSample:
    """The rows to tune on, and the settings that give trials their values."""

    training: Training
    rows: Indices
    Y: Floats  # For all rows, with a column for each output.
    factors: Floats  # On all rows' weights, from their classes.
    plan: EnsemblePlan
    widths: str
    seed: int
    scorer: Scorer | None = None
    given_columns: Indices | None = None

    def __post_init__(self) -> None:
        training, rows = self.training, self.rows
        self._mean_weight = float((training.raw_weights * self.factors)[rows].mean())
        self._weights = training.raw_weights * self.factors / self._mean_weight
        self._dependence = training.dependence.take(rows)
        if self.scorer:  # A bad scorer or bad folds are refused before any study begins.
            get_scorer(self.scorer.scoring)
            assert self.splits
        self.screen: Screen | None = None
        self.columns = np.arange(training.X.shape[1])
        if self.given_columns is not None:
            self.columns = self.given_columns
        elif len(self.columns) > MAX_WIDTHS and self.widths != "shared":
            weights, may_keep_all = self._weights[rows], self.widths == "auto"
            self.screen = screen(
                training.X[rows], self.Y[rows], self.splits, weights, may_keep_all=may_keep_all
            )
            self.columns = self.screen.columns if self.screen else self.columns
        is_shared = self.widths == "shared" or len(self.columns) > MAX_WIDTHS
        is_shared |= self.widths == "auto" and len(self.columns) == 1
        self.kind_of_widths: Widths = "shared" if is_shared else "per_feature"

    @property
    def is_smaller(self) -> bool:
        """Whether the objectives solve fewer rows at a time than the model will."""
        return len(self.rows) < len(self.Y) or len(self.rows) >= 2 * _BLOCK_ROWS[0]

    @cached_property
    def splits(self) -> list[Split]:
        """The user's folds, or five."""
        cv, strata = (self.scorer.cv, self.scorer.strata) if self.scorer else (None, None)
        return self.training.splits(self.rows, _FOLDS if cv is None else cv, self.seed, strata)

    def name(self, *settings: object) -> str:
        """Return a name for the first study, from the data and all settings."""
        identity = self.identity(self._formula.__name__)
        digest = fingerprint(identity.data, identity.settings, self.plan.kinds, *settings)
        return f"{self.plan.estimator}-{digest[:16]}"

    def identity(self, objective: str, *members: Member) -> Identity:
        """Return the mark of a study that goes on from the given members."""
        points = [np.log(np.append(m.gamma, m.C) + 1e-300).round(6) for m in members]
        settings = fingerprint(self._preparation, [(m.kernel, m.inputs) for m in members], *points)
        return Identity(objective, self._data, settings)

    def objective(self, kind: Kind, widths: Widths | None = None) -> LeastSquaresObjective:
        """Return the objective of a candidate's C and widths."""
        rows, dependence = self.rows, self._dependence
        objective = self._formula(
            self.training.X[np.ix_(rows, self.columns)],
            self.Y[rows],
            task="regress",
            kernel=kind.kernel,
            inputs=kind.inputs,
            widths=widths or self.kind_of_widths,
            groups=dependence.units if dependence.has_groups or dependence.is_ordered else None,
            sample_weight=self._weights[rows],
            pull=self.plan.penalty,
            block_size=int(np.clip(len(self.Y) // _ROWS_A_BLOCK_ROW, *_BLOCK_ROWS)),
        )
        own = objective.identity.extended(self._preparation)
        names = own.features and [self.training.names[k] for k in self.columns]
        return objective.with_identity(replace(own, data=self._data, features=names))

    def neighbourhoods(self, member: Member) -> list[Targets]:
        """Return a few blocks that have the density of the whole table."""
        seen = as_seen_by(member, self._targets)[0]
        leaves = neighbourhoods(member.make_kernel(), seen.X, _NEIGHBOURS)[1]
        wanted = np.clip(len(seen) / 5, *_ALL_NEIGHBOURS)
        count = min(math.ceil(wanted / len(leaves[0])), len(leaves))
        chosen = (seen[leaves[(2 * k + 1) * len(leaves) // (2 * count)]] for k in range(count))
        return [block for block in chosen if block.n_units > 1]

    def for_all_rows(self, member: Member) -> Member:
        """Return a member for the raw weights, with no width for a column that was screened out."""
        gamma = member.gamma
        if len(self.columns) < self.training.X.shape[1]:
            gamma = np.zeros(self.training.X.shape[1])
            gamma[self.columns] = member.gamma
        return replace(member, C=member.C / self._mean_weight, gamma=gamma)

    def tuned(self, member: Member, study: str) -> Tuned:
        """Return the result of a member's study."""
        X = self.training.X[self.rows]
        spreads = variances(Ranks.learn(X)(X) if member.inputs == "ranks" else X)
        return Tuned(self.for_all_rows(member), study, study, spreads)

    @cached_property
    def _formula(self) -> type[LeastSquaresObjective]:
        if self.plan.objective != "auto":
            return Evidence if self.plan.objective == "evidence" else LeaveOneOutError
        dependence = self._dependence
        weights = np.bincount(dependence.copies, self._weights[self.rows])
        is_even = weights.sum() ** 2 > _EVEN_ENOUGH * len(weights) * (weights @ weights)
        is_independent = not (dependence.has_groups or dependence.is_ordered)
        return Evidence if is_even and is_independent else LeaveOneOutError

    @cached_property
    def _targets(self) -> Targets:
        X = self.training.X
        X = X if len(self.columns) == X.shape[1] else X[:, self.columns]
        return Targets.merge(X, self.Y, self._weights, self.training.dependence)[0]

    @cached_property
    def _data(self) -> str:
        return self.training.data

    @cached_property
    def _preparation(self) -> str:
        training, factors = self.training, self.factors[self.rows].round(9)
        is_scaled = training.inputs.scaler is not None
        settings = is_scaled, self.kind_of_widths, self.rows, self.columns, factors
        return fingerprint(*settings, *training.departures)
