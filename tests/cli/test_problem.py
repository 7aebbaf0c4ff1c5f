"""The target, the kinds of columns, the hold-out and the preprocessing."""

import numpy as np
import pytest

from optuna_swarm.cli.errors import UserError
from tests.cli.support import HEADER, assert_same_data, load, sample_rows, told, write

ROWS = sample_rows()


@pytest.fixture
def with_column(tmp_path):
    def make(name, cell):
        rows = [[name, *HEADER], *([str(cell(i)), *row] for i, row in enumerate(ROWS))]
        return write(tmp_path / "data.csv", rows)

    return make


@pytest.mark.parametrize("target", ["label", " LABEL ", "1"])
def test_the_target_is_a_name_or_a_number(target, clean, tmp_path):
    path = write(tmp_path / "data.csv", [[row[3], *row[:3]] for row in [HEADER, *ROWS]])
    assert_same_data(load(path, "--target", target), clean)


@pytest.mark.parametrize(
    ("name", "cell", "reason", "flag"),
    [
        ("Id", lambda i: 7 * i + 3, "row identifier", "--numeric"),
        ("n", lambda i: i + 1, "row identifier", "--numeric"),
        ("who", lambda i: f"person {i}", "its own text", "--categorical"),
        ("day", lambda i: f"{i % 9 + 41}/{i % 4 + 41}/2024", "dates", "--categorical"),
        ("blank", lambda i: "", "empty", "--numeric"),
    ],
)
def test_columns_that_are_no_features_are_pointed_out(name, cell, reason, flag, with_column, clean):
    problem = load(with_column(name, cell))
    assert_same_data(problem, clean)
    assert any(repr(name) in line and reason in line for line in problem.description)
    assert name in load(with_column(name, cell), flag, name).schema.kinds


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [
        ("acid", lambda i: 7 * i, "numeric"),
        ("shop id", lambda i: i % 3, "numeric"),
        ("Na", lambda i: i / 7, "numeric"),
        ("share", lambda i: f"{2 * i}%", "numeric"),
        ("code", lambda i: f"A1{i % 3}", "categorical"),
        ("age", lambda i: ["10-19", "20-29"][i % 2], "categorical"),
        ("day", lambda i: f"2024-01-{i % 9 + 1:02}", "date"),
        ("day", lambda i: 20240101 + i % 9, "date"),
        ("took", lambda i: f"{i % 3} days 0{i % 7}:30:00", "duration"),
        ("opens", lambda i: f"{i % 24}:30", "duration"),
        ("flag", lambda i: i % 3 == 0, "categorical"),
    ],
)
def test_kinds(name, cell, kind, with_column):
    assert load(with_column(name, cell)).schema.kinds[name] == kind


def test_a_few_levels_that_mix_numbers_and_text_are_categories_with_a_note(with_column):
    problem = load(with_column("doors", lambda i: ["2", "3", "4", "5more"][i % 4]))
    assert problem.schema.kinds["doors"] == "categorical"
    assert "'doors' mixes numbers and text" in told(problem)


def test_flags_drop_and_retype_columns(with_column):
    path = with_column("zone", lambda i: i % 3)
    problem = load(path, "--drop", "mass,Colour", "--categorical", "zone")
    assert problem.input_names == ["length", "zone=0", "zone=1", "zone=2"]
    with pytest.raises(UserError, match="both name 'zone'"):
        load(path, "--drop", "zone", "--numeric", "zone")
    with pytest.raises(UserError, match="--drop names the target 'label'"):
        load(path, "--drop", "label")
    with pytest.raises(UserError, match="no column to learn from"):
        load(path, "--drop", "1,2,3,4")


def test_repeated_names_stay_apart(with_column):
    assert load(with_column("mass", lambda i: i / 3)).input_names[:3] == [
        "mass",
        "length",
        "mass (2)",
    ]


@pytest.mark.parametrize(
    ("labels", "flags", "classes", "rows"),
    [
        (["10", "2", "2.0", "2"], [], ["2", "10"], 40),
        (["01", "02"], [], ["01", "02"], 40),
        (["a", "a", "A", "b"], [], ["a", "b"], 40),
        (["a", "a", "A", "b"], ["--keep-case"], ["A", "a", "b"], 40),
        (["+", "-", "?", ""], [], ["+", "-"], 20),
        (["None", "Mild", "NA", "Mild"], [], ["Mild", "None"], 30),
        (["EU", "NA"], [], ["EU", "NA"], 40),
    ],
)
def test_labels(labels, flags, classes, rows, with_column):
    problem = load(with_column("y", lambda i: labels[i % len(labels)]), "--target", "y", *flags)
    assert (problem.classes, problem.rows) == (classes, rows)
    assert ("with no label" in told(problem)) == (rows < 40)


def test_numbers_can_be_declared_classes(with_column):
    path = with_column("dose", lambda i: i % 12 / 2)
    assert "measurement. --task classify takes them as classes" in told(
        load(path, "--target", "dose")
    )
    assert len(load(path, "--target", "dose", "--task", "classify").classes) == 12
    assert len(load(path, "--target", "dose", "--categorical", "dose").classes) == 12


def test_the_hold_out_is_stratified_and_spares_tiny_classes(tmp_path):
    path = write(tmp_path / "data.csv", [HEADER, *ROWS, ["9", "9", "red", "Typo"]])
    problem = load(path, "--holdout", 0.25)
    assert np.bincount(problem.y_train).tolist() == [15, 15, 1]
    assert np.bincount(problem.y_test).tolist() == [5, 5]
    assert "Only one row has the label 'Typo'" in told(problem)


def test_held_out_rows_teach_the_preprocessing_nothing(clean, tmp_path):
    length = clean.encoder.to_json()["numbers"]["length"]
    held = clean.X_test[:, 0] * length["scale"] + length["mean"]
    kept = clean.X_train[:, 0] * length["scale"] + length["mean"]
    only_held = {f"{x:.2f}" for x in held} - {f"{x:.2f}" for x in kept}
    rows = [[f"2{row[0]}", "1", "violet", row[3]] if row[0] in only_held else row for row in ROWS]
    problem = load(write(tmp_path / "clean.csv", [HEADER, *rows]))
    assert problem.X_test.max() > 5
    assert problem.encoder.to_json() == clean.encoder.to_json()
    np.testing.assert_array_equal(problem.X_train, clean.X_train)


def test_a_test_file_is_matched_by_name(clean_file, tmp_path):
    rows = [[name.upper() for name in HEADER], *ROWS[:5], ["2", "1000", "red", "Other"]]
    problem = load(clean_file, "--test", write(tmp_path / "test.csv", [r[::-1] for r in rows]))
    assert len(problem.X_train) == 40
    np.testing.assert_array_equal(problem.X_test[:5], problem.X_train[:5])
    assert problem.y_test.tolist() == [0, 1, 0, 1, 0, -1]
    assert "Counted as errors: 1 row" in told(problem)
    with pytest.raises(UserError, match="lacks the target column 'label'"):
        load(clean_file, "--test", write(tmp_path / "test.csv", [row[:3] for row in rows]))


def test_test_rows_that_copy_training_rows_are_pointed_out(clean, clean_file):
    assert "equal a training row" not in told(clean)
    assert "40 of these equal a training row" in told(load(clean_file, "--test", clean_file))


def test_the_study_name_follows_data_and_settings(clean, clean_file, tmp_path):
    assert load(clean_file).study_name("a") == clean.study_name("a") != clean.study_name("b")
    assert load(clean_file, seed=1).study_name("a") != clean.study_name("a")
    other = load(write(tmp_path / "clean.csv", [HEADER, *sample_rows(seed=1)]))
    assert other.study_name("a") != clean.study_name("a")
