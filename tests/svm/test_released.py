"""What earlier releases stored still opens, resumes and predicts."""

import gzip
import json
import shutil

import numpy as np
import optuna
import pytest
from optuna.storages import InMemoryStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.preprocessing import scale

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.svm import KernelSVC, RadiusMarginBound
from optuna_swarm.svm.errors import EarlierObjectiveWarning
from optuna_swarm.svm.models import classifier
from optuna_swarm.svm.objectives import identity
from optuna_swarm.tabular import load_model
from tests.svm import second_release
from tests.svm.released import FITS, FIXTURES, REPEATED, X, fit, y

FACTS = json.loads((FIXTURES / "format-1.json").read_text())
SECOND = json.loads((FIXTURES / "format-2.json").read_text())


def stored_trials(storage, names):
    return {name: optuna.load_study(study_name=name, storage=storage).trials for name in names}


@pytest.fixture
def storage(tmp_path):
    return JournalStorage(JournalFileBackend(shutil.copy(FIXTURES / "format-1.log", tmp_path)))


@pytest.mark.filterwarnings("ignore:Study .* began under", "ignore:Cells that look like typing")
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("case", FITS)
def test_the_same_call_finds_its_stopped_studies_and_they_converge(storage, case):
    facts = FACTS[case]
    before = stored_trials(storage, facts["stored"])
    studies = fit(case, storage).studies_
    for study, (name, trials) in zip(studies, before.items(), strict=False):
        assert (study.study_name, study.trials[: len(trials)]) == (name, trials)
    if case == "own scorer":
        # Without gradients, the seed decides on which step of this coarse score a search ends.
        assert len(studies[0].trials) > 15
        assert studies[0].best_value >= facts["stopped"]
        return
    # The first release stopped short of some optima, so today's search may end beyond its values.
    worse = {"MINIMIZE": max, "MAXIMIZE": min}
    pairs = zip(studies, facts["best"], strict=True)
    reached = [worse[study.direction.name](study.best_value, best) for study, best in pairs]
    assert reached == pytest.approx(facts["best"], rel=0.005)
    resumed = len(before) - 1
    assert abs(reached[resumed] - facts["best"][resumed]) < 0.2 * abs(
        facts["stopped"] - facts["best"][resumed]
    )


def test_a_resumed_study_keeps_the_objective_that_it_began_with(storage):
    with pytest.warns(EarlierObjectiveWarning):
        trial = fit("repeated rows", storage).studies_[1].best_trial
    C, *gamma = trial.params.values()
    as_released = RadiusMarginBound(scale(X[REPEATED]), y[REPEATED], equal_rows="apart")
    assert trial.user_attrs["bound"] == pytest.approx(as_released.evaluate(C=C, gamma=gamma).value)


def test_a_study_of_the_bound_converges_after_the_format_is_raised(storage, monkeypatch):
    monkeypatch.setattr(identity, "FORMAT", identity.FORMAT + 1)
    study = optuna.load_study(study_name="bound", storage=storage, sampler=CLPSOBFGSSampler(seed=0))
    objective = RadiusMarginBound(X[REPEATED], y[REPEATED])
    with pytest.warns(EarlierObjectiveWarning):
        study.optimize(objective, n_trials=40)
    gradient = objective.as_recorded(study).evaluate(**study.best_params).gradient
    assert max(abs(gradient[name] * value) for name, value in study.best_params.items()) < 1e-3


def test_stored_arrays_predict_as_they_did_after_the_format_is_raised(monkeypatch):
    monkeypatch.setattr(classifier, "_FORMAT", classifier._FORMAT + 1)
    with np.load(FIXTURES / "kernel-svc-1.npz", allow_pickle=False) as arrays:
        found = KernelSVC.from_arrays(arrays).decision_function(X[:10] + 0.1)
        assert found == pytest.approx(arrays["scores"], abs=1e-12)


@pytest.fixture(scope="module")
def second_storage(tmp_path_factory):
    log = tmp_path_factory.mktemp("second") / "studies.log"
    log.write_bytes(gzip.decompress((FIXTURES / "format-2.log.gz").read_bytes()))
    journal, copies = JournalStorage(JournalFileBackend(str(log))), InMemoryStorage()
    for name in optuna.get_all_study_names(journal):
        optuna.copy_study(from_study_name=name, from_storage=journal, to_storage=copies)
    return copies


@pytest.mark.filterwarnings("ignore:Tuning on", "ignore::optuna_swarm.tabular.TableWarning")
@pytest.mark.parametrize("case", SECOND)
def test_the_second_release_s_studies_go_on_with_their_encoding(second_storage, case):
    facts = SECOND[case]
    before = stored_trials(second_storage, facts["stored"])
    model = second_release.fit(case, second_storage)
    found = {study.study_name: study for study in model.studies_}
    for name, trials in before.items():
        assert found[name].trials[: len(trials)] == trials
    # Later studies have other names if they begin at another point. The order tells them apart.
    for study, best in zip(model.studies_, facts["best"].values(), strict=False):
        assert study.best_value < 1.02 * best
    if "answers" in facts:
        rows = second_release.FRAME[:8].assign(a=second_release.FRAME["a"][:8] + 0.1)
        more = model.predict_proba if hasattr(model, "classes_") else model.predict_interval
        np.testing.assert_allclose(more(rows), facts["answers"]["more"], atol=0.15)


@pytest.mark.parametrize("case", second_release.MODELS)
def test_the_second_release_s_models_predict_as_they_did(case):
    found = second_release.answers(load_model(FIXTURES / second_release.MODELS[case]))
    assert found["predict"] == pytest.approx(SECOND[case]["answers"]["predict"], abs=1e-9)
    np.testing.assert_allclose(found["more"], SECOND[case]["answers"]["more"], atol=1e-9)
