"""A support vector classifier that tunes itself."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from optuna import Study
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, get_storage
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm.arrays import Floats
from optuna_swarm.svm.data import LOSSES, MAX_MATRIX_ROWS, ClassWeight, Loss, dense, encode
from optuna_swarm.svm.errors import SubsampleWarning
from optuna_swarm.svm.models.calibration import check_calibratable
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.objectives.base import feature_names, variances
from optuna_swarm.svm.objectives.identity import fingerprint, relevances
from optuna_swarm.svm.objectives.scorers import Scoring
from optuna_swarm.svm.tuning.criteria import Criteria, splits_within, subsample
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.stages import SUFFIXES, Choice, run_stages

_BATCH_CELLS = 2**22


class _Found(NamedTuple):
    X: Floats
    y: NDArray[Any]
    scaler: StandardScaler | None
    criteria: Criteria
    choice: Choice
    studies: list[Study]


class SwarmSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A Gaussian-kernel SVM that tunes C and its kernel widths in `fit`.

    It minimises the radius-margin bound with one width, then with a width for each feature, and
    keeps those if they gain more than chance. A last study moves C and all widths together by
    their validation error. Each stage is an Optuna study, and sees only the training rows.

    Parameters
    ----------
    sampler : str or optuna.samplers.BaseSampler, default="clpso-bfgs"
        A sampler, which is copied for each study, or "clpso-bfgs", "clpso", "pso", "aps", "tpe",
        "cmaes" or "random".
    objective : {"bound", "cv"}, default="bound"
        `RadiusMarginBound` or `CVAccuracy`.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    widths : {"auto", "shared", "per_feature"}, default="auto"
        With ``objective="cv"``, or more than 499 features, "auto" means "shared".
    cv : int, splitter or list of (train, test) indices, optional
        The folds of ``objective="cv"``, or those that refine and choose among the bound's optima.
        By default 5 stratified folds, or leave-one-out in closed form if ``objective``, ``loss``
        and ``scoring`` have their defaults.
    scoring : str or callable, default="accuracy"
        The scikit-learn scorer for those folds.
    n_trials : int, optional
        Complete trials in all studies, stored ones included. By default, each study runs until
        more trials no longer pay.
    timeout : float, optional
        Seconds after which no trial starts, except the first. The refit comes on top.
    storage : str or optuna.storages.BaseStorage, optional
        By default in memory. A fit resumes its studies there, and processes can share them.
    study_name : str, optional
        The first study's name, and the start of the others' names. By default it is made from
        the data and the settings.
    class_weight : dict or "balanced", optional
        Positive factors on C.
    standardize : bool, default=True
        Whether to scale each feature to mean 0 and variance 1.
    probability : bool, default=False
        Whether to offer `predict_proba`, which takes five more fits.
    max_samples : int, default=2000
        With more rows, the search uses a stratified subsample of this size. At most 10,000.
    n_jobs : int, optional
        Threads for the search; -1 means one for each core. They share each trial's linear algebra
        while gradients are followed, and otherwise run a trial each.
    callbacks : list of callable, optional
        As for ``Study.optimize``. One that calls ``study.stop()`` ends the whole search.
    show_progress_bar : bool, default=False
    random_state : int or RandomState, optional
        For the sampler, the subsample and the folds. Without it, the last two use seed 0, so
        that a fit can resume.

    Attributes
    ----------
    best_params_ : dict
        ``"C"``, and ``"gamma"`` for the standardised features: a float, or an array with an entry
        for each feature. After the refinement they may differ from ``study_.best_params``.
    best_estimator_ : KernelSVC
        Fitted on all rows, as ``scaler_`` transforms them.
    scaler_ : StandardScaler or None
    study_ : optuna.Study
        The study of ``objective`` with the chosen kind of widths.
    best_value_ : float
        That study's best value.
    optima_ : list of LocalOptimum
        That study's distinct optima, best first.
    studies_ : list of optuna.Study
        All studies, in the order in which they began.
    validation_score_ : float
        The score that chose ``best_params_``, and so an optimistic one.
    feature_relevances_ : dict
        Each feature's gamma times its variance, by name, scaled to sum to 1.
    n_samples_tuned_ : int
    classes_ : array of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        If X had text as column names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from optuna_swarm.svm import SwarmSVC
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SwarmSVC(random_state=0).fit(X, y)
    >>> max(model.feature_relevances_, key=model.feature_relevances_.get).split()[0]
    'petal'
    """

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
        if self.__sklearn_is_fitted__():  # If this fit fails, the old model may not match X.
            delattr(self, "best_estimator_")
        found = self._search(X, y, groups)
        choice, (C, gamma, score, *_) = found.choice, found.choice.point
        model = KernelSVC(C=C, gamma=gamma, loss=self.loss, class_weight=self.class_weight).fit(
            found.X, found.y
        )
        self._calibrated = model.calibrate(found.X, found.y) if self.probability else None
        self.classes_, self.scaler_, self.best_estimator_ = model.classes_, found.scaler, model
        self.best_params_ = {"C": C, "gamma": gamma}
        self.best_value_, self.validation_score_ = choice.optima[0].value, score
        self.study_, self.studies_, self.optima_ = choice.study, found.studies, choice.optima
        self.feature_relevances_ = relevances(
            found.criteria.names, gamma, variances(found.criteria.X)
        )
        self.n_samples_tuned_ = len(found.criteria.X)
        return self

    def search(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> list[Study]:
        """Run the studies of `fit` and return them, but fit no model: for a process that helps."""
        return self._search(X, y, groups).studies

    def _search(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> _Found:
        """Do all of `fit` but the refit."""
        self._validate_params()
        deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        checked, labels = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        codes = encode(labels)[1]
        given = dense(checked)
        if self.probability:
            check_calibratable(labels)
        scaler = StandardScaler().fit(given) if self.standardize else None
        scaled = scaler.transform(given) if scaler else given

        seed = self._seed()
        rows = subsample(codes, self.max_samples, seed or 0)
        if len(rows) < len(codes):
            warnings.warn(
                f"Tuning on a stratified subsample of {len(rows):,} of the {len(codes):,} rows, "
                "then refitting on all of them. Set max_samples to tune on more.",
                SubsampleWarning,
                stacklevel=3,
            )
        usual = (self.objective, self.loss, self.scoring) == ("bound", "squared_hinge", "accuracy")
        splits = None
        if not (usual and self.cv is None and groups is None):
            splits = splits_within(rows, self.cv, scaled, labels, groups, seed or 0)
        criteria = Criteria(
            X=scaled[rows],
            y=labels[rows],
            names=feature_names(X, given.shape[1]),
            objective=self.objective,
            loss=self.loss,
            class_weight=self.class_weight,
            scoring=self.scoring,
            splits=splits,
            data=fingerprint(given, codes),
            preparation=fingerprint(bool(self.standardize), rows),
        )

        sampler = self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__
        marks = {"data": criteria.identity.data, "settings": criteria.identity.settings}
        digest = fingerprint(marks, self.widths, sampler, seed)
        runner = StageRunner(
            name=self.study_name or f"SwarmSVC-{digest[:16]}",
            suffixes=SUFFIXES,
            storage=get_storage(self.storage),
            sampler=self.sampler,
            seed=seed,
            n_trials=self.n_trials,
            deadline=deadline,
            n_jobs=effective_n_jobs(self.n_jobs),
            callbacks=self.callbacks or (),
            show_progress_bar=self.show_progress_bar,
        )
        choice = run_stages(criteria, runner, self.widths)
        return _Found(scaled, labels, scaler, criteria, choice, list(runner.studies.values()))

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
            return int(self.random_state.randint(2**31))
        return None if self.random_state is None else int(self.random_state)
