"""``read_table``: each format as its own specification defines it."""

import csv
import datetime
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from optuna_swarm.tabular import AmbiguityError, FileError, TableWarning, read_table

ROWS = [[i + 0.5, 10 * i, ["red", "blue"][i // 4 % 2]] for i in range(12)]
CLEAN = pd.DataFrame(ROWS, columns=["a", "b", "c"])
HEAD = "@relation r\n@attribute a numeric\n@attribute b integer\n@attribute c {red,blue}\n@data\n"


@pytest.fixture
def read(tmp_path):
    def run(name, text, **options):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return read_table(tmp_path / name, **options)

    return run


def lines(form):
    return "".join(form.format(*row, i=i) + "\n" for i, row in enumerate(ROWS, 1))


def assert_clean(frame):
    assert (list(frame), frame.to_numpy().tolist()) == (list(CLEAN), ROWS)


ARFF = {
    "comments": HEAD.replace("numeric", "numeric % in mm") + "% first\n" + lines("{},{},{} % ok"),
    "spaces and tabs": HEAD.replace(" ", "\t") + lines("{} {}\t{}"),
    "capitals": HEAD.replace("@attribute", "@ATTRIBUTE").replace("numeric", "REAL")
    + lines("{}, {}, {}"),
    "quotes": HEAD.replace(" a ", ' "a" ').replace("red,", "'red' , ") + lines("'{}',{},\"{}\""),
    "a range": HEAD.replace("integer", "integer [0, 110]") + lines("{},{},{}"),
    "no space before the brace": HEAD.replace("c {", "c{") + lines("{},{},{}"),
    "values over two lines": HEAD.replace("red,", "red,\n  ") + lines("{},{},{}"),
    "weights": HEAD + lines("{},{},{}, {{2}}"),
    "sparse": HEAD + lines("{{0 {}, 1 {}, 2 {}}}").replace(", 1 0,", ",").replace(", 2 red", ""),
    "sparse with weights": HEAD + lines("{{0 {},1 {},2 {}}}, {{0.5}}"),
    "CRLF and a BOM": "\ufeff" + (HEAD + lines("{},{},{}")).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", ARFF)
def test_arff(form, read):
    assert_clean(read("data.arff", ARFF[form]))


def test_arff_dates_gaps_and_empty_sparse_rows(read):
    head = "@relation r\n@attribute d date 'dd/MM/yyyy'\n@attribute x real\n@attribute y {u,v}\n"
    frame = read("data.arff", head + "@data\n01/02/2024,?,v\n{}\n{1 ?, 2 ?}\n")
    assert frame["d"][0] == "2024-02-01 00:00:00"
    np.testing.assert_array_equal(frame["x"], [np.nan, 0, np.nan])
    assert frame["y"].tolist()[:2] == ["v", "u"]
    assert frame["y"].isna().tolist() == [False, False, True]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text(" ,%{}'\"\\é", max_size=6), quote=st.sampled_from("'\""))
def test_any_quoted_arff_text_survives_as_name_and_value(text, quote, read):
    word = f"a{text}z"
    quoted = quote + word.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote
    head = f"@relation r\n@attribute {quoted} {{{quoted},b}}\n@attribute x real\n@data\n"
    frame = read("data.arff", f"{head}{quoted},1\n{{0 {quoted}}}\nb,2\n")
    assert frame[" ".join(word.split())].tolist() == [word, word, "b"]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("rows", [(2, 3), (1, 9), (0, 11)])
def test_two_lone_quotes_swallow_no_rows(rows, separator, read):
    notes = dict(zip(rows, ['"open', '12"'], strict=True))
    table = [["a", "b", "note", "c"]]
    table += [[str(a), str(b), notes.get(i, "x"), c] for i, (a, b, c) in enumerate(ROWS)]
    text = "".join(separator.join(row) + "\n" for row in table)
    with pytest.raises(AmbiguityError, match=f"line {rows[0] + 2} opens a quote.*quotes=False"):
        read("data.txt", text)
    assert_clean(read("data.txt", text, quotes=False, drop="note"))


@pytest.mark.parametrize("note", ["w " * 70_000 + "w", 'two\nlines, and a "quote"'], ids=len)
def test_a_valid_cell_of_any_length_is_read(note, read):
    cell = '"' + note.replace('"', '""') + '"'
    limit = csv.field_size_limit()
    frame = read("data.csv", "a,b,note,c\n" + lines("{},{},x,{}").replace("x", cell, 1))
    assert frame.pop("note")[0] == note
    assert_clean(frame)
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("row", ['"{i}" {} {} "{}"', "r{i}\t{}\t{}\t{}", '"{i}",{},{},"{}"'])
def test_row_names_as_r_writes_them(row, read):
    separator = next(mark for mark in ",\t " if mark in row)
    assert_clean(read("data.txt", separator.join(['"a"', '"b"', '"c"']) + "\n" + lines(row)))


def test_several_labels_in_libsvm_are_refused(read):
    with pytest.raises(FileError, match=r"line 2 has several labels \(2,1\)"):
        read("data.txt", "1 1:0.5 2:1\n2,1 1:2 2:3\n")


@pytest.mark.parametrize("blank", ["\n", "\r\n", ",,\n", "  \n"], ids=repr)
def test_blank_lines_take_little_memory(blank, read):
    text = "a,b,c\n" + lines("{},{},{}") + blank * 1_000_000
    tracemalloc.start()
    try:
        assert_clean(read("data.csv", text))
        assert tracemalloc.get_traced_memory()[1] < 4 * len(text) + 8e6
    finally:
        tracemalloc.stop()


@pytest.fixture
def workbook(tmp_path):
    def run(change, **options):
        book = openpyxl.Workbook()
        for row in [list(CLEAN), *ROWS]:
            book.active.append(row)
        change(book.active)
        book.save(tmp_path / "data.xlsx")
        return read_table(tmp_path / "data.xlsx", **options)

    return run


def merged_labels(sheet):
    for top in (2, 6, 10):
        sheet.merge_cells(f"C{top}:C{top + 3}")


def merged_title(sheet):
    sheet.insert_rows(1)
    sheet["A1"] = "Measurements"
    sheet.merge_cells("A1:C1")


def tall_header(sheet):
    sheet.insert_rows(2)
    for column in "ABC":
        sheet.merge_cells(f"{column}1:{column}2")


def hidden_first_sheet(sheet):
    other = sheet.parent.create_sheet("old", 0)
    for row in [["x", "y"], [1, 2], [3, 4]]:
        other.append(row)
    other.sheet_state = "hidden"
    sheet.parent.active = sheet


@pytest.mark.parametrize(
    "change",
    [
        merged_labels,
        merged_title,
        tall_header,
        hidden_first_sheet,
        lambda sheet: sheet.cell(1_048_576, 16_384, " "),
        lambda sheet: sheet.cell(3, 9000, "checked"),
        lambda sheet: sheet.cell(2, 1, "0.5"),
    ],
)
def test_a_workbook_is_read_as_it_is_shown(change, workbook):
    assert_clean(workbook(change))


def test_hidden_rows_and_columns_are_left_out_and_named(workbook):
    def hide(sheet):
        sheet.row_dimensions[3].hidden = sheet.column_dimensions["B"].hidden = True

    with pytest.warns(TableWarning, match=r"hidden (row \(3|column \(B)\): hidden=True"):
        assert workbook(hide).shape == (11, 2)
    assert_clean(workbook(hide, hidden=True))


def test_typed_cells(workbook):
    def retype(sheet):
        sheet["A2"] = "#DIV/0!"
        for i in range(12):
            sheet.cell(i + 2, 2, datetime.date(2024, 1, i + 1))
            sheet.cell(i + 2, 3, i % 2 == 0)

    first = workbook(retype).iloc[0]
    assert (np.isnan(first["a"]), first["b"][:10], first["c"]) == (True, "2024-01-01", "True")


def test_a_formula_without_a_value_is_no_gap(workbook):
    with pytest.raises(FileError, match="cell A2 has a formula that was never calculated"):
        workbook(lambda sheet: sheet.cell(2, 1, "=1/2"))
