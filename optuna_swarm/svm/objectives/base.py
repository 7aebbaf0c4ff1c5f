"""The interface of all objectives, and what those of an SVM's C and widths share."""

from __future__ import annotations

import abc
import functools
import math
import warnings
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import BaseTrial, Trial
from sklearn.utils import check_X_y

from optuna_swarm.data.arrays import Floats, Gamma
from optuna_swarm.data.errors import (
    OptionError,
    SolverError,
    SolverWarning,
)
from optuna_swarm.svm.checks import (
    LOSSES,
    ClassWeight,
    Loss,
    check_choice,
    check_positive,
    check_weights,
    class_weights,
    dense,
    encode_classes,
)
from optuna_swarm.svm.kernels import Gaussian, Kernel, squared_distances
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.objectives.identity import Identity, fingerprint, gamma_of, width_names
from optuna_swarm.svm.rows import RowsByClass

Range: TypeAlias = tuple[float, float]
Direction: TypeAlias = Literal["minimize", "maximize"]
Widths: TypeAlias = Literal["shared", "per_feature"]

_Objective = TypeVar("_Objective", bound="Criterion")

# A study of C and this many widths has 500 parameters, whose gradient fits a database's attribute.
MAX_WIDTHS = 499
# The default weight of the penalty on unequal widths. Users know it as `pull`.
PENALTY = 1.5
# The attributes that a pickle of an objective leaves out.
_CACHES = ("_distances", "_claimed")


def _check_range(name: str, given: Any) -> Range:
    if np.shape(given) != (2,):
        raise ValueError(f"{name} must be a pair (low, high); got {given!r}.")
    low, high = (check_positive(f"Each end of {name}", end) for end in given)
    if low > high:
        raise ValueError(f"{name} must have low <= high; got {given!r}.")
    return low, high


def check_widths(widths: Widths, n_features: int) -> None:
    """Refuse an unknown kind of widths, or more widths than a study can search."""
    check_choice("widths", widths, ("shared", "per_feature"))
    if widths == "per_feature" and n_features > MAX_WIDTHS:
        raise OptionError(
            "widths",
            widths,
            f"takes at most {MAX_WIDTHS} features, and there are {n_features:,}. Share one width, "
            "or select features first.",
        )


def search_ranges(
    widths: Widths, n_features: int, C_range: Range, gamma_range: Range
) -> dict[str, Range]:
    """Return the checked range of each parameter."""
    names = ["gamma"] if widths == "shared" else width_names(n_features)
    ranges = {"C": _check_range("C_range", C_range)}
    return ranges | dict.fromkeys(names, _check_range("gamma_range", gamma_range))


def feature_names(X: Any, n_features: int) -> list[str]:
    """Return a data frame's column names if they are distinct, and otherwise x0, x1, ..."""
    names = [str(name) for name in getattr(X, "columns", ())]
    return names if len(set(names)) == n_features else [f"x{k}" for k in range(n_features)]


def variances(X: Floats) -> Floats:
    """Return each column's variance, which is exactly zero if the column is constant."""
    return np.asarray((X - X[0]).var(axis=0))


def typical_gamma(X: Floats) -> float:
    """Return the power of two nearest to scikit-learn's ``gamma="scale"`` for centred columns."""
    return float(2.0 ** -np.round(np.log2(variances(X).sum() or 1.0)))


def penalised(
    value: float, gradient: Mapping[str, Any], gamma: Gamma, weight: float
) -> tuple[float, dict[str, float]]:
    """Return value * exp(weight * sum_k (ln gamma_k - mean)^2), and its gradient by parameter."""
    if not isinstance(gamma, np.ndarray):
        return value, dict(gradient)
    offsets = np.log(gamma) - np.log(gamma).mean()
    factor = math.exp(min(weight * offsets @ offsets, 500.0))
    by_gamma = factor * (gradient["gamma"] + value * 2 * weight * offsets / gamma)
    by_name = dict(zip(width_names(len(gamma)), by_gamma.tolist(), strict=True))
    return factor * value, {"C": factor * gradient["C"], **by_name}


def failing_if_unsolved(
    call: Callable[[_Objective, BaseTrial], float],
) -> Callable[[_Objective, BaseTrial], float]:
    """Make an objective fail its trial with a warning, not its study, if a solver gives up."""

    @functools.wraps(call)
    def run(self: _Objective, trial: BaseTrial) -> float:
        try:
            return call(self, trial)
        except SolverError as error:
            warnings.warn(str(error), SolverWarning, stacklevel=2)
            return math.nan

    return run


@dataclass(frozen=True)
class Evaluation:
    """A loss at one point.

    Attributes
    ----------
    value : float
    gradient : dict
        Its derivatives by ``"C"`` and by ``"gamma"``, the latter shaped as gamma was.
    accuracy : float or None
        The share of the validated rows that are classified rightly, if that is known.
    """

    value: float
    gradient: dict[str, Any]
    accuracy: float | None = None


class Criterion(abc.ABC):
    """An Optuna objective that marks its study, and refuses a study with another mark.

    A subclass sets ``direction``, ``metric`` (the name of its values), ``identity`` and ``ranges``
    (of its parameters, all on log scales).
    """

    direction: Direction
    metric: str
    identity: Identity
    ranges: dict[str, Range]
    has_gradient = True  # Whether its trials report one.

    @abc.abstractmethod
    def __call__(self, trial: BaseTrial) -> float:
        """Suggest the parameters, and return the trial's value."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _CACHES}

    @property
    def search_space(self) -> dict[str, BaseDistribution]:
        """The parameters that a trial is asked for, as a sampler's ``search_space`` takes them."""
        return {name: FloatDistribution(*ends, log=True) for name, ends in self.ranges.items()}

    def claim(self, study: Study) -> None:
        """Mark the study, or raise `StudyMismatchError` if it has another mark."""
        if study in self._claimed:
            return
        is_new = self.identity.claim(study, self.metric)
        self._claimed.add(study)
        if is_new and len(study.directions) == 1 and study.direction.name.lower() != self.direction:
            warnings.warn(
                f"{self.identity.objective} is meant to {self.direction}, but the study's "
                "direction is the opposite. Pass direction=objective.direction to create_study.",
                stacklevel=4,
            )

    def suggest(self, trial: BaseTrial) -> dict[str, float]:
        """Claim the trial's study, and return the trial's parameters."""
        if isinstance(trial, Trial):
            self.claim(trial.study)
        return {
            name: trial.suggest_float(name, *ends, log=True) for name, ends in self.ranges.items()
        }

    @cached_property
    def _claimed(self) -> weakref.WeakSet[Study]:
        return weakref.WeakSet()


class SVMObjective(Criterion):
    """A criterion of a classifier's ``"C"`` and widths, on given rows."""

    break_ties: ClassVar[bool] = True  # As `KernelSVC` takes it.
    _name: ClassVar[str]
    _merges_rows: ClassVar[bool]

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        loss: Loss,
        widths: Widths,
        class_weight: ClassWeight,
        C_range: Range,
        gamma_range: Range | None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        check_choice("loss", loss, LOSSES)
        checked, labels = check_X_y(X, y, accept_sparse="csr", dtype=float, estimator=self._name)
        self._n_features = checked.shape[1]
        check_widths(widths, self._n_features)
        array = dense(checked)
        self._classes, codes = encode_classes(labels)
        self._loss, self._class_weight = loss, class_weight
        weights = check_weights(sample_weight, len(codes))
        if not weights.all():
            raise ValueError("sample_weight must be positive here. Leave the other rows out.")
        self._weights = class_weights(class_weight, self._classes, codes, weights)
        self._rows = RowsByClass.arrange(array, codes, weights, merge=self._merges_rows)
        self._columns = getattr(X, "columns", None)

        if gamma_range is None:
            typical = typical_gamma(array)
            gamma_range = typical * 2.0**-12, typical * 2.0**8
        self.ranges = search_ranges(widths, self._n_features, C_range, gamma_range)

        is_shared = widths == "shared"
        self.identity = Identity(
            self._name,
            data=fingerprint(array, codes),
            settings=fingerprint(loss, widths, self._weights),
            features=None if is_shared else feature_names(X, self._n_features),
            variances=None if is_shared else variances(array).tolist(),
        )
        if (weights != 1).any():
            self.identity = self.identity.extended(weights.round(9))

    @abc.abstractmethod
    def evaluate(self, *, C: float, gamma: ArrayLike) -> Any:
        """Return the result at one point, without a trial."""

    def fit(self, params: Mapping[str, Any]) -> KernelSVC:
        """Return the classifier that the objective assumed, fitted on all rows.

        ``params`` is a trial's parameters, or has ``"C"`` and a number or array as ``"gamma"``.
        """
        if "C" not in params:
            raise ValueError("params lacks 'C'.")
        model = KernelSVC(
            C=params["C"],
            gamma=gamma_of(params, self._n_features),
            loss=self._loss,
            class_weight=self._class_weight,
            break_ties=self.break_ties,
        )
        rows = self._rows
        model.fit(rows.X, self._classes[rows.codes], rows.counts * rows.weights)
        if self._columns is not None and all(isinstance(name, str) for name in self._columns):
            model.feature_names_in_ = np.array(self._columns, dtype=object)
        return model

    def _suggest_point(self, trial: BaseTrial) -> tuple[float, Gamma]:
        params = self.suggest(trial)
        return params["C"], gamma_of(params, self._n_features)

    @cached_property
    def _distances(self) -> Floats:
        return squared_distances(self._rows.X)

    def _kernel(self, gamma: Gamma) -> tuple[Kernel, Floats]:
        """Return the kernel and its matrix. One width for all features reuses the distances."""
        kernel = Gaussian(gamma)
        distances = None if np.ndim(gamma) else self._distances
        return kernel, kernel.matrix(self._rows.X, distances=distances)
