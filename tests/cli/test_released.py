"""Studies and a model file that earlier releases wrote, from the tables beside them."""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from optuna_swarm.tabular import load_model
from tests.cli.support import studies

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def resume(command):
    shutil.copy(FIXTURES / "tune-format-1.sqlite3", "old.db")

    def run(name, *flags):
        result = command("tune", FIXTURES / name, "--storage", "old.db", "--json", *flags)
        assert result.status == 0, result.err
        return json.loads(result.out) | {"told": result.err}

    return run


def test_the_same_call_finds_its_study_and_adds_nothing(resume):
    before = {name: study.trials for name, study in studies("old.db").items()}
    result = resume("trees.csv", "--trials", 9)
    assert (result["studies"][0], result["new_trials"]) == ("trees-4503a01aa0", 0)
    assert result["best_value"] == 1.201344117473996
    assert {name: study.trials for name, study in studies("old.db").items()} == before


@pytest.mark.slow
def test_the_stopped_search_converges_where_the_release_would_have(resume):
    result = resume("trees.csv")
    assert "Resuming study trees-4503a01aa0 after 9 trials" in result["told"]
    assert result["best_value"] == pytest.approx(1.01993, abs=0.01)


@pytest.mark.parametrize("flags", [[], ["--study-name", "trees-dirty-a7a190027d"]])
def test_a_study_of_rows_with_copies_and_wild_cells_is_continued(resume, flags):
    result = resume("trees-dirty.csv", "--trials", 6, *flags)
    assert (result["studies"][0], result["new_trials"]) == ("trees-dirty-a7a190027d", 2)


def test_the_model_gives_its_labels_in_the_command_and_in_python(command):
    labels = (FIXTURES / "trees-labels.txt").read_text().splitlines()
    model, rows = FIXTURES / "trees-format-1.npz", FIXTURES / "trees.csv"
    assert command("predict", model, rows).out.splitlines() == labels
    assert load_model(model).predict(pd.read_csv(rows)).tolist() == labels


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--target sales --drop busy", "shops-9e1d05c3e3"),
        ("--target sales --drop busy --time day", "shops-d5ef909353"),
        ("--target busy --drop sales", "shops-987db935dc"),
    ],
)
def test_a_study_from_before_dates_were_read_goes_on_without_them(tune, command, flags, name):
    log = gzip.decompress((FIXTURES / "tune-format-2.log.gz").read_bytes())
    Path("study.log").write_bytes(log)
    result = tune(FIXTURES / "shops.csv", *flags.split(), "--trials", 7, "--model", "model")
    assert (result["studies"][0], result["new_trials"]) == (name, 1)
    assert result["inputs"] == ["a", "b", "shop=a", "shop=b", "shop=c"]
    assert len(command("predict", "model", FIXTURES / "shops.csv").out.splitlines()) == 80
