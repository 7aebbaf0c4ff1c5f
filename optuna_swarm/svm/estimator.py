"""A support vector classifier that tunes itself."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, get_storage
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm import local_optima
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm import stored
from optuna_swarm.svm.calibration import calibrate, check_calibratable
from optuna_swarm.svm.classifier import KernelSVC
from optuna_swarm.svm.data import LOSSES, MAX_MATRIX_ROWS, ClassWeight, Loss, dense, encode
from optuna_swarm.svm.folds import Scoring
from optuna_swarm.svm.kernel import Floats
from optuna_swarm.svm.objective import feature_names, variances
from optuna_swarm.svm.search import Callback, Search
from optuna_swarm.svm.tuning import Problem, subsample, tune

_BATCH_CELLS = 2**22


class SwarmSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A Gaussian-kernel SVM that tunes C and its kernel widths in `fit`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "sampler": [StrOptions(set(SAMPLER_NAMES)), BaseSampler],
        "objective": [StrOptions({"bound", "cv"})],
        "loss": [StrOptions(set(LOSSES))],
        "widths": [StrOptions({"auto", "shared", "per_feature"})],
        "cv": ["cv_object"],
        "scoring": [str, callable],
        "n_trials": [Interval(Integral, 1, None, closed="left"), None],
        "timeout": [Interval(Real, 0, None, closed="left"), None],
        "storage": [str, BaseStorage, None],
        "study_name": [str, None],
        "class_weight": [StrOptions({"balanced"}), Mapping, None],
        "standardize": ["boolean"],
        "probability": ["boolean"],
        "max_samples": [Interval(Integral, 2, MAX_MATRIX_ROWS, closed="both")],
        "n_jobs": [Integral, None],
        "callbacks": [list, tuple, None],
        "show_progress_bar": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        sampler: str | BaseSampler = "clpso-bfgs",
        objective: Literal["bound", "cv"] = "bound",
        loss: Loss = "squared_hinge",
        widths: Literal["auto", "shared", "per_feature"] = "auto",
        cv: Any = None,
        scoring: Scoring = "accuracy",
        n_trials: int | None = None,
        timeout: float | None = None,
        storage: str | BaseStorage | None = None,
        study_name: str | None = None,
        class_weight: ClassWeight = None,
        standardize: bool = True,
        probability: bool = False,
        max_samples: int = 2000,
        n_jobs: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        show_progress_bar: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.sampler = sampler
        self.objective = objective
        self.loss = loss
        self.widths = widths
        self.cv = cv
        self.scoring = scoring
        self.n_trials = n_trials
        self.timeout = timeout
        self.storage = storage
        self.study_name = study_name
        self.class_weight = class_weight
        self.standardize = standardize
        self.probability = probability
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.callbacks = callbacks
        self.show_progress_bar = show_progress_bar
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def fit(self, X: Any, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Search for the parameters, and fit the SVM with them on all rows.

        ``groups`` is for a splitter that needs them.
        """
        self._validate_params()
        deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        checked, labels = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        given = dense(checked)
        classes, codes = encode(labels)
        if self.probability:
            check_calibratable(labels)
        scaler = StandardScaler().fit(given) if self.standardize else None
        scaled = scaler.transform(given) if scaler else given
        names = feature_names(X, given.shape[1])
        seed = self._seed()

        rows = subsample(codes, self.max_samples, seed or 0)
        if len(rows) < len(codes):
            warnings.warn(
                f"Tuning on a stratified subsample of {len(rows):,} of the {len(codes):,} rows, "
                "then refitting on all of them. Set max_samples to tune on more.",
                stacklevel=2,
            )
        problem = Problem(
            scaled,
            labels,
            rows,
            groups=groups,
            names=names,
            origin=stored.fingerprint(given, codes),
            standardized=bool(self.standardize),
            objective=self.objective,
            loss=self.loss,
            widths=self.widths,
            cv=self.cv,
            scoring=self.scoring,
            class_weight=self.class_weight,
            seed=seed or 0,
        )
        sampler = self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__
        search = Search(
            name=self.study_name
            or "SwarmSVC-" + stored.fingerprint(problem.fingerprint, sampler, seed)[:16],
            storage=get_storage(self.storage),
            sampler=self.sampler,
            seed=seed,
            n_trials=self.n_trials,
            deadline=deadline,
            n_jobs=effective_n_jobs(self.n_jobs),
            callbacks=self.callbacks or (),
            show_progress_bar=self.show_progress_bar,
        )
        choice = tune(problem, search)

        model = KernelSVC(
            C=choice.C, gamma=choice.gamma, loss=self.loss, class_weight=self.class_weight
        ).fit(scaled, labels)
        self._calibrated = calibrate(model, scaled, labels) if self.probability else None
        self.classes_, self.scaler_, self.best_estimator_ = classes, scaler, model
        self.best_params_ = {"C": choice.C, "gamma": choice.gamma}
        self.best_value_ = choice.trial.values[0]
        self.study_, self.studies_ = choice.study, search.studies
        self.optima_ = local_optima(choice.study)
        self.feature_relevances_ = stored.relevances(names, choice.gamma, variances(scaled))
        self.n_samples_tuned_ = len(rows)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the margin toward ``classes_[1]`` or, for more classes, a score for each."""
        check_is_fitted(self)
        return self._in_blocks(self.best_estimator_.decision_function, X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class."""
        check_is_fitted(self)
        return self._in_blocks(self.best_estimator_.predict, X)

    @available_if(lambda self: self.probability)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability. As with ``SVC``, the likeliest may not be predicted."""
        check_is_fitted(self)
        if self._calibrated is None:
            raise ValueError("predict_proba needs a fit with probability=True.")
        return self._in_blocks(self._calibrated.predict_proba, X)

    def _in_blocks(self, method: Any, X: Any) -> NDArray[Any]:
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        parts = []
        for batch in gen_batches(X.shape[0], 1 + _BATCH_CELLS // X.shape[1]):
            block = dense(X[batch])
            parts.append(method(self.scaler_.transform(block) if self.scaler_ else block))
        return np.concatenate(parts)

    def _seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(2**31))
        return None if self.random_state is None else int(self.random_state)
