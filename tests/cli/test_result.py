"""What ``tune`` says about its model, wild cells, and ``predict --probabilities``."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from optuna_swarm.tabular import OutOfRangeWarning, load_model
from tests.cli.support import load, studies, told


def patients(n=200, seed=0, shift=0.0):
    """The chance of "ill" is a logistic function of the dose."""
    rng = np.random.default_rng(seed)
    dose, mass = rng.normal(size=(2, n))
    chance = 1 / (1 + np.exp(-2 * dose - shift))
    frame = pd.DataFrame({"dose": 40 + 4 * dose, "mass": 4000 + 500 * mass}).round(2)
    return frame.assign(state=np.where(rng.random(n) < chance, "ill", "well")), chance


def saved(frame, name="data.csv"):
    frame.to_csv(name, index=False)
    return name


def test_the_figures_are_those_of_the_saved_model_and_come_in_a_readers_order(tune, command):
    test, chance = patients(400, seed=1)
    flags = ["--test", saved(test, "test.csv"), "--trials", 8, "--scoring", "f1", "--model", "m"]
    result = tune(saved(patients(500)[0]), *flags)
    out = pd.read_csv(io.StringIO(command("predict", "m", "test.csv", "--probabilities").out))
    assert list(out) == ["prediction", "ill", "well"]
    actual, predicted = test["state"], out["prediction"]
    assert result["confusion_matrix"] == metrics.confusion_matrix(actual, predicted).tolist()
    for key, expected in {
        "balanced_accuracy": metrics.balanced_accuracy_score(actual, predicted),
        "auc": metrics.roc_auc_score(actual, out["well"]),
        "score": metrics.f1_score(actual, predicted, pos_label="well"),
    }.items():
        assert result[key] == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(out["ill"] + out["well"], 1)
    thirds = pd.qcut(out["ill"], 3, labels=False)
    said, true = (pd.Series(p).groupby(thirds).mean() for p in (out["ill"], chance))
    np.testing.assert_allclose(said, true, atol=0.1)
    assert np.ptp(said) > 0.4
    np.testing.assert_allclose(load_model("m").predict_proba(test), out[["ill", "well"]])

    order = ["Verdict: better than guessing.", "Error estimate", "Confusion", "Balanced accuracy"]
    order += ["AUC", "f1:", "Most relevant", "Model: ", "The result is in study"]
    places = [result["told"].index(f"{text}", result["told"].index("Verdict")) for text in order]
    assert places == sorted(places)


def test_a_model_that_always_gives_one_answer_says_so_and_the_remedy_works(tune):
    path = saved(patients(300, shift=-3.2)[0].assign(dose=lambda f: f["dose"] + f["mass"] % 9))
    plain = tune(path, "--trials", 6, "--holdout", 0.5)
    assert "Verdict: no better than guessing" in plain["told"]
    assert "always answers 'well'. It does rank the rows (AUC 0." in plain["told"]
    assert "--class-weight balanced" in plain["told"]
    weighted = tune(path, "--trials", 6, "--holdout", 0.5, "--class-weight", "balanced")
    assert "Verdict: better than guessing, with all classes counted alike" in weighted["told"]
    assert weighted["balanced_accuracy"] > plain["balanced_accuracy"] + 0.15


def test_cross_validation_tests_every_row_and_stores_only_the_search_on_all(tune):
    path = saved(patients(90)[0])
    assert (
        "--cross-validate gives a steadier"
        in tune(path, "--trials", 1, "--storage", "a.log")["told"]
    )
    result = tune(path, "--trials", 3, "--cross-validate", 3)
    assert (result["training_rows"], result["test_rows"], result["test_folds"]) == (90, 90, 3)
    assert np.sum(result["confusion_matrix"]) == 90
    assert list(studies("study.log")) == result["studies"]


def test_one_study_holds_the_result_and_the_others_point_to_it(tune, clean_file):
    tune(clean_file, "--widths", "per_feature", "--trials", 1)
    result = tune(clean_file, "--widths", "per_feature")
    attrs = {name: study.user_attrs for name, study in studies("study.log").items()}
    assert len(attrs) > 1
    assert {found["result_study"] for found in attrs.values()} == {result["result_study"]}
    assert [name for name in attrs if attrs[name].get("estimate")] == [result["result_study"]]
    held = attrs[result["result_study"]]
    assert held["estimate"]["error"] in result["told"]
    assert list(held["relevances"].items()) == list(result["relevances"].items())
    assert f"The result is in study {result['result_study']}." in result["told"]


def test_widths_that_are_all_but_equal_rank_nothing(tune):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
    result = tune(saved(noise.assign(state=["ill", "well"] * 30)))
    assert result["relevances"] is None
    assert "no ranking" in result["told"]


@pytest.mark.parametrize(("column", "value"), [("dose", 37800), ("dose", -999), ("mass", 9999999)])
def test_a_wild_cell_is_named_and_leaves_the_scale_alone(column, value):
    frame, test = patients()[0], saved(patients(seed=1)[0], "test.csv")
    clean = load(saved(frame), "--test", test)
    frame.loc[10, column] = value
    dirty = load(saved(frame), "--test", test)
    assert f"{column!r} has {value} on line 12" in told(dirty)
    np.testing.assert_allclose(dirty.X_test, clean.X_test, atol=0.03)
    kept = load("data.csv", "--test", test, "--keep-wild")
    assert "Warning" not in told(kept)
    assert kept.X_test.std(axis=0).min() < 0.1


def test_predict_names_the_columns_in_another_unit_and_no_others(tune, command):
    tune(saved(patients()[0]), "--trials", 1, "--model", "m")
    new = patients(50, seed=2)[0]
    assert command("predict", "m", saved(new, "new.csv")).err == ""
    new["mass"] /= 1000
    (warning,) = command("predict", "m", saved(new, "new.csv")).err.splitlines()
    assert warning.startswith("Warning: Columns are far outside what training saw")
    assert "'mass'" in warning
    assert "'dose'" not in warning
    with pytest.warns(OutOfRangeWarning, match="'mass' is around"):
        load_model("m").predict(new)
