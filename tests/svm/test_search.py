"""SwarmSVC's studies: limits, resuming and sharing."""

import functools

import numpy as np
import optuna
import pytest
from joblib import Parallel, delayed
from optuna.storages import InMemoryStorage
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold

from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.objectives.identity import scorer_fingerprint
from optuna_swarm.svm.tuning.runner import Patience, complete_trials
from tests.svm.problems import needle

X, y = needle(80, 2)


def history(model):
    return [[trial.params for trial in complete_trials(study)] for study in model.studies_]


def spent(model):
    return sum(map(len, history(model)))


@pytest.fixture
def fit():
    storage = InMemoryStorage()

    def fit(inputs=X, labels=y, **options):
        return SwarmSVC(**{"storage": storage, "random_state": 0} | options).fit(inputs, labels)

    return fit


def test_patience_runs_out_for_good():
    patience = Patience(trials=2, gain=0.01, most=99)
    assert not patience.has_run_out([5, 6, 4, 7, 3])
    assert patience.has_run_out([5, 6, 4.99])
    assert patience.has_run_out([5, 6, 4.99, 1])


def test_the_stages_follow_each_other_and_stop_by_themselves(fit):
    model = fit(study_name="svm")
    names = [study.study_name for study in model.studies_]
    assert names[:2] == ["svm", "svm:widths"]
    assert names[2].startswith("svm:widths:refined-")
    assert model.studies_[1].trials[0].value == pytest.approx(model.studies_[0].best_value)
    assert spent(model) < 80


@pytest.mark.parametrize("options", [{}, {"widths": "shared"}, {"objective": "cv", "n_jobs": 2}])
def test_a_rerun_tops_up_to_the_number_of_trials(fit, options):
    totals = [1, 2, 7, 7, 30, 31, 60]
    assert [spent(fit(n_trials=n, **options)) for n in totals] == totals
    assert spent(fit(n_trials=5, **options)) == 60


@pytest.mark.parametrize("random_state", [0, None])
def test_a_finished_search_is_not_repeated(fit, random_state):
    first, again = fit(random_state=random_state), fit(random_state=random_state)
    assert history(again) == history(first)
    assert (again.decision_function(X) == first.decision_function(X)).all()


@pytest.mark.parametrize("after", [1, 6, 20])
def test_a_callback_stops_the_search_and_a_rerun_finishes_it(fit, after):
    seen = []

    def stop(study, trial):
        seen.append(trial)
        if len(seen) >= after:
            study.stop()

    assert after <= spent(fit(callbacks=[stop])) <= after + 1
    resumed, whole = fit(), fit(storage=None)
    assert resumed.decision_function(X) == pytest.approx(whole.decision_function(X), abs=1e-4)


@pytest.mark.parametrize("state", ["interrupted", "killed", "repeated"])
def test_the_per_feature_start_survives_mishaps(fit, state):
    whole = fit(storage=None)
    storage, start = InMemoryStorage(), whole.studies_[1].trials[0]
    study = optuna.create_study(storage=storage, study_name="svm:widths")
    study.set_user_attr("swarm_svm", whole.studies_[1].user_attrs["swarm_svm"])
    if state == "repeated":
        study.add_trials([start] * 8)
    else:
        study.enqueue_trial(start.params)
        trial = study.ask()
        if state == "interrupted":
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
    model = fit(storage=storage, study_name="svm")
    assert complete_trials(study)[0].params == start.params
    assert model.best_value_ == pytest.approx(whole.best_value_, rel=0.02)


def test_without_time_there_is_still_a_model(fit):
    model = fit(timeout=0)
    assert spent(model) == len(model.studies_) == 1
    assert model.score(X, y) > 0.7


def test_threads_do_not_change_a_descent(fit):
    alone, together = fit(), fit(storage=None, n_jobs=2)
    assert together.decision_function(X) == pytest.approx(alone.decision_function(X), abs=1e-4)


def test_progress_is_shown_on_request(fit, capsys):
    fit(n_trials=3)
    assert capsys.readouterr().err == ""
    fit(n_trials=9, show_progress_bar=True)
    assert "Best" in capsys.readouterr().err


def test_fits_on_one_storage_share_nothing_unless_they_are_the_same(fit):
    models = [fit(X[train], y[train], n_trials=5) for train, _ in KFold(3).split(X)]
    for options in (
        {},
        {"loss": "hinge"},
        {"standardize": False},
        {"class_weight": {0: 2}},
        {"cv": 3},
        {"sampler": "tpe"},
        {"random_state": 1},
    ):
        models.append(fit(n_trials=5, **options))
    names = [study.study_name for model in models for study in model.studies_]
    assert len(set(names)) == len(names)
    assert {spent(model) for model in models} == {5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": X[::-1]}, "other data"),
        ({"inputs": 2 * X}, "other data"),
        ({"standardize": False}, "other settings"),
        ({"loss": "hinge"}, "other settings"),
        ({"objective": "cv"}, "another objective"),
    ],
)
def test_a_named_study_refuses_other_data_and_settings(fit, change, message):
    model = fit(study_name="svm", n_trials=5)
    before = [study.trials for study in model.studies_]
    with pytest.raises(ValueError, match=message):
        fit(study_name="svm", n_trials=9, **change)
    assert [study.trials for study in model.studies_] == before


def test_a_foreign_study_is_left_alone(fit):
    storage = InMemoryStorage()
    study = optuna.create_study(storage=storage, study_name="mine")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
    with pytest.raises(ValueError, match="another objective"):
        fit(storage=storage, study_name="mine")
    assert (len(study.trials), study.user_attrs) == (1, {})


def test_a_scorer_that_never_gives_a_value(fit):
    with pytest.raises(ValueError, match="return NaN"):
        fit(objective="cv", scoring=lambda model, X, y: np.nan, n_trials=3)


def test_scorers_are_told_apart_by_what_they_do():
    def scorers():
        def weighted(model, X, y, weight=1):
            return weight * model.score(X, y)

        def constant(k):
            return lambda model, X, y: k

        return [
            "accuracy",
            lambda model, X, y: model.score(X, y),
            lambda model, X, y: -model.score(X, y),
            *map(constant, (1, 2)),
            *(functools.partial(weighted, weight=k) for k in (1, 2)),
            *(make_scorer(fbeta_score, beta=k) for k in (1, 2)),
            make_scorer(lambda a, b: np.mean(a == b)),
            make_scorer(lambda a, b: np.mean(a != b)),
        ]

    first, second = ([scorer_fingerprint(scorer) for scorer in scorers()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def _fit_on(url):
    model = SwarmSVC(storage=url, study_name="svm", n_trials=40, random_state=0)
    return model.fit(X, y).score(*needle(500, 2, seed=1))


@pytest.mark.slow
def test_processes_share_a_search(tmp_path):
    url = f"sqlite:///{tmp_path}/studies.db"
    optuna.storages.RDBStorage(url)
    assert min(Parallel(2)(delayed(_fit_on)(url) for _ in range(2))) > 0.8
    names = optuna.get_all_study_names(url)
    trials = [t for name in names for t in optuna.load_study(study_name=name, storage=url).trials]
    assert {trial.state.name for trial in trials} == {"COMPLETE"}
    assert 40 <= len(trials) <= 50  # At worst, each process refines an optimum of its own.
