"""A weighted average of least-squares SVMs, and its predictions for rows that it left out.

The weights are those of L. Breiman's "Stacked regressions", 1996: not negative, with sum 1, and
with the least squared error of the members' held-out predictions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy.optimize import nnls
from threadpoolctl import threadpool_info
from tqdm.auto import tqdm

from optuna_swarm.svm.arrays import Floats, Indices
from optuna_swarm.svm.dependence import Dependence, first_rows
from optuna_swarm.svm.kernels.ranks import Ranks
from optuna_swarm.svm.models.member import Machine, Member
from optuna_swarm.svm.models.stored import StoredArrays
from optuna_swarm.svm.solvers import low_rank
from optuna_swarm.svm.solvers.least_squares import held_out_residuals
from optuna_swarm.svm.targets import Targets

_WATCHED = 2000  # rows, or one in a hundred. They fix a coverage of 90% to within 0.7 points.
_FORWARD_FOLDS = 5
_EVENNESS = 0.01  # A ridge on the weights, as a share of the best member's error, for near ties.
_LEAST_WEIGHT = 0.02  # A lighter member is not worth its time in prediction.
_NO_ROWS = np.arange(0)


class HeldOut(NamedTuple):
    """Some of the given rows, and their outputs from machines that lacked them."""

    rows: Indices
    outputs: Floats


def stack(residuals: Sequence[Floats], weights: Floats, least: float = _LEAST_WEIGHT) -> Floats:
    """Return the members' weights. The lightest is dropped until all have at least ``least``."""
    errors = np.column_stack([(np.sqrt(weights)[:, None] * r).ravel() for r in residuals])
    errors /= np.linalg.norm(errors, axis=0).min() or 1.0
    k = len(residuals)
    # Scaled to sum 1, the minimum of |E v|^2 + (1 - sum(v))^2 is that of |E v|^2 with this sum.
    system = np.vstack([np.linalg.qr(errors, mode="r"), np.sqrt(_EVENNESS) * np.eye(k), np.ones(k)])
    kept = np.ones(k, dtype=bool)
    while True:
        shares = np.zeros(k)
        shares[kept] = nnls(system[:, kept], np.eye(len(system))[-1])[0]
        shares /= shares.sum()
        if shares[kept].min() >= least:
            return shares
        kept[np.where(kept, shares, np.inf).argmin()] = False


def as_seen_by(member: Member, targets: Targets) -> tuple[Targets, Ranks | None]:
    """Return the rows with the member's kind of inputs, and the map to those."""
    if member.inputs == "values":
        return targets, None
    ranks = Ranks.learn(targets.X)
    return targets.with_inputs(ranks(targets.X)), ranks


def _threads(n_jobs: int | None, n_rows: int) -> int:
    """By default as many as BLAS may use: all cores, or fewer in a joblib worker."""
    if n_jobs is not None or n_rows <= low_rank.EXACT_ROWS:
        return int(effective_n_jobs(n_jobs))
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return int(min(pools, default=effective_n_jobs(-1)))


def _dependent_residuals(
    member: Member, sample: Targets, dependence: Dependence
) -> tuple[Indices, Floats]:
    """Return rows of the sample, and their residuals without their groups or after their past."""
    kernel = member.make_kernel()
    if not dependence.is_ordered:
        return np.arange(len(sample)), held_out_residuals(kernel.matrix(sample.X), member.C, sample)
    splits, residuals = dependence.folds(_FORWARD_FOLDS), []
    for train, test in splits:
        expansion = low_rank.solve(kernel, member.C, sample[train], _NO_ROWS)[0]
        residuals.append(sample.Y[test] - expansion.predict(kernel, sample.X[test]))
    return np.concatenate([test for _, test in splits]), np.vstack(residuals)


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
        targets, place = Targets.merge(X, Y, weights, dependence)
        is_plain, n = targets.units is None or not validates, len(targets)
        sample = targets.shuffled()[: max(_WATCHED, n // 100) if is_plain else _WATCHED]
        sample = sample if validates else _NO_ROWS
        threads, machines, residuals, watched = _threads(n_jobs, n), [], [], sample
        hidden = not show_progress_bar or n <= low_rank.EXACT_ROWS
        total = n * len(members)
        with tqdm(total=total, desc="Fitting", unit="rows", unit_scale=True, disable=hidden) as bar:
            for member in members:
                seen, ranks = as_seen_by(member, targets)
                expansion, left_out = low_rank.solve(
                    member.make_kernel(),
                    member.C,
                    seen,
                    sample if is_plain else _NO_ROWS,
                    n_jobs=threads,
                    progress=bar.update,
                )
                if not is_plain:
                    among = dependence.take(first_rows(place)[sample])
                    tested, left_out = _dependent_residuals(member, seen[sample], among)
                    watched = sample[tested]
                machines.append(Machine(member, ranks, expansion))
                residuals.append(left_out)

        shares = np.array([member.weight for member in members], dtype=float)
        if np.isnan(shares).any():
            shares = stack(residuals, targets.weights[watched])
        outputs = targets.Y[watched] - np.average(residuals, axis=0, weights=shares)
        position = np.full(n, -1)
        position[watched] = np.arange(len(watched))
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
