"""Which members are tried, and how each is tuned. docs/benchmarks-svm.md has the evidence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from optuna_swarm.svm.kernels.named import InputKind, KernelName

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


@dataclass(frozen=True)
class Plan:
    """The candidates, in the order in which they are tuned, and their objective."""

    estimator: str
    kinds: list[Kind]
    objective: str  # "evidence", "leave-one-out" or "auto"
    pull: float
    svm_weight: float = 0.0  # In an average with the SVM, where fitted weights predict worse.


_FOR_CLASSES = [Kind("matern", "values"), Kind("laplace", "ranks")]
_FOR_QUANTITIES = [
    Kind("matern", "values"),
    Kind("laplace", "ranks"),
    Kind("rbf", "values"),
]
# On so many rows the low rank limits a model, and the additive kernel needs less of it. With
# more features, its time would outweigh all else.
_ADDITIVE_ROWS, _ADDITIVE_FEATURES = 50_000, 32
_PENALTY = 0.5
# The penalty is divided by the number of independent rows, so among few groups the usual one would
# leave all widths equal.
_FEW_GROUPS = Plan("SwarmSVC", [Kind("laplace", "ranks")], "auto", pull=0.1, svm_weight=1 / 3)


def _kinds(kernel: str, default: list[Kind]) -> list[Kind]:
    named: dict[str, list[Kind]] = {
        "rbf": [Kind("rbf", "values")],
        "additive": [Kind("additive", "values")],
        "matern": [Kind("matern", "values"), Kind("matern", "ranks")],
        "laplace": [Kind("laplace", "values"), Kind("laplace", "ranks")],
    }
    return named.get(kernel, default)


def for_classes(kernel: str) -> Plan:
    """Return the classifier's plan."""
    return Plan("SwarmSVC", _kinds(kernel, _FOR_CLASSES), "auto", _PENALTY, svm_weight=0.5)


def for_few_groups() -> Plan:
    """Return the plan for a small table of groups, too few for the SVM to tell features apart."""
    return _FEW_GROUPS


def for_quantities(kernel: str, objective: str, n_rows: int, n_features: int) -> Plan:
    """Return the regressor's plan."""
    is_long = n_rows >= _ADDITIVE_ROWS and n_features <= _ADDITIVE_FEATURES
    default = _FOR_QUANTITIES + [Kind("additive", "values")] * is_long
    return Plan("SwarmSVR", _kinds(kernel, default), objective, _PENALTY)
