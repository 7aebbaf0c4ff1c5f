"""A kernel regressor that tunes itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import StrOptions

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.errors import WildCellWarning, warn
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.checks import check_numbers, check_weights
from optuna_swarm.svm.kernels import Candidate
from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.identity import Scoring
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.data import TuningData
from optuna_swarm.svm.tuning.member_stages import candidates_for, tune_members
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.training import TrainingData

# On this many rows the solver's low rank limits a model, and the additive kernel needs less rank.
_FEWEST_ROWS_FOR_ADDITIVE = 50_000
# With more features, the additive kernel's time would outweigh all else.
_MOST_FEATURES_FOR_ADDITIVE = 32
# Akaike's correction grows without limit as the parameters approach the rows, so it is capped.
_MOST_OPTIMISM = 2.0


class SwarmSVR(RegressorMixin, TunedEstimator):  # type: ignore[misc]
    """An average of least-squares SVMs that tunes their C and kernel widths in `fit`.

    Each candidate kernel gets an Optuna study, which follows exact gradients for a width for each
    feature. The members' weights, and the prediction intervals, come from the residuals of rows
    that were left out: one at a time, by group, or after their past.

    It has the methods ``fit``, ``explain``, ``save``, ``refit`` and ``search`` of `SwarmSVC`.

    Parameters
    ----------
    kernel : {"auto", "rbf", "matern", "laplace", "additive"}, default="auto"
        "auto" tries the first three, and the last from 50,000 rows. "rbf" gives one plain
        least-squares SVM. "matern" and "laplace" average that kernel on values and on ranks.
    objective : {"auto", "evidence", "leave-one-out"}, default="auto"
        `Evidence` or `LeaveOneOutError`. "auto" takes the latter for groups, times and uneven
        weights.
    widths : {"auto", "shared", "per_feature"}, default="auto"
        Whether a kernel has one width or, as by default, one for each feature. More than 499
        features are screened first.
    trees : "auto" or bool, default="auto"
        Whether boosted trees may join the average. By default they may with ``kernel="auto"``, on
        a table of 500 rows or more that has categories, dates or durations.
    cv : int, splitter or list of (train, test) indices, optional
        The folds for ``scoring``.
    scoring : str or callable, optional
        With this or ``cv``, a last study moves all members' C and widths by that score on those
        folds: by default R² and 5 folds.
    max_samples : int, default=2000
        With more rows, the widths are tuned on a subsample of this size, and then corrected.
    n_jobs : int, optional
        Threads. By default the search has one, and a fit on many rows as many as BLAS uses.
    sampler, n_trials, timeout, storage, study_name, standardize, callbacks, show_progress_bar, \
verbose, random_state
        As for `SwarmSVC`.

    Attributes
    ----------
    members_ : list of Member
        The machines that are averaged, with their parameters and weights, the heaviest first.
    best_params_, study_, best_value_, optima_, result_study_
        As for `SwarmSVC`, of the heaviest member.
    best_estimator_ : KernelSVR
        Fitted on all rows, as ``scaler_`` or ``encoder_`` transforms them.
    best_score_, validation_score_ : float
        R² on left-out rows, or the score that ``scoring`` names. It is somewhat optimistic.
    feature_relevances_, feature_importances_
        Each column's share of the squared change in the predictions when it is shuffled.
    trees_weight_, scaler_, encoder_, studies_, n_samples_tuned_, n_features_in_, feature_names_in_
        As for `SwarmSVC`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from optuna_swarm.svm import SwarmSVR
    >>> X, y = make_friedman1(300, noise=0.5, random_state=0)
    >>> model = SwarmSVR(random_state=0).fit(X[:150], y[:150])
    >>> model.score(X[150:], y[150:]) > 0.9
    True
    >>> model.predict_interval(X[150:], coverage=0.9).shape
    (150, 2)
    """

    _study_prefix = "SwarmSVR"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TunedEstimator._parameter_constraints,
        "objective": [StrOptions({"auto", "evidence", "leave-one-out"})],
    }

    def __init__(
        self,
        *,
        sampler: str | BaseSampler = "clpso-bfgs",
        kernel: Literal["auto", "rbf", "matern", "laplace", "additive"] = "auto",
        objective: Literal["auto", "evidence", "leave-one-out"] = "auto",
        widths: Literal["auto", "shared", "per_feature"] = "auto",
        trees: Literal["auto"] | bool = "auto",
        cv: Any = None,
        scoring: Scoring | None = None,
        n_trials: int | None = None,
        timeout: float | None = None,
        storage: str | BaseStorage | None = None,
        study_name: str | None = None,
        standardize: bool = True,
        max_samples: int = 2000,
        n_jobs: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        show_progress_bar: bool = False,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.sampler = sampler
        self.kernel = kernel
        self.objective = objective
        self.widths = widths
        self.trees = trees
        self.cv = cv
        self.scoring = scoring
        self.n_trials = n_trials
        self.timeout = timeout
        self.storage = storage
        self.study_name = study_name
        self.standardize = standardize
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.callbacks = callbacks
        self.show_progress_bar = show_progress_bar
        self.verbose = verbose
        self.random_state = random_state

    def predict(self, X: Any) -> Floats:
        """Return each row's value."""
        return self._predict("predict", X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        About that share of new rows lies between its bounds, if they are like the training rows.
        The intervals are wider where the residuals of such rows were larger. If no training
        target was negative, no bound is.
        """
        return self._predict("predict_interval", X, coverage=coverage)

    def _check_targets(
        self, y: NDArray[Any], sample_weight: ArrayLike | None, *, keep_wild: bool
    ) -> tuple[NDArray[Any], NDArray[Any], Floats]:
        """A row whose target cannot be believed gets no weight."""
        numbers = check_numbers(y)
        weights = check_weights(sample_weight, len(y))
        if self.standardize and not keep_wild:
            column = numbers[:, None]
            ranges = Ranges.learn(column)
            if (is_mistaken := ranges.mistaken(column)).any():
                warn(
                    "Rows whose target looks like a typing error or a code for a missing value "
                    f"were left out: {ranges.name_cells(column, is_mistaken, ['y'])}. With "
                    "standardize=False they are kept.",
                    WildCellWarning,
                )
                weights = np.where(is_mistaken[:, 0], 0.0, weights)
        return numbers, numbers, weights

    def _tune(self, training: TrainingData, runner: StageRunner) -> TuningResult:
        data = TuningData(
            training,
            is_classification=False,
            max_samples=self.max_samples,
            widths=self.widths,
            cv=self.cv,
            scoring=self.scoring,
            seed=runner.seed or 0,
        )
        result = tune_members(data, runner, self._candidates(training), self.objective)
        return replace(result, optimism=_optimism(data, result.members))

    def _candidates(self, training: TrainingData) -> list[Candidate]:
        candidates = candidates_for(self.kernel)
        if self.kernel != "auto":
            return candidates
        if not self._grows_trees(training):  # Beside trees, it does not repay its time.
            candidates.append(Candidate("rbf", "values"))
        n_rows, n_features = training.X.shape
        if n_rows >= _FEWEST_ROWS_FOR_ADDITIVE and n_features <= _MOST_FEATURES_FOR_ADDITIVE:
            candidates.append(Candidate("additive", "values"))
        return candidates

    def _make_model(self, training: TrainingData, result: TuningResult) -> KernelSVR:
        return KernelSVR(
            members=result.members,
            interval_factor=result.optimism,
            trees=self._grows_trees(training),
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )

    def _fit_model(self, model: KernelSVR, training: TrainingData) -> Any:
        # A tenth of the least target leaves room for lower ones, and is not negative either.
        least = float(training.y.min())
        model.set_params(floor=least / 10 if least >= 0 else None)
        return super()._fit_model(model, training)


def _optimism(data: TuningData, members: Sequence[Member]) -> float:
    """Return by what factor new rows' errors exceed those of left-out rows that tuning has seen.

    By Akaike's final prediction error, p fitted parameters make the squared errors of n rows too
    small by (n - p) / (n + p).
    """
    n = data.training.dependence.effective_rows(data.all_Y)
    p = 1 + (len(data.columns) if data.is_per_feature else 1)
    factor = min(math.sqrt((n + p) / max(n - p, 1)), _MOST_OPTIMISM)
    if len(data.rows) == len(data.all_Y):
        factor = max(factor, _optimism_of_screening(data, members))
    return factor


def _optimism_of_screening(data: TuningData, members: Sequence[Member]) -> float:
    """Screening fits far more than its few widths, so it is measured on folds that repeat it."""
    if data.screening is None:
        return 1.0
    X, y, weights = data.training.X, data.y, data.training.weights
    claimed_r2 = KernelSVR(members=members).fit(X, y, weights).validation_score_
    claimed = (1 - claimed_r2) * np.cov(y, aweights=weights, bias=True)

    with_one_width = [replace(m, gamma=np.asarray(m.gamma)[data.columns].mean()) for m in members]
    model = KernelSVR(members=with_one_width)
    squares, test_weights = [], []
    for (train, test), columns in data.screening.by_split:
        model.fit(X[np.ix_(train, columns)], y[train], weights[train])
        squares.append((model.unchecked().predict(X[np.ix_(test, columns)]) - y[test]) ** 2)
        test_weights.append(weights[test])
    measured = np.average(np.concatenate(squares), weights=np.concatenate(test_weights))
    return math.sqrt(measured / claimed) if claimed > 0 else 1.0
