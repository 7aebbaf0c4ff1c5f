"""The kernels by the names that options and stored models use."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from optuna_swarm.svm.kernels.additive import Additive
from optuna_swarm.svm.kernels.base import Kernel
from optuna_swarm.svm.kernels.gaussian import Gaussian
from optuna_swarm.svm.kernels.laplace import Laplace
from optuna_swarm.svm.kernels.matern import Matern

KernelName: TypeAlias = Literal["rbf", "matern", "laplace", "additive"]
InputKind: TypeAlias = Literal["values", "ranks"]

KERNELS: dict[str, type[Kernel]] = {
    "rbf": Gaussian,
    "matern": Matern,
    "laplace": Laplace,
    "additive": Additive,
}
INPUTS = ("values", "ranks")
_NAMES = {"rbf": "Gaussian", "matern": "Matérn", "laplace": "Laplace", "additive": "additive"}


class Kind(NamedTuple):
    """A candidate's kernel, and what it is applied to."""

    kernel: KernelName
    inputs: InputKind

    @property
    def suffix(self) -> str:
        return f":{self.kernel}" + ("-ranks" if self.inputs == "ranks" else "")

    def __str__(self) -> str:
        return f"{_NAMES[self.kernel]} kernel on {self.inputs}"
