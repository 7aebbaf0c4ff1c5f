"""Which members are tried, and how each is tuned. docs/benchmarks-svm.md has the evidence."""

from __future__ import annotations

from dataclasses import dataclass

from optuna_swarm.svm.kernels.named import Kind


@dataclass(frozen=True)
class EnsemblePlan:
    """The candidates, in the order in which they are tuned, and their objective."""

    estimator: str
    kinds: list[Kind]
    objective: str  # "evidence", "leave-one-out" or "auto"
    penalty: float
    svm_weight: float = 0.0  # In an average with the SVM, where fitted weights predict worse.


_FOR_ALL = [Kind("matern", "values"), Kind("laplace", "ranks")]
# On so many rows the low rank limits a model, and the additive kernel needs less of it. With
# more features, its time would outweigh all else.
_ADDITIVE_ROWS, _ADDITIVE_FEATURES = 50_000, 32
_PENALTY = 0.5
# The penalty is divided by the number of independent rows, so among few groups the usual one would
# leave all widths equal.
_FEW_GROUPS = EnsemblePlan(
    "SwarmSVC", [Kind("laplace", "ranks")], "auto", penalty=0.1, svm_weight=1 / 3
)


def _kinds(kernel: str, default: list[Kind]) -> list[Kind]:
    named: dict[str, list[Kind]] = {
        "rbf": [Kind("rbf", "values")],
        "additive": [Kind("additive", "values")],
        "matern": [Kind("matern", "values"), Kind("matern", "ranks")],
        "laplace": [Kind("laplace", "values"), Kind("laplace", "ranks")],
    }
    return named.get(kernel, default)


def for_classes(kernel: str) -> EnsemblePlan:
    """Return the classifier's plan."""
    return EnsemblePlan("SwarmSVC", _kinds(kernel, _FOR_ALL), "auto", _PENALTY)


def for_few_groups() -> EnsemblePlan:
    """Return the plan for a small table of groups, too few for the SVM to tell features apart."""
    return _FEW_GROUPS


def for_quantities(
    kernel: str, objective: str, n_rows: int, n_features: int, *, trees: bool
) -> EnsemblePlan:
    """Return the regressor's plan. Beside trees, the Gaussian kernel does not repay its time."""
    is_long = n_rows >= _ADDITIVE_ROWS and n_features <= _ADDITIVE_FEATURES
    default = (
        _FOR_ALL + [Kind("rbf", "values")] * (not trees) + [Kind("additive", "values")] * is_long
    )
    return EnsemblePlan("SwarmSVR", _kinds(kernel, default), objective, _PENALTY)
