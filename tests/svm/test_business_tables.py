"""Dates, durations, gaps, many categories and trends, from a raw frame to a prediction."""

import datetime
import json

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils import get_tags

from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.tabular import load_model

pytestmark = pytest.mark.filterwarnings("ignore::optuna_swarm.tabular.DependentRowsWarning")


def regressor(**options):
    return SwarmSVR(**{"kernel": "rbf", "random_state": 0} | options)


def rmse(model, X, y):
    return root_mean_squared_error(y, model.predict(X))


def test_a_date_tells_the_season_and_the_weekday():
    rng = np.random.default_rng(0)
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.permutation(1095)[:300], unit="D")
    y = (
        8 * np.sin(day.day_of_year.to_numpy() / 58.13)
        + 10 * (day.day_of_week == 2)
        + rng.normal(size=300)
    )
    X = pd.DataFrame({"day": day.strftime("%Y-%m-%d")})
    model = regressor().fit(X[:200], y[:200])
    assert rmse(model, X[200:], y[200:]) < 1.5
    assert model.encoder_.uses_ == {"day": "trend, season, day of month, weekday, weekend"}
    assert (model.predict(X.assign(day=day)) == model.predict(X)).all()


@pytest.mark.parametrize("form", ["pandas", "python", "text", "polars"])
def test_a_duration_is_a_feature(form):
    hours = np.random.default_rng(0).integers(1, 60, 60) / 2
    took = pd.to_timedelta(hours, unit="h")
    cells = {"pandas": took, "text": took.astype(str)}.get(form, list(took.to_pytimedelta()))
    X = pl.DataFrame({"took": cells}) if form == "polars" else pd.DataFrame({"took": cells})
    model = regressor().fit(X, 6 * hours)
    found = model.predict({"took": datetime.timedelta(hours=10, minutes=15)})
    assert found == pytest.approx([61.5], abs=0.2)


def test_every_one_of_many_categories_counts():
    rng = np.random.default_rng(0)
    shop = np.r_[rng.permutation(np.arange(360) % 120), np.arange(120)]
    X = pd.DataFrame({"shop": [f"shop {k}" for k in shop], "discount": rng.normal(size=480)})
    y = rng.normal(0, 5, 120)[shop] + X["discount"] + rng.normal(size=480)
    model = regressor().fit(X[:360], y[:360])
    assert rmse(model, X[360:], y[360:]) < 1.8
    assert model.best_score_ < model.score(X[360:], y[360:]) + 0.02
    assert model.predict({"shop": "new", "discount": 0}) == pytest.approx(y[:360].mean(), abs=1)


@pytest.mark.parametrize("estimator", [SwarmSVC, SwarmSVR])
@pytest.mark.parametrize("rows", ["independent", "copies", "groups"])
def test_many_categories_of_pure_noise_earn_no_score(estimator, rows):
    rng = np.random.default_rng(0)
    unit = np.arange(240) // (1 if rows == "independent" else 3)
    X = pd.DataFrame({"code": [f"c{k}" for k in rng.integers(70, size=240)[unit]]})
    X["size"] = rng.normal(size=240)[unit if rows == "copies" else slice(None)]
    y = rng.normal(size=240)[unit]
    y, chance = (y > 0, 0.66) if estimator is SwarmSVC else (y, 0.1)
    model = estimator(n_trials=12, random_state=0).fit(X, y, unit if rows == "groups" else None)
    assert model.best_score_ < chance


@pytest.mark.parametrize("form", ["frame", "array", "masked", "code"])
@pytest.mark.filterwarnings("ignore:Cells far from the rest")
def test_a_gap_that_tells_the_class_is_learnt(form):
    rng = np.random.default_rng(0)
    is_silent, cells = rng.random(300) < 0.3, rng.integers(1, 6, (300, 2)) + rng.random((300, 2))
    holed = np.ma.array(cells, mask=np.outer(is_silent, [True, False]))
    X = holed if form == "masked" else holed.filled(-999 if form == "code" else np.nan)
    X = pd.DataFrame(X, columns=["rating", "age"]) if form in ("frame", "code") else X
    X = X.assign(town="Ely") if form == "code" else X
    model = SwarmSVC(n_trials=8, random_state=0).fit(X[:100], is_silent[:100])
    assert model.score(X[100:], is_silent[100:]) > 0.97
    assert get_tags(model).input_tags.allow_nan


@pytest.mark.parametrize("how", ["dates", "numbers", "beside the table"])
def test_later_rows_get_the_latest_level(how, tmp_path):
    rng, steps = np.random.default_rng(0), np.arange(215)
    X = pd.DataFrame({"price": rng.normal(size=215), "rain": rng.normal(size=215)})
    y = 0.1 * steps - 3 * X["price"] + rng.normal(size=215)
    if how != "beside the table":
        X["day"] = steps if how == "numbers" else pd.date_range("2022-01-01", periods=215)
    model = regressor().fit(X[:200], y[:200], times="day" if "day" in X else steps[:200])
    assert rmse(model, X[200:], y[200:]) < 2.5  # The mean of the past is off by 11.
    assert rmse(model, X[200:][["price", "rain"]], y[200:]) < 2.5
    assert list(model.feature_relevances_) == list(X)
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.predict(X[200:]) == pytest.approx(model.predict(X[200:]), abs=1e-5)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "times"])
def test_what_lies_under_a_mask_is_not_learnt(name):
    arguments = {"X": np.arange(20.0)[:, None], "y": np.arange(20.0)}
    arguments[name] = np.ma.array(1 + np.arange(20), mask=np.arange(20) == 7)
    with pytest.raises(ValueError, match=f"{name} has no value .* position 7"):
        regressor().fit(**arguments)


@pytest.mark.parametrize("beside", [{}, {"town": ["Ayr", "Ely", "Rye"] * 10}], ids=len)
def test_truth_values_and_0_or_1_are_the_same(beside):
    flags = pd.DataFrame({"member": np.arange(30) % 2 > 0, "basket": np.arange(30) ** 0.5} | beside)
    forms = [flags.astype({"member": kind}) for kind in (bool, int, float, "boolean", "Int8")]
    for seen in forms[:2]:
        model = regressor(n_trials=4).fit(seen, 10 * flags["member"] + flags["basket"])
        assert np.ptp([model.predict(form) for form in forms], axis=0).max() == 0
        rows = [{**flags.iloc[1], "member": cell} for cell in (True, 1, 1.0, np.True_)]
        assert [model.predict(row)[0] for row in rows] == pytest.approx(
            [model.predict(seen)[1]] * 4
        )


@pytest.mark.parametrize("estimator", [SwarmSVC, SwarmSVR])
def test_idle_categories_get_little_relevance(estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"usage": rng.normal(size=200), "tenure": rng.normal(size=200)})
    X = X.assign(**{name: rng.choice(list("abcdefghij"), 200) for name in ("branch", "agent")})
    y = X["usage"] + 0.7 * X["tenure"] + rng.normal(0, 0.4, 200)
    model = estimator(kernel="rbf", random_state=0).fit(X, y > 0 if estimator is SwarmSVC else y)
    usage, tenure, *idle = model.feature_relevances_.values()
    assert usage > tenure > 0.2 > sum(idle)


@pytest.mark.parametrize("classes", [0, 2, 3], ids=["numbers", "two classes", "three classes"])
def test_trees_join_the_kernels_where_thresholds_matter(classes, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.poisson(4, (900, 3)) + rng.random((900, 3)), columns=list("abc"))
    y = ((X["a"] > 3.5) & (X["b"] > 4.5)).astype(int) + (X["c"] > 6) * (classes != 2)
    y = y if classes else y + rng.normal(0, 0.05, 900)
    options = {"kernel": "matern", "n_trials": 10, "random_state": 0}
    kind, options = (SwarmSVC, options | {"probability": True}) if classes else (SwarmSVR, options)
    both, alone = (kind(trees=t, **options).fit(X[:300], y[:300]) for t in (True, False))
    assert both.trees_weight_ > alone.trees_weight_ == 0

    def outputs(model):
        return (model.predict_proba if classes else model.predict)(X[300:])

    loss = log_loss if classes else root_mean_squared_error
    assert loss(y[300:], outputs(both)) < 0.8 * loss(y[300:], outputs(alone))
    both.save(tmp_path / "model")
    assert outputs(load_model(tmp_path / "model")) == pytest.approx(outputs(both), abs=1e-6)


@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"loss": "hinge"}, {"objective": "cv"}])
def test_trees_beside_a_plain_svm_are_refused(options):
    with pytest.raises(ValueError, match="trees=True needs least-squares members"):
        SwarmSVC(trees=True, **options).fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize("letter", ["x", "表"])
def test_every_attribute_fits_mysql(letter):
    names = [f"{letter * 150}{k}{letter * 150}" for k in range(260)]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 260)), columns=names)
    model = regressor(n_trials=1, storage=optuna.storages.InMemoryStorage()).fit(X, X[names[0]])
    assert list(model.feature_relevances_) == names
    assert len(set(model.study_.user_attrs["swarm_svm"]["features"])) == 260
    assert max(len(json.dumps(value)) for value in model.study_.user_attrs.values()) < 65_535
