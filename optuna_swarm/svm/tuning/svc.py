"""A support vector classifier that tunes itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.errors import OptionError
from optuna_swarm.svm.data import (
    LOSSES,
    ClassWeight,
    Loss,
    check_svm_rows,
    class_weights,
    encode,
)
from optuna_swarm.svm.models.calibration import check_calibratable
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.objectives.base import variances
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.objectives.scorers import Scoring
from optuna_swarm.svm.targets import one_hot
from optuna_swarm.svm.tuning.averaging import plans
from optuna_swarm.svm.tuning.averaging.outcomes import Found, described
from optuna_swarm.svm.tuning.averaging.rescoring import Scorer
from optuna_swarm.svm.tuning.averaging.sample import Sample
from optuna_swarm.svm.tuning.averaging.search import MEMBER_SUFFIXES, MemberSearch
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.criteria import Criteria, subsample, tuned_rows
from optuna_swarm.svm.tuning.released import find_released, mark_as_new
from optuna_swarm.svm.tuning.results import Outcome
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.stages import SUFFIXES, run_stages
from optuna_swarm.svm.tuning.training import Training

_SVM_ROWS = 2000  # On more, the SVM costs much and adds nothing to the members.
_REFERENCE_ROWS = 400  # There it is still tuned, on so many rows, for the attributes that it gives.
_FEWEST_TRIALS = 20  # A smaller budget all goes to the SVM.


class SwarmSVC(ClassifierMixin, TunedEstimator):  # type: ignore[misc]
    """An SVM that tunes C and its kernel widths in `fit`, averaged with other kernels' machines.

    It minimises the radius-margin bound with one width, then with a width for each feature, and
    keeps those if they gain more than chance. A last study moves C and all widths together by
    their validation error. Each stage is an Optuna study, and sees only the training rows.
    With ``groups`` or ``times``, the loss on held-out groups or periods takes the bound's place.

    Parameters
    ----------
    sampler : str or optuna.samplers.BaseSampler, default="clpso-bfgs"
        A sampler, which is copied for each study, or "clpso-bfgs", "clpso", "pso", "aps", "tpe",
        "cmaes" or "random".
    kernel : {"auto", "rbf", "matern", "laplace", "additive"}, default="auto"
        "rbf" gives one plain SVM. "auto" averages that with least-squares machines, which on more
        than 2,000 rows replace it. The others give such machines of one kernel only.
        With the hinge loss or ``objective="cv"``, and on up to 2,000 rows with ``cv`` or
        ``scoring``, "auto" means "rbf".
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
        They are the Gaussian SVM's, unless ``kernel`` names another.
    members_ : list of Member
        The machines that are averaged, with their parameters and weights.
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
        kernel: Literal["auto", "rbf", "matern", "laplace", "additive"] = "auto",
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
        self.kernel = kernel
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

    @property
    def _is_validated_by_user(self) -> bool:
        return self.cv is not None or self.scoring not in (None, "accuracy")

    def _choose(self, training: Training, runner: StageRunner) -> tuple[Training, Outcome]:
        if self.probability:
            check_calibratable(training.given.y)
        is_large, is_svm_only = len(training.X) > _SVM_ROWS, self._is_svm_only(training)
        if is_svm_only:
            check_svm_rows(len(training.X))
        rows = tuned_rows(encode(training.y)[1], self.max_samples, runner.seed or 0)
        if self.kernel not in ("auto", "rbf"):
            search = self._member_search(training, rows, runner)
            runner.name = self.study_name or search.sample.name(self._sampler_name, runner.seed)
            runner.suffixes = MEMBER_SUFFIXES
            return training, search.run(is_first=True).outcome(runner.studies)
        if released := find_released(self, training, runner, partial(self._criteria, runner.seed)):
            criteria, runner.name = released
            runner.suffixes = SUFFIXES
            return criteria.training, self._tune_svm(criteria, runner)

        own = rows
        if is_large and not is_svm_only:
            codes = encode(training.y[rows])[1]
            own = rows[subsample(codes, max(_REFERENCE_ROWS, 5 * codes.max()), runner.seed or 0)]
        criteria, runner.name = self._criteria(runner.seed, training, own)
        runner.suffixes = SUFFIXES if is_svm_only else f"{SUFFIXES}|{MEMBER_SUFFIXES}"
        mark_as_new(criteria, runner)
        total = runner.n_trials
        if is_svm_only or (total and total < _FEWEST_TRIALS and not is_large):
            return training, self._tune_svm(criteria, runner)
        runner.n_trials = total and -(-total // (4 if is_large else 2))
        svm, runner.n_trials = self._tune_svm(criteria, runner), total
        if is_large:
            found = self._member_search(training, rows, runner).run()
            return training, replace(svm, extra=found, n_tuned=len(rows))
        if criteria.objective == "held-out" and not training.dependence.is_ordered:
            plan = plans.for_few_groups()
            found = self._member_search(training, rows, runner, criteria.columns, plan).run()
            found = replace(found.weighing(1 - plan.svm_weight), score=svm.score)
            return training, replace(svm, extra=found)
        search = self._member_search(training, rows, runner, criteria.columns)
        return training, replace(svm, extra=search.run_beside(svm.params["gamma"]))

    def _is_svm_only(self, training: Training) -> bool:
        for option, usual in ("objective", "bound"), ("loss", "squared_hinge"):
            if (value := getattr(self, option)) != usual:
                if self.kernel not in ("auto", "rbf"):
                    raise OptionError(option, value, "is for the Gaussian kernel only.")
                return True
        is_judged = self._is_validated_by_user and len(training.X) <= _SVM_ROWS
        return self.kernel == "rbf" or (self.kernel == "auto" and is_judged)

    def _tune_svm(self, criteria: Criteria, runner: StageRunner) -> Outcome:
        point, study, optima, source = run_stages(criteria, runner)
        training, gamma = criteria.training, criteria.all_widths(point.gamma)
        return Outcome(
            params={"C": point.C / training.mean_weight, "gamma": gamma},
            score=criteria.fair_score(point),
            study=study,
            result_study=source,
            optima=optima,
            relevances=gamma * variances(training.X[criteria.rows]),
            n_tuned=len(criteria.rows),
        )

    def _member_search(
        self,
        training: Training,
        rows: Indices,
        runner: StageRunner,
        columns: Indices | None = None,
        plan: plans.Plan | None = None,
    ) -> MemberSearch:
        classes, codes = encode(training.y)
        factors = class_weights(self.class_weight, classes, codes, training.raw_weights)
        scorer = None
        if self._is_validated_by_user:
            model = partial(KernelSVC, class_weight=self.class_weight)
            scorer = Scorer(self.scoring or "accuracy", self.cv, model, codes[rows])
        plan = plan or plans.for_classes(self.kernel)
        Y, seed = one_hot(codes, len(classes)), runner.seed or 0
        sample = Sample(training, rows, Y, factors[codes], plan, self.widths, seed, scorer, columns)
        return MemberSearch(sample, runner)

    def _fit_model(self, training: Training, outcome: Outcome) -> KernelSVC:
        found: Found | None = outcome.extra
        model = KernelSVC(
            **outcome.params,
            loss=self.loss,
            class_weight=self.class_weight,
            members=found.members if found and found.members else None,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )
        rows, dependence = (training.X, training.y, training.raw_weights), training.dependence
        model.fit(*rows, groups=dependence.groups, times=dependence.steps)
        return model.calibrate(*rows, dependence) if self.probability else model

    def _completed(
        self, outcome: Outcome, model: KernelSVC, training: Training, runner: StageRunner
    ) -> Outcome:
        found: Found | None = outcome.extra
        if found is None or not found.members:
            return outcome
        if model.members_[0].loss != "squared_error" and found.score is None:
            return replace(outcome, details={"members": described(model.members_)})
        return found.completed(outcome, model, runner.studies, keeps_params=self.kernel == "auto")

    def _criteria(
        self, seed: int | None, training: Training, rows: Indices | None = None
    ) -> tuple[Criteria, str]:
        """Return what to tune on, and the first study's name."""
        if rows is None:
            rows = subsample(encode(training.y)[1], self.max_samples, seed or 0)
        criteria = Criteria(
            training,
            rows,
            objective=self.objective,
            loss=self.loss,
            widths=self.widths,
            class_weight=self.class_weight,
            scoring="accuracy" if self.scoring is None else self.scoring,
            cv=self.cv,
            seed=seed or 0,
        )
        marks = {"data": criteria.identity.data, "settings": criteria.identity.settings}
        digest = fingerprint(marks, self.widths, self._sampler_name, seed)
        return criteria, self.study_name or f"SwarmSVC-{digest[:16]}"
