"""One machine of an average: its parameters, and what it has learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats, Gamma
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.data import check_choice, check_gamma, check_positive
from optuna_swarm.svm.kernels.base import Kernel
from optuna_swarm.svm.kernels.named import INPUTS, KERNELS, InputKind, KernelName, Kind
from optuna_swarm.svm.kernels.ranks import Ranks
from optuna_swarm.svm.solvers.low_rank import Expansion
from optuna_swarm.svm.solvers.partition import Partition


@dataclass(frozen=True, eq=False)
class Member:
    """The parameters of one kernel machine in an average.

    Attributes
    ----------
    kernel : {"rbf", "matern", "laplace", "additive"}
    inputs : {"values", "ranks"}
        With "ranks", each feature is replaced by its quantile, scaled to variance 1.
    C : float
    gamma : float or array of shape (n_features,)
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
        return str(Kind(self.kernel, self.inputs))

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
