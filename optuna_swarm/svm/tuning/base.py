"""What the estimators that tune themselves share: the course of a fit, prediction and saving."""

from __future__ import annotations

import abc
import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm import local_optima
from optuna_swarm.data.arrays import Floats, unmasked
from optuna_swarm.model_file.explanation import Explanation
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm.checks import MAX_MATRIX_ROWS, dense
from optuna_swarm.svm.kernels import KERNELS
from optuna_swarm.svm.tuning.inputs import (
    Preprocessor,
    column_or_values,
    encode_table,
    needs_encoder,
    plain_targets,
    reading_of,
    warn_of_dependence,
)
from optuna_swarm.svm.tuning.results import (
    Relevances,
    TuningResult,
    find_relevances,
    in_memory,
    publish,
)
from optuna_swarm.svm.tuning.runner import StageRunner, quiet
from optuna_swarm.svm.tuning.training import FitArguments, TrainingData, prepare_rows

# On fewer rows, trees seldom add to the kernels, and their weight is mostly chance.
_FEWEST_ROWS_FOR_TREES = 500


class TunedEstimator(BaseEstimator, abc.ABC):  # type: ignore[misc]
    """A subclass has the options named below, and says how to check y, to search and to fit."""

    _preprocessor: Preprocessor
    _study_prefix: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "sampler": [StrOptions(set(SAMPLER_NAMES)), BaseSampler],
        "kernel": [StrOptions({"auto", *KERNELS})],
        "widths": [StrOptions({"auto", "shared", "per_feature"})],
        "trees": [StrOptions({"auto"}), "boolean"],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "n_trials": [Interval(Integral, 1, None, closed="left"), None],
        "timeout": [Interval(Real, 0, None, closed="left"), None],
        "storage": [str, BaseStorage, None],
        "study_name": [str, None],
        "standardize": ["boolean"],
        "max_samples": [Interval(Integral, 2, MAX_MATRIX_ROWS, closed="both")],
        "n_jobs": [Integral, None],
        "callbacks": [list, tuple, None],
        "show_progress_bar": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    @abc.abstractmethod
    def _check_targets(
        self, y: NDArray[Any], sample_weight: ArrayLike | None, *, keep_wild: bool
    ) -> tuple[NDArray[Any], NDArray[Any], Floats]:
        """Return y, y as numbers, and each row's weight."""

    @abc.abstractmethod
    def _tune(self, training: TrainingData, runner: StageRunner) -> TuningResult:
        """Choose the stages that suit the rows and the options, and run them."""

    @abc.abstractmethod
    def _make_model(self, training: TrainingData, result: TuningResult) -> Any:
        """Return the model that the search found, not yet fitted."""

    def _fit_model(self, model: Any, training: TrainingData) -> Any:
        """Fit the model on all rows, and return it."""
        groups, times = training.dependence.groups, training.dependence.steps
        return model.fit(training.X, training.y, training.weights, groups=groups, times=times)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __getstate__(self) -> dict[str, Any]:
        """A fitted estimator's pickle holds copies of its studies, and opens no database."""
        state = dict(super().__getstate__())
        if copies := state.get("_copies"):
            state["studies_"] = list(copies.values())
            for key in ("study_", "result_study_"):
                state[key] = copies[state[key].study_name]
            if isinstance(database := getattr(self.storage, "_backend", self.storage), RDBStorage):
                state["storage"] = database.url
        return state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Search for the parameters, and fit the model with them on all rows.

        Parameters
        ----------
        X : array, sparse matrix, or pandas or polars frame
            Cells may be missing. A frame may have text, categories, dates and durations.
        y : array of shape (n_samples,)
            What to predict, without gaps or a mask.
        groups : array of shape (n_samples,) or str, optional
            Rows of one patient, device or site. The model is tuned to predict new groups.
            Text names a column of X, which is then no feature.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts as the row twice.
        times : array of shape (n_samples,) or str, optional
            Numbers or dates, or their column. The model is tuned to predict later rows, which
            it takes to be at the latest level.
        columns : list of str, optional
            For each column of X, the name to report its relevance under. Names may repeat.
        """
        runner = self._begin_search()
        with quiet(unless=self.verbose):
            training = self._prepare(X, y, groups, sample_weight, times, columns)
            typical = self._typical_rows(training)
            result = self._tune(typical, runner)
            model = self._fit_model(self._make_model(training, result), training)
            ranked = model if typical is training else self._fit_model(clone(model), typical)
            relevances = find_relevances(ranked, result.origins_of(ranked.members_), typical)
            self._describe(model, training, result, relevances, runner)
        self._target = str(getattr(y, "name", None) or "label")
        self._class_names = reading_of(y).get("labels_by_code")
        self.best_estimator_ = model
        return self

    def search(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[Study]:
        """Run the studies of `fit` and return them, but fit no model: for a process that helps."""
        runner = self._begin_search()
        with quiet(unless=self.verbose):
            training = self._prepare(X, y, groups, sample_weight, times, columns)
            self._tune(self._typical_rows(training), runner)
        return list(runner.studies.values())

    def refit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit the model on other rows, with the parameters and the inputs that `fit` found."""
        check_is_fitted(self)
        preprocessor = self._preprocessor
        keep_wild = bool(reading_of(y).get("keep_wild"))
        labels = column_or_1d(plain_targets(y))
        y, numeric_y, weights = self._check_targets(labels, sample_weight, keep_wild=keep_wild)
        groups = column_or_values(X, "groups", groups)
        times = self._times(X, times, len(y))
        numbers = preprocessor.filled(preprocessor.numbers(self, X))
        check_consistent_length(numbers, y)
        if preprocessor.encoder is not None:  # The mean targets and the latest time change.
            encoder, numbers = preprocessor.encoder.relearn(
                X, numeric_y, groups=groups, times=times, weights=weights
            )
            preprocessor = replace(preprocessor, encoder=encoder)
        given = FitArguments(numbers, y, numeric_y, weights, groups, times)
        model = self._fit_model(clone(self.best_estimator_), prepare_rows(given, preprocessor))
        self.best_estimator_ = model
        self.members_ = model.members_
        self.trees_weight_ = model.trees_weight_
        self.encoder_ = preprocessor.encoder
        self._preprocessor = preprocessor
        return self

    def explain(self, X: Any) -> Explanation:
        """Return each column's contribution to each row's prediction.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from optuna_swarm.svm import SwarmSVC
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> SwarmSVC(random_state=0).fit(X, y).explain(X[:2]).contributions.shape
        (2, 4)
        """
        check_is_fitted(self)
        rows = np.vstack(list(self._preprocessor.blocks(self, X)))
        return Explanation.of(self.best_estimator_, rows, self._preprocessor.reported_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that ``optuna-swarm predict`` and ``tabular.load_model`` read."""
        from optuna_swarm.model_file.model import Model  # It needs pandas.

        check_is_fitted(self)
        labels = getattr(self.best_estimator_, "classes_", None)
        classes = None if labels is None else [str(label) for label in labels.tolist()]
        if classes and self._class_names:
            classes = [self._class_names[int(number)] for number in classes]
        encoder = self._preprocessor.as_encoder(is_named=hasattr(self, "feature_names_in_"))
        Model(encoder, self.best_estimator_, classes, self._target).save(path)

    def _begin_search(self) -> StageRunner:
        """Check the options, and start the clock."""
        if self.__sklearn_is_fitted__():  # If this search fails, the old model may not match X.
            del self.best_estimator_
        self._validate_params()
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        return StageRunner(
            estimator=self._study_prefix,
            name=self.study_name or "",
            storage_or_url=self.storage,
            sampler=self.sampler,
            seed=None if seed is None else int(seed),
            n_trials=self.n_trials,
            deadline=time.monotonic() + (math.inf if self.timeout is None else self.timeout),
            n_jobs=effective_n_jobs(self.n_jobs),
            callbacks=self.callbacks or (),
            show_progress_bar=self.show_progress_bar,
        )

    def _prepare(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, times: Any, columns: Any
    ) -> TrainingData:
        """Check the arguments of `fit` as scikit-learn does, and encode and scale the rows."""
        X = unmasked(X)
        group_column = groups if isinstance(groups, str) else None
        time_column = times if isinstance(times, str) else None
        has_times = times is not None
        groups = column_or_values(X, "groups", groups)
        keep_wild = bool(reading_of(y).get("keep_wild"))
        labels = validate_data(self, y=plain_targets(y))
        y, numeric_y, weights = self._check_targets(labels, sample_weight, keep_wild=keep_wild)
        times = self._times(X, times, len(y))

        encoder = None
        # What `read_table` was told reaches a saved model only through an encoder.
        is_from_file = self.standardize and "read_from" in reading_of(X)
        if group_column or time_column or is_from_file or needs_encoder(X):
            check_consistent_length(X, y)
            validate_data(self, X, skip_check_array=True)
            encoder, numbers = encode_table(
                X,
                numeric_y,
                drop=[group_column] if group_column and group_column != time_column else [],
                time=time_column,
                groups=groups,
                times=times,
                weights=weights,
            )
        else:
            numbers = validate_data(self, X, accept_sparse="csr", dtype=float)
            check_consistent_length(numbers, y)
        numbers = dense(numbers)  # It refuses a table that is too large.

        preprocessor = Preprocessor.of(
            X, self.n_features_in_, encoder, columns, standardize=self.standardize
        )
        given = FitArguments(numbers, y, numeric_y, weights, groups, times)
        # A column of times is an input already.
        may_add_trend = has_times and not time_column
        training = prepare_rows(given, preprocessor, may_add_trend=may_add_trend)
        if columns is None:
            warn_of_dependence(
                X, numeric_y, has_groups=groups is not None, has_times=times is not None
            )
        training.preprocessor.warn_of_outliers(numbers)
        return training

    def _times(self, X: Any, times: Any, n_rows: int) -> Any:
        """Return the rows' times. With ``cv=TimeSeriesSplit()``, their order gives them."""
        if times is None and isinstance(self.cv, TimeSeriesSplit):
            return np.arange(n_rows)
        return column_or_values(X, "times", times)

    def _typical_rows(self, training: TrainingData) -> TrainingData:
        """Return the rows on which the widths are tuned and the columns are ranked."""
        return training.without_dominant_row() if is_regressor(self) else training

    def _grows_trees(self, training: TrainingData) -> bool:
        if self.trees != "auto":
            return bool(self.trees)
        is_long = len(training.given.X) >= _FEWEST_ROWS_FOR_TREES
        return self.kernel == "auto" and is_long and training.preprocessor.is_mixed

    def _describe(
        self,
        model: Any,
        training: TrainingData,
        result: TuningResult,
        relevances: Relevances,
        runner: StageRunner,
    ) -> None:
        """Set the attributes of a fitted estimator, and write the result into its studies."""
        self._preprocessor = training.preprocessor
        self.scaler_ = training.preprocessor.scaler
        self.encoder_ = training.preprocessor.encoder
        self.members_ = model.members_
        self.trees_weight_ = model.trees_weight_
        self.n_samples_tuned_ = result.n_rows

        first = result.origins_of(model.members_)[0]  # The SVM, or else the heaviest member.
        self.best_params_ = {"C": first.member.C, "gamma": first.member.gamma}
        self.studies_ = list(runner.studies.values())
        self.study_ = runner.studies[first.study]
        self.result_study_ = runner.studies[first.source]
        self.optima_ = local_optima(self.study_)
        self.best_value_ = self.optima_[0].value
        score = result.score
        if score is None:
            score = 1 - (1 - model.validation_score_) * result.optimism**2
        self.best_score_ = self.validation_score_ = score

        self.feature_relevances_ = relevances.by_name
        self.feature_importances_ = relevances.by_column
        publish(self.studies_, self, is_ranked=relevances.is_ranked)
        for study in self.studies_:
            runner.refresh(study)
        self._copies = {}
        if not isinstance(runner.storage, InMemoryStorage):
            self._copies = {study.study_name: in_memory(study) for study in self.studies_}

    def _predict(self, method: str, X: Any, **options: Any) -> NDArray[Any]:
        """Apply a method of ``best_estimator_`` to new rows as the user has them."""
        check_is_fitted(self)
        apply = getattr(self.best_estimator_.unchecked(), method)
        blocks = self._preprocessor.blocks(self, X)
        return np.concatenate([apply(block, **options) for block in blocks])
