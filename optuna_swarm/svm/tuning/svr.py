"""A kernel regressor that tunes itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
from optuna_swarm.svm.tuning.averaging.optimism import allowing_for_tuning
from optuna_swarm.svm.tuning.averaging.outcomes import Found
from optuna_swarm.svm.tuning.averaging.relevance import sensitivities
from optuna_swarm.svm.tuning.averaging.rescoring import Scorer
from optuna_swarm.svm.tuning.averaging.sample import Sample
from optuna_swarm.svm.tuning.averaging.search import MEMBER_SUFFIXES, MemberSearch
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.criteria import tuned_rows
from optuna_swarm.svm.tuning.results import Outcome
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.training import Given, Training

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
    scaler_, encoder_, studies_, n_samples_tuned_, n_features_in_, feature_names_in_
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
        """
        check_is_fitted(self)
        return self._in_blocks(
            lambda rows: self.best_estimator_.predict_interval(rows, coverage), X
        )

    def _check_targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        numbers = check_numbers(y)
        return numbers, numbers

    def _believed(self, given: Given) -> Given:
        if not self.standardize:
            return given
        y = given.y[:, None]
        ranges = Ranges.learn(y)
        outliers = ranges.mistaken(y)
        if not outliers.any():
            return given
        warn(
            "Rows whose target looks like a typing error or a code for a missing value were left "
            f"out: {ranges.name_cells(y, outliers, ['y'])}. With standardize=False they are kept.",
            WildCellWarning,
        )
        weights = check_weights(given.sample_weight, len(y))
        return replace(given, sample_weight=np.where(outliers[:, 0], 0.0, weights))

    def _choose(self, training: Training, runner: StageRunner) -> tuple[Training, Outcome]:
        y, seed, scorer = training.y, runner.seed or 0, None
        strata = _strata(y, max(1, min(self.max_samples, len(y)) // _ROWS_A_STRATUM))
        rows = tuned_rows(strata, self.max_samples, seed)
        if self.cv is not None or self.scoring is not None:
            scorer = Scorer(self.scoring or "r2", self.cv, KernelSVR)
        plan = plans.for_quantities(self.kernel, self.objective, *training.X.shape)
        sample = Sample(
            training, rows, y[:, None], np.ones(len(y)), plan, self.widths, seed, scorer
        )
        runner.name = self.study_name or sample.name(self._sampler_name, runner.seed)
        runner.suffixes = MEMBER_SUFFIXES
        found = allowing_for_tuning(MemberSearch(sample, runner).run(is_first=True), sample)
        return training, found.outcome(runner.studies)

    def _fit_model(self, training: Training, outcome: Outcome) -> KernelSVR:
        found: Found = outcome.extra
        dependence = training.dependence
        return KernelSVR(
            members=found.members,
            interval_factor=found.optimism,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        ).fit(
            training.X,
            training.y,
            training.raw_weights,
            groups=dependence.groups,
            times=dependence.steps,
        )

    def _completed(
        self, outcome: Outcome, model: KernelSVR, training: Training, runner: StageRunner
    ) -> Outcome:
        found: Found = outcome.extra
        if found.score is None:
            found = replace(found, score=1 - (1 - model.validation_score_) * found.optimism**2)
        outcome = found.completed(outcome, model, runner.studies)
        return replace(outcome, relevances=sensitivities(model, training.X, outcome.relevances))
