"""Dates, many categories, thresholds and explanations, in the command."""

import io

import numpy as np
import pandas as pd
import pytest

from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.tabular import DependentRowsWarning, TableEncoder, load_model, read_table
from tests.cli.support import load, told

rng = np.random.default_rng(0)
SHOP = rng.integers(30, size=300)
SALES = pd.DataFrame(
    {
        "day": pd.date_range("2021-01-01", periods=300, freq="3D"),
        "shop": [f"shop {k}" for k in SHOP],
        "price": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300).round(2)),
        "open": pd.to_timedelta(rng.integers(4, 12, 300), "h"),
    }
)
LEVEL = 4 * np.sin(SHOP) + 3 * (SALES["day"].dt.day_of_week > 4) + rng.normal(size=300)


def saved(target, name="data.csv"):
    table = SALES.assign(sales=target)
    (table.to_csv if "csv" in name else table.to_parquet)(name, index=False)
    return name


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_the_command_encodes_as_the_estimators_do_and_says_how(name):
    problem = load(saved(LEVEL, name), "--test", name)
    np.testing.assert_allclose(problem.X_train, TableEncoder().fit_transform(SALES, LEVEL))
    for line in (
        "Made of day: trend, season, day of month, weekday, weekend.",
        "Made of shop: 12 indicators, and the mean target of each of its 30 categories.",
        "Made of price: its value, and whether it is missing.",
        "Made of open: its length.",
    ):
        assert line in told(problem)


def test_the_saved_model_explains_its_predictions(tune, command):
    result = tune(saved(LEVEL), "--kernel", "rbf", "--trials", 8, "--model", "model")
    assert result["rmse"] < 1.5
    assert list(result["relevances"])[:2] == ["shop", "day"]
    SALES[:6].to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(command("predict", "model", "new.csv", "--explain").out))
    assert set(found) == {"prediction", "baseline", *SALES}
    expected = load_model("model").predict(SALES[:6])
    assert found.pop("prediction").tolist() == pytest.approx(expected)
    assert found.sum(axis=1).tolist() == pytest.approx(expected)
    assert np.corrcoef(found["shop"], np.sin(SHOP[:6]))[0, 1] > 0.9


def test_a_threshold_is_reported_and_saved_and_needs_no_new_search(tune):
    path = saved(np.where(LEVEL + rng.normal(0, 2, 300) > 4, "High", "low"))
    flags = "--widths", "shared", "--trials", 4, "--model", "model"
    result = tune(path, *flags, "--cost", "high=9")
    assert (result["costs"], result["threshold"]) == ({"High": 9}, pytest.approx(0.9))
    assert "Cost: " in result["told"]
    model = load_model("model")
    assert ((model.predict(SALES) == "High") == (model.predict_proba(SALES)[:, 0] > 0.1)).all()
    result = tune(path, *flags, "--recall", "High=0.95")
    (hits, misses), _ = result["confusion_matrix"]
    assert (result["new_trials"], hits / (hits + misses)) == (0, pytest.approx(0.95, abs=0.15))
    assert f"Recall: finds {hits} of {hits + misses} rows of 'High'" in result["told"]


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        (LEVEL, "--cost a=2", "--cost is for classes"),
        (LEVEL > 0, "--recall maybe=0.9", "there is no class 'maybe', only False, True"),
        (LEVEL > 0, "--recall 0.9", "not a class and a number"),
        (LEVEL > 0, "--recall True=90", "not above 0 and below 1"),
        (LEVEL > 0, "--trees --kernel rbf --storage s.log", "--trees needs least-squares members"),
    ],
)
def test_a_flag_that_does_not_suit_the_table_is_refused(command, target, flags, message):
    result = command("tune", saved(target), *flags.split())
    assert result.status != 0
    assert message in result.err.splitlines()[-1]


@pytest.mark.filterwarnings("ignore::optuna_swarm.tabular.TableWarning")
@pytest.mark.parametrize("estimator", [SwarmSVC, SwarmSVR])
def test_read_table_and_fit_and_save_give_the_commands_model(estimator, tune):
    months = pd.date_range("2016-01-01", periods=60, freq="MS").strftime("%m/%d/%Y")
    level = np.arange(60) / 6 + LEVEL[:60].to_numpy() / 9
    labels = np.where(level > 5, ["high", "high", "HIGH"] * 20, "low")
    target = labels if estimator is SwarmSVC else np.r_[level[:-1], 9000]
    price = SALES["price"][:60].fillna(-1)
    table = pd.DataFrame({"id": range(60), "y": target, "month": months, "price": price})
    table.to_csv("data.csv", index=False, sep=";", decimal=",")
    flags = "--target y --date-order mdy --missing=-1,0 --keep-wild --kernel rbf --trials 2"
    result = tune("data.csv", *flags.split(), "--test", "data.csv", "--model", "command")
    assert "Rows that are close in 'month'" in result["doubts"][0]

    frame = read_table("data.csv", date_order="mdy", missing="-1,0", keep_wild=True)
    fitted = estimator(kernel="rbf", n_trials=2, random_state=0)
    with pytest.warns(DependentRowsWarning, match="Rows that are close in 'month'.*times='month'"):
        fitted.fit(frame.drop(columns="y"), frame["y"]).save("python")
    ours, theirs = load_model("python"), load_model("command")
    assert (ours.encoder.schema_, ours.classes) == (theirs.encoder.schema_, theirs.classes)
    assert ours.predict("data.csv").tolist() == pytest.approx(theirs.predict("data.csv").tolist())
