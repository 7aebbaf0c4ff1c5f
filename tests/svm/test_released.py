"""What earlier releases stored still opens whole, and their models predict as they did."""

import gzip
import json

import numpy as np
import optuna
import pytest
from optuna.storages import InMemoryStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.svm import KernelSVC, RadiusMarginBound
from optuna_swarm.svm.errors import StudyMismatchError
from optuna_swarm.svm.models import classifier
from optuna_swarm.svm.objectives import identity
from optuna_swarm.tabular import load_model
from tests.svm.releases import FIRST_X, FITS, FIXTURES, MODELS, WITH_COPIES, answers, fit

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna_swarm.svm.errors.SVMWarning",
    "ignore::optuna_swarm.tabular.TableWarning",
    "ignore:The groups parameter is ignored",
)

FACTS = {n: json.loads((FIXTURES / f"format-{n}.json").read_text()) for n in FITS}
# The calls whose rows today's release prepares and tunes as that release did.
CONTINUED = [
    (1, "default"),
    (1, "own scorer"),
    (2, "classes"),
    (2, "numbers"),
    *((3, case) for case in FITS[3] if case != "classes, groups"),
]
BEGUN_AGAIN = [(1, "repeated rows"), (1, "groups"), (2, "numbers, dates"), (3, "classes, groups")]


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    def unpack(release):
        log = tmp_path_factory.mktemp("release") / "studies.log"
        log.write_bytes(gzip.decompress((FIXTURES / f"format-{release}.log.gz").read_bytes()))
        return JournalStorage(JournalFileBackend(str(log)))

    return {release: unpack(release) for release in FITS}


def trials_of(storage, names):
    return {name: optuna.load_study(study_name=name, storage=storage).trials for name in names}


def copied(journal, names):
    storage = InMemoryStorage()
    for name in names:
        optuna.copy_study(from_study_name=name, from_storage=journal, to_storage=storage)
    return storage


@pytest.mark.parametrize("release", FITS)
def test_every_study_opens_whole(journals, release):
    for facts in FACTS[release].values():
        found = trials_of(journals[release], facts["stored"])
        assert {name: len(trials) for name, trials in found.items()} == facts["stored"]
        studies = (optuna.load_study(study_name=name, storage=journals[release]) for name in found)
        assert all(map(identity.Identity.of, studies))


@pytest.mark.parametrize(("release", "case"), CONTINUED)
def test_the_same_call_goes_on_with_its_stopped_studies(journals, release, case):
    facts = FACTS[release][case]
    storage = copied(journals[release], facts["stored"])
    before = trials_of(storage, facts["stored"])
    found = {study.study_name: study for study in fit(release, case, storage).studies_}
    for name, trials in before.items():
        assert found[name].trials[: len(trials)] == trials
    first = found[next(iter(before))]
    if case == "own scorer":  # Without gradients, the seed decides where a coarse score ends.
        assert len(first.trials) > 15
    else:
        best = facts["best"][0] if release == 1 else facts["best"][first.study_name]
        assert first.best_value < 1.02 * best


@pytest.mark.parametrize(("release", "case"), BEGUN_AGAIN)
def test_a_search_that_is_tuned_otherwise_today_starts_beside_the_old_one(journals, release, case):
    names = FACTS[release][case]["stored"]
    storage = copied(journals[release], names)
    before = trials_of(storage, names)
    model = fit(release, case, storage, n_trials=3)
    assert not {study.study_name for study in model.studies_} & set(names)
    assert trials_of(storage, names) == before


@pytest.mark.parametrize(("release", "case"), [(1, "named"), (2, "numbers, frame")])
def test_a_named_one_is_refused_and_stays_whole(journals, release, case):
    storage = copied(journals[release], ["named"])
    before = trials_of(storage, ["named"])
    with pytest.raises(StudyMismatchError, match="earlier release"):
        fit(release, case, storage)
    assert trials_of(storage, ["named"]) == before


def test_the_first_release_s_bound_goes_on_with_equal_rows_apart(journals, monkeypatch):
    monkeypatch.setattr(identity, "FORMAT", identity.FORMAT + 1)
    storage = copied(journals[1], ["bound"])
    study = optuna.load_study(study_name="bound", storage=storage, sampler=CLPSOBFGSSampler(seed=0))
    with pytest.raises(StudyMismatchError):
        RadiusMarginBound(**WITH_COPIES).claim(study)
    objective = RadiusMarginBound(**WITH_COPIES, equal_rows="apart")
    study.optimize(objective, n_trials=40)
    gradient = objective.evaluate(**study.best_params).gradient
    assert max(abs(gradient[name] * value) for name, value in study.best_params.items()) < 1e-3


def test_stored_arrays_predict_as_they_did_after_the_format_is_raised(monkeypatch):
    monkeypatch.setattr(classifier, "_FORMAT", classifier._FORMAT + 1)
    with np.load(FIXTURES / "kernel-svc-1.npz", allow_pickle=False) as arrays:
        found = KernelSVC.from_arrays(arrays).decision_function(FIRST_X[:10] + 0.1)
        assert found == pytest.approx(arrays["scores"], abs=1e-12)


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize("case", MODELS)
def test_saved_models_predict_as_they_did(release, case):
    found = answers(load_model(FIXTURES / MODELS[case].format(release)))
    expected = FACTS[release][case]["answers"]
    assert found["predict"] == pytest.approx(expected["predict"], abs=1e-9)
    np.testing.assert_allclose(found["more"], expected["more"], atol=1e-9)
