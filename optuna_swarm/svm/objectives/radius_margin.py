"""The radius-margin bound as an Optuna objective.

Source: S. Li and M. Tan, "Tuning SVM parameters by using a hybrid CLPSO-BFGS algorithm", 2010.

    K       the kernel matrix                x      alpha * y, the SVM's solution
    norm    |w|^2                            beta   the rows' weights in the smallest ball's centre
    radius  R^2, that ball's squared radius  xi     the slacks
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from optuna_swarm import report_gradient
from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.svm.checks import (
    MAX_MATRIX_ROWS,
    ClassWeight,
    Loss,
    check_choice,
    check_gamma,
    check_positive,
)
from optuna_swarm.svm.kernels import OuterProducts
from optuna_swarm.svm.objectives.base import (
    PENALTY,
    Range,
    SVMObjective,
    Widths,
    failing_if_unsolved,
    penalised,
)
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.systems import DenseSystem

# The constant of the paper's Eq. 14.
_DELTA = 1.0
# A multiplier below this share of the largest is rounding error.
_NEGLIGIBLE = 1e-9
# The paper compares bounds to four decimals.
_EQUAL = 1e-4
# A solve starts from the nearest of this many recent points, if the logarithms of its C and gamma
# differ by less than this in all.
_REMEMBERED = 32
_NEAR = 6.0


class PairBound(NamedTuple):
    """The bound of one pair of classes, before division by the row count, and its derivatives."""

    value: float
    by_C: float
    by_K: OuterProducts  # Of x and beta.
    support: Floats  # How many of the equal rows behind each row are support vectors.


def _is_support(x: Floats) -> Floats:
    return np.where(np.abs(x) > _NEGLIGIBLE * np.abs(x).max(), 1.0, 0.0)


def squared_hinge_bound(
    K: Floats,
    signs: Floats,
    C: float,
    weights: Floats,
    counts: Floats,
    row_weights: Floats,
    start: Floats | None,
) -> PairBound:
    """Return Eq. 13, with Eqs. 21 and 22. ``start`` is x and beta at a nearby point.

    Equal rows share their multipliers evenly, so m of them act as one with 1/(m C) on the diagonal.
    ``row_weights`` are further factors on C. The ball ignores them, or the lightest would set it.
    """
    own = 1 / (C * weights)
    system = DenseSystem(K, own / counts)
    margin = system if (row_weights == 1).all() else DenseSystem(K, system.ridge / row_weights)
    x = machines.squared_hinge(margin, signs, None if start is None else start[0]).x
    diagonal = own + (K.diagonal() - K[0, 0])  # A constant changes nothing but the rounding.
    beta = machines.ball_with_ridge(system, diagonal, None if start is None else start[1])

    # Both are stationary at the solution, so the solver's error enters only squared.
    slack = margin.ridge @ x**2
    norm = 2 * signs @ x - x @ system.times(x) - slack
    inflation = own @ beta - system.ridge @ beta**2
    radius = beta.sum() * (beta @ K.diagonal()) - beta @ system.times(beta) + inflation
    return PairBound(
        value=radius * norm,
        by_C=(radius * slack - norm * inflation) / C,
        by_K=OuterProducts(np.array([x, beta]), -np.array([radius, norm])),
        support=counts * _is_support(x),
    )


def hinge_bound(K: Floats, signs: Floats, C: float, weights: Floats, counts: Floats) -> PairBound:
    """Return Eq. 14, with Eqs. 19 and 20.

    Its solutions need not be unique, so it takes no start: the result must not depend on one.
    """
    x = machines.hinge(K, signs, C * weights * counts).x
    beta = machines.ball(K)

    norm = x @ K @ x
    twice_objective = 2 * signs @ x - norm
    slack = max(float(signs @ x - norm), 0.0) / C  # sum(xi), by strong duality
    radius = beta.sum() * (beta @ K.diagonal()) - beta @ K @ beta + _DELTA / C
    # Equal rows may share a multiplier in any way, so any count from the fewest that can carry it
    # to all of them is right. Take the middle.
    fewest = np.ceil(np.abs(x) / (C * weights) * (1 - _NEGLIGIBLE))
    return PairBound(
        value=radius * twice_objective,
        by_C=2 * radius * slack - twice_objective * _DELTA / C**2,
        by_K=OuterProducts(np.array([x, beta]), -np.array([radius, twice_objective])),
        support=(fewest + counts) / 2 * _is_support(x),
    )


@dataclass(frozen=True)
class BoundResult:
    """The bound at one point.

    Attributes
    ----------
    value : float
        The bound on the leave-one-out error rate.
    gradient : dict
        Its derivatives by ``"C"`` and by ``"gamma"``, the latter shaped as gamma was.
    n_support : int
        The number of support vectors.
    ser : float
        tanh(value) + tanh(n_support / rows), the paper's "sum of the error rate".
    """

    value: float
    gradient: dict[str, Any]
    n_support: int
    ser: float


class RadiusMarginBound(SVMObjective):
    """A bound on an SVM's leave-one-out error, with its gradient, to be minimised.

    For the squared hinge loss a trial's value is the bound (Eq. 13 of the reference). For the hinge
    loss it is SER (Eq. 18), while the reported gradient is that of the bound (Eq. 14). Each trial
    has the user attributes ``"bound"``, ``"n_support"`` and ``"ser"``. With more than two classes,
    the bounds of all pairs are summed.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Used as given, so scale it first. At most 10,000 distinct rows.
    y : array of shape (n_samples,)
        The labels.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The penalty on a row that is inside the margin. ``SVC`` has the hinge loss.
    widths : {"shared", "per_feature"}, default="shared"
        Whether a trial suggests ``"gamma"``, or ``"gamma_0"``, ``"gamma_1"``, ...
    pull : float, default=1.5
        How strongly per-feature widths are held together. In a trial, the bound is multiplied by
        exp(pull / n_samples * sum_k (ln gamma_k - mean ln gamma)^2).
    class_weight : dict or "balanced", optional
        Positive factors on C.
    sample_weight : array of shape (n_samples,), optional
        Positive factors on C, which should have a mean of about 1.
    equal_rows : {"together", "apart"}, default="together"
        Whether equal rows count as one heavier row, or as independent rows, as in the reference.
        Apart, they vouch for each other and the bound favours a kernel that memorises them.
    C_range : (float, float), default=(2**-10, 2**15)
        The range in which a trial suggests C.
    gamma_range : (float, float), optional
        By default 2**-12 to 2**8 times the reciprocal of the summed variances of X's columns.

    References
    ----------
    S. Li and M. Tan, "Tuning SVM parameters by using a hybrid CLPSO-BFGS algorithm",
    Neurocomputing 73, 2010.

    Examples
    --------
    >>> import optuna
    >>> from sklearn.datasets import load_iris
    >>> from optuna_swarm import CLPSOBFGSSampler
    >>> from optuna_swarm.svm import RadiusMarginBound
    >>> X, y = load_iris(return_X_y=True)
    >>> objective = RadiusMarginBound(X, y)
    >>> study = optuna.create_study(direction=objective.direction, sampler=CLPSOBFGSSampler(seed=0))
    >>> study.optimize(objective, n_trials=40)
    >>> objective.fit(objective.select(study).params).score(X, y) > 0.95
    True
    """

    direction = "minimize"
    _name = "RadiusMarginBound"
    _merges_rows = True

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        loss: Loss = "squared_hinge",
        widths: Widths = "shared",
        pull: float = PENALTY,
        class_weight: ClassWeight = None,
        sample_weight: ArrayLike | None = None,
        equal_rows: Literal["together", "apart"] = "together",
        C_range: Range = (2.0**-10, 2.0**15),
        gamma_range: Range | None = None,
    ) -> None:
        check_choice("equal_rows", equal_rows, ("together", "apart"))
        super().__init__(
            X,
            y,
            loss=loss,
            widths=widths,
            class_weight=class_weight,
            sample_weight=sample_weight,
            C_range=C_range,
            gamma_range=gamma_range,
        )
        if len(self._rows.X) > MAX_MATRIX_ROWS:
            raise ValueError(
                f"X has {len(self._rows.X):,} distinct rows, and the bound keeps n x n matrices in "
                f"memory, so it takes at most {MAX_MATRIX_ROWS:,}. Pass a subsample, or use "
                "SwarmSVC, which tunes on one and refits on all rows."
            )
        self._penalty = 0.0 if pull == 0 else check_positive("pull", pull)
        if widths == "per_feature":
            self.identity = self.identity.extended(self._penalty)
        self.metric = "SER" if loss == "hinge" else "radius-margin bound"
        self._pairs = list(self._rows.pairs())
        # Recent points with their support sets. Replaced whole, so threads need no lock.
        self._recent: tuple[tuple[Floats, list[Any]], ...] = ()
        rows = self._rows
        repeats = equal_rows == "together" and rows.counts.max() > 1
        if repeats and Dependence.of(rows.X[rows.place]).has_copies:
            self._rows = rows.as_copies()
            self.identity = self.identity.extended(equal_rows)

    @classmethod
    def paper(cls, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Return the paper's objective: ln C and ln sigma^2 in [-10, 10], equal rows apart."""
        low, high = math.exp(-10), math.exp(10)
        ranges: dict[str, Any] = {"C_range": (low, high), "gamma_range": (low / 2, high / 2)}
        options.setdefault("equal_rows", "apart")
        return cls(X, y, **ranges | options)

    @failing_if_unsolved
    def __call__(self, trial: BaseTrial) -> float:
        C, gamma = self._suggest_point(trial)
        result = self.evaluate(C=C, gamma=gamma)
        weight = self._penalty / self._rows.counts.sum()
        value, gradient = penalised(result.value, result.gradient, gamma, weight)
        trial.set_user_attr("bound", result.value)
        trial.set_user_attr("n_support", result.n_support)
        trial.set_user_attr("ser", result.ser)
        if self._loss == "hinge":
            report_gradient(trial, gradient, value=value)
            return self._ser(value, result.n_support)
        report_gradient(trial, gradient)
        return value

    def evaluate(self, *, C: float, gamma: ArrayLike) -> BoundResult:
        """Return the bound, without the penalty, for one width or for one for each feature."""
        C, widths = check_positive("C", C), check_gamma(gamma, self._n_features)
        rows = self._rows
        kernel, K = self._kernel(widths)
        point = np.log([C, np.mean(widths) + 1e-300])
        starts = self._starts_near(point)

        value, by_C, by_gamma = 0.0, 0.0, 0.0 * widths
        support, solved = np.zeros(len(K)), []
        for pair, start in zip(self._pairs, starts, strict=True):
            block, members = pair.block(K), pair.rows
            own = self._weights[rows.codes[members]]
            counts, row_weights = rows.counts[members], rows.weights[members]
            if self._loss == "hinge":
                bound = hinge_bound(block, pair.signs, C, own * row_weights, counts)
            else:
                bound = squared_hinge_bound(block, pair.signs, C, own, counts, row_weights, start)
            value += bound.value
            by_C += bound.by_C
            distances = None if np.ndim(widths) else pair.block(self._distances)
            by_gamma += kernel.gradient(rows.X[members], block, bound.by_K, distances=distances)
            support[members] = np.maximum(support[members], bound.support)
            solved.append(np.sign(bound.by_K.vectors).astype(np.int8))
        self._recent = ((point, solved), *self._recent[: _REMEMBERED - 1])

        n, n_support = rows.counts.sum(), int(support.sum())
        gradient = {"C": float(by_C / n), "gamma": by_gamma / n}
        return BoundResult(float(value / n), gradient, n_support, self._ser(value / n, n_support))

    def select(self, study: Study) -> FrozenTrial:
        """Return the paper's final choice: the best trial with the fewest support vectors.

        Values within 1e-4 of the best count as equal.
        """
        self.claim(study)
        trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        scored = [(t.values[0], t) for t in trials if "n_support" in t.user_attrs]
        if not scored:
            raise ValueError("The study has no complete trial of this objective.")
        least = min(value for value, _ in scored)
        equal = (trial for value, trial in scored if value <= least + _EQUAL)
        return min(equal, key=lambda trial: (trial.user_attrs["n_support"], trial.values[0]))

    def _ser(self, bound: float, n_support: int) -> float:
        return math.tanh(bound) + math.tanh(n_support / self._rows.counts.sum())

    def _starts_near(self, point: Floats) -> list[Any]:
        """Return the support sets of the nearest recent point. They only save time."""
        recent = self._recent
        if recent:
            distances = [np.abs(known - point).sum() for known, _ in recent]
            if min(distances) < _NEAR:
                return recent[int(np.argmin(distances))][1]
        return [None] * len(self._pairs)
