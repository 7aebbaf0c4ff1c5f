"""LIBSVM, ARFF, xlsx and npz; the size limits; files as found in the wild."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from optuna_swarm.cli import data
from optuna_swarm.cli.errors import UserError
from optuna_swarm.tabular import LimitError
from optuna_swarm.tabular.read import Reading, read_cells
from optuna_swarm.tabular.read.files import MAX_BYTES, check_archive
from tests.cli.support import HEADER, as_text, assert_same_data, load, sample_rows, told, write

ROWS = sample_rows()
ARFF = """% A comment
@RELATION sample
@ATTRIBUTE 'the length' NUMERIC
  @ATTRIBUTE mass REAL
@ATTRIBUTE colour {red,green,café}
@ATTRIBUTE label {Short,'Très long'}
@DATA
""" + as_text(ROWS).replace("Très long", "'Très long'")


@pytest.mark.parametrize(
    "text",
    [
        ARFF,
        ARFF.replace("{red,green,café}", "string"),
        ARFF.replace(",'Très long'\n", ', "Très long"\n'),
    ],
    ids=["plain", "string attribute", "double quotes"],
)
def test_arff(text, clean, tmp_path):
    problem = load(write(tmp_path / "data.arff", text))
    assert_same_data(problem, clean)
    assert problem.schema.columns[0] == "the length"


def test_arff_keeps_its_declared_kinds_and_missing_values(tmp_path):
    text = ARFF.replace("red", "1").replace("green", "2").replace("café", "3") + "?,5,?,Short\n"
    problem = load(write(tmp_path / "data.arff", text))
    assert problem.schema.kinds["colour"] == "categorical"
    assert "the length (1) are filled" in told(problem)
    assert "colour (1) count as" in told(problem)


def test_workbook_with_notes_before_an_offset_table(clean, clean_file, tmp_path):
    path = tmp_path / "data.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["From the lab"]}).to_excel(book, sheet_name="Notes", index=False)
        frame = pd.read_csv(clean_file)
        frame.to_excel(book, sheet_name="May", index=False, startrow=2, startcol=1)
        frame[:20].to_excel(book, sheet_name="June", index=False)
    assert_same_data(load(path), clean)
    assert "sheet 'May'" in told(load(path))
    assert load(path, "--sheet", "june").rows == 20
    with pytest.raises(UserError, match="no sheet 'July', only Notes, May, June"):
        load(path, "--sheet", "July")


def test_libsvm_and_npz_agree_and_keep_their_labels(tmp_path):
    X = np.array([[float(a), float(b) * (i % 3 > 0)] for i, (a, b, *_) in enumerate(ROWS)])
    y = np.array(["-1", "+1"] * 20)
    lines = [
        [label, *(f"{j}:{x}" for j, x in enumerate(row, 1) if x)]
        for label, row in zip(y, X, strict=True)
    ]
    np.savez(tmp_path / "data.npz", X=X, y=y)
    sparse = load(write(tmp_path / "data", "# a comment\n" + as_text(lines, " ")))
    assert_same_data(sparse, load(tmp_path / "data.npz"))
    assert sparse.classes == ["-1", "+1"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.eye(3)}, "needs arrays X and y, but has data"),
        ({"X": np.eye(3)}, "has no labels"),
        ({"X": np.ones(3), "y": np.ones(3)}, "must be a matrix"),
        ({"X": np.eye(3), "y": np.ones(4)}, r"y has shape \(4,\)"),
        ({"X": np.eye(2), "y": np.array([{}, {}])}, "plain arrays"),
    ],
)
def test_bad_npz(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "a,b\n", "damaged"),
        ("a.xls", "", "save the table as CSV or xlsx"),
        ("a.csv.gz", "a,b\n", "Not a gzipped file"),
        ("a.csv.xz", "a,b\n", "cannot unpack"),
        ("a.zip", "a,b\n", "damaged"),
        ("a.7z", "", "unpack it first"),
        ("a.parquet", "a,b\n", "not a readable parquet file"),
        ("a.txt", "1 1:2\n0 1:x\n", "not valid LIBSVM"),
        ("a.txt", "1 1:2\n0 999999999:1\n", "999,999,999 columns; the limit is 10,000"),
        ("a.txt", "1 9000:2\n" * 12000, "the limit is 100,000,000 cells"),
        ("a.arff", ARFF + "1,2,Short\n", "line 48 has 3 values, not 4"),
        ("a.arff", ARFF.replace("REAL", "COMPLEX"), "not valid ARFF"),
        ("a.arff", ARFF + "{4 1.5}\n", "has the index 4; the last one is 3"),
        ("a.arff", "", "no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_files(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(write(tmp_path / name, content))


def test_files_past_the_limit_are_refused_unread(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 1,000 MB"):
        load(tmp_path / "large.csv")
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", bytes(3_000_000))
    with pytest.raises(LimitError, match=r"unpacks to 3\.0 MB"):
        check_archive("a.npz", tmp_path / "a.npz", limit=2_000_000)


def test_too_many_rows_to_learn_from_but_empty_ones_do_not_count(monkeypatch, tmp_path):
    monkeypatch.setattr(data, "MAX_ROWS", 40)
    assert load(write(tmp_path / "a.csv", [HEADER, *ROWS, *[[""] * 4] * 99])).rows == 40
    for rows, size in ((ROWS + ROWS[:1], "41 rows"), (ROWS * 3, "120 rows")):
        with pytest.raises(UserError, match=f"has {size}; the limit for learning is 40 rows"):
            load(write(tmp_path / "a.csv", [HEADER, *rows]))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("iris", (150, 4, 3)),
        ("wine", (178, 13, 3)),
        ("breast_cancer", (569, 30, 2)),
        ("digits", (1797, 64, 10)),
    ],
)
def test_bundled_sets(name, shape):
    problem = load(name)
    assert (problem.rows, len(problem.schema.kinds), len(problem.classes)) == shape


def test_a_file_goes_before_a_bundled_set_of_its_name(tmp_path):
    write(tmp_path / "iris", [HEADER, *ROWS])
    assert load("iris").rows == 40


@pytest.mark.parametrize(
    ("name", "flags", "shape"),
    [
        ("svmguide1.t", [], (4000, 4, 2)),
        ("penguins.csv", ["--target", "species"], (344, 6, 3)),
        ("crx.data", [], (690, 15, 2)),
        ("winequality-red.csv", [], (1599, 11, 6)),
        ("Raisin_Dataset.xlsx", [], (900, 7, 2)),
    ],
)
def test_real_files(name, flags, shape, data_dir):
    problem = load(data_dir / "files" / name, *flags)
    assert (problem.rows, len(problem.schema.kinds), len(problem.classes)) == shape
    assert np.isfinite(problem.X_train).all()


def test_the_two_wine_files_differ_only_by_the_id(data_dir):
    with_id = load(data_dir / "files" / "winequality-red-decimal-comma.csv")
    assert_same_data(with_id, load(data_dir / "files" / "winequality-red.csv"))
    assert "Left out column 'Id'" in told(with_id)


@pytest.mark.parametrize("name", ["data.parquet", "data.csv.gz"])
def test_other_formats_give_the_clean_data(name, clean, clean_file, tmp_path):
    frame = pd.read_csv(clean_file)
    (frame.to_csv if "csv" in name else frame.to_parquet)(tmp_path / name, index=False)
    assert_same_data(load(tmp_path / name), clean)


@pytest.mark.parametrize("word", ["NA", "null", "'?'"])
def test_a_declared_class_is_no_gap(word, tmp_path):
    text = ARFF.replace("Short", word).replace("red", word) + "1,2,green,?\n"
    problem = load(write(tmp_path / "data.arff", text))
    assert (problem.rows, set(problem.classes)) == (40, {word.strip("'"), "Très long"})
    assert "Missing cells" not in told(problem)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz"])
def test_too_many_rows_are_refused_unparsed(name, tmp_path):
    frame = pd.DataFrame({"a": np.zeros(30_000, int), "b": 1})
    (frame.to_csv if "csv" in name else frame.to_parquet)(tmp_path / name, index=False)
    with pytest.raises(LimitError, match=r"has 30,00\d .* the limit for learning is 40 rows"):
        read_cells(tmp_path / name, Reading(), [], most_rows=40)
