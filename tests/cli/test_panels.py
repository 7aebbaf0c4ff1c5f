"""The panels that ``tune`` leaves, as the dashboard's server gives them from each storage."""

import json
import os
import uuid
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna_dashboard
import pandas as pd
import pytest

from optuna_swarm.cli.progress import Progress
from optuna_swarm.cli.storage import open_storage
from tests.report.helpers import by_name, whole_result

STEM = "Größe 体重 🌡 of the specimen, as measured on day"


def panels(location, name):
    """Return a study's figures by their names."""
    with open_storage(location) as storage:
        environ = {"PATH_INFO": f"/api/studies/{storage.get_study_id_from_name(name)}"}
        setup_testing_defaults(environ)
        reply = b"".join(optuna_dashboard.wsgi(storage)(environ, lambda *_: None))
    items = json.loads(reply)["plotly_graph_objects"]
    return by_name({item["id"]: item["graph_object"] for item in items})


@pytest.fixture
def table():
    X = np.random.default_rng(0).normal(size=(100, 3))
    frame = pd.DataFrame(X, columns=[f"{STEM} {day} in the morning, in grams" for day in (1, 2, 3)])
    frame.assign(y=np.sin(X[:, 1]) + X[:, 2] / 4).to_csv("data.csv", index=False)
    return "data.csv"


@pytest.mark.parametrize(
    "where",
    [
        "study.db",
        pytest.param("OPTUNA_SWARM_POSTGRESQL", marks=pytest.mark.server),
        pytest.param("OPTUNA_SWARM_MARIADB", marks=pytest.mark.server),
    ],
)
def test_a_regression_has_one_study_that_agrees_with_the_terminal(where, table, tune):
    location = where if "." in where else os.environ.get(where) or pytest.skip(f"no {where}")
    flags = ["--storage", location, "--study-name", uuid.uuid4().hex, "--kernel", "matern"]
    result = tune(table, *flags, "--trials", 12)
    assert "Warning" not in result["told"]
    shown = panels(location, result["result_study"])
    assert f"RMSE {result['rmse']:.4g}, against" in whole_result(shown)
    assert sum(len(trace["x"]) for trace in shown["test"]["data"][1:]) == result["test_rows"]
    bars, names = shown["relevances"]["data"][0], shown["relevances"]["layout"]["yaxis"]["ticktext"]
    assert bars["x"] == pytest.approx(list(result["relevances"].values()), rel=1e-5)
    assert ["day 2" in names[0], "day 3" in names[1], "day 1" in names[2]] == [True] * 3

    (other,) = set(result["studies"]) - {result["result_study"]}
    shown = panels(location, other)
    assert f"in study {result['result_study']}" in whole_result(shown)
    assert "test" not in shown
    assert not any(bars.get("x") for bars in shown.get("relevances", {}).get("data", []))


def test_equal_widths_draw_no_ranking(tune, clean_file):
    result = tune(clean_file, "--widths", "shared", "--drop", "colour", "--trials", 3)
    assert "relevances" not in panels("study.log", result["result_study"])


def test_ctrl_c_brings_the_panels_up_to_date(command, clean_file, monkeypatch):
    def interrupt(self, study, trial):
        if trial.number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "__call__", interrupt)
    assert command("tune", clean_file, "--study-name", "s", "--storage", "s.log").status == 130
    shown = panels("s.log", "s")
    assert [len(t["x"]) for t in shown["search"]["data"] if t["name"] == "trials"] == [4]
    assert "not yet chosen" in whole_result(shown)
