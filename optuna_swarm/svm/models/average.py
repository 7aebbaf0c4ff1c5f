"""A weighted average of least-squares SVMs, and its predictions for rows that it left out.

The weights are those of L. Breiman's "Stacked regressions", 1996: not negative, with sum 1, and
with the least squared error of the members' held-out predictions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy.optimize import nnls
from threadpoolctl import threadpool_info
from tqdm.auto import tqdm

from optuna_swarm.data.arrays import Floats, Gamma, Indices, Split
from optuna_swarm.data.dependence import Dependence, first_rows
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.checks import check_choice, check_gamma, check_positive
from optuna_swarm.svm.kernels import (
    INPUTS,
    KERNELS,
    Candidate,
    InputKind,
    Kernel,
    KernelName,
    Ranks,
)
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.solvers import low_rank
from optuna_swarm.svm.solvers.least_squares import held_out_residuals
from optuna_swarm.svm.solvers.low_rank import Expansion, Partition

# This many left-out rows fix a coverage of 90% to within 0.7 points. A large table leaves out a
# tenth of its rows, up to the second number, because its members differ by less.
_VALIDATED_ROWS = 2000
_MOST_VALIDATED_ROWS = 10_000
# Rows in time order are validated on this many periods, each after its past.
_FORWARD_FOLDS = 5
# A large table of dependent rows has one split, which tests this many groups, or this share.
_TESTED_GROUPS = 100
_LARGEST_TEST_SHARE = 0.2
# A ridge on the members' weights evens out ties that chance would decide. It is this share of the
# best member's error, and beyond the given rows it falls in proportion.
_WEIGHT_RIDGE = 0.03
_FULL_RIDGE_ROWS = 700
# A member with less weight is not worth its time in prediction.
_LEAST_WEIGHT = 0.02
_NO_ROWS = np.arange(0)


@dataclass(frozen=True, eq=False)
class Member:
    """The parameters of one kernel machine in an average.

    Attributes
    ----------
    kernel : {"rbf", "matern", "laplace", "additive"}
        The kernel.
    inputs : {"values", "ranks"}
        With "ranks", each feature is replaced by its quantile, scaled to variance 1.
    C : float
        The weight of the errors against that of smoothness.
    gamma : float or array of shape (n_features,)
        The kernel's width, or one for each feature.
    weight : float, optional
        Its share of the average. By default, ``fit`` finds it from leave-one-out residuals.
    loss : str, default="squared_error"
        Only a classifier's own SVM, as ``members_`` lists it, has another.

    Examples
    --------
    >>> from optuna_swarm.svm import KernelSVR, Member
    >>> members = [Member("matern", "values", 100.0, 0.1), Member("laplace", "ranks", 100.0, 0.1)]
    >>> model = KernelSVR(members=members).fit([[k] for k in range(9)], range(9))
    >>> round(sum(member.weight for member in model.members_), 6)
    1.0
    """

    kernel: KernelName
    inputs: InputKind
    C: float
    gamma: Gamma
    weight: float | None = None
    loss: Literal["squared_error", "squared_hinge", "hinge"] = "squared_error"

    @property
    def is_svm(self) -> bool:
        """Whether it is a classifier's own SVM."""
        return self.loss != "squared_error"

    @property
    def label(self) -> str:
        """Its kernel and its inputs, in words."""
        return str(self.candidate)

    @property
    def candidate(self) -> Candidate:
        """Its kernel and its inputs."""
        return Candidate(self.kernel, self.inputs)

    def scaled(self, C: float, gamma: Gamma) -> Self:
        """Return a copy with these factors on its C and its widths."""
        return replace(self, C=C * self.C, gamma=gamma * self.gamma)

    def checked(self, n_features: int) -> Self:
        """Return a copy with plain numbers, or raise ``ValueError``."""
        check_choice("kernel", self.kernel, tuple(KERNELS))
        check_choice("inputs", self.inputs, INPUTS)
        check_choice("A member's loss", self.loss, ("squared_error",))
        return replace(
            self,
            C=check_positive("C", self.C),
            gamma=check_gamma(self.gamma, n_features),
            weight=None if self.weight is None else check_positive("weight", self.weight),
        )

    def make_kernel(self) -> Kernel:
        """Return the kernel with the member's widths."""
        return KERNELS[self.kernel](self.gamma)


@dataclass(frozen=True, eq=False)
class Machine:
    """A fitted member."""

    member: Member
    ranks: Ranks | None
    expansion: Expansion

    def predict(self, X: Floats) -> Floats:
        """Return its outputs, without its weight."""
        return self.expansion.predict(self.member.make_kernel(), self.ranks(X) if self.ranks else X)

    def seen_rows(self) -> Floats:
        """Return its distinct training rows, as inputs of `predict`."""
        rows = self.expansion.rows[:: 1 + len(self.expansion.rows) // 10_000]
        return self.ranks.inverse(rows) if self.ranks else rows

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that `from_arrays` reads."""
        member, expansion = self.member, self.expansion
        return ({"knots": self.ranks.knots} if self.ranks else {}) | {
            "kernel": np.array(member.kernel),
            "inputs": np.array(member.inputs),
            "C": np.array(member.C),
            "gamma": np.array(member.gamma),
            "weight": np.array(member.weight),
            "directions": expansion.partition.directions,
            "cuts": expansion.partition.cuts,
            "rows": expansion.rows,
            "edges": expansion.edges,
            "alphas": expansion.alphas,
            "centres": expansion.centres,
            "pulls": expansion.coefficients,
            "bias": expansion.bias,
        }

    @classmethod
    def from_arrays(cls, stored: StoredArrays, n_features: int, n_outputs: int) -> Self:
        """Return the machine that `to_arrays` described, or raise ``ValueError``."""
        read = stored.read
        member = Member(
            read("kernel", "U").item(),
            read("inputs", "U").item(),
            read("C", "f").item(),
            stored.gamma(n_features),
            read("weight", "f").item(),
        ).checked(n_features)
        ranks = None
        if member.inputs == "ranks":
            ranks = Ranks(read("knots", "f", None, n_features))
            stored.require("knots", len(ranks.knots))
        cuts, rows = read("cuts", "f", None), read("rows", "f", None, n_features)
        n_leaves, centres = len(cuts) + 1, read("centres", "f", None, n_features)
        stored.require("cuts", n_leaves.bit_count() == 1)
        edges = read("edges", "i", n_leaves + 1)
        stored.require("edges", edges[0] == 0 < np.diff(edges).min() and edges[-1] == len(rows))
        expansion = Expansion(
            Partition(read("directions", "f", len(cuts), n_features), cuts),
            rows,
            edges,
            read("alphas", "f", len(rows), n_outputs),
            centres,
            read("pulls", "f", n_leaves, len(centres), n_outputs),
            read("bias", "f", n_outputs),
        )
        return cls(member, ranks, expansion)


class HeldOut(NamedTuple):
    """Some of the given rows, and their outputs from machines that lacked them."""

    rows: Indices
    outputs: Floats


def stack(residuals: Sequence[Floats], weights: Floats, least: float = _LEAST_WEIGHT) -> Floats:
    """Return the members' weights. The lightest is dropped until all have at least ``least``."""
    errors = np.column_stack([(np.sqrt(weights)[:, None] * r).ravel() for r in residuals])
    errors /= np.linalg.norm(errors, axis=0).min() or 1.0
    k = len(residuals)
    ridge = _WEIGHT_RIDGE * min(1.0, _FULL_RIDGE_ROWS / len(weights))
    # Scaled to sum 1, the minimum of |E v|^2 + (1 - sum(v))^2 is that of |E v|^2 with this sum.
    system = np.vstack([np.linalg.qr(errors, mode="r"), np.sqrt(ridge) * np.eye(k), np.ones(k)])
    kept = np.ones(k, dtype=bool)
    while True:
        shares = np.zeros(k)
        shares[kept] = nnls(system[:, kept], np.eye(len(system))[-1])[0]
        shares /= shares.sum()
        if shares[kept].min() >= least:
            return shares
        kept[np.where(kept, shares, np.inf).argmin()] = False


def as_seen_by(member: Member, targets: MergedRows) -> tuple[MergedRows, Ranks | None]:
    """Return the rows with the member's kind of inputs, and the map to those."""
    if member.inputs == "values":
        return targets, None
    ranks = Ranks.learn(targets.X)
    return targets.with_inputs(ranks(targets.X)), ranks


def _threads(n_jobs: int | None, n_rows: int) -> int:
    """Return the number of threads: by default as many as BLAS may use, on a large table."""
    if n_jobs is not None or n_rows <= low_rank.EXACT_ROWS:
        return int(effective_n_jobs(n_jobs))
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return int(min(pools, default=effective_n_jobs(-1)))


def _large_split(targets: MergedRows, dependence: Dependence) -> Split | None:
    """Return one split of a large table of dependent rows, whose sample would predict too badly.

    With few groups there is none, since it could test only one or two of them.
    """
    n = len(targets)
    if n <= _VALIDATED_ROWS or (
        not dependence.is_ordered and targets.n_units < _TESTED_GROUPS / _LARGEST_TEST_SHARE
    ):
        return None
    wanted = max(_VALIDATED_ROWS / n, _TESTED_GROUPS / targets.n_units)
    train, test = dependence.hold_out(min(wanted, _LARGEST_TEST_SHARE))
    return train, np.random.default_rng(0).permutation(test)[:_MOST_VALIDATED_ROWS]


def _rows_to_validate(targets: MergedRows, dependence: Dependence) -> tuple[Indices, list[Split]]:
    """Return the rows whose residuals are wanted, and the splits if those need further fits."""
    if targets.units is None:
        count = np.clip(len(targets) // 10, _VALIDATED_ROWS, _MOST_VALIDATED_ROWS)
        return targets.shuffled()[:count], []
    if split := _large_split(targets, dependence):
        splits = [split]
    elif dependence.is_ordered:
        splits = dependence.folds(_FORWARD_FOLDS)
    else:
        return targets.shuffled()[:_VALIDATED_ROWS], []
    return np.concatenate([test for _, test in splits]), splits


def _split_residuals(
    solve: Callable[..., tuple[Expansion, Floats]],
    kernel: Kernel,
    targets: MergedRows,
    splits: Sequence[Split],
) -> Floats:
    """Return the residuals of each split's test rows."""
    return np.vstack(
        [
            targets.Y[test] - solve(targets[train], _NO_ROWS)[0].predict(kernel, targets.X[test])
            for train, test in splits
        ]
    )


@dataclass(frozen=True, eq=False)
class Average:
    """Fitted members, the heaviest first."""

    machines: Sequence[Machine]

    @classmethod
    def fit(
        cls,
        members: Sequence[Member],
        X: Floats,
        Y: Floats,
        weights: Floats,
        dependence: Dependence,
        *,
        validates: bool = True,
        n_jobs: int | None = None,
        show_progress_bar: bool = False,
    ) -> tuple[Self, HeldOut]:
        """Fit the members and, if they have none, find their weights.

        Without ``validates`` no rows are left out, which is quicker, and weights must be given.
        """
        targets, place = MergedRows.merge(X, Y, weights, dependence)
        n = len(targets)
        validated, splits = _NO_ROWS, list[Split]()
        if validates:
            validated, splits = _rows_to_validate(targets, dependence.take(first_rows(place)))
        # Where rows are left out one at a time, the fit itself gives their residuals.
        is_by_row = targets.units is None or not validates

        threads = _threads(n_jobs, n)
        machines, residuals = [], []
        total = len(members) * (n + sum(len(train) for train, _ in splits))
        hidden = not show_progress_bar or n <= low_rank.EXACT_ROWS
        with tqdm(total=total, desc="Fitting", unit="rows", unit_scale=True, disable=hidden) as bar:
            for member in members:
                kernel = member.make_kernel()
                own_rows, ranks = as_seen_by(member, targets)
                solve = partial(
                    low_rank.solve, kernel, member.C, n_jobs=threads, progress=bar.update
                )
                expansion, left_out = solve(own_rows, validated if is_by_row else _NO_ROWS)
                if splits:
                    left_out = _split_residuals(solve, kernel, own_rows, splits)
                elif not is_by_row:
                    K = kernel.matrix(own_rows.X[validated])
                    left_out = held_out_residuals(K, member.C, own_rows[validated])
                machines.append(Machine(member, ranks, expansion))
                residuals.append(left_out)

        shares = np.array([member.weight for member in members], dtype=float)
        if np.isnan(shares).any():
            shares = stack(residuals, targets.weights[validated])
        outputs = targets.Y[validated] - np.average(residuals, axis=0, weights=shares)
        position = np.full(n, -1)
        position[validated] = np.arange(len(validated))
        rows = np.flatnonzero(position[place] >= 0)
        weighted = [
            replace(machines[k], member=replace(members[k], weight=float(shares[k])))
            for k in np.argsort(-shares, kind="stable")
            if shares[k]
        ]
        return cls(weighted), HeldOut(rows, outputs[position[place[rows]]])

    @property
    def members(self) -> list[Member]:
        return [machine.member for machine in self.machines]

    def predict(self, X: Floats) -> Floats:
        """Return the sum of the members' outputs times their weights."""
        return np.asarray(sum((m.member.weight or 0.0) * m.predict(X) for m in self.machines))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the number of members, and each one's arrays with a prefix."""
        return {"n_members": np.array(len(self.machines))} | {
            f"member_{k}_{name}": array
            for k, machine in enumerate(self.machines)
            for name, array in machine.to_arrays().items()
        }

    @classmethod
    def from_arrays(cls, stored: StoredArrays, n_features: int, n_outputs: int) -> Self:
        """Return the average that `to_arrays` described, or raise ``ValueError``."""
        count = stored.read("n_members", "iu").item()
        stored.require("n_members", count > 0)
        parts = (replace(stored, prefix=f"member_{k}_") for k in range(count))
        return cls([Machine.from_arrays(part, n_features, n_outputs) for part in parts])


def check_members(members: Any, n_features: int) -> list[Member]:
    """Return checked members, of which all or none have a weight."""
    if not isinstance(members, list | tuple) or not all(isinstance(m, Member) for m in members):
        raise ValueError(f"members must be a list of Member; got {members!r}.")
    checked = [member.checked(n_features) for member in members]
    if len({member.weight is None for member in checked}) != 1:
        raise ValueError("members must have at least one member, and a weight for all or for none.")
    return checked
