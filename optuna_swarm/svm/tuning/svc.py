"""A support vector classifier that tunes itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.errors import OptionError
from optuna_swarm.svm.checks import (
    LOSSES,
    ClassWeight,
    Loss,
    check_svm_rows,
    check_weights,
    encode_classes,
)
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.probabilities import check_calibratable, check_threshold
from optuna_swarm.svm.objectives.identity import Scoring
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.data import TuningData
from optuna_swarm.svm.tuning.member_stages import candidates_for, tune_members
from optuna_swarm.svm.tuning.results import TuningResult
from optuna_swarm.svm.tuning.runner import Callback, StageRunner
from optuna_swarm.svm.tuning.svm_stages import SVMOptions, tune_svm
from optuna_swarm.svm.tuning.training import TrainingData

# On more rows than this, the SVM costs much and adds nothing to the least-squares members.
_MOST_ROWS_FOR_SVM = 2000
# A budget of fewer trials than this asks for the quickest fit, which is the SVM alone.
_FEWEST_TRIALS_FOR_COMPANIONS = 20


class SwarmSVC(ClassifierMixin, TunedEstimator):  # type: ignore[misc]
    """An SVM that tunes C and its kernel widths in `fit`, averaged with other kernels' machines.

    It minimises the radius-margin bound with one width, then with a width for each feature, and
    keeps those if they gain more than chance. A last study moves C and all widths together by
    their validation error, and two more tune the least-squares machines that are averaged with it.
    Each stage is an Optuna study, and sees only the training rows.

    Parameters
    ----------
    sampler : str or optuna.samplers.BaseSampler, default="clpso-bfgs"
        A sampler, which is copied for each study, or "clpso-bfgs", "clpso", "pso", "aps", "tpe",
        "cmaes" or "random".
    kernel : {"auto", "rbf", "matern", "laplace", "additive"}, default="auto"
        "rbf" gives one plain SVM. "auto" averages that with least-squares machines, which replace
        it on more than 2,000 rows, beside trees, and with groups or times. The others give such
        machines of one kernel. With the hinge loss or ``objective="cv"``, "auto" means "rbf". It
        also does on up to 2,000 rows without trees, if you give ``cv`` or ``scoring``, or if the
        rows are independent and ``n_trials`` is below 20.
    objective : {"bound", "cv"}, default="bound"
        What the search optimises: `RadiusMarginBound`, or `CVAccuracy`, which has no gradients and
        is slower.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The penalty on a row that is inside the margin. ``SVC`` has the hinge loss. Its bound is
        looser.
    widths : {"auto", "shared", "per_feature"}, default="auto"
        Whether the kernel has one width, or one for each feature. "auto" tries both, or with
        ``objective="cv"`` only the first. More than 499 features are screened first.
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
        Positive factors on C, by class. They also weigh the leave-one-out estimate. For folds,
        choose a scorer such as "balanced_accuracy".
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
        With more rows, the search uses a stratified subsample of this size, and the model is then
        fitted on all. It is at most 10,000. The time of an SVM's trial grows with its cube, and the
        search holds several square matrices of that order, each 0.8 GB at 10,000.
    n_jobs : int, optional
        Threads for the search; -1 means one for each core. They share each trial's linear algebra
        while gradients are followed, and otherwise run a trial each. By default, a least-squares
        fit on more than 4,096 rows has as many as BLAS uses.
    callbacks : list of callable, optional
        As for ``Study.optimize``. One that calls ``study.stop()`` ends the whole search. One with a
        method ``update(study)``, such as `~optuna_swarm.report.DashboardPanels`, gets that call at
        the end of each stage, on Ctrl-C, and once the result is stored.
    show_progress_bar : bool, default=False
        Whether to show the progress of the search, and of a fit on many rows.
    verbose : bool, default=False
        Whether Optuna logs each trial. Otherwise its level is raised from INFO to WARNING while
        `fit` runs, and then restored.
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
        What scales an array, or a frame of numbers.
    encoder_ : TableEncoder or None
        In place of ``scaler_``, for a frame with text, dates or missing cells, or from
        ``read_table``.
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
        The score that chose ``best_params_``, which is optimistic: estimate the error on rows that
        `fit` did not see. A leave-one-out accuracy is never less than the rarest class's share.
    feature_relevances_ : dict
        Each column's gamma times its variance, by name, scaled to sum to 1, so one shared width
        makes all equal. With categories, dates or trees, it is the column's share of the squared
        change in the margins when it is shuffled, on 256 training rows. Correlated columns split
        their share.
    feature_importances_ : array of shape (n_features,)
        The same, in the order of the columns.
    n_samples_tuned_ : int
        The number of rows that the search used.
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        If X had text as column names.

    Notes
    -----
    The methods that predict also take a list of dicts, or one dict, which is the quickest way for a
    single row. scikit-learn's ``TunedThresholdClassifierCV`` and ``FixedThresholdClassifier`` work
    too.

    A fitted estimator's pickle holds copies of its studies, so it loads and predicts where the
    database is absent. Like every option, the ``storage`` URL is in it, with any password. The file
    that `save` writes holds neither.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from optuna_swarm.svm import SwarmSVC
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SwarmSVC(random_state=0).fit(X, y)
    >>> max(model.feature_relevances_, key=model.feature_relevances_.get).split()[0]
    'petal'
    """

    _study_prefix = "SwarmSVC"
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
        return self._predict("decision_function", X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class."""
        return self._predict("predict", X)

    @available_if(lambda self: self._is_calibrated)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability. As with ``SVC``, the likeliest may not be predicted."""
        check_is_fitted(self)
        if not hasattr(self.best_estimator_, "predict_proba"):
            raise ValueError("predict_proba needs a fit with probability=True.")
        return self._predict("predict_proba", X)

    @property
    def _is_calibrated(self) -> bool:
        return self.probability or self.costs is not None or self.recall is not None

    def _check_targets(
        self, y: NDArray[Any], sample_weight: ArrayLike | None, *, keep_wild: bool
    ) -> tuple[NDArray[Any], NDArray[Any], Floats]:
        return y, encode_classes(y)[1], check_weights(sample_weight, len(y))

    def _tune(self, training: TrainingData, runner: StageRunner) -> TuningResult:
        check_threshold(self.costs, self.recall, encode_classes(training.y)[0])
        if self._is_calibrated:
            check_calibratable(training.given.y)
        scoring = None if self.scoring == "accuracy" else self.scoring
        suits_svm = len(training.X) <= _MOST_ROWS_FOR_SVM and not self._grows_trees(training)
        is_validated_by_user = self.cv is not None or scoring is not None
        is_plain_svm = self._asks_for_plain_svm() or (
            self.kernel == "auto" and suits_svm and is_validated_by_user
        )
        if is_plain_svm:
            check_svm_rows(len(training.X))

        # Without gradients, a search of many widths would take too long to be a default.
        is_shared = self.objective == "cv" and self.widths == "auto"
        data = TuningData(
            training,
            is_classification=True,
            max_samples=self.max_samples,
            widths="shared" if is_shared else self.widths,
            cv=self.cv,
            scoring=scoring,
            seed=runner.seed or 0,
            class_weight=self.class_weight,
        )
        # Among dependent rows, the least-squares members alone are as good and far quicker.
        is_averaged = (
            self.kernel == "auto" and suits_svm and not data.dependence.has_groups_or_times
        )
        if not (is_plain_svm or is_averaged):
            return tune_members(data, runner, candidates_for(self.kernel))
        is_hurried = self.n_trials is not None and self.n_trials < _FEWEST_TRIALS_FOR_COMPANIONS
        has_companions = not (is_plain_svm or is_hurried)
        options = SVMOptions(self.objective, self.loss, self.widths, has_companions)
        return tune_svm(data, runner, options)

    def _asks_for_plain_svm(self) -> bool:
        """Tell whether an option needs a plain SVM, and refuse those that contradict it."""
        is_asked = self.kernel == "rbf"
        for option, default in ("objective", "bound"), ("loss", "squared_hinge"):
            if (value := getattr(self, option)) != default:
                if self.kernel not in ("auto", "rbf"):
                    raise OptionError(option, value, "is for the Gaussian kernel only.")
                is_asked = True
        if is_asked and self.trees is True:
            raise OptionError("trees", True, "needs least-squares members, and no plain SVM.")
        return is_asked

    def _make_model(self, training: TrainingData, result: TuningResult) -> KernelSVC:
        first = result.tuned[0].member
        return KernelSVC(
            C=first.C,
            gamma=first.gamma,
            loss=self.loss,
            class_weight=self.class_weight,
            members=result.members or None,
            trees=not first.is_svm and self._grows_trees(training),
            n_jobs=self.n_jobs,
            show_progress_bar=self.show_progress_bar,
        )

    def _fit_model(self, model: KernelSVC, training: TrainingData) -> Any:
        super()._fit_model(model, training)
        if self._is_calibrated:
            model.calibrate(training.X, training.y, training.weights, training.dependence)
        return model.choose_threshold(costs=self.costs, recall=self.recall)
