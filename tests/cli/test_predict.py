"""The model file, and ``predict`` on files that differ from the training file."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from optuna_swarm.svm import KernelSVC
from optuna_swarm.tabular import FileError, Model, ModelFileError, load_model
from tests.cli.support import HEADER, as_text, load, sample_rows, write

FIXTURES = Path(__file__).parent / "fixtures"
NEW = sample_rows(9, seed=1)
TABLE = [HEADER, *NEW]
LABELS = [row[3] for row in NEW]


def train(data, *flags):
    problem = load(data, *flags)
    classifier = KernelSVC(C=10.0, gamma=0.1).fit(problem.X_train, problem.y_train)
    Model(problem.encoder, classifier, problem.classes, problem.data.target.name).save("model")
    return "model"


@pytest.fixture
def model(clean_file):
    return train(clean_file)


@pytest.fixture
def predict(command, tmp_path):
    def run(model, content, *flags):
        result = command("predict", model, write(tmp_path / "new.csv", content), *flags)
        assert result.status == 0, result.err
        result.labels = result.out.splitlines()
        return result

    return run


SAME = {
    "as trained": TABLE,
    "no target": [row[:3] for row in TABLE],
    "blank target": [HEADER, *([*row[:3], ""] for row in NEW)],
    "reordered": [row[::-1] for row in TABLE],
    "other spelling": [[" LENGTH", "Mass ", "COLOUR"], *([a, b, c.upper()] for a, b, c, _ in NEW)],
    "extra column": [["remark", *HEADER], *(["new", *row] for row in NEW)],
    "European": "\ufeffNew rows\r\n\r\n" + as_text(TABLE, ";").replace(".", ","),
    "no header": NEW,
    "no header, no target": [row[:3] for row in NEW],
}


@pytest.mark.parametrize("variant", SAME)
def test_variants_give_the_same_labels(variant, model, predict):
    assert predict(model, SAME[variant]).labels == LABELS


@pytest.mark.parametrize("header", [[HEADER[:3]], []])
def test_a_single_row(header, model, predict):
    assert predict(model, [*header, NEW[1][:3]]).labels == LABELS[1:2]


def test_unseen_categories_and_missing_cells_are_labelled_and_mentioned(model, predict):
    result = predict(model, [HEADER[:3], ["7", "1000", "violet"], ["1.5", "", ""]])
    assert result.labels == ["Très long", "Short"]
    assert "'violet'" in result.err
    assert "mass (1)" in result.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row[1:] for row in TABLE], "lacks 1 column of the training data: 'length'"),
        ([["a", "b", "c", "d"], *NEW], "lacks 3 columns"),
        ([row[:2] for row in NEW], "has 2 columns that cannot be matched"),
        ([*TABLE, ["long", "1", "red", ""]], "line 11, column 'length': 'long' is not a number"),
    ],
)
def test_files_that_do_not_fit(rows, message, model, refusal, tmp_path):
    assert message in refusal("predict", model, write(tmp_path / "new.csv", rows))


def test_names_that_differ_only_in_case_are_not_confused(predict, tmp_path):
    model = train(write(tmp_path / "train.csv", [["r", "R", *HEADER[2:]], *sample_rows()]))
    assert predict(model, [row[::-1] for row in [["r", "R", *HEADER[2:]], *NEW]]).labels == LABELS


def test_libsvm_rows_need_no_labels_and_no_last_feature(predict, tmp_path):
    rows = [f"{'-+'[i % 2]}1 1:{row[0]} 3:{i % 3}\n" for i, row in enumerate(sample_rows())]
    model = train(write(tmp_path / "train.txt", "".join(rows)))
    assert predict(model, "1:7\n1:2\n").labels == ["+1", "-1"]
    assert predict(model, "0 1:2 9:4\n").labels == ["-1"]


def test_awkward_labels_stay_text(predict, tmp_path):
    names = {"Short": "=1+1", "Très long": '"<script>,\x1b[2J"'}
    rows = [[*HEADER[:3], "@y"], *([*row[:3], names[row[3]]] for row in sample_rows())]
    model, new = train(write(tmp_path / "train.csv", rows)), [row[:3] for row in TABLE[:3]]
    assert predict(model, new).labels == ["=1+1", r"<script>,\x1b[2J"]
    assert list(csv.reader(predict(model, new, "--csv").labels)) == [
        ["line", "'@y"],
        ["2", "'=1+1"],
        ["3", r"<script>,\x1b[2J"],
    ]


def test_kept_columns_are_as_written_and_no_formulas(model, predict, refusal):
    ids = [
        "007",
        "1000000000000000001",
        "=HYPERLINK(1)",
        "-5",
        "+1 555 123",
        "NA",
        "",
        "1.50",
        "@x",
    ]
    rows = [["id", *HEADER[:3]], *([name, *row[:3]] for name, row in zip(ids, NEW, strict=True))]
    header, *lines = csv.reader(predict(model, rows, "--keep", "ID,length").labels)
    assert header == ["id", "length", "prediction"]
    escaped = [f"'{name}" if name[:2] in ("=H", "+1", "@x") else name for name in ids]
    assert lines == [[name, row[0], row[3]] for name, row in zip(escaped, NEW, strict=True)]
    assert "--keep: new.csv has no column 'who'" in refusal(
        "predict", model, "new.csv", "--keep", "who"
    )


def test_long_identifiers_in_parquet_are_kept_whole(model, command):
    frame = pd.DataFrame(NEW[:2], columns=HEADER)
    table = pa.Table.from_pandas(frame).append_column("id", pa.array([10**18 + 1, None]))
    parquet.write_table(table, "new.parquet")
    out = command("predict", model, "new.parquet", "--keep", "id", "--csv").out
    assert [row[:2] for row in csv.reader(out.splitlines()[1:])] == [
        ["1", f"{10**18 + 1}"],
        ["2", ""],
    ]


def test_a_model_of_format_1_still_gives_its_labels(command):
    result = command("predict", FIXTURES / "model-format-1.npz", FIXTURES / "new-rows.csv")
    assert result.out == (FIXTURES / "new-rows-labels.txt").read_text(encoding="utf-8")


def rewrite(model, change):
    with np.load(model, allow_pickle=False) as archive:  # which also shows that none is needed
        arrays = dict(archive)
    description = json.loads(arrays["optuna_swarm_model"].item())
    change(description, arrays)
    np.savez("changed.npz", **arrays | {"optuna_swarm_model": json.dumps(description).encode()})
    return "changed.npz"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, a: d.update(format=99), "format 99.*upgrade"),
        (lambda d, a: d.pop("schema"), "damaged"),
        (lambda d, a: d["classes"].pop(), "do not fit together"),
        (lambda d, a: d["preprocessing"]["numbers"]["mass"].update(scale=0), "damaged"),
        (lambda d, a: a.update({"svm.alphas": np.ones(3)}), "damaged"),
        (lambda d, a: a.update({"svm.C": np.array([{}])}), "damaged.*pickle"),
    ],
)
def test_newer_and_damaged_models_are_refused(change, message, model):
    with pytest.raises(ModelFileError, match=message):
        load_model(rewrite(model, change))


def test_other_files_are_not_taken_for_models(model, clean_file, refusal):
    Path("cut").write_bytes(Path(model).read_bytes()[:500])
    assert "damaged" in refusal("predict", "cut", clean_file)
    assert "is not a model file" in refusal("predict", clean_file, model)
    assert "No such file" in refusal("predict", "nothing", clean_file)


def test_a_failed_write_leaves_the_old_model(model, clean_file, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    old, files = Path(model).read_bytes(), set(os.listdir())
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(FileError, match="No space left"):
        train(clean_file, "--drop", "mass")
    assert (Path(model).read_bytes(), set(os.listdir())) == (old, files)


@pytest.mark.parametrize("name", ["model-format-1.npz", "trees-format-1.npz"])
@pytest.mark.parametrize("backwards", [False, True])
def test_the_order_of_json_keys_means_nothing(name, backwards):
    def ordered(item):
        if not isinstance(item, dict):
            return item
        return {key: ordered(item[key]) for key in sorted(item, reverse=backwards)}

    changed = rewrite(FIXTURES / name, lambda d, _: d.update(ordered(d)))
    rows = FIXTURES / ("trees.csv" if "trees" in name else "new-rows.csv")
    expected = load_model(FIXTURES / name).predict(rows)
    np.testing.assert_array_equal(load_model(changed).predict(rows), expected)


def test_damage_anywhere_is_one_error_or_changes_nothing(model, clean_file):
    content, expected = Path(model).read_bytes(), load_model(model).predict(clean_file)
    refused = 0
    for place in range(0, len(content), 37):
        Path("bad").write_bytes(
            content[:place] + bytes([content[place] ^ 85]) + content[place + 1 :]
        )
        try:
            np.testing.assert_array_equal(load_model("bad").predict(clean_file), expected)
        except ModelFileError:
            refused += 1
    assert refused > 50


def test_saving_over_a_model_keeps_its_permissions_and_a_link_to_it(model, clean_file):
    Path(model).rename("real").chmod(0o600)
    Path(model).symlink_to("real")
    train(clean_file, "--drop", "mass")
    assert Path("real").stat().st_mode & 0o777 == 0o600
    assert "mass" not in load_model("real").encoder.kinds_


def test_what_a_model_does_not_offer_is_refused_with_the_remedy(refusal):
    old, rows = FIXTURES / "trees-format-1.npz", FIXTURES / "trees.csv"
    assert "without probabilities: save it again" in refusal(
        "predict", old, rows, "--probabilities"
    )
    assert "no intervals: it predicts classes" in refusal("predict", old, rows, "--interval")
