"""A least-squares SVM for regression, or an average of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.data import check_gamma, check_numbers, check_positive, dense, with_weight
from optuna_swarm.svm.kernels.named import InputKind, KernelName
from optuna_swarm.svm.models.average import Average, check_members
from optuna_swarm.svm.models.intervals import half_width, sorted_errors
from optuna_swarm.svm.models.member import Member

_FORMAT = 1
_BATCH_CELLS = 2**22


class KernelSVR(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A least-squares SVM: kernel ridge regression with a free bias and a width for each feature.

    It is exact on up to 4,096 distinct rows. On more, its time and memory are linear in the rows.

    Parameters
    ----------
    C : float, default=1.0
        The objective is |w|^2 / 2 + C sum(residual^2) / 2.
    gamma : float or array of shape (n_features,), default=1.0
    kernel : {"rbf", "matern", "laplace", "additive"}, default="rbf"
    inputs : {"values", "ranks"}, default="values"
    members : list of Member, optional
        Machines to average, in place of the one that the four options above describe.
    interval_factor : float, default=1.0
        Widens the intervals, to allow for parameters that were tuned on the same rows.
    n_jobs : int, optional
        Threads for more than 4,096 rows. By default as many as BLAS uses.
    show_progress_bar : bool, default=False

    Attributes
    ----------
    members_ : list of Member
        With their weights, the heaviest first.
    validation_score_ : float
        R² on rows that were left out: one at a time, by group, or after their past.

    Examples
    --------
    >>> from optuna_swarm.svm import KernelSVR
    >>> model = KernelSVR(C=1e4, gamma=0.01).fit([[k] for k in range(20)], range(20))
    >>> model.predict([[7.5]]).round(1).tolist()
    [7.5]
    """

    _ranges: Ranges | None = None

    def __init__(
        self,
        *,
        C: float = 1.0,
        gamma: ArrayLike = 1.0,
        kernel: KernelName = "rbf",
        inputs: InputKind = "values",
        members: Sequence[Member] | None = None,
        interval_factor: float = 1.0,
        n_jobs: int | None = None,
        show_progress_bar: bool = False,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.inputs = inputs
        self.members = members
        self.interval_factor = interval_factor
        self.n_jobs = n_jobs
        self.show_progress_bar = show_progress_bar

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit to X, which is used as given. A row's weight is a factor on its C.

        ``groups`` and ``times`` govern the residuals behind the intervals and the members' weights.
        """
        factor = check_positive("interval_factor", self.interval_factor)
        X, given = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        members = self.members
        if members is None:
            members = [
                Member(self.kernel, self.inputs, self.C, check_gamma(self.gamma, X.shape[1]))
            ]
        members = check_members(members, X.shape[1])
        if total := sum(member.weight or 0.0 for member in members):
            members = [replace(m, weight=(m.weight or 0.0) / total) for m in members]
        X, numbers = dense(X), check_numbers(given)
        dependence = Dependence.of(X, groups, times)
        X, kept, weights = with_weight(X, np.arange(len(X)), sample_weight)
        numbers = numbers[kept]
        self._average, (rows, outputs) = Average.fit(
            members,
            X,
            numbers[:, None],
            weights,
            dependence if len(kept) == len(given) else dependence.take(kept),
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )
        self.members_, self._ranges = self._average.members, Ranges.spanning(X)
        self._errors = factor * sorted_errors(numbers[rows] - outputs[:, 0], weights[rows])
        self.validation_score_ = 0.0
        if len(rows) > 1:
            self.validation_score_ = r2_score(numbers[rows], outputs, sample_weight=weights[rows])
        return self

    def predict(self, X: Any) -> Floats:
        """Return each row's value."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        size = 1 + _BATCH_CELLS // X.shape[1]
        if self._ranges:
            names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(X.shape[1])])
            self._ranges.warn(dense(X[:size]), names, "Are they scaled as the training rows were?")
        batches = gen_batches(X.shape[0], size)
        return np.concatenate([self._average.predict(dense(X[batch]))[:, 0] for batch in batches])

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        About that share of new rows lies between its bounds, if they are like the training rows.
        All intervals are equally wide.
        """
        check_is_fitted(self)
        offsets = half_width(self._errors, coverage) * np.array([-1.0, 1.0])
        return np.asarray(self.predict(X)[:, None] + offsets)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fitted model as arrays of numbers and text, for ``numpy.savez``."""
        check_is_fitted(self)
        return self._average.to_arrays() | {
            "format": np.array(_FORMAT),
            "n_features": np.array(self.n_features_in_),
            "errors": self._errors,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, ArrayLike]) -> Self:
        """Return the model that `to_arrays` described, or raise ``ValueError``."""
        stored = StoredArrays(arrays)
        stored.version(_FORMAT)
        n_features, errors = (
            stored.read("n_features", "iu").item(),
            stored.read("errors", "f", None),
        )
        stored.require("errors", len(errors) and (np.diff(errors, prepend=0.0) >= 0).all())
        average = Average.from_arrays(stored, n_features, 1)
        model = cls(members=average.members)
        model.n_features_in_, model.members_ = n_features, average.members
        model._average, model._errors = average, errors
        return model
