"""A least-squares SVM for regression, or an average of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.model_file.upgrade import upgraded_regressor
from optuna_swarm.svm.checks import check_gamma, check_numbers, check_positive, dense, with_weight
from optuna_swarm.svm.kernels import InputKind, KernelName
from optuna_swarm.svm.models.average import Average, Member, check_members
from optuna_swarm.svm.models.base import KernelModel
from optuna_swarm.svm.models.intervals import Intervals
from optuna_swarm.svm.models.trees import Trees

# The format of the arrays. 2 adds the trees, the floor and the intervals' scale.
_FORMAT = 2


class KernelSVR(RegressorMixin, KernelModel):  # type: ignore[misc]
    """A least-squares SVM: kernel ridge regression with a free bias and a width for each feature.

    It is exact on up to 4,096 distinct rows. On more, its time and memory are linear in the rows.

    Parameters
    ----------
    C : float, default=1.0
        The objective is ‖w‖^2 / 2 + C sum(residual^2) / 2.
    gamma : float or array of shape (n_features,), default=1.0
        The kernel's width, or one for each feature.
    kernel : {"rbf", "matern", "laplace", "additive"}, default="rbf"
        The kernel.
    inputs : {"values", "ranks"}, default="values"
        With "ranks", each feature is replaced by its quantile, scaled to variance 1.
    members : list of Member, optional
        Machines to average, in place of the one that the four options above describe.
    interval_factor : float, default=1.0
        Widens the intervals, to allow for parameters that were tuned on the same rows.
    trees : bool, default=False
        Whether boosted trees join the members, if left-out rows gain by them.
    floor : float, optional
        The least value of a prediction and of a bound.
    n_jobs : int, optional
        Threads for more than 4,096 rows. By default as many as BLAS uses.
    show_progress_bar : bool, default=False
        Whether to show the progress of a fit on many rows.

    Attributes
    ----------
    members_ : list of Member
        With their weights, the heaviest first.
    trees_weight_ : float
        The boosted trees' share of the model.
    validation_score_ : float
        R² on rows that were left out: one at a time, by group, or after their past.

    Examples
    --------
    >>> from optuna_swarm.svm import KernelSVR
    >>> model = KernelSVR(C=1e4, gamma=0.01).fit([[k] for k in range(20)], range(20))
    >>> model.predict([[7.5]]).round(1).tolist()
    [7.5]
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        gamma: ArrayLike = 1.0,
        kernel: KernelName = "rbf",
        inputs: InputKind = "values",
        members: Sequence[Member] | None = None,
        interval_factor: float = 1.0,
        trees: bool = False,
        floor: float | None = None,
        n_jobs: int | None = None,
        show_progress_bar: bool = False,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.inputs = inputs
        self.members = members
        self.interval_factor = interval_factor
        self.trees = trees
        self.floor = floor
        self.n_jobs = n_jobs
        self.show_progress_bar = show_progress_bar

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
        dependence = dependence if len(kept) == len(given) else dependence.take(kept)
        self._average, held_out = Average.fit(
            members,
            X,
            numbers[:, None],
            weights,
            dependence,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )
        self._trees = None
        if self.trees:
            self._trees, held_out = Trees.fit(
                X, numbers, weights, dependence, held_out, self.n_jobs
            )
        self.members_, self._ranges = self._average.members, Ranges.spanning(X)
        rows, predicted = held_out.rows, self._floored(held_out.outputs[:, 0])
        self._intervals = Intervals.fit(X[rows], predicted, numbers[rows], weights[rows], factor)
        self.validation_score_ = 0.0
        if len(rows) > 1:
            self.validation_score_ = r2_score(numbers[rows], predicted, sample_weight=weights[rows])
        return self

    def predict(self, X: Any) -> Floats:
        """Return each row's value."""
        return self._in_blocks(X, self._values)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        About that share of new rows lies between its bounds, if they are like the training rows.
        The intervals are wider where the residuals of such rows were larger.
        """
        found = self._in_blocks(X, lambda X: self._intervals.bounds(X, self._values(X), coverage))
        return self._floored(found)

    def seen_rows(self) -> Floats:
        """Return up to 10,000 distinct training rows."""
        return self._average.machines[0].seen_rows()

    def _values(self, X: Floats) -> Floats:
        outputs = self._average.predict(X)
        return self._floored((self._trees.beside(outputs, X) if self._trees else outputs)[:, 0])

    def _floored(self, values: Floats) -> Floats:
        return values if self.floor is None else np.maximum(values, self.floor)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fitted model as arrays of numbers and text, for ``numpy.savez``."""
        check_is_fitted(self)
        arrays = self._average.to_arrays() | self._intervals.to_arrays()
        return (
            arrays
            | (self._trees.to_arrays() if self._trees else {})
            | {
                "format": np.array(_FORMAT),
                "n_features": np.array(self.n_features_in_),
                "floor": np.array([] if self.floor is None else [self.floor], dtype=float),
            }
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, ArrayLike]) -> Self:
        """Return the model that `to_arrays` described, or raise ``ValueError``."""
        stored = StoredArrays(upgraded_regressor(arrays))
        stored.version(_FORMAT)
        n_features = stored.read("n_features", "iu").item()
        average = Average.from_arrays(stored, n_features, 1)
        trees = Trees.from_arrays(stored, n_features, 1)
        floor = max(stored.read("floor", "f", None).tolist(), default=None)
        model = cls(members=average.members, trees=bool(trees), floor=floor)
        model.n_features_in_, model.members_ = n_features, average.members
        model._average, model._trees = average, trees
        model._intervals = Intervals.from_arrays(stored)
        return model
