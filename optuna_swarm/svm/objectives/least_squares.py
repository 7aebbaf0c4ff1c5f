"""Objectives that tune a least-squares SVM, for a quantity or for classes."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from optuna.trial import BaseTrial
from sklearn.utils import check_X_y

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Indices
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.errors import OptionError
from optuna_swarm.svm.data import (
    MAX_MATRIX_ROWS,
    check_choice,
    check_gamma,
    check_numbers,
    check_positive,
    check_weights,
    dense,
    encode,
)
from optuna_swarm.svm.kernels.named import INPUTS, KERNELS, InputKind, KernelName
from optuna_swarm.svm.kernels.ranks import Ranks
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives import closed_forms
from optuna_swarm.svm.objectives.base import (
    PENALTY,
    Criterion,
    Range,
    Widths,
    check_widths,
    feature_names,
    in_users_study,
    penalised,
    search_ranges,
    typical_gamma,
    variances,
)
from optuna_swarm.svm.objectives.closed_forms import ErrorResult
from optuna_swarm.svm.objectives.identity import Identity, fingerprint, gamma_of
from optuna_swarm.svm.targets import Targets, one_hot

_MOST_INTEGER_CLASSES = 20


class LeastSquaresObjective(Criterion):
    """The options of `LeaveOneOutError` and `Evidence`.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        It is used as given, so scale it first. Equal rows are merged.
    y : array of shape (n_samples,) or, for quantities, (n_samples, n_outputs)
    task : {"auto", "classify", "regress"}, default="auto"
        "auto" classifies text, booleans, and integers with at most 20 values. Classes are fitted
        as a column of 0 and 1 each.
    kernel : {"matern", "rbf", "laplace", "additive"}, default="matern"
    inputs : {"values", "ranks"}, default="values"
    widths : {"shared", "per_feature"}, default="shared"
    groups, sample_weight : arrays of shape (n_samples,), optional
    pull : float, default=1.5
        A trial's value is multiplied by exp(pull / n * sum_k (ln gamma_k - mean)^2).
    block_size : int, optional
        Deal the rows into blocks of at least this size and less than twice it, which are solved
        apart. The time is then linear in the rows.
    C_range, gamma_range : pairs (low, high), optional
    """

    direction = "minimize"

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        task: Literal["auto", "classify", "regress"] = "auto",
        kernel: KernelName = "matern",
        inputs: InputKind = "values",
        widths: Widths = "shared",
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        pull: float = PENALTY,
        block_size: int | None = None,
        C_range: Range = (2.0**-8, 2.0**28),
        gamma_range: Range | None = None,
    ) -> None:
        check_choice("task", task, ("auto", "classify", "regress"))
        check_choice("kernel", kernel, tuple(KERNELS))
        check_choice("inputs", inputs, INPUTS)
        checked, y = check_X_y(X, y, accept_sparse="csr", dtype=float, multi_output=True)
        check_widths(widths, checked.shape[1])
        array, labels, weights = (
            dense(checked),
            np.asarray(y),
            check_weights(sample_weight, checked.shape[0]),
        )
        if not weights.all():
            raise ValueError("sample_weight must be positive here. Leave the other rows out.")
        if task == "auto":
            is_few = labels.dtype.kind in "iu" and len(np.unique(labels)) <= _MOST_INTEGER_CLASSES
            is_class = labels.ndim == 1 and (is_few or labels.dtype.kind not in "iuf")
            task = "classify" if is_class else "regress"
        if task == "classify":
            classes, codes = encode(labels)
            Y = one_hot(codes, len(classes))
        else:
            Y = check_numbers(labels).reshape(len(array), -1)
        self._given = X, labels, weights, groups
        self._task, self._kernel, self._inputs = task, kernel, inputs

        dependence = Dependence.of(array, groups)
        self._spread = float((Y - Y[0]).std(axis=0).max()) or 1.0
        scaled = (Y - Y[0] - (Y - Y[0]).mean(axis=0)) / self._spread
        targets = Targets.merge(array, scaled, weights, dependence)[0]
        if inputs == "ranks":
            targets = targets.with_inputs(Ranks.learn(targets.X)(targets.X))
        self.blocks = self._blocks(targets, block_size)
        rows = dependence.effective_rows(Y) if dependence.has_groups else len(targets)
        self._penalty = 0.0 if pull == 0 else check_positive("pull", pull) / rows

        self.typical_gamma, self._n_features = typical_gamma(targets.X), array.shape[1]
        if gamma_range is None:
            gamma_range = self.typical_gamma * 2.0**-20, self.typical_gamma * 2.0**10
        self.ranges = search_ranges(widths, self._n_features, C_range, gamma_range)
        settings = kernel, inputs, widths, float(pull), len(self.blocks), weights.round(9)
        self.identity = Identity(
            type(self).__name__,
            data=fingerprint(array, Y),
            settings=fingerprint(*settings, dependence.groups),
            features=None if widths == "shared" else feature_names(X, self._n_features),
            variances=None if widths == "shared" else variances(targets.X).tolist(),
        )

    @in_users_study
    def __call__(self, trial: BaseTrial) -> float:
        params = self.suggest(trial)
        gamma = gamma_of(params, self._n_features)
        result = self.evaluate(C=params["C"], gamma=gamma)
        value, gradient = penalised(result.value, result.gradient, gamma, self._penalty)
        # The error may fall by orders of magnitude, and BFGS descends its logarithm more easily.
        slopes = {name: slope / value for name, slope in gradient.items()}
        report_gradient(trial, slopes, value=math.log(value / self._spread))
        return value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> ErrorResult:
        """Return ``.value`` and ``.gradient``, without the penalty, for one width or for many."""
        kernel = KERNELS[self._kernel](check_gamma(gamma, self._n_features))
        return self.formula(self.blocks, kernel, check_positive("C", C)).times(self._spread)

    def member(self, params: Mapping[str, Any]) -> Member:
        """Return the machine that a trial's parameters describe."""
        if "C" not in params:
            raise ValueError("params lacks 'C'.")
        return Member(self._kernel, self._inputs, params["C"], gamma_of(params, self._n_features))

    def fit(self, params: Mapping[str, Any]) -> KernelSVC | KernelSVR:
        """Return the model that the objective assumed, fitted on all rows."""
        X, y, weights, groups = self._given
        model = KernelSVC if self._task == "classify" else KernelSVR
        return model(members=[self.member(params)]).fit(X, y, weights, groups=groups)

    def _blocks(self, targets: Targets, size: int | None) -> list[Targets]:
        if size is not None and (not isinstance(size, int | np.integer) or size < 2):
            raise ValueError(f"block_size must be an integer of at least 2; got {size!r}.")
        blocks = [targets[rows] for rows in self._deal(targets, size or len(targets))]
        if not (usable := [block for block in blocks if block.n_units > 1]):
            if targets.units is None:
                raise ValueError(
                    "X has 1 sample that is distinct, and validation needs two or more."
                )
            raise OptionError("groups", None, "leaves no rows to validate on: there is one group.")
        if (largest := max(map(len, usable))) > MAX_MATRIX_ROWS:
            raise ValueError(
                f"{type(self).__name__} holds matrices of up to {MAX_MATRIX_ROWS:,} distinct rows, "
                f"and there are {largest:,}. Pass block_size=1000, or use fewer rows."
            )
        return usable

    def _deal(self, targets: Targets, size: int) -> list[Indices]:
        return targets.blocks(size)

    @staticmethod
    @abc.abstractmethod
    def formula(*args: Any) -> ErrorResult: ...


class LeaveOneOutError(LeastSquaresObjective):
    """A least-squares SVM's root mean squared error on rows, or groups, left out one at a time.

    It comes in closed form from one fit, with an exact gradient for C and all widths. The options
    are those of `LeastSquaresObjective`.

    Examples
    --------
    >>> import optuna
    >>> from sklearn.datasets import make_friedman1
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> from optuna_swarm.svm import LeaveOneOutError
    >>> X, y = make_friedman1(100, random_state=0)
    >>> objective = LeaveOneOutError(X, y)
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(objective, n_trials=20)
    >>> objective.fit(study.best_params).predict(X).shape
    (100,)
    """

    metric = "leave-one-out error"
    formula = staticmethod(closed_forms.leave_one_out)


class Evidence(LeastSquaresObjective):
    """A least-squares SVM's marginal likelihood as a Gaussian process, as an error to minimise.

    The value is the geometric mean of the standard deviations with which each row is predicted from
    the rows before it. It overfits many widths less than `LeaveOneOutError` does, and has the same
    options. Rows of one group go to different blocks, so groups should be small.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from optuna_swarm.svm import Evidence
    >>> objective = Evidence(*make_friedman1(100, random_state=0))
    >>> objective.evaluate(C=100, gamma=0.1).value < objective.evaluate(C=100, gamma=100).value
    True
    """

    metric = "error by the evidence"
    formula = staticmethod(closed_forms.evidence)

    def _deal(self, targets: Targets, size: int) -> list[Indices]:
        if targets.units is None:
            return targets.blocks(size)
        order = targets.shuffled()
        order = order[np.argsort(targets.units[order], kind="stable")]
        count = max(np.bincount(targets.units).max(), len(targets) // size)
        return [order[k::count] for k in range(count)]
