"""Which members are tried, and how each is tuned. docs/benchmarks-svm.md has the evidence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from optuna_swarm.svm.kernels.named import Inputs, KernelName

_NAMES = {"rbf": "Gaussian", "matern": "Matérn", "laplace": "Laplace"}


class Kind(NamedTuple):
    """A candidate's kernel, and what it is applied to."""

    kernel: KernelName
    inputs: Inputs

    @property
    def suffix(self) -> str:
        return f":{self.kernel}" + ("-ranks" if self.inputs == "ranks" else "")

    def __str__(self) -> str:
        return f"{_NAMES[self.kernel]} kernel on {self.inputs}"


@dataclass(frozen=True)
class Plan:
    """The candidates, in the order in which they are tuned, and their objective."""

    estimator: str
    kinds: list[Kind]
    objective: str  # "evidence", "leave-one-out" or "auto"
    pull: float


_FOR_CLASSES = [Kind("matern", "values"), Kind("laplace", "ranks")]
_FOR_QUANTITIES = [
    Kind("matern", "values"),
    Kind("laplace", "ranks"),
    Kind("rbf", "values"),
]
_PULL = 0.5


def _kinds(kernel: str, default: list[Kind]) -> list[Kind]:
    named: dict[str, list[Kind]] = {
        "rbf": [Kind("rbf", "values")],
        "matern": [Kind("matern", "values"), Kind("matern", "ranks")],
        "laplace": [Kind("laplace", "values"), Kind("laplace", "ranks")],
    }
    return named.get(kernel, default)


def for_classes(kernel: str) -> Plan:
    """Return the classifier's plan."""
    return Plan("SwarmSVC", _kinds(kernel, _FOR_CLASSES), "auto", _PULL)


def for_quantities(kernel: str, objective: str) -> Plan:
    """Return the regressor's plan."""
    return Plan("SwarmSVR", _kinds(kernel, _FOR_QUANTITIES), objective, _PULL)
