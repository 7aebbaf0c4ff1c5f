"""What the estimators that tune themselves share: the course of a fit, prediction and saving."""

from __future__ import annotations

import abc
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage, get_storage
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm import local_optima
from optuna_swarm.data.arrays import Floats, unmasked
from optuna_swarm.data.attribution import sensitivities
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.model_file.explanation import Explanation
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm.data import MAX_MATRIX_ROWS, check_weights, dense
from optuna_swarm.svm.kernels.named import KERNELS
from optuna_swarm.svm.objectives.identity import relevances
from optuna_swarm.svm.quiet import quiet
from optuna_swarm.svm.tuning import released
from optuna_swarm.svm.tuning.inputs import (
    Encoded,
    Preprocessor,
    column_or_values,
    encode_table,
    needs_encoder,
    plain_targets,
    warn_of_identifiers,
)
from optuna_swarm.svm.tuning.results import Tuned, TuningResult, in_memory, publish
from optuna_swarm.svm.tuning.runner import StageRunner
from optuna_swarm.svm.tuning.search import Search
from optuna_swarm.svm.tuning.training import Given, Training

_TREE_ROWS = 500  # On fewer, trees seldom add to the kernels, and their weight is mostly chance.


class TunedEstimator(BaseEstimator, abc.ABC):  # type: ignore[misc]
    """A subclass has the options named below, and says how to check y, to search and to fit."""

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
    def _check_targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return y, and y as numbers."""

    @abc.abstractmethod
    def _plan(self, seed: int | None, training: Training, release: int) -> Search:
        """Return the search of these rows, as today or as an earlier release made it."""

    @abc.abstractmethod
    def _model(self, search: Search, result: TuningResult) -> Any:
        """Return the model that the search found, not yet fitted."""

    def _fitted(self, model: Any, training: Training) -> Any:
        """Fit the model on all rows."""
        ties = {"groups": training.dependence.groups, "times": training.dependence.steps}
        return model.fit(training.X, training.y, training.raw_weights, **ties)

    def _usable_weights(self, y: NDArray[Any], sample_weight: Any) -> Any:
        """Return the weights, with zero for the rows whose target cannot be believed."""
        return sample_weight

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release's pickle lacks the later options."""
        super().__setstate__(vars(type(self)()) | state if "_outcome" in state else state)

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
        with quiet(unless=self.verbose):
            search, result, runner = self._search(X, y, groups, sample_weight, times, columns)
            training, inputs = search.training, search.training.inputs
            model = self._fitted(self._model(search, result), training)
            tuned = result.behind(model.members_)
            first = tuned[0]  # The SVM, or else the heaviest member.
            self.members_, self.trees_weight_ = model.members_, model.trees_weight_
            self._inputs, self._target = inputs, str(getattr(y, "name", None) or "label")
            self.scaler_, self.encoder_ = inputs.scaler, inputs.encoder
            self.best_params_ = {"C": first.member.C, "gamma": first.member.gamma}
            self.studies_, self.n_samples_tuned_ = list(runner.studies.values()), search.n_tuned
            self.study_, self.result_study_ = (
                runner.studies[first.study],
                runner.studies[first.source],
            )
            self.optima_ = local_optima(self.study_)
            self.best_value_, score = self.optima_[0].value, result.score
            if score is None:
                score = 1 - (1 - model.validation_score_) * result.optimism**2
            self.best_score_ = self.validation_score_ = score
            is_ranked = self._find_relevances(model, tuned, training, columns)
            publish(self.studies_, self, is_ranked=is_ranked)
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
        """Fit the model on other rows, with the parameters and the inputs that `fit` found."""
        check_is_fitted(self)
        labels, inputs = column_or_1d(plain_targets(y)), self._inputs
        groups, times = column_or_values(X, "groups", groups), column_or_values(X, "times", times)
        y, targets = self._check_targets(labels)
        weights = self._usable_weights(y, sample_weight)
        if isinstance(X, Encoded):
            inputs, numbers = replace(inputs, encoder=X.encoder), X.X
        else:
            numbers = inputs.filled(inputs.numbers(self, X))
        check_consistent_length(numbers, labels)
        if inputs.is_mixed and not isinstance(X, Encoded):
            about = {"groups": groups, "times": times, "weights": check_weights(weights, len(y))}
            encoder, numbers = inputs.encoder.relearn(X, targets, **about)
            inputs = replace(inputs, encoder=encoder)
        given = Given(inputs, numbers, y, targets, groups, weights, times)
        training = Training.of(given, standardize=self.standardize, inputs=inputs, cv=self.cv)
        self.best_estimator_ = model = self._fitted(clone(self.best_estimator_), training)
        self._inputs, self.encoder_ = inputs, inputs.encoder
        self.members_, self.trees_weight_ = model.members_, model.trees_weight_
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
        rows = np.vstack(list(self._inputs.blocks(self, X)))
        return Explanation.of(self.best_estimator_, rows, self._inputs.columns)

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
    ) -> tuple[Search, TuningResult, StageRunner]:
        if self.__sklearn_is_fitted__():  # If this search fails, the old model may not match X.
            del self.best_estimator_
        self._validate_params()
        deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        prepare = partial(self._prepare, unmasked(X), y, groups, sample_weight, times, columns)
        training = prepare(released.TODAY)
        if groups is None and times is None and columns is None:
            warn_of_identifiers(X, training.given.targets)
        training.inputs.name_outliers(training.given.X)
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
        plan = partial(self._plan, runner.seed)
        search = plan(training, released.TODAY)
        search = released.as_begun(search, self, runner.storage, plan, partial(prepare, 2))
        return search, search.run(runner), runner

    def _prepare(
        self, X: Any, y: Any, groups: Any, weights: Any, times: Any, columns: Any, release: int
    ) -> Training:
        """Check the arguments of `fit` as scikit-learn does, and encode and scale the rows."""
        aside = [name for name in (groups, times) if isinstance(name, str)]
        time = times if isinstance(times, str) and release > 2 else None
        groups, times = column_or_values(X, "groups", groups), column_or_values(X, "times", times)
        labels, encoder = validate_data(self, y=plain_targets(y)), None
        y, targets = self._check_targets(labels)
        weights = self._usable_weights(y, weights)
        if isinstance(X, Encoded):
            encoder, numbers = X
        elif aside or needs_encoder(X):
            check_consistent_length(X, y)
            validate_data(self, X, skip_check_array=True)
            encoder, numbers = encode_table(
                X,
                targets,
                drop=[name for name in aside if name != time],
                time=time,
                as_format_2=release <= 2,
                groups=groups,
                times=np.arange(len(y))
                if times is None and isinstance(self.cv, TimeSeriesSplit)
                else times,
                weights=check_weights(weights, len(y)),
            )
        else:
            numbers = validate_data(self, X, accept_sparse="csr", dtype=float)
            check_consistent_length(numbers, y)
        numbers = dense(numbers)  # It refuses a table that is too large.
        width = numbers.shape[1] if isinstance(X, Encoded) else self.n_features_in_
        inputs = Preprocessor.of(X, width, encoder, columns)
        given = Given(inputs, numbers, y, targets, groups, weights, times)
        finds_trend = release > 2 and not (time or isinstance(X, Encoded))
        return Training.of(given, standardize=self.standardize, cv=self.cv, finds_trend=finds_trend)

    def _grows_trees(self, training: Training, release: int) -> bool:
        if self.trees != "auto":
            return bool(self.trees)
        is_worth = training.inputs.is_mixed and len(training.given.X) >= _TREE_ROWS
        return is_worth and self.kernel == "auto" and release > 2

    def _find_relevances(
        self, model: Any, tuned: Sequence[Tuned], training: Training, columns: Sequence[str] | None
    ) -> bool:
        """Set the attributes, and tell whether they rank the columns."""
        inputs = training.inputs
        shares = np.array([each.member.gamma * each.spreads for each in tuned])
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        found = [member.weight for member in model.members_] @ shares
        names, places = np.unique(inputs.columns, return_inverse=True)
        # Widths overrate a column with several inputs, know nothing of trees, and underrate a
        # large, straight effect on a quantity, which needs only a very wide kernel.
        is_shuffled = len(names) < len(places) or bool(model.trees_weight_)
        if is_shuffled or is_regressor(self):
            with already_checked():
                outputs = getattr(model, "margins", model.predict)
                found = sensitivities(outputs, training.X, places, found)
        own = slice(len(found) - inputs.has_trend)
        reported = dict.fromkeys(inputs.features if columns is None else map(str, columns), 0.0)
        self.feature_relevances_ = reported | relevances(inputs.columns[own], 1.0, found[own])
        by_feature = relevances(inputs.sources[own], 1.0, found[own])
        self.feature_importances_ = np.array(
            [by_feature.get(name, 0.0) for name in inputs.features]
        )
        widths = (np.asarray(each.member.gamma) for each in tuned)
        return is_shuffled or any(np.ptp(gamma[gamma > 0]) for gamma in widths)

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
