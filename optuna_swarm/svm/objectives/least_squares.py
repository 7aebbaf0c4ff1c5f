"""Objectives that tune a least-squares SVM: its evidence and its leave-one-out error.

H, P and alpha are as in `solvers.least_squares`. Since dP = -P dH P and d alpha = -P dH alpha,
either quantity moves by sum(M * dH) for a symmetric M. The kernel turns M into the derivatives
by all widths. Blocks of rows count as independent tables that share C and the widths.

Sources: C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", 2006, Section 5.4;
G. Cawley and N. Talbot, "Preventing over-fitting during model selection via Bayesian regularisation
of the hyper-parameters", 2007.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from optuna.trial import BaseTrial
from sklearn.utils import check_X_y

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Floats, Indices, is_measurement
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.errors import OptionError
from optuna_swarm.svm.checks import (
    MAX_MATRIX_ROWS,
    check_choice,
    check_gamma,
    check_numbers,
    check_positive,
    check_weights,
    dense,
    encode_classes,
)
from optuna_swarm.svm.kernels import (
    INPUTS,
    KERNELS,
    Candidate,
    InputKind,
    Kernel,
    KernelName,
    Ranks,
)
from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.base import (
    PENALTY,
    Criterion,
    Direction,
    Evaluation,
    Range,
    Widths,
    check_widths,
    failing_if_unsolved,
    feature_names,
    penalised,
    search_ranges,
    typical_gamma,
    variances,
)
from optuna_swarm.svm.objectives.identity import Identity, fingerprint, gamma_of
from optuna_swarm.svm.rows import MergedRows, one_hot
from optuna_swarm.svm.solvers.least_squares import bordered_inverse, by_size, solve_units

# Added to the squared errors of targets with variance 1, it keeps a perfect fit's logarithm finite.
_TINY = 1e-24


def _slopes(block: MergedRows, kernel: Kernel, C: float, K: Floats, M: Floats) -> Floats:
    """Return the derivatives of sum(M * H) by C, and then by the widths."""
    by_C = -M.diagonal() @ (1 / block.weights) / C**2
    return np.append(by_C, kernel.gradient(block.X, K, M))


def _root(square: float, log_slopes: Floats, kernel: Kernel) -> Evaluation:
    """Return the root of a square, given the derivatives of the square's logarithm."""
    slopes = math.sqrt(square) / 2 * log_slopes
    by_gamma = slopes[1:] if np.ndim(kernel.gamma) else float(slopes[1])
    return Evaluation(math.sqrt(square), {"C": float(slopes[0]), "gamma": by_gamma})


def evidence(blocks: Sequence[MergedRows], kernel: Kernel, C: float) -> Evaluation:
    """Return sqrt(Y' P Y / m) (det(H) sum(H^-1))^(1 / 2m), where m is one less than the rows.

    At the best amplitude, each output's marginal likelihood is proportional to its power -m.
    """
    solved, fit, log_determinant = [], _TINY, 0.0
    for block in blocks:
        K = kernel.matrix(block.X)
        P, own = bordered_inverse(K, 1 / (C * block.weights))
        alphas = P @ block.Y
        fit += max(float(np.vdot(alphas, block.Y)), 0.0)
        log_determinant += own
        solved.append((block, K, P, alphas))
    m, slopes = sum(len(block) - 1 for block in blocks), np.zeros(1 + np.size(kernel.gamma))
    for block, K, M, alphas in solved:
        M -= np.dot(alphas, alphas.T * (m / fit))
        slopes += _slopes(block, kernel, C, K, M) / m
    return _root(fit / m * math.exp(log_determinant / m), slopes, kernel)


def leave_one_out(blocks: Sequence[MergedRows], kernel: Kernel, C: float) -> Evaluation:
    """Return the root of the weighted mean of |r|^2, where r_G = (P_GG)^-1 alpha_G for each unit.

    With s_G = (P_GG)^-1 (weight r)_G and D the blocks s_G r_G' + r_G s_G' along a diagonal, the sum
    has M = P D P - P s alpha' - alpha s' P.
    """
    total, slopes = _TINY, np.zeros(1 + np.size(kernel.gamma))
    for block in blocks:
        K = kernel.matrix(block.X)
        P = bordered_inverse(K, 1 / (C * block.weights))[0]
        alphas = P @ block.Y
        r = solve_units(P, block.units, alphas)
        s = solve_units(P, block.units, block.weights[:, None] * r)
        total += float(block.weights @ (r**2).sum(axis=1))
        Ps = P @ s
        if block.units is None:  # D is not negative, so half the product suffices.
            P *= np.sqrt(2 * np.abs(s * r).sum(axis=1))
            M = P @ P.T
        else:
            DP = np.empty_like(P)
            for G in by_size(block.units):
                half = s[G] @ r[G].transpose(0, 2, 1)
                DP[G] = (half + half.transpose(0, 2, 1)) @ P[G]
            M = P @ DP
        M -= np.hstack([Ps, alphas]) @ np.hstack([alphas, Ps]).T
        slopes += _slopes(block, kernel, C, K, M)
    return _root(total / sum(block.weights.sum() for block in blocks), slopes / total, kernel)


class BlockError:
    """One of the errors above, of a kernel on blocks of rows, in the units of the targets."""

    direction: Direction = "minimize"
    has_gradient = True

    def __init__(
        self, formula: Callable[..., Evaluation], metric: str, kernel: str, blocks: list[MergedRows]
    ) -> None:
        self.metric = metric
        self._formula = formula
        self._kernel = KERNELS[kernel]
        Y = np.vstack([block.Y for block in blocks])
        origin = Y[0] + (Y - Y[0]).mean(axis=0)  # It is exact if the targets are constant.
        self.unit = float((Y - Y[0]).std(axis=0).max()) or 1.0
        self.blocks = [replace(block, Y=(block.Y - origin) / self.unit) for block in blocks]

    def evaluate(self, *, C: float, gamma: ArrayLike) -> Evaluation:
        kernel = self._kernel(check_gamma(gamma, self.blocks[0].X.shape[1]))
        found = self._formula(self.blocks, kernel, check_positive("C", C))
        gradient = {name: self.unit * slope for name, slope in found.gradient.items()}
        return Evaluation(self.unit * found.value, gradient)


class LeastSquaresObjective(Criterion):
    """What `LeaveOneOutError` and `Evidence` share. The former describes the options."""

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
        array = dense(checked)
        labels = np.asarray(y)
        weights = check_weights(sample_weight, len(array))
        if not weights.all():
            raise ValueError("sample_weight must be positive here. Leave the other rows out.")
        if task == "auto":
            is_class = labels.ndim == 1 and not is_measurement(labels)
            task = "classify" if is_class else "regress"
        if task == "classify":
            classes, codes = encode_classes(labels)
            Y = one_hot(codes, len(classes))
        else:
            Y = check_numbers(labels).reshape(len(array), -1)
        self._given = X, labels, weights, groups
        self._task = task
        self._candidate = Candidate(kernel, inputs)

        dependence = Dependence.of(array, groups)
        targets = MergedRows.merge(array, Y - Y[0], weights, dependence)[0]
        if inputs == "ranks":
            targets = targets.with_inputs(Ranks.learn(targets.X)(targets.X))
        self.error = self.on_blocks(kernel, self._blocks(targets, block_size))
        rows = dependence.effective_rows(Y) if dependence.has_groups else len(targets)
        self._penalty = 0.0 if pull == 0 else check_positive("pull", pull) / rows

        self.typical_gamma = typical_gamma(targets.X)
        self._n_features = array.shape[1]
        if gamma_range is None:
            gamma_range = self.typical_gamma * 2.0**-20, self.typical_gamma * 2.0**10
        self.ranges = search_ranges(widths, self._n_features, C_range, gamma_range)
        settings = kernel, inputs, widths, float(pull), len(self.error.blocks), weights.round(9)
        self.identity = Identity(
            type(self).__name__,
            data=fingerprint(array, Y),
            settings=fingerprint(*settings, dependence.groups),
            features=None if widths == "shared" else feature_names(X, self._n_features),
            variances=None if widths == "shared" else variances(targets.X).tolist(),
        )

    @classmethod
    def on_blocks(cls, kernel: str, blocks: list[MergedRows]) -> BlockError:
        """Return this kind of error on the given blocks."""
        return BlockError(cls._formula, cls.metric, kernel, blocks)

    @failing_if_unsolved
    def __call__(self, trial: BaseTrial) -> float:
        params = self.suggest(trial)
        gamma = gamma_of(params, self._n_features)
        result = self.evaluate(C=params["C"], gamma=gamma)
        value, gradient = penalised(result.value, result.gradient, gamma, self._penalty)
        # The error may fall by orders of magnitude, and BFGS descends its logarithm more easily.
        slopes = {name: slope / value for name, slope in gradient.items()}
        report_gradient(trial, slopes, value=math.log(value / self.error.unit))
        return value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> Evaluation:
        """Return ``.value`` and ``.gradient``, without the penalty, for one width or for many."""
        return self.error.evaluate(C=C, gamma=gamma)

    def member(self, params: Mapping[str, Any]) -> Member:
        """Return the machine that a trial's parameters describe."""
        if "C" not in params:
            raise ValueError("params lacks 'C'.")
        return Member(*self._candidate, params["C"], gamma_of(params, self._n_features))

    def fit(self, params: Mapping[str, Any]) -> KernelSVC | KernelSVR:
        """Return the model that the objective assumed, fitted on all rows."""
        X, y, weights, groups = self._given
        model = KernelSVC if self._task == "classify" else KernelSVR
        return model(members=[self.member(params)]).fit(X, y, weights, groups=groups)

    def _blocks(self, targets: MergedRows, size: int | None) -> list[MergedRows]:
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

    def _deal(self, targets: MergedRows, size: int) -> list[Indices]:
        return targets.blocks(size)

    @staticmethod
    @abc.abstractmethod
    def _formula(*args: Any) -> Evaluation:
        """Return the error of blocks, a kernel and C."""


class LeaveOneOutError(LeastSquaresObjective):
    """A least-squares SVM's root mean squared error on rows, or groups, left out one at a time.

    It comes in closed form from one fit, with an exact gradient for C and all widths.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        It is used as given, so scale it first. Equal rows are merged.
    y : array of shape (n_samples,) or (n_samples, n_outputs)
        The labels, or one or more quantities.
    task : {"auto", "classify", "regress"}, default="auto"
        "auto" classifies text, booleans, and integers with at most 20 values. Classes are fitted as
        a column of 0 and 1 each.
    kernel : {"matern", "rbf", "laplace", "additive"}, default="matern"
        The kernel.
    inputs : {"values", "ranks"}, default="values"
        With "ranks", each feature is replaced by its quantile, scaled to variance 1.
    widths : {"shared", "per_feature"}, default="shared"
        Whether a trial suggests ``"gamma"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    groups : array of shape (n_samples,), optional
        Rows of one group are left out together.
    sample_weight : array of shape (n_samples,), optional
        Positive factors on C.
    pull : float, default=1.5
        How strongly per-feature widths are held together. A trial's value is multiplied by
        exp(pull / n_samples * sum_k (ln gamma_k - mean ln gamma)^2).
    block_size : int, optional
        Deal the rows into blocks of at least this size and less than twice it, which are solved
        apart. The time is then linear in the rows. One block holds at most 10,000.
    C_range : (float, float), default=(2**-8, 2**28)
        The range in which a trial suggests C.
    gamma_range : (float, float), optional
        By default 2**-20 to 2**10 times the reciprocal of the summed variances of X's columns.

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
    _formula = staticmethod(leave_one_out)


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
    _formula = staticmethod(evidence)

    def _deal(self, targets: MergedRows, size: int) -> list[Indices]:
        if targets.units is None:
            return targets.blocks(size)
        order = targets.shuffled()
        order = order[np.argsort(targets.units[order], kind="stable")]
        count = max(np.bincount(targets.units).max(), len(targets) // size)
        return [order[k::count] for k in range(count)]
