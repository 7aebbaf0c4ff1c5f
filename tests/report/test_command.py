"""``optuna-swarm compare``."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from optuna_swarm.cli import main
from optuna_swarm.svm import LeaveOneOutError, RadiusMarginBound
from tests.cli.support import load
from tests.cli.support import studies as stored
from tests.report.helpers import HOSTILE

TINY = ["--seeds", "1", "--trials", "4", "--samplers", "pso,grid"]
JOURNAL = ["--storage", "studies.log"]  # several times quicker than the default, SQLite
SMALL = [*TINY, *JOURNAL]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_prints_a_table_stores_studies_and_writes_a_report(capsys, tmp_path):
    names = ["clpso-bfgs", "pso", "aps", "tpe", "cmaes"]
    flags = ["--samplers", ",".join(names), "--seeds", "2", "--trials", "3", "--report", "r.html"]
    assert main(["compare", "iris", *flags, *JOURNAL]) == 0
    out = capsys.readouterr().out
    rows = {line.split()[0]: line.split() for line in out.splitlines() if line}
    studies = stored("studies.log")
    assert [len(study.trials) for study in studies.values()] == [3] * 10
    for name in names:
        values = [study.best_value for key, study in studies.items() if f"/{name}/" in key]
        assert float(rows[name][1]) == pytest.approx(sum(values) / 2, rel=1e-5)
    for text in ("test error", "Best value: ", "same 30 test rows"):
        assert text in " ".join(out.split())
    assert "<h1>Samplers compared on iris</h1>" in (tmp_path / "r.html").read_text("utf-8")


def test_ctrl_c_keeps_trials_and_the_same_command_resumes(capsys, monkeypatch):
    evaluate, calls = RadiusMarginBound.evaluate, []

    def interrupted(self, **params):
        calls.append(params)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return evaluate(self, **params)

    monkeypatch.setattr(RadiusMarginBound, "evaluate", interrupted)
    assert main(["compare", "iris", *TINY]) == 130
    assert "same command resumes" in capsys.readouterr().err
    assert main(["compare", "iris", *TINY]) == 0
    first = capsys.readouterr().out
    assert "optuna-dashboard sqlite:///" in first
    assert main(["compare", "iris", *TINY]) == 0
    assert capsys.readouterr().out == first
    assert len(calls) == 2 * 4 + 1


def test_other_settings_get_other_studies_and_a_reused_name_is_refused(capsys):
    assert main(["compare", "iris", *SMALL]) == 0
    assert main(["compare", "iris", *SMALL, "--objective", "cv", "--folds", "3"]) == 0
    assert "3-fold accuracy" in capsys.readouterr().out
    studies = stored("studies.log")
    assert [study.direction.name for study in studies.values()] == ["MINIMIZE"] * 2 + [
        "MAXIMIZE"
    ] * 2

    assert main(["compare", "wine", *SMALL, "--study-name", next(iter(studies)).split("/")[0]]) == 1
    assert "other data" in capsys.readouterr().err


def test_test_rows_are_scored_and_change_no_trial(capsys):
    frame = load_iris(as_frame=True).frame
    frame[::2].to_csv("train.csv", index=False)
    frame[1::2].to_csv("right.csv", index=False)
    frame[1::2].assign(target=0).to_csv("wrong.csv", index=False)
    errors = []
    for test in ("right.csv", "wrong.csv"):
        flags = ["--samplers", "grid", "--seeds", "1", "--trials", "9", "--test", test]
        assert main(["compare", "train.csv", *flags, *JOURNAL]) == 0
        [row] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("grid")]
        errors.append(float(row.split()[2].rstrip("%")))
    assert errors[0] < 15 < 60 < errors[1]
    assert len(stored("studies.log")) == 1


def test_a_sample_of_rows_per_feature_widths_and_hostile_names(capsys, tmp_path):
    X, y = load_iris(return_X_y=True)
    pd.DataFrame(X, columns=HOSTILE).assign(label=y).to_csv("a&b.csv", index=False)
    flags = ["--max-rows", "60", "--widths", "per_feature", "--report", "r.html"]
    assert main(["compare", "a&b.csv", *SMALL, *flags]) == 0
    out = capsys.readouterr().out
    assert "the same 60 of these 120 rows" in out
    assert "The grid is left out" in out
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "a&amp;b.csv" in page
    assert HOSTILE[0] not in page


@pytest.mark.parametrize(
    ("flags", "make_objective", "field"),
    [
        (["--kernel", "matern"], LeaveOneOutError, "value"),
        (["--loss", "squared_hinge"], RadiusMarginBound, "value"),
        (["--loss", "hinge"], lambda X, y: RadiusMarginBound(X, y, loss="hinge"), "ser"),
    ],
)
def test_a_penalised_value_is_named_so_beside_the_plain_one(capsys, flags, make_objective, field):
    assert main(["compare", "iris", *SMALL, "--widths", "per_feature", *flags]) == 0
    out = " ".join(capsys.readouterr().out.split())
    [study] = stored("studies.log").values()
    assert study.metric_names[0].startswith("penalised ")
    assert "with a penalty on unequal widths" in out
    iris = load("iris")
    gamma = [study.best_params[f"gamma_{k}"] for k in range(4)]
    plain = make_objective(iris.X_train, iris.y_train).evaluate(
        C=study.best_params["C"], gamma=gamma
    )
    shown = float(re.search(r"Without the penalty, .*? pso (\S+)\. ", out)[1])
    assert shown == pytest.approx(getattr(plain, field), rel=1e-3)
    assert getattr(plain, field) <= study.best_value


@pytest.mark.filterwarnings("always")
def test_the_page_has_every_warning_of_the_terminal_as_text(capsys, tmp_path):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(30), 6)
    frame = pd.DataFrame(
        {
            "patient_id": [f"P{number}" for number in patient],
            "dose": rng.normal(size=len(patient)),
            "state": np.where(patient % 2, "ill", "well"),
        }
    )
    frame.loc[:1, "state"] = HOSTILE[0]
    frame.to_csv("visits.csv", index=False)
    assert main(["compare", "visits.csv", *SMALL, "--report", "r.html"]) == 0
    out, err = capsys.readouterr()
    warnings = re.findall("Warning: (.*)", out + err)
    assert any("--group" in warning for warning in warnings)
    assert any("too few training rows" in warning for warning in warnings)
    page = (tmp_path / "r.html").read_text("utf-8")
    above_table = page.partition("<table>")[0]
    for warning in warnings:
        assert above_table.count(html.escape(warning)) == 1
    assert html.escape(out.splitlines()[0]) in page
    assert HOSTILE[0] not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv"),
        (["iris", "--target", "nope"], "no column 'nope'"),
        (["iris", "--report", "nowhere/r.html"], "no folder"),
        (["iris", "--report", "optuna-swarm.db"], "would overwrite"),
        (["iris", "--objective", "cv", "--scoring", "nope"], "--scoring: 'nope'"),
        (["iris", "--scoring", "f1_macro"], "needs --objective cv"),
        (["iris", "--objective", "cv", "--folds", "500"], "--folds 500"),
        (["iris", "--samplers", "pso,nope"], "'nope' is not one of"),
        (["iris", "--seeds", "0"], "--seeds"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_no_file(capsys, tmp_path, arguments, cause):
    try:
        status = main(["compare", *arguments])
    except SystemExit as stop:
        status = stop.code
    [line] = capsys.readouterr().err.splitlines()
    assert status != 0
    assert cause in line
    assert list(tmp_path.iterdir()) == []


def test_a_report_replaces_a_report_with_its_permissions_and_no_other_file(capsys, tmp_path):
    report, command = tmp_path / "r.html", ["compare", "iris", *SMALL, "--report", "r.html"]
    report.write_text("<!DOCTYPE html><title>My thesis</title>")
    assert main(command) == 1
    assert "no report" in capsys.readouterr().err
    assert "thesis" in report.read_text()
    report.unlink()
    assert main(command) == 0
    report.chmod(0o600)
    assert main(command) == 0
    assert report.stat().st_mode & 0o777 == 0o600
