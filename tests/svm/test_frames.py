"""Raw frames, saving, pickles, silence and scikit-learn's global settings."""

import logging
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score

from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.tabular import DependentRowsWarning, TableWarning, load_model

rng = np.random.default_rng(0)
RAW = pd.DataFrame(
    {
        "region": rng.choice(["north", "south", "east", "west"], 300),
        "age": np.where(rng.random(300) < 0.1, np.nan, rng.normal(50, 10, 300)),
        " income ": rng.normal(3e4, 5e3, 300),
        "member": rng.random(300) < 0.5,
    }
)
LABELS = pd.Series(np.where(RAW["region"].isin(["north", "east"]), "stays", "goes"), name="churn")
X, y = RAW[:80], LABELS[:80]
NUMBERS = X[["age", " income "]].fillna(50)


def quick(**options):
    return SwarmSVC(n_trials=6, random_state=0, **options)


@pytest.fixture(scope="module")
def model():
    return SwarmSVC(scoring=None, probability=True, random_state=0).fit(X, y)


def test_text_and_gaps_go_straight_in_and_relevances_are_by_column(model):
    assert model.score(RAW[80:], LABELS[80:]) == model.best_score_ == 1
    assert list(model.feature_relevances_) == list(model.feature_names_in_) == list(RAW.columns)
    assert model.feature_importances_.tolist() == list(model.feature_relevances_.values())
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_relevances_["region"] > 0.8


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"region": "category"}).set_axis(frame.index[::-1] * 2),
    ],
    ids=["polars", "nullable", "categorical"],
)
def test_other_kinds_of_frame_give_the_same_model(convert):
    expected = quick().fit(X, y).decision_function(RAW)
    assert quick().fit(convert(X), y).decision_function(convert(RAW)) == pytest.approx(expected)


def test_new_rows_are_matched_by_name(model):
    shuffled = RAW.iloc[:, ::-1].assign(churn=LABELS)
    assert model.decision_function(shuffled) == pytest.approx(model.decision_function(RAW))
    for rows, message in (RAW.drop(columns="age"), "'age'"), (RAW[:0], "no rows"):
        with pytest.raises(ValueError, match=message):
            model.predict(rows)


def test_gaps_in_new_rows_are_filled_though_training_had_none():
    fitted, row = quick().fit(NUMBERS, y), NUMBERS[:1]
    found = fitted.decision_function(row.assign(age=np.nan))
    assert found == pytest.approx(fitted.decision_function(row.assign(age=50)), abs=0.01)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", object])
def test_labels_keep_their_type(dtype):
    classes = quick().fit(X, (y == "goes").astype(int).astype(dtype)).classes_
    assert list(map(str, classes)) == (["False", "True"] if dtype == "boolean" else ["0", "1"])


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_missing_label_is_refused_by_its_position(gap):
    with pytest.raises(ValueError, match=r"y has no value .* position 2"):
        quick().fit(X, [*y[:2], gap, *y[3:]])


def test_columns_that_are_left_out_or_give_the_labels_away_are_named():
    with pytest.warns(TableWarning, match=r"'seen'.*own text.*TableEncoder\(categorical='seen'\)"):
        fitted = quick().fit(X.assign(seen=[f"by user {k}" for k in range(80)]), y)
    assert fitted.feature_relevances_["seen"] == 0
    with pytest.warns(DependentRowsWarning, match="groups='patient_id'"):
        quick().fit(NUMBERS.assign(patient_id=np.arange(80) // 4), y)
    with pytest.warns(DependentRowsWarning, match="'Sample Number' looks like a serial.*times="):
        quick().fit(NUMBERS.assign(**{"Sample Number": 1000 + 7 * np.arange(80)}), sorted(y))


@pytest.mark.filterwarnings("ignore::optuna_swarm.svm.errors.OutOfRangeWarning")
@pytest.mark.parametrize("rows", [X, NUMBERS, NUMBERS.to_numpy()], ids=["raw", "numbers", "array"])
def test_a_saved_model_predicts_as_the_estimator_does(rows, tmp_path):
    fitted = quick(probability=True).fit(rows, np.where(NUMBERS["age"] > 50, "old", "young"))
    fitted.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    rows = rows.replace(rows["age"][0], -999) if hasattr(rows, "columns") else rows
    assert loaded.predict(rows).tolist() == fitted.predict(rows).tolist()
    assert loaded.predict_proba(rows) == pytest.approx(fitted.predict_proba(rows), abs=1e-6)


@pytest.mark.parametrize("estimator", [SwarmSVC, SwarmSVR])
@pytest.mark.parametrize("as_object", [False, True])
def test_a_pickle_needs_no_database(estimator, as_object, tmp_path):
    (folder := tmp_path / "runs").mkdir()
    url = f"sqlite:///{folder / 'svm.db'}"
    storage = optuna.storages.RDBStorage(url) if as_object else url
    fitted = estimator(storage=storage, n_trials=2).fit(X, (y == "goes") * 1)
    saved, best = pickle.dumps(fitted), fitted.study_.best_value
    shutil.rmtree(folder)
    loaded = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert loaded.predict(RAW).tolist() == fitted.predict(RAW).tolist()
    assert loaded.study_.best_value == best
    assert "result" in loaded.result_study_.user_attrs


@pytest.mark.parametrize(
    "setting",
    [
        {"transform_output": "pandas"},
        {"transform_output": "polars"},
        {"enable_metadata_routing": True},
        {"assume_finite": True, "skip_parameter_validation": True, "working_memory": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [X, NUMBERS], ids=["raw", "numbers"])
def test_global_settings_change_nothing(setting, rows):
    def probabilities():
        fitted = quick(probability=True).fit(rows, y, sample_weight=1 + np.arange(80) % 2)
        return fitted.predict_proba(rows)

    with sklearn.config_context(**setting):
        found = probabilities()
    assert found == pytest.approx(probabilities())


def test_groups_reach_a_fit_inside_cross_validation():
    groups = np.arange(80) // 4
    by_name = cross_val_score(
        quick(),
        X.assign(site=groups),
        y,
        groups=groups,
        cv=GroupKFold(2),
        params={"groups": "site"},
    )
    with sklearn.config_context(enable_metadata_routing=True):
        routed = quick().set_fit_request(groups=True)
        by_route = cross_val_score(routed, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert by_name == pytest.approx(by_route)


@pytest.fixture
def logged(caplog):
    """The lines of Optuna's logger, at its default level."""
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, "optuna"):
        yield caplog
    logger.removeHandler(caplog.handler)


def test_it_is_quiet_unless_asked_and_leaves_the_level_as_it_was(logged):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: quick().fit(NUMBERS, y), range(3)))
    with pytest.raises(ValueError, match="one class"):
        quick().fit(NUMBERS, np.zeros(80))
    assert logged.text == ""
    assert optuna.logging.get_verbosity() == logging.INFO
    quick(verbose=True).fit(NUMBERS, y)
    assert "Trial 0 finished" in logged.text


def test_a_fresh_process_such_as_a_worker_prints_nothing():
    code = (
        "from sklearn.datasets import load_wine; from optuna_swarm.svm import SwarmSVC;"
        "SwarmSVC().fit(*load_wine(return_X_y=True))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")
