"""A numeric target: ``tune``, ``predict``, ``compare`` and the model file."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from optuna_swarm.cli import verdict
from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.tabular import TableError, load_model
from tests.cli.support import load, studies, told


def houses(n=120, seed=0):
    rng = np.random.default_rng(seed)
    area, noise, town = rng.uniform(40, 200, n), rng.normal(size=n), rng.choice(["Ely", "Rye"], n)
    price = 20_000 * np.sqrt(area) + 40_000 * (town == "Rye") + 5000 * rng.normal(size=n)
    return pd.DataFrame({"area": area, "noise": noise, "town": town, "price": price}).round(2)


def saved(frame, name="data.csv"):
    frame.to_csv(name, index=False)
    return name


def test_the_figures_are_those_of_the_saved_model(tune, command):
    train, test = houses(), houses(300, seed=1)
    flags = ["--test", saved(test, "test.csv"), "--model", "m", "--trials", 24]
    result = tune(saved(train), *flags, "--scoring", "neg_median_absolute_error")
    predicted = np.array(command("predict", "m", "test.csv").out.split(), dtype=float)
    np.testing.assert_array_equal(load_model("m").predict(test), predicted)
    actual, mean = test["price"], np.full(300, train["price"].mean())
    for key, expected in {
        "rmse": metrics.root_mean_squared_error(actual, predicted),
        "mae": metrics.mean_absolute_error(actual, predicted),
        "r2": metrics.r2_score(actual, predicted),
        "score": -metrics.median_absolute_error(actual, predicted),
        "baseline_rmse": metrics.root_mean_squared_error(actual, mean),
        "baseline_r2": metrics.r2_score(actual, mean),
        "baseline_mae": metrics.mean_absolute_error(actual, mean),
    }.items():
        assert result[key] == pytest.approx(expected, rel=1e-4)
    assert (result["task"], result["classes"], result["verdict"]) == ("regress", None, "better")
    assert result["rmse"] < 7000
    assert list(result["relevances"])[-1] == "noise"
    assert f"Error estimate: RMSE {result['rmse']:,.0f}, against" in result["told"]
    assert "R²" in studies("study.log")[result["result_study"]].user_attrs["estimate"]

    out = pd.read_csv(io.StringIO(command("predict", "m", "test.csv", "--interval", "--csv").out))
    assert list(out) == ["line", "prediction", "lower", "upper"]
    assert actual.between(out["lower"], out["upper"]).mean() == result["interval_coverage"]
    assert 0.82 < result["interval_coverage"] < 0.97
    with pytest.raises(TableError, match="no probabilities: it predicts numbers"):
        load_model("m").predict_proba(test)


def test_noise_is_no_better_than_guessing_and_the_command_resumes(tune):
    path = saved(houses().drop(columns="price"))
    flags = ["--target", "noise", "--trials", 6, "--kernel", "rbf"]
    assert "Verdict: no better than guessing" in tune(path, *flags, "--cross-validate", 3)["told"]
    assert [tune(path, *flags)["new_trials"] for _ in range(2)] == [6, 0]


def test_later_rows_at_another_level_are_pointed_out(tune):
    frame = houses(240).assign(day=np.arange(240))
    flags = ["--target", "price", "--time", "day", "--trials", 6, "--kernel", "rbf"]
    assert "too narrow" not in tune(saved(frame), *flags)["told"]
    frame["price"] += 100_000 * (frame["day"] >= 190)
    shifted = tune(saved(frame), *flags)
    assert shifted["r2"] < 0 < shifted["baseline_rmse"] - shifted["rmse"]
    assert "does not follow the drift" in verdict.facts(shifted | {"verdict": "better"})["verdict"]
    assert "their own mean would beat the model" in shifted["told"]
    assert "intervals are too narrow" in shifted["told"]


def test_a_few_whole_numbers_are_still_classes_with_a_hint():
    path = saved(houses().assign(price=lambda frame: frame["price"] // 40_000))
    assert len(load(path).classes) > 3
    assert "--task regress uses their order" in told(load(path))
    assert load(path, "--task", "regress").y_train.dtype == float
    assert "--task" not in told(load(path, "--task", "classify"))


def test_targets_as_people_write_them_and_a_code_among_them():
    frame = houses()
    expected = load(saved(frame.drop(index=[3, 7]))).data.examples.y
    prices = frame["price"].map("${:,.2f}".format).mask(frame.index == 3, "n/a")
    problem = load(saved(frame.assign(price=prices.mask(frame.index == 7, "-999"))))
    np.testing.assert_array_equal(problem.data.examples.y, expected)
    assert "-999 on line 9" in told(problem)


@pytest.mark.parametrize("flags", [[], ["--objective", "evidence", "--kernel", "laplace"]])
def test_compare_reports_the_rmse(flags, command):
    runs = ["--samplers", "clpso-bfgs,random", "--seeds", 1, "--trials", 8, "--storage", "s.log"]
    out = command("compare", saved(houses()), *runs, *flags, "--report", "r.html").out
    assert "test RMSE" in out
    row = next(line.split() for line in out.splitlines() if line.startswith("clpso-bfgs "))
    assert 3000 < float(row[2].replace(",", "")) < 15_000


@pytest.mark.filterwarnings("ignore::optuna_swarm.svm.errors.SVMWarning")
@pytest.mark.parametrize("columns", [["area", "noise"], ["area", "town"]])
@pytest.mark.parametrize("kind", [SwarmSVC, SwarmSVR])
def test_an_estimators_file_predicts_as_the_estimator_does(kind, columns, command):
    train, new = houses(60), houses(20, seed=1)
    new.loc[:1, "area"] = [-999, np.nan]
    y = train["price"] if kind is SwarmSVR else (train["price"] > 230_000).map(str)
    estimator = kind(n_trials=4, kernel="matern", random_state=0).fit(train[columns], y)
    estimator.save("m")
    expected = estimator.predict(new[columns])
    printed = np.array(command("predict", "m", saved(new)).out.split(), dtype=expected.dtype)
    assert printed.tolist() == pytest.approx(expected.tolist())
