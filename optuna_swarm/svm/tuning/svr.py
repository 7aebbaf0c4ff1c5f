"""A kernel regressor that tunes itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.errors import WildCellWarning, warn
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.data import check_numbers, check_weights
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.scorers import Scoring
from optuna_swarm.svm.tuning.averaging import plans
from optuna_swarm.svm.tuning.averaging.optimism import allow_for_tuning
from optuna_swarm.svm.tuning.averaging.rescoring import Scorer
from optuna_swarm.svm.tuning.averaging.sample import TuningSample
from optuna_swarm.svm.tuning.averaging.search import MemberStages
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.criteria import tuned_rows
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import Callback
from optuna_swarm.svm.tuning.search import Search
from optuna_swarm.svm.tuning.training import Training

_ROWS_A_STRATUM = 200  # of the subsample


def _strata(y: Floats, count: int) -> Indices:
    """Return each row's place among so many equal runs of the sorted targets."""
    return np.argsort(np.argsort(y, kind="stable")) * count // len(y)


class SwarmSVR(RegressorMixin, TunedEstimator):  # type: ignore[misc]
    """An average of least-squares SVMs that tunes their C and kernel widths in `fit`.

    Each candidate kernel gets an Optuna study, which follows exact gradients for a width for each
    feature. The members' weights, and the prediction intervals, come from the residuals of rows
    that were left out: one at a time, by group, or after their past.

    Parameters
    ----------
    kernel : {"auto", "rbf", "matern", "laplace", "additive"}, default="auto"
        "auto" tries the first three, and the last from 50,000 rows. "rbf" gives one plain
        least-squares SVM. "matern" and "laplace" average that kernel on values and on ranks.
    objective : {"auto", "evidence", "leave-one-out"}, default="auto"
        `Evidence` or `LeaveOneOutError`. "auto" takes the latter for groups, times and uneven
        weights.
    widths : {"auto", "shared", "per_feature"}, default="auto"
        More than 499 features are screened first.
    trees : "auto" or bool, default="auto"
        Whether boosted trees may join the average. By default they may with ``kernel="auto"``, on
        a table of 500 rows or more that has categories, dates or durations.
    cv : int, splitter or list of (train, test) indices, optional
    scoring : str or callable, optional
        With either, a last study moves all members' C and widths by that score on those folds:
        by default R² and 5 folds.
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
        check_is_fitted(self)
        return self._in_blocks(self.best_estimator_.predict, X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        About that share of new rows lies between its bounds, if they are like the training rows.
        The intervals are wider where the residuals of such rows were larger. If no training
        target was negative, no bound is.
        """
        check_is_fitted(self)
        return self._in_blocks(
            lambda rows: self.best_estimator_.predict_interval(rows, coverage), X
        )

    def _check_targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        numbers = check_numbers(y)
        return numbers, numbers

    def _usable_weights(self, y: NDArray[Any], sample_weight: Any) -> Any:
        if not self.standardize:
            return sample_weight
        ranges = Ranges.learn(y[:, None])
        if not (outliers := ranges.mistaken(y[:, None])).any():
            return sample_weight
        warn(
            "Rows whose target looks like a typing error or a code for a missing value were left "
            f"out: {ranges.name_cells(y[:, None], outliers, ['y'])}. With standardize=False they "
            "are kept.",
            WildCellWarning,
        )
        return np.where(outliers[:, 0], 0.0, check_weights(sample_weight, len(y)))

    def _plan(self, seed: int | None, training: Training, release: int) -> Search:
        y, scorer, trees = training.y, None, self._grows_trees(training, release)
        strata = _strata(y, max(1, min(self.max_samples, len(y)) // _ROWS_A_STRATUM))
        rows = tuned_rows(strata, self.max_samples, seed or 0)
        if self.cv is not None or self.scoring is not None:
            scorer = Scorer(self.scoring or "r2", self.cv, KernelSVR)
        plan = plans.for_quantities(self.kernel, self.objective, *training.X.shape, trees=trees)
        sample = TuningSample(
            training, rows, y[:, None], np.ones(len(y)), plan, self.widths, seed or 0, scorer
        )
        name = self.study_name or sample.name(self._sampler_name, seed)
        return MemberStages(sample).search(name, partial(allow_for_tuning, sample), trees=trees)

    def _model(self, search: Search, result: TuningResult) -> KernelSVR:
        return KernelSVR(
            members=result.members,
            interval_factor=result.optimism,
            trees=search.trees,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )

    def _fitted(self, model: KernelSVR, training: Training) -> Any:
        least = float(training.y.min())  # A tenth of it leaves room below, and stays positive.
        model.set_params(floor=least / 10 if least >= 0 else None)
        return super()._fitted(model, training)
