"""A support vector classifier that tunes itself."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from optuna_swarm.svm.arrays import Floats
from optuna_swarm.svm.data import LOSSES, ClassWeight, Loss, encode
from optuna_swarm.svm.models.calibration import check_calibratable
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.objectives.base import variances, warn_of_earlier_objective
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.objectives.scorers import Scoring
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.criteria import Criteria, tuned_rows
from optuna_swarm.svm.tuning.results import Outcome
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.stages import SUFFIXES, run_stages
from optuna_swarm.svm.tuning.training import Training


class SwarmSVC(ClassifierMixin, TunedEstimator):  # type: ignore[misc]
    """A Gaussian-kernel SVM that tunes C and its kernel widths in `fit`.

    It minimises the radius-margin bound with one width, then with a width for each feature, and
    keeps those if they gain more than chance. A last study moves C and all widths together by
    their validation error. Each stage is an Optuna study, and sees only the training rows.
    With ``groups`` or ``times``, the loss on held-out groups or periods takes the bound's place.

    Parameters
    ----------
    sampler : str or optuna.samplers.BaseSampler, default="clpso-bfgs"
        A sampler, which is copied for each study, or "clpso-bfgs", "clpso", "pso", "aps", "tpe",
        "cmaes" or "random".
    objective : {"bound", "cv"}, default="bound"
        `RadiusMarginBound` or `CVAccuracy`.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    widths : {"auto", "shared", "per_feature"}, default="auto"
        With ``objective="cv"``, "auto" means "shared". More than 499 features are screened first.
    cv : int, splitter or list of (train, test) indices, optional
        The folds of ``objective="cv"``, or those that refine and choose among the bound's optima.
        By default 5 stratified folds, or leave-one-out in closed form if ``objective``, ``loss``
        and ``scoring`` have their defaults.
    scoring : str, callable or None, default="accuracy"
        The scikit-learn scorer for those folds. None means accuracy.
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
        Whether to replace wild cells, and to scale each feature to mean 0 and variance 1. A frame
        with text or missing cells always is.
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
    verbose : bool, default=False
        Whether Optuna logs each trial.
    random_state : int or RandomState, optional
        For the sampler, the subsample and the folds. Without it, the last two use seed 0, so
        that a fit can resume.

    Attributes
    ----------
    best_params_ : dict
        ``"C"``, and ``"gamma"`` for the standardised features: a float, or an array with an entry
        for each feature. After the refinement they may differ from ``study_.best_params``.
    best_estimator_ : KernelSVC
        Fitted on all rows, as ``scaler_`` or ``encoder_`` transforms them.
    scaler_ : StandardScaler or None
    encoder_ : TableEncoder or None
        In place of ``scaler_``, for a frame with text or missing cells.
    result_study_ : optuna.Study
        The study whose trial gave ``best_params_``. Its user attributes describe the model.
    study_ : optuna.Study
        The study of ``objective`` with the chosen kind of widths.
    best_value_ : float
        That study's best value.
    optima_ : list of LocalOptimum
        That study's distinct optima, best first.
    studies_ : list of optuna.Study
        All studies, in the order in which they began.
    best_score_, validation_score_ : float
        The score that chose ``best_params_``, and so an optimistic one.
    feature_relevances_ : dict
        Each column's gamma times its variance, by name, scaled to sum to 1.
    feature_importances_ : array of shape (n_features,)
        The same, in the order of the columns.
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
        **TunedEstimator._parameter_constraints,
        "objective": [StrOptions({"bound", "cv"})],
        "loss": [StrOptions(set(LOSSES))],
        "class_weight": [StrOptions({"balanced"}), Mapping, None],
        "probability": ["boolean"],
    }

    def __init__(
        self,
        *,
        sampler: str | BaseSampler = "clpso-bfgs",
        objective: Literal["bound", "cv"] = "bound",
        loss: Loss = "squared_hinge",
        widths: Literal["auto", "shared", "per_feature"] = "auto",
        cv: Any = None,
        scoring: Scoring | None = "accuracy",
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
        verbose: bool = False,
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
        self.verbose = verbose
        self.random_state = random_state

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self.best_estimator_.classes_  # type: ignore[no-any-return]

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
        if not hasattr(self.best_estimator_, "predict_proba"):
            raise ValueError("predict_proba needs a fit with probability=True.")
        return self._in_blocks(self.best_estimator_.predict_proba, X)

    def _check_targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return y, encode(y)[1]

    def _choose(self, training: Training, runner: StageRunner) -> tuple[Training, Outcome]:
        if self.probability:
            check_calibratable(training.given.y)
        criteria, runner.name = self._criteria(training, runner.seed)
        if earlier := self._as_released(criteria, runner):
            criteria, runner.name = earlier
            warn_of_earlier_objective(runner.name)
        runner.suffixes = SUFFIXES
        point, study, optima, source = run_stages(criteria, runner)
        training, gamma = criteria.training, criteria.all_widths(point.gamma)
        return training, Outcome(
            params={"C": point.C / training.mean_weight, "gamma": gamma},
            score=criteria.fair_score(point),
            study=study,
            result_study=source,
            optima=optima,
            relevances=gamma * variances(training.X[criteria.rows]),
            n_tuned=len(criteria.rows),
        )

    def _fit_model(self, training: Training, outcome: Outcome) -> KernelSVC:
        model = KernelSVC(**outcome.params, loss=self.loss, class_weight=self.class_weight)
        rows = training.X, training.y, training.raw_weights
        model.fit(*rows)
        return model.calibrate(*rows, training.dependence) if self.probability else model

    def _criteria(self, training: Training, seed: int | None) -> tuple[Criteria, str]:
        """Return what to tune on, and the first study's name."""
        criteria = Criteria(
            training,
            tuned_rows(encode(training.y)[1], self.max_samples, seed or 0),
            objective=self.objective,
            loss=self.loss,
            widths=self.widths,
            class_weight=self.class_weight,
            scoring="accuracy" if self.scoring is None else self.scoring,
            cv=self.cv,
            seed=seed or 0,
        )
        sampler = self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__
        marks = {"data": criteria.identity.data, "settings": criteria.identity.settings}
        digest = fingerprint(marks, self.widths, sampler, seed)
        return criteria, self.study_name or f"SwarmSVC-{digest[:16]}"

    def _as_released(self, today: Criteria, runner: StageRunner) -> tuple[Criteria, str] | None:
        """Return the first release's criteria, if they differ and the storage has their study."""
        given = today.training.given
        lacks_splitter = self.cv is None or isinstance(self.cv, Integral)
        is_new_call = given.sample_weight is not None or given.times is not None
        if self.storage is None or is_new_call or (given.groups is not None and lacks_splitter):
            return None
        if runner.has_study(runner.name, today.shared.identity):
            return None
        with warnings.catch_warnings(action="ignore"):  # Today's criteria have given them.
            training = Training.as_released(given, standardize=self.standardize)
            criteria, name = self._criteria(training, runner.seed)
        return (criteria, name) if runner.has_study(name, criteria.shared.identity) else None
