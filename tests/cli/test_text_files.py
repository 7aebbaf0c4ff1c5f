"""Delimited text as people save it: the clean file's data, or a message that names the remedy."""

import csv

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from optuna_swarm.cli.errors import UserError
from optuna_swarm.tabular import cells
from tests.cli.support import HEADER, as_text, assert_same_data, load, sample_rows, told, write

ROWS = sample_rows()
TABLE = [HEADER, *ROWS]
TEXT = as_text(TABLE)


def changed(line, column, text):
    table = [list(row) for row in TABLE]
    table[line - 1][column] = text
    return table


def with_masses(spell):
    return [HEADER, *([a, spell(float(mass)), c, d] for a, mass, c, d in ROWS)]


SAME = {
    "semicolons": as_text(TABLE, ";"),
    "tabs": as_text(TABLE, "\t"),
    "pipes": as_text(TABLE, "|"),
    "aligned with spaces": as_text([[f'"{cell}"' for cell in row] for row in TABLE], "   "),
    "decimal commas": as_text(TABLE, ";").replace(".", ","),
    "decimal commas, no header": as_text(ROWS, ";").replace(".", ","),
    "quoted decimal commas": as_text([[f'"{c}"'.replace(".", ",") for c in r] for r in TABLE]),
    "thousands commas": as_text(with_masses(lambda mass: f'"{mass:,.1f}"')),
    "thousands points": as_text(with_masses(lambda mass: f"{mass:_.1f}"), ";")
    .replace(".", ",")
    .replace("_", "."),
    "thousands spaces": as_text(with_masses(lambda mass: f"{mass:_.1f}".replace("_", "\xa0"))),
    "currency": as_text(with_masses(lambda mass: f"${mass}")),
    "exponents": as_text(with_masses(lambda mass: f"{mass:E}")),
    "BOM": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "empty rows": as_text([[""], *TABLE[:5], [""], ["  "], *TABLE[5:], [""] * 4]),
    "title": "Measurements, May\n\n" + TEXT,
    "padded title": "Measurements,,,\nBy:,Ann,,\n,,,\n" + TEXT,
    "title, no header": "Measurements\n" + as_text(ROWS),
    "Excel's separator line": "sep=;\n" + as_text(TABLE, ";"),
    "group names": "Size,,Looks,\n" + TEXT,
    "units": as_text([HEADER, ["cm", "g", "", ""], *ROWS]),
    "dashes under the header": as_text([HEADER, ["---"] * 4, *ROWS]),
    "total and source": TEXT + "Total,77000.1,,\nSource: the lab\n",
    "trailing separator": TEXT.replace("\n", ",\n"),
    "trailing separator in the data only": as_text([HEADER]) + as_text(ROWS).replace("\n", ",\n"),
    "no header": as_text(ROWS),
    "spaces": as_text(TABLE, " , "),
    "single quotes": as_text([[f"'{cell}'" for cell in row] for row in TABLE]),
    "label in capitals": as_text(changed(2, 3, " SHORT ")),
    "label with a period": as_text(changed(2, 3, "Short.")),
    "decomposed accent": as_text(changed(4, 2, "Cafe\u0301")),
    "names that pandas gives": as_text([["0", "1", "2", "3"], *ROWS]),
    "index that pandas writes": as_text(
        [["", *HEADER], *([str(i), *r] for i, r in enumerate(ROWS))]
    ),
}


@pytest.mark.parametrize("variant", SAME)
def test_variants_give_the_clean_data(variant, clean, tmp_path):
    assert_same_data(load(write(tmp_path / "data.csv", SAME[variant])), clean)


SETTLED = {
    "Windows encoding": (TEXT.encode("cp1252"), "--encoding cp1252", ["--encoding", "cp1252"]),
    "UTF-16": (TEXT.encode("utf-16"), "--encoding utf-16", ["--encoding", "utf-16"]),
    "two rows of names": (
        [HEADER, list("abcd"), *ROWS],
        "1 and 2.*--skip-lines",
        ["--skip-lines", "2"],
    ),
    "years as names": ([["2019", "2020", "colour", "label"], *ROWS], "--header", ["--header"]),
    "short line": ([*TABLE[:9], ["1", "2"], *TABLE[9:]], "--skip-lines 10", ["--skip-lines", "10"]),
    "long line": ([*TABLE, list("12345")], "line 42 has 5 fields", ["--skip-lines", "42"]),
    "odd separator": (as_text(TABLE, "~"), "--separator", ["--separator", "~"]),
}


@pytest.mark.parametrize("variant", SETTLED)
def test_the_message_names_the_flag_that_settles_it(variant, clean, tmp_path):
    content, message, flags = SETTLED[variant]
    path = write(tmp_path / "data.csv", content)
    with pytest.raises(UserError, match=message):
        load(path)
    assert_same_data(load(path, *flags), clean)


@pytest.mark.parametrize(
    "cell", ["about 3", "3 cm", "<LOD", "(3.5", "3.5.1", "3_0", "inf", "1e300"]
)
@pytest.mark.parametrize("line", [2, 7])
def test_a_numeric_column_never_becomes_categorical(cell, line, tmp_path):
    path = write(tmp_path / "data.csv", changed(line, 0, cell))
    with pytest.raises(UserError, match=f"line {line}, column 'length'.*--missing"):
        load(path)
    problem = load(path, f"--missing={cell}")
    assert (problem.rows, problem.schema.kinds["length"]) == (40, "numeric")
    assert "length (1) are filled" in told(problem)


def test_a_column_of_numbers_with_units_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"column 'mass': '[\d.]+ kg' is not a number"):
        load(write(tmp_path / "data.csv", with_masses(lambda mass: f"{mass} kg")))


def test_a_second_decimal_mark_in_a_column_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"line 9.*'2,5' does not fit the decimal mark"):
        load(write(tmp_path / "data.csv", as_text(changed(9, 0, "2,5"), ";")))


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_three_digits_after_the_only_mark_are_not_guessed(mark, other, tmp_path):
    rows = [["x", "y"], *([f"1{mark}{500 + i}", "ab"[i % 2]] for i in range(20))]
    path = write(tmp_path / "data.csv", as_text(rows, ";"))
    with pytest.raises(UserError, match=f"line 2.*'1{mark}500'.*--decimal"):
        load(path)
    for decimal, size in ((mark, 1.51), (other, 1510)):
        learnt = load(path, "--decimal", decimal).encoder.to_json()
        assert learnt["numbers"]["x"]["mean"] == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize(
    "first",
    [["?", "?", "red", "Short"], ["", "", "", "Short"], ["1.5", "1000", "violet", "Short"]],
)
def test_an_odd_first_row_is_still_data(first, tmp_path):
    path = write(tmp_path / "data.csv", [first, *ROWS])
    flags = ["--no-header"] if "violet" in first else []
    assert load(path, *flags).rows == 41


def test_a_first_row_with_a_dirty_cell_does_not_become_the_header(tmp_path):
    with pytest.raises(UserError, match="--no-header"):
        load(write(tmp_path / "data.csv", changed(2, 0, "x")[1:]))


def test_a_table_of_text_alone_is_read_with_or_without_a_header(tmp_path):
    rows = [row[2:] for row in TABLE]
    named, bare = (load(write(tmp_path / "data.csv", part)) for part in (rows, rows[1:]))
    assert (named.data.target.name, bare.data.target.name) == ("label", "column 2")
    assert_same_data(bare, named)
    assert "No header: line 1 is data" in told(bare)


def test_an_unclosed_quote_swallows_no_rows(tmp_path):
    with pytest.raises(UserError, match="line 30 has a stray or unclosed quote"):
        load(write(tmp_path / "data.csv", changed(30, 3, '"Short')))


@pytest.mark.parametrize(
    ("content", "message"), [("", "is empty"), ("a,b,c\n", "no rows"), ("a\n1\n2\n", "one column")]
)
def test_a_file_without_a_table_is_refused(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(write(tmp_path / "data.csv", content))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.builds(sample_rows, st.integers(12, 30), st.integers(0, 999)),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    top=st.sampled_from([[], [HEADER], [["Survey of May"], [], HEADER]]),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_habits_in_any_combination_give_the_clean_data(
    rows, dialect, top, decimal, encoding, tmp_path
):
    with open(tmp_path / "saved.txt", "w", encoding=encoding, newline="") as file:
        localised = [[cell.replace(".", decimal) for cell in row] for row in rows]
        csv.writer(file, **dialect).writerows(top + localised)
    expected = load(write(tmp_path / "plain.csv", [HEADER, *rows]))
    assert_same_data(load(tmp_path / "saved.txt"), expected)


@given(st.floats(-1e12, 1e12), st.sampled_from(".,"), st.sampled_from(["", " ", "'", "other"]))
def test_a_number_survives_every_notation(number, decimal, thousands):
    thousands = {".": ",", ",": "."}[decimal] if thousands == "other" else thousands
    text = f"{number:_.4f}".replace(".", decimal).replace("_", thousands)
    assert cells.to_number(text, decimal) == float(f"{number:.4f}")


@given(st.floats(allow_nan=False) | st.integers(1000, 9999).map(lambda n: n / 1000))
def test_a_typed_number_has_one_reading(number):
    readings = {cells.to_number(cells.from_value(np.float64(number)), mark) for mark in ".,"}
    assert readings - {None} == {number}
