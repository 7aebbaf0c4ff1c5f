"""A Gaussian-kernel SVM with either loss, alone or averaged with least-squares machines."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.data.arrays import Floats, Indices, Split
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.checks import (
    LOSSES,
    ClassWeight,
    Loss,
    check_choice,
    check_gamma,
    check_positive,
    check_svm_rows,
    check_weights,
    class_weights,
    dense,
    encode_classes,
    with_weight,
)
from optuna_swarm.svm.kernels import Gaussian, Kernel
from optuna_swarm.svm.models.average import Average, HeldOut, Member, check_members
from optuna_swarm.svm.models.base import KernelModel
from optuna_swarm.svm.models.probabilities import (
    Calibration,
    check_threshold,
    factors_for_costs,
    factors_for_recall,
)
from optuna_swarm.svm.models.trees import Trees
from optuna_swarm.svm.rows import RowsByClass, one_hot
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.qp import Solution
from optuna_swarm.svm.solvers.systems import DenseSystem

# The format of the arrays. 2 adds the members, and 3 the trees and the threshold. A model is
# written in the earliest format that can hold it.
_FORMAT = 3
# A pair of classes with more rows than this is fitted without a kernel matrix.
_MATRIX_ROWS = 3000
# Calibration fits this many folds, and stops early once this many rows have been tested.
_CALIBRATION_FOLDS = 5
_CALIBRATION_ROWS = 3000


def class_scores(decisions: Floats, *, break_ties: bool = True) -> Floats:
    """Count the votes in ``decisions[row, a, b]``, which is positive where class a beats b.

    With ``break_ties``, the summed decisions add less than a third of a vote, as in ``SVC``.
    """
    later = np.tri(decisions.shape[1], k=-1, dtype=bool)  # A draw goes to the later class.
    votes: Floats = ((decisions > 0) | ((decisions == 0) & later)).sum(axis=2, dtype=float)
    if break_ties:
        confidence = decisions.sum(axis=2)
        votes += confidence / (3 * (np.abs(confidence) + 1))
    return votes


def _pairwise(outputs: Floats) -> Floats:
    """Return the decisions between all pairs of classes, from an output for each class."""
    return outputs[:, :, None] - outputs[:, None, :]


def _least_margins(decisions: Floats) -> Floats:
    """Return each class's worst decision against any other."""
    others = ~np.eye(decisions.shape[1], dtype=bool)
    return np.asarray(decisions.min(axis=2, where=others, initial=np.inf))


def _svm_weight(members: Sequence[Member]) -> float:
    """Return what the members' weights leave of 1. Members without weights leave nothing."""
    left = round(1 - sum(member.weight or 1 / len(members) for member in members), 9)
    if left < 0:
        raise ValueError(f"The members' weights must sum to at most 1; got {1 - left:g}.")
    return left


def _solve(X: Floats, kernel: Kernel, signs: Floats, costs: Floats, loss: Loss) -> Solution:
    if len(X) > _MATRIX_ROWS:
        streamed = machines.hinge_streamed if loss == "hinge" else machines.squared_hinge_streamed
        return streamed(X, kernel, signs, costs)
    if loss == "hinge":
        return machines.hinge(kernel.matrix(X), signs, costs)
    return machines.squared_hinge(DenseSystem(kernel.matrix(X), 1 / costs), signs)


class KernelSVC(ClassifierMixin, KernelModel):  # type: ignore[misc]
    """A support vector classifier with the kernel exp(-sum_k gamma_k (x_k - z_k)^2).

    Unlike ``SVC``, it offers the squared hinge loss and a width for each feature. Several classes
    are fitted one against one. Memory grows linearly with the rows beyond 3,000 of them.

    Parameters
    ----------
    C : float, default=1.0
        The objective is ‖w‖^2 / 2 + C sum(xi) for the hinge loss, and ‖w‖^2 / 2 + C sum(xi^2) / 2
        for the squared hinge loss.
    gamma : float or array of shape (n_features,), default=1.0
        The kernel's width, or one for each feature.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The penalty on a row that is inside the margin. ``SVC`` has the hinge loss.
    class_weight : dict or "balanced", optional
        Positive factors on C.
    break_ties : bool, default=True
        Whether `decision_function` settles a tied vote. Otherwise the first class wins.
    members : list of Member, optional
        Least-squares machines whose margins are averaged with the SVM's, which has the weight that
        they leave. If they leave none, or have no weights, there is no SVM, and the time is linear
        in the rows.
    trees : bool, default=False
        Whether boosted trees join members that have no SVM, if left-out rows gain by them.
    n_jobs : int, optional
        Threads for the members on more than 4,096 rows. By default as many as BLAS uses.
    show_progress_bar : bool, default=False
        Whether to show the progress of a fit on many rows.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    support_vectors_ : array of shape (n_support, n_features)
        Equal rows of one class appear once. Without an SVM, all rows as the first member sees them.
    members_ : list of Member
        With their weights: the SVM first, and then the heaviest.
    trees_weight_ : float
        The boosted trees' share of the model.
    threshold_ : float or None
        After `choose_threshold`, the probability from which the second of two classes is predicted.
    validation_score_ : float
        Only without an SVM: the accuracy on rows that were left out.

    Examples
    --------
    >>> from optuna_swarm.svm import KernelSVC
    >>> model = KernelSVC(C=10.0, gamma=[1.0, 0.0]).fit([[0, 5], [1, 9]], ["no", "yes"])
    >>> model.predict([[0.9, 5]]).tolist()
    ['yes']
    """

    _average: Average | None = None
    _calibration: Calibration | None = None
    _left_out_calibration: Calibration | None = None
    _to_logits: Calibration | None = None  # For the members' outputs, beside trees.
    _tested: tuple[Floats, Indices, Floats] | None = None  # Held-out margins, classes and weights.
    _factors: Floats | None = None  # On the probabilities, for a threshold.

    def __init__(
        self,
        *,
        C: float = 1.0,
        gamma: ArrayLike = 1.0,
        loss: Loss = "squared_hinge",
        class_weight: ClassWeight = None,
        break_ties: bool = True,
        members: Sequence[Member] | None = None,
        trees: bool = False,
        n_jobs: int | None = None,
        show_progress_bar: bool = False,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.loss = loss
        self.class_weight = class_weight
        self.break_ties = break_ties
        self.members = members
        self.trees = trees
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

        ``groups`` and ``times`` govern the residuals from which members get their weights.
        """
        check_choice("loss", self.loss, LOSSES)
        C = check_positive("C", self.C)
        X, labels = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        kernel = Gaussian(check_gamma(self.gamma, X.shape[1]))
        members = [] if self.members is None else check_members(self.members, X.shape[1])
        if has_svm := _svm_weight(members) > 0:
            check_svm_rows(len(labels))
            if self.trees:
                raise ValueError("trees needs members that leave no weight to an SVM.")
        given = dense(X)
        X, kept, weights = with_weight(given, np.arange(len(given)), sample_weight)
        classes, codes = encode_classes(labels[kept])
        factors = class_weights(self.class_weight, classes, codes, weights)
        self._average = self._calibration = self._left_out_calibration = None
        self._trees = self._tested = self._factors = None
        self._ranges = Ranges.spanning(X)
        if members:
            dependence = Dependence.of(given, groups, times).take(kept)
            self._fit_members(members, X, codes, weights, factors, dependence)
        biases = np.zeros((len(classes), len(classes)))
        if not has_svm:
            return self.set_solution(classes, X[:0], codes[:0], biases[:0], biases)
        rows = RowsByClass.arrange(X, codes, weights, merge=True)
        costs = C * factors[rows.codes] * rows.counts * rows.weights
        alphas = np.zeros((len(rows.X), len(classes)))
        for a, b, _, own, signs in rows.pairs():
            x, biases[a, b] = _solve(rows.X[own], kernel, signs, costs[own], self.loss)
            alphas[own, np.where(signs > 0, b, a)] = np.abs(x)
        return self.set_solution(classes, rows.X, rows.codes, alphas, biases)

    def _fit_members(
        self,
        members: Sequence[Member],
        X: Floats,
        codes: Indices,
        weights: Floats,
        factors: Floats,
        dependence: Dependence,
    ) -> None:
        """Fit the average. Without an SVM, its left-out rows also give trees and a calibration."""
        is_alone = not _svm_weight(members)
        self._average, held_out = Average.fit(
            members,
            X,
            one_hot(codes, len(factors)),
            weights * factors[codes],
            dependence,
            validates=is_alone,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )
        if not is_alone:
            return
        rows, outputs = held_out
        if self.trees:
            costs = weights * factors[codes]
            self._to_logits = Calibration.fit(outputs, codes[rows], costs[rows])
            logits = HeldOut(rows, self._to_logits.logits(outputs))
            self._trees, both = Trees.fit(X, codes, costs, dependence, logits, self.n_jobs)
            rows, outputs = both if self._trees else held_out
        self._tested = self._calibrated_part(_pairwise(outputs)), codes[rows], weights[rows]
        self._left_out_calibration = Calibration.fit(*self._tested)
        hits = outputs.argmax(axis=1) == codes[rows]
        self.validation_score_ = float(np.average(hits, weights=weights[rows]))

    def calibrate(
        self,
        X: Floats,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        dependence: Dependence | None = None,
    ) -> Self:
        """Gain `predict_proba`, from up to five more fits on folds of the training rows.

        Members without an SVM need none: `fit` has their margins on rows that it left out.
        """
        check_is_fitted(self)
        if self._left_out_calibration:
            self._calibration = self._left_out_calibration
            return self
        X, weights = dense(np.asarray(X)), check_weights(sample_weight, len(X))
        kept = np.flatnonzero(weights)
        dependence = (dependence or Dependence.of(X)).take(kept)
        X, weights = X[kept], weights[kept]
        codes = np.searchsorted(self.classes_, np.asarray(y)[kept])
        splits = dependence.folds(_CALIBRATION_FOLDS, codes)
        margins, tested = self._held_out_margins(X, codes, weights, splits)
        self._tested = margins, codes[tested], weights[tested]
        self._calibration = Calibration.fit(*self._tested)
        return self

    def choose_threshold(self, *, costs: Any = None, recall: Any = None) -> Self:
        """Make a calibrated model predict by the costs of its errors, or for a wanted recall.

        The options are `SwarmSVC`'s. With neither, the model predicts by its margins again.
        """
        check_is_fitted(self)
        check_threshold(costs, recall, self.classes_)
        if costs is None and recall is None:
            self._factors = None
        elif self._calibration is None or (costs is None and self._tested is None):
            raise ValueError("A threshold needs probabilities: fit with probability=True first.")
        elif self._tested and costs is None:
            found = self._calibration.probabilities(self._tested[0])
            self._factors = factors_for_recall(recall, self.classes_, found, *self._tested[1:])
        else:
            self._factors = factors_for_costs(costs, self.classes_)
        return self

    @property
    def threshold_(self) -> float | None:
        check_is_fitted(self)
        if self._factors is None or len(self._factors) > 2:
            return None
        return float(self._factors[0] / self._factors.sum())

    def seen_rows(self) -> Floats:
        """Return distinct training rows: up to 10,000, or a plain SVM's support vectors."""
        return self._average.machines[0].seen_rows() if self._average else self.support_vectors_

    def _held_out_margins(
        self, X: Floats, codes: Indices, weights: Floats, splits: Sequence[Split]
    ) -> tuple[Floats, Indices]:
        """Return the margins of the splits' test rows, and those rows."""
        factors = class_weights(self.class_weight, self.classes_, codes, weights)
        model = clone(self).set_params(class_weight=None)
        parts, tested = [], []
        for train, test in splits:
            margins = np.full((len(test), len(self.classes_)), -1.0)  # A class that the fold lacks.
            if len(present := np.unique(codes[train])) > 1:
                model.fit(X[train], codes[train], (weights * factors[codes])[train])
                margins[:, present] = model.unchecked().margins(X[test])
            parts.append(margins)
            tested.append(test)
            if sum(map(len, tested)) >= _CALIBRATION_ROWS:
                break
        return np.vstack(parts), np.concatenate(tested)

    def set_solution(
        self, classes: NDArray[Any], X: Floats, codes: Indices, alphas: Floats, biases: Floats
    ) -> Self:
        """Become a fitted model with a solution that was found elsewhere.

        ``alphas[i, b]`` is row i's multiplier against class b, and ``biases[a, b]``, for a < b,
        favours class a.
        """
        support = alphas.any(axis=1)
        self.classes_ = classes
        self.n_features_in_ = X.shape[1]
        self.support_vectors_ = X[support]
        self._kernel = Gaussian(check_gamma(self.gamma, X.shape[1]))
        self._codes, self._alphas, self._biases = codes[support], alphas[support], biases
        self.members_ = self._average.members if self._average else []
        if weight := _svm_weight(self.members_):
            own = Member("rbf", "values", self.C, self._kernel.gamma, weight, self.loss)
            self.members_.insert(0, own)
        elif self._average:
            self.support_vectors_ = self._average.machines[0].expansion.rows
        return self

    def _decisions(self, X: Floats) -> Floats:
        """Return ``decisions[row, a, b]``, which is positive where class a beats class b."""
        if self._average and self._trees and self._to_logits:
            return _pairwise(
                self._trees.beside(self._to_logits.logits(self._average.predict(X)), X)
            )
        sums = np.zeros((len(X), *self._biases.shape))
        for code in np.unique(self._codes):
            own = self._codes == code
            sums[:, code] = self._kernel.times(X, self.support_vectors_[own], self._alphas[own])
        sums += self._biases
        if self._average:  # The difference of two classes' outputs is on the scale of a margin.
            sums *= _svm_weight(self._average.members)
            sums += self._average.predict(X)[:, :, None]
        return sums - sums.transpose(0, 2, 1)

    def _summarised(self, X: Any, summary: Callable[[Floats], Floats]) -> Floats:
        """Summarise the decisions between all pairs of classes."""
        cells = len(getattr(self, "classes_", ())) ** 2
        return self._in_blocks(X, lambda rows: summary(self._decisions(rows)), cells)

    def _calibrated_part(self, decisions: Floats) -> Floats:
        """Return the calibration's input: the margins or, beside trees, logits."""
        return np.asarray(decisions.mean(axis=2)) if self._trees else _least_margins(decisions)

    def _scores(self, X: Any, *, break_ties: bool) -> Floats:
        if self._calibration and self._factors is not None:
            logits = self._calibration.logits(self._summarised(X, self._calibrated_part))
            logits += np.log(self._factors)
            return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits
        return self._summarised(
            X, lambda d: d[:, 1, 0] if d.shape[1] == 2 else class_scores(d, break_ties=break_ties)
        )

    def margins(self, X: Any) -> Floats:
        """Return, for each row and class, its least margin against any other class."""
        return self._summarised(X, _least_margins)

    @available_if(lambda self: self._calibration)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, after `calibrate`."""
        assert self._calibration
        return self._calibration.probabilities(self._summarised(X, self._calibrated_part))

    def decision_function(self, X: Any) -> Floats:
        """Return the margin toward ``classes_[1]`` or, for more classes, a score for each."""
        return self._scores(X, break_ties=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class."""
        scores = self._scores(X, break_ties=self.break_ties)
        return self.classes_.take(scores.argmax(axis=1) if scores.ndim == 2 else scores >= 0)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fitted model as arrays of numbers and text, for ``numpy.savez``.

        Class weights and feature names are not kept: prediction needs neither.
        """
        check_is_fitted(self)
        extra = {"calibration": self._calibration.to_array()} if self._calibration else {}
        extra |= self._average.to_arrays() if self._average else {}
        version = 2 if self._average else 1
        if self._trees and self._to_logits:
            extra |= self._trees.to_arrays() | {"to_logits": self._to_logits.to_array()}
            version = 3
        if self._factors is not None:
            extra["factors"] = self._factors
            version = 3
        return extra | {
            "format": np.array(version),
            "C": np.array(float(self.C)),
            "gamma": np.array(self._kernel.gamma),
            "loss": np.array(self.loss),
            "break_ties": np.array(bool(self.break_ties)),
            "classes": np.array(self.classes_.tolist()),
            "support_vectors": self.support_vectors_[: len(self._codes)],
            "support_classes": self._codes,
            "alphas": self._alphas,
            "biases": self._biases,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, ArrayLike]) -> Self:
        """Return the model that `to_arrays` described, or raise ``ValueError``."""
        stored = StoredArrays(arrays)
        read, version = stored.read, stored.version(_FORMAT)
        classes, X = read("classes", "biufU", None), read("support_vectors", "f", None, None)
        codes = read("support_classes", "iu", len(X))
        if len(classes) < 2 or not np.isin(codes, np.arange(len(classes))).all():
            raise ValueError("The stored SVM's support vectors do not match its classes.")
        model = cls(
            C=check_positive("C", read("C", "f").item()),
            gamma=check_gamma(stored.gamma(X.shape[1]), X.shape[1]),
            loss=read("loss", "U").item(),
            break_ties=read("break_ties", "b").item(),
        )
        check_choice("loss", model.loss, LOSSES)
        if "calibration" in arrays:
            model._calibration = Calibration.read(stored, "calibration", len(classes))
        if "factors" in arrays:
            model._factors = read("factors", "f", len(classes))
            stored.require("factors", model._calibration and model._factors.min() > 0)
        if trees := Trees.from_arrays(stored, X.shape[1], len(classes)):
            model._to_logits = Calibration.read(stored, "to_logits", len(classes))
            model.trees, model._trees = True, trees
        if version == 2 or trees or "n_members" in arrays:
            model._average = Average.from_arrays(stored, X.shape[1], len(classes))
            model.members = model._average.members
        alphas = read("alphas", "f", len(X), len(classes))
        return model.set_solution(
            classes, X, codes, alphas, read("biases", "f", *[len(classes)] * 2)
        )
