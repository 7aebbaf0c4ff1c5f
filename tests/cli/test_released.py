"""Studies and model files that earlier releases wrote, from the tables beside them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from optuna_swarm.tabular import load_model
from tests.cli.support import studies

FIXTURES = Path(__file__).parent / "fixtures"
ORDERS = json.loads((FIXTURES / "orders-format-3.json").read_text())


@pytest.mark.parametrize(
    ("stored", "table", "flags", "name"),
    [
        ("tune-format-1.sqlite3", "trees.csv", "", "trees-4503a01aa0"),
        ("tune-format-2.log.gz", "shops.csv", "--target sales --drop busy", "shops-9e1d05c3e3"),
        ("tune-format-3.log.gz", "orders.csv", "--target band --drop amount", "orders-c3e3772767"),
    ],
)
def test_an_old_study_stays_whole_beside_a_new_one(stored, table, flags, name, command):
    content = (FIXTURES / stored).read_bytes()
    location = "old.log" if stored.endswith(".gz") else "old.db"
    Path(location).write_bytes(gzip.decompress(content) if stored.endswith(".gz") else content)
    before = {key: study.trials for key, study in studies(location).items()}
    assert before[name]

    call = ["tune", FIXTURES / table, *flags.split(), "--storage", location, "--trials", 1]
    assert json.loads(command(*call, "--json").out)["new_trials"] == 1
    refused = command(*call, "--study-name", name, "--seed", 1)
    assert refused.status == 1
    assert "Use another study name" in refused.err
    after = studies(location)
    assert {key: after[key].trials for key in before} == before


def test_the_model_gives_its_labels_in_the_command_and_in_python(command):
    labels = (FIXTURES / "trees-labels.txt").read_text().splitlines()
    model, rows = FIXTURES / "trees-format-1.npz", FIXTURES / "trees.csv"
    assert command("predict", model, rows).out.splitlines() == labels
    assert load_model(model).predict(pd.read_csv(rows)).tolist() == labels


@pytest.mark.parametrize("name", ORDERS)
def test_a_model_of_dates_in_many_spellings_and_its_copy_give_its_answers(name):
    load_model(FIXTURES / name).save("copy")
    rows = FIXTURES / "orders-new.csv"
    for model in map(load_model, [FIXTURES / name, "copy"]):
        more = model.predict_proba if model.classes else model.predict_interval
        assert model.predict(rows).tolist() == pytest.approx(ORDERS[name]["predict"])
        np.testing.assert_allclose(more(rows), ORDERS[name]["more"], rtol=1e-4, atol=1e-6)
