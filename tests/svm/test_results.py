"""What the studies say of themselves, calibration, and solves that fail."""

from contextlib import nullcontext

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from optuna_swarm.svm import KernelSVC, RadiusMarginBound, SwarmSVC
from optuna_swarm.svm.errors import SolverError, SolverWarning
from optuna_swarm.svm.models.probabilities import Calibration
from tests.svm.problems import blobs, needle

NUMBERS, y = needle(100, noise=2)
X = pd.DataFrame(NUMBERS, columns=["a" * 60 + middle + "a" * 60 for middle in "12"] + ["c", "d"])


def holders(model):
    return [study.study_name for study in model.studies_ if study.user_attrs.get("result")]


def test_every_study_names_its_stage_and_the_one_that_holds_the_result():
    storage = optuna.storages.InMemoryStorage()
    short = SwarmSVC(storage=storage, n_trials=1, random_state=0).fit(X, y)
    assert holders(short) == [short.study_.study_name]
    model = SwarmSVC(storage=storage, random_state=0).fit(X, y)
    attrs = [study.user_attrs for study in model.studies_]
    assert len({each["stage"] for each in attrs}) == len(attrs) >= 3
    assert {each["result_study"] for each in attrs} == {model.result_study_.study_name}
    assert holders(model) == [model.result_study_.study_name]

    result, ranking = (model.result_study_.user_attrs[key] for key in ("result", "relevances"))
    assert (result["C"], result["validation score"]) == (model.best_params_["C"], model.best_score_)
    assert list(ranking.values()) == sorted(model.feature_relevances_.values(), reverse=True)
    assert set(list(ranking)[2:]) == {"c", "d"}


def test_equal_widths_store_no_ranking():
    model = SwarmSVC(widths="shared", n_trials=4).fit(X, y)
    assert model.result_study_.user_attrs["relevances"] == {}


class Panels:
    """Notes how many trials, and whether a result, each refresh saw."""

    def __init__(self, interrupt_at=None):
        self.seen, self.interrupt_at = {}, interrupt_at

    def __call__(self, study, trial):
        if trial.number == self.interrupt_at:
            raise KeyboardInterrupt

    def update(self, study):
        self.seen[study.study_name] = len(study.trials), "result_study" in study.user_attrs


def test_callbacks_catch_up_at_the_end_and_on_an_interrupt():
    model = SwarmSVC(callbacks=[panels := Panels()], n_trials=10).fit(X, y)
    assert panels.seen == {study.study_name: (len(study.trials), True) for study in model.studies_}
    with pytest.raises(KeyboardInterrupt):
        SwarmSVC(callbacks=[panels := Panels(2)], study_name="s").fit(X, y)
    assert panels.seen == {"s": (3, False)}


@given(st.integers(0, 10_000), st.integers(2, 4), st.floats(0.3, 3), st.floats(1e-3, 1e3))
def test_calibration_recovers_the_true_probabilities(seed, classes, slope, scale):
    rng = np.random.default_rng(seed)
    margins = rng.normal(size=(2000, classes))
    truth = softmax(slope * margins + rng.normal(size=classes), axis=1)
    codes = (rng.random((2000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    found = Calibration.fit(scale * margins, codes, np.ones(2000)).probabilities(scale * margins)
    assert np.abs(found - truth).mean() < 0.025


def test_probabilities_do_not_trust_a_model_that_memorises_groups():
    rng, groups = np.random.default_rng(0), np.arange(150) // 3
    rows = rng.normal(size=(50, 4))[groups] + 0.25 * rng.normal(size=(150, 4))
    model = SwarmSVC(probability=True, n_trials=10, random_state=0).fit(rows, groups % 2, groups)
    assert np.abs(model.predict_proba(rng.normal(size=(200, 4))) - 0.5).mean() < 0.12


UNSOLVABLE = np.random.default_rng(0).normal(size=(80, 1)), np.arange(80) % 2


def test_a_failed_solve_is_no_model_and_no_value():
    with pytest.raises(SolverError, match="C is probably too large"):
        KernelSVC(C=1e15).fit(*UNSOLVABLE)
    study = optuna.create_study()
    objective = RadiusMarginBound(*UNSOLVABLE, C_range=(1e15, 1e15), gamma_range=(1, 1))
    with pytest.warns(SolverWarning, match="could not be solved"):
        study.optimize(objective, n_trials=1)
    assert study.trials[0].state is optuna.trial.TrialState.FAIL


@pytest.mark.parametrize("error", [SolverError, np.linalg.LinAlgError])
def test_a_failed_solve_costs_a_search_one_trial(error, monkeypatch):
    def refuse_once(*arguments, **options):
        monkeypatch.undo()
        raise error("singular")

    monkeypatch.setattr("optuna_swarm.svm.solvers.machines.ball_with_ridge", refuse_once)
    with pytest.warns(SolverWarning) if error is SolverError else nullcontext():
        model = SwarmSVC(n_trials=8, random_state=0).fit(*blobs())
    assert model.studies_[0].trials[0].state is optuna.trial.TrialState.FAIL
    assert model.score(*blobs()) > 0.8
