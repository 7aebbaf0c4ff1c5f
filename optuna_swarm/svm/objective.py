"""What the SVM objectives share: data, ranges, suggestions, the study's guard and the refit."""

from __future__ import annotations

import abc
import warnings
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import BaseTrial, Trial
from sklearn.utils import check_X_y

from optuna_swarm.svm import stored
from optuna_swarm.svm.classifier import KernelSVC
from optuna_swarm.svm.data import (
    LOSSES,
    ClassWeight,
    Loss,
    Rows,
    check_choice,
    check_positive,
    class_weights,
    dense,
    encode,
)
from optuna_swarm.svm.kernel import Floats, Gamma, kernel, kernel_from_distances, squared_distances

Range: TypeAlias = tuple[float, float]
Widths: TypeAlias = Literal["shared", "per_feature"]

MAX_WIDTHS = 499
_CACHES = ("_distances", "_claimed")


def _check_range(name: str, given: Any) -> Range:
    if np.shape(given) != (2,):
        raise ValueError(f"{name} must be a pair (low, high); got {given!r}.")
    low, high = (check_positive(f"Each end of {name}", end) for end in given)
    if low > high:
        raise ValueError(f"{name} must have low <= high; got {given!r}.")
    return low, high


def feature_names(X: Any, n_features: int) -> list[str]:
    """Return a data frame's column names if they are distinct, and otherwise x0, x1, ..."""
    names = [str(name) for name in getattr(X, "columns", ())]
    return names if len(set(names)) == n_features else [f"x{k}" for k in range(n_features)]


def variances(X: Floats) -> Floats:
    """Return each column's variance, which is exactly zero if the column is constant."""
    spread: Floats = (X - X[0]).var(axis=0)
    return spread


def typical_gamma(X: Floats) -> float:
    """Return the power of two nearest to scikit-learn's ``gamma="scale"`` for centred columns."""
    return float(2.0 ** -np.round(np.log2(variances(X).sum() or 1.0)))


class SVMObjective(abc.ABC):
    """The base of `RadiusMarginBound` and `CVAccuracy`."""

    direction: ClassVar[Literal["minimize", "maximize"]]
    _name: ClassVar[str]
    _merges_rows: ClassVar[bool]
    _break_ties: bool
    _metric: str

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
    ) -> None:
        check_choice("loss", loss, LOSSES)
        check_choice("widths", widths, ("shared", "per_feature"))
        checked, labels = check_X_y(X, y, accept_sparse="csr", dtype=float, estimator=self._name)
        self._n_features = checked.shape[1]
        if widths == "per_feature" and self._n_features > MAX_WIDTHS:
            raise ValueError(
                f"widths='per_feature' takes at most {MAX_WIDTHS} features, and X has "
                f"{self._n_features:,}. Use widths='shared', or select features first."
            )
        array = dense(checked)
        self._classes, codes = encode(labels)
        self._loss, self._class_weight = loss, class_weight
        self._weights = class_weights(class_weight, self._classes, codes)
        self._rows = Rows.arrange(array, codes, merge=self._merges_rows)
        self._columns = getattr(X, "columns", None)

        if gamma_range is None:
            typical = typical_gamma(array)
            gamma_range = typical * 2.0**-12, typical * 2.0**8
        names = ["gamma"] if widths == "shared" else stored.width_names(self._n_features)
        self._ranges = {"C": _check_range("C_range", C_range)}
        self._ranges |= dict.fromkeys(names, _check_range("gamma_range", gamma_range))

        self._record: dict[str, Any] = {
            "objective": self._name,
            "data": stored.fingerprint(array, codes),
            "settings": stored.fingerprint(loss, widths, self._weights),
        }
        if widths == "per_feature":
            self._record["features"] = feature_names(X, self._n_features)
            self._record["variances"] = variances(array).tolist()

    @abc.abstractmethod
    def __call__(self, trial: BaseTrial) -> float:
        """Suggest C and the widths, and return the trial's value."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _CACHES}

    @property
    def search_space(self) -> dict[str, BaseDistribution]:
        """The parameters that a trial is asked for, as a sampler's ``search_space`` takes them."""
        return {name: FloatDistribution(*ends, log=True) for name, ends in self._ranges.items()}

    def fit(self, params: Mapping[str, Any]) -> KernelSVC:
        """Return the classifier that the objective assumed, fitted on all rows.

        ``params`` is a trial's parameters, or has ``"C"`` and a number or array as ``"gamma"``.
        """
        if "C" not in params:
            raise ValueError("params lacks 'C'.")
        model = KernelSVC(
            C=params["C"],
            gamma=stored.gamma_of(params, self._n_features),
            loss=self._loss,
            class_weight=self._class_weight,
            break_ties=self._break_ties,
        )
        given = self._rows.place
        model.fit(self._rows.X[given], self._classes[self._rows.codes[given]])
        if self._columns is not None and all(isinstance(name, str) for name in self._columns):
            model.feature_names_in_ = np.array(self._columns, dtype=object)
        return model

    def _add_settings(self, *settings: Any) -> None:
        self._record["settings"] = stored.fingerprint(self._record["settings"], *settings)

    def _claim(self, study: Study) -> None:
        if study in self._claimed:
            return
        is_new = stored.claim(study, self._record, self._metric)
        self._claimed.add(study)
        if is_new and [d.name.lower() for d in study.directions] == [
            "maximize" if self.direction == "minimize" else "minimize"
        ]:
            warnings.warn(
                f"{self._name} is meant to {self.direction}, but the study's direction is the "
                "opposite. Pass direction=objective.direction to create_study.",
                stacklevel=4,
            )

    def _suggest(self, trial: BaseTrial) -> tuple[float, Gamma]:
        if isinstance(trial, Trial):
            self._claim(trial.study)
        params = {
            name: trial.suggest_float(name, *ends, log=True) for name, ends in self._ranges.items()
        }
        return params["C"], stored.gamma_of(params, self._n_features)

    @cached_property
    def _claimed(self) -> weakref.WeakSet[Study]:
        return weakref.WeakSet()

    @cached_property
    def _distances(self) -> Floats:
        return squared_distances(self._rows.X)

    def _kernel(self, gamma: Gamma) -> Floats:
        if isinstance(gamma, float):
            return kernel_from_distances(self._distances, gamma)
        return kernel(self._rows.X, gamma)
