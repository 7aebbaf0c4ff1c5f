"""What the estimators that tune themselves share: the course of a fit, prediction and saving."""

from __future__ import annotations

import abc
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage, get_storage
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm.data import MAX_MATRIX_ROWS, dense
from optuna_swarm.svm.kernels.named import KERNELS
from optuna_swarm.svm.objectives.identity import relevances
from optuna_swarm.svm.quiet import quiet
from optuna_swarm.svm.tuning.inputs import (
    Preprocessor,
    column_or_values,
    plain_targets,
    warn_of_identifiers,
)
from optuna_swarm.svm.tuning.results import Outcome, in_memory, publish
from optuna_swarm.svm.tuning.runner import StageRunner
from optuna_swarm.svm.tuning.training import Given, Training


class TunedEstimator(BaseEstimator, abc.ABC):  # type: ignore[misc]
    """A subclass has the options named below, and says how to check y, to choose and to fit."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "sampler": [StrOptions(set(SAMPLER_NAMES)), BaseSampler],
        "kernel": [StrOptions({"auto", *KERNELS})],
        "widths": [StrOptions({"auto", "shared", "per_feature"})],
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
    def _check_targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return y, and y as numbers."""

    @abc.abstractmethod
    def _choose(self, training: Training, runner: StageRunner) -> tuple[Training, Outcome]:
        """Name the runner, run the stages, and return the rows that were used and the outcome."""

    @abc.abstractmethod
    def _fit_model(self, training: Training, outcome: Outcome) -> Any:
        """Return the model, fitted on all rows."""

    @abc.abstractmethod
    def _completed(
        self, outcome: Outcome, model: Any, training: Training, runner: StageRunner
    ) -> Outcome:
        """Return the outcome with what only the fitted model tells, as its members' weights."""

    def _believed(self, given: Given) -> Given:
        """Return the rows, with a weight of zero for those whose target cannot be believed."""
        return given

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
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
            state["_outcome"] = replace(
                self._outcome, study=state["study_"], result_study=state["result_study_"]
            )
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
            A frame may have text, categories and missing cells.
        y : array of shape (n_samples,)
        groups : array of shape (n_samples,) or str, optional
            Rows of one patient, device or site. The model is tuned to predict new groups.
            Text names a column of X, which is then no feature.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts as the row twice.
        times : array of shape (n_samples,) or str, optional
            Numbers or dates, or their column. The model is tuned to predict later rows.
        columns : list of str, optional
            For each column of X, the name to report its relevance under. Names may repeat.
        """
        with quiet(unless=self.verbose):
            training, outcome, runner = self._search(X, y, groups, sample_weight, times, columns)
            model, names = self._fit_model(training, outcome), training.names
            outcome = self._completed(outcome, model, training, runner)
            self.members_ = model.members_
            self._inputs, self._outcome = training.inputs, outcome
            self._target = str(getattr(y, "name", None) or "label")
            self.scaler_, self.encoder_ = training.inputs.scaler, training.inputs.encoder
            self.best_params_, self.n_samples_tuned_ = outcome.params, outcome.n_tuned
            self.best_value_, self.optima_ = outcome.optima[0].value, outcome.optima
            self.best_score_ = self.validation_score_ = outcome.score
            self.study_, self.result_study_ = outcome.study, outcome.result_study
            self.studies_ = list(runner.studies.values())
            features = training.inputs.features
            reported = features if columns is None else list(map(str, columns))
            shares = dict.fromkeys(reported, 0.0) | relevances(names, 1.0, outcome.relevances)
            self.feature_relevances_ = shares
            own = relevances(training.inputs.sources, 1.0, outcome.relevances)
            self.feature_importances_ = np.array([own.get(name, 0.0) for name in features])

            publish(self.studies_, outcome, shares)
            for study in self.studies_:
                runner.refresh(study)
            is_stored = not isinstance(runner.storage, InMemoryStorage)
            self._copies = {s.study_name: in_memory(s) for s in self.studies_ if is_stored}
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
        with quiet(unless=self.verbose):
            runner = self._search(X, y, groups, sample_weight, times, columns)[2]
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
        """Fit the model on other rows, with the parameters and the scaling that `fit` found."""
        check_is_fitted(self)
        numbers, labels = dense(self._inputs.numbers(self, X)), column_or_1d(plain_targets(y))
        check_consistent_length(numbers, labels)
        groups, times = column_or_values(X, "groups", groups), column_or_values(X, "times", times)
        given = Given(
            self._inputs, numbers, *self._check_targets(labels), groups, sample_weight, times
        )
        given = self._believed(given)
        training = Training.of(given, standardize=self.standardize, inputs=self._inputs, cv=self.cv)
        self.best_estimator_ = self._fit_model(training, self._outcome)
        self.members_ = self.best_estimator_.members_
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that ``optuna-swarm predict`` and ``tabular.load_model`` read."""
        from optuna_swarm.model_file.model import Model  # It needs pandas.

        check_is_fitted(self)
        labels = getattr(self.best_estimator_, "classes_", None)
        classes = None if labels is None else [str(label) for label in labels.tolist()]
        encoder = self._inputs.as_encoder(is_named=hasattr(self, "feature_names_in_"))
        Model(encoder, self.best_estimator_, classes, self._target).save(path)

    def _search(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, times: Any, columns: Any
    ) -> tuple[Training, Outcome, StageRunner]:
        if self.__sklearn_is_fitted__():  # If this search fails, the old model may not match X.
            del self.best_estimator_
        self._validate_params()
        deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        aside = [name for name in (groups, times) if isinstance(name, str)]
        groups, times = column_or_values(X, "groups", groups), column_or_values(X, "times", times)
        inputs, numbers, labels = Preprocessor.read(self, X, y, columns, aside)
        given = Given(inputs, numbers, *self._check_targets(labels), groups, sample_weight, times)
        if groups is None and times is None and columns is None:
            warn_of_identifiers(X, given.targets)
        training = Training.of(self._believed(given), standardize=self.standardize, cv=self.cv)
        training.inputs.name_outliers(numbers)
        runner = StageRunner(
            storage=get_storage(self.storage),
            sampler=self.sampler,
            seed=self._seed(),
            n_trials=self.n_trials,
            deadline=deadline,
            n_jobs=effective_n_jobs(self.n_jobs),
            callbacks=self.callbacks or (),
            show_progress_bar=self.show_progress_bar,
        )
        return *self._choose(training, runner), runner

    def _in_blocks(self, method: Callable[[Floats], NDArray[Any]], X: Any) -> NDArray[Any]:
        """Apply a method of ``best_estimator_`` to new rows as the user has them."""
        parts = []
        for block in self._inputs.blocks(self, X):
            with already_checked():
                parts.append(method(block))
        return np.concatenate(parts)

    @property
    def _sampler_name(self) -> str:
        return self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__

    def _seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return None if self.random_state is None else int(self.random_state)
