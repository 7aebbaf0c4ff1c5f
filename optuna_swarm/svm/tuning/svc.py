"""A support vector classifier that tunes itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, Self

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
from optuna_swarm.svm.models.threshold import check_threshold
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.objectives.scorers import Scoring
from optuna_swarm.svm.targets import one_hot
from optuna_swarm.svm.tuning import released
from optuna_swarm.svm.tuning.averaging import plans
from optuna_swarm.svm.tuning.averaging.rescoring import Scorer
from optuna_swarm.svm.tuning.averaging.sample import TuningSample
from optuna_swarm.svm.tuning.averaging.search import MemberStages
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.criteria import Criteria, subsample, tuned_rows
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import Callback
from optuna_swarm.svm.tuning.search import Search, Step
from optuna_swarm.svm.tuning.stages import add_companions, tune_svm
from optuna_swarm.svm.tuning.training import Training

_SVM_ROWS = 2000  # On more, the SVM costs much and adds nothing to the members.
_NAMING_ROWS = 400  # There the second release named its studies after an SVM on so many rows.
_FEWEST_TRIALS = 20  # A smaller budget asks for the quickest fit, which is the SVM alone.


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
        "rbf" gives one plain SVM. "auto" averages that with least-squares machines, which replace
        it on more than 2,000 rows and beside trees. The others give such machines of one kernel.
        With the hinge loss or ``objective="cv"``, and on up to 2,000 rows with ``cv`` or
        ``scoring``, "auto" means "rbf".
    objective : {"bound", "cv"}, default="bound"
        `RadiusMarginBound` or `CVAccuracy`.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    widths : {"auto", "shared", "per_feature"}, default="auto"
        With ``objective="cv"``, "auto" means "shared". More than 499 features are screened first.
    trees : "auto" or bool, default="auto"
        Whether boosted trees may join the average. By default they may with ``kernel="auto"``, on
        a table of 500 rows or more that has categories, dates or durations.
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
    costs : dict, optional
        By class, what it costs to answer wrongly for one of its rows; 1 for a class that is not
        named. `predict` then gives the answer with the least expected cost.
    recall : float or dict, optional
        The share of one class's rows that `predict` is to find, as ``{"ill": 0.9}``. A number is
        for the second of two classes. Like ``costs``, it turns ``probability`` on.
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
        They are those of the first of ``members_``.
    members_ : list of Member
        The machines that are averaged, with their parameters and weights: the SVM, if there is
        one, and then the heaviest.
    trees_weight_ : float
        The boosted trees' share of the model. The members' weights divide the rest.
    threshold_ : float or None
        With ``costs`` or ``recall``, the probability from which the second of two classes is
        predicted.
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
        Each column's gamma times its variance, by name, scaled to sum to 1. With categories, dates
        or trees: its share of the squared change in the margins when it is shuffled.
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
        "costs": [Mapping, None],
        "recall": [Mapping, Real, None],
    }

    def __init__(
        self,
        *,
        sampler: str | BaseSampler = "clpso-bfgs",
        kernel: Literal["auto", "rbf", "matern", "laplace", "additive"] = "auto",
        objective: Literal["bound", "cv"] = "bound",
        loss: Loss = "squared_hinge",
        widths: Literal["auto", "shared", "per_feature"] = "auto",
        trees: Literal["auto"] | bool = "auto",
        cv: Any = None,
        scoring: Scoring | None = "accuracy",
        n_trials: int | None = None,
        timeout: float | None = None,
        storage: str | BaseStorage | None = None,
        study_name: str | None = None,
        class_weight: ClassWeight = None,
        standardize: bool = True,
        probability: bool = False,
        costs: Mapping[Any, float] | None = None,
        recall: float | Mapping[Any, float] | None = None,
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
        self.trees = trees
        self.cv = cv
        self.scoring = scoring
        self.n_trials = n_trials
        self.timeout = timeout
        self.storage = storage
        self.study_name = study_name
        self.class_weight = class_weight
        self.standardize = standardize
        self.probability = probability
        self.costs = costs
        self.recall = recall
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

    @property
    def threshold_(self) -> float | None:
        """The probability from which the second of two classes is predicted, if one was chosen."""
        return self.best_estimator_.threshold_  # type: ignore[no-any-return]

    def choose_threshold(self, *, costs: Any = None, recall: Any = None) -> Self:
        """Set the options of these names on a model that has probabilities, without another fit."""
        check_is_fitted(self)
        self.best_estimator_.choose_threshold(costs=costs, recall=recall)
        self.costs, self.recall = costs, recall
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the margin toward ``classes_[1]`` or, for more classes, a score for each."""
        check_is_fitted(self)
        return self._in_blocks(self.best_estimator_.decision_function, X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class."""
        check_is_fitted(self)
        return self._in_blocks(self.best_estimator_.predict, X)

    @available_if(lambda self: self._is_calibrated)  # type: ignore[untyped-decorator]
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

    @property
    def _is_calibrated(self) -> bool:
        return self.probability or self.costs is not None or self.recall is not None

    def _plan(self, seed: int | None, training: Training, release: int) -> Search:
        classes, codes = encode(training.y)
        check_threshold(self.costs, self.recall, classes)
        if self._is_calibrated:
            check_calibratable(training.given.y)
        trees, is_large = self._grows_trees(training, release), len(codes) > _SVM_ROWS
        is_svm_only = release == 1 or self._is_svm_only(has_members=is_large or trees)
        if is_svm_only:
            if self.trees is True:
                raise OptionError("trees", True, "needs least-squares members, and no plain SVM.")
            check_svm_rows(len(codes))
        rows = tuned_rows(codes, self.max_samples, seed or 0)
        if is_svm_only or not (is_large or trees or self.kernel != "auto"):
            return self._svm_search(seed, training, rows, is_alone=is_svm_only)
        sample = self._sample(seed, training, rows, plans.for_classes(self.kernel))
        if release == 2 and is_large and self.kernel == "auto":
            few = rows[subsample(codes[rows], max(_NAMING_ROWS, 5 * codes.max()), seed or 0)]
            svm = self._svm_search(seed, training, few, is_alone=True)
            members = MemberStages(sample, is_first=False).search(svm.name, trees=trees)
            return replace(members, first=svm.first)
        name = self.study_name or sample.name(self._sampler_name, seed)
        return MemberStages(sample).search(name, trees=trees)

    def _is_svm_only(self, *, has_members: bool) -> bool:
        for option, usual in ("objective", "bound"), ("loss", "squared_hinge"):
            if (value := getattr(self, option)) != usual:
                if self.kernel not in ("auto", "rbf"):
                    raise OptionError(option, value, "is for the Gaussian kernel only.")
                return True
        is_judged = self._is_validated_by_user and not has_members
        return self.kernel == "rbf" or (self.kernel == "auto" and is_judged)

    def _svm_search(
        self, seed: int | None, training: Training, rows: Indices, *, is_alone: bool
    ) -> Search:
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
        steps: list[Step]
        if is_alone or (self.n_trials or _FEWEST_TRIALS) < _FEWEST_TRIALS:
            steps = [partial(tune_svm, criteria)]
        elif criteria.objective == "held-out" and not training.dependence.is_ordered:
            sample = self._sample(seed, training, rows, plans.for_few_groups(), criteria.columns)
            members = MemberStages(sample, is_first=False)
            steps = [partial(tune_svm, criteria, has_half=True), members.widths]
        else:
            plan = plans.for_classes("auto")
            make_sample = partial(self._sample, seed, training, rows, plan, criteria.columns)
            steps = [partial(tune_svm, criteria), partial(add_companions, criteria)]
            steps.append(partial(released.resume_companions, make_sample))
        marks = {"data": criteria.identity.data, "settings": criteria.identity.settings}
        digest = fingerprint(marks, self.widths, self._sampler_name, seed)
        name = self.study_name or f"SwarmSVC-{digest[:16]}"
        return Search(training, name, lambda: criteria.shared, steps, len(rows))

    def _sample(
        self,
        seed: int | None,
        training: Training,
        rows: Indices,
        plan: plans.EnsemblePlan,
        columns: Indices | None = None,
    ) -> TuningSample:
        classes, codes = encode(training.y)
        factors = class_weights(self.class_weight, classes, codes, training.raw_weights)[codes]
        scorer, Y = None, one_hot(codes, len(classes))
        if self._is_validated_by_user:
            model = partial(KernelSVC, class_weight=self.class_weight)
            scorer = Scorer(self.scoring or "accuracy", self.cv, model, codes[rows])
        return TuningSample(
            training, rows, Y, factors, plan, self.widths, seed or 0, scorer, columns
        )

    def _model(self, search: Search, result: TuningResult) -> KernelSVC:
        first = result.tuned[0].member
        return KernelSVC(
            C=first.C,
            gamma=first.gamma,
            loss=self.loss,
            class_weight=self.class_weight,
            members=result.members or None,
            trees=search.trees,
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )

    def _fitted(self, model: KernelSVC, training: Training) -> Any:
        super()._fitted(model, training)
        if self._is_calibrated:
            model.calibrate(training.X, training.y, training.raw_weights, training.dependence)
        return model.choose_threshold(costs=self.costs, recall=self.recall)
