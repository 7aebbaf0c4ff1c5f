"""``read_table``: each format as its own specification defines it."""

import csv
import datetime
import decimal
import gzip
import re
import subprocess
import sys
import tracemalloc
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from optuna_swarm.tabular import (
    AmbiguityError,
    FileError,
    LimitError,
    TableWarning,
    cells,
    read_table,
)
from optuna_swarm.tabular.read import Reading, columnar, files, read_cells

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


@pytest.mark.parametrize("suffix", [".gz", ".GZ", ".bz2", ".xz", ".zip", ".zst"])
def test_compressed_text(suffix, tmp_path):
    path = tmp_path / f"data.csv{suffix}"
    if suffix == ".zst":
        with pa.output_stream(path) as file:
            file.write(CLEAN.to_csv(index=False).encode())
    else:
        CLEAN.to_csv(path, index=False)
    assert_clean(read_table(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FileError, match=r"cannot (unpack|read)|damaged"):
        read_table(path)


def test_a_zip_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/", "")
        archive.writestr("data/table.arff", ARFF["sparse"])
        archive.writestr("__MACOSX/data/._table.arff", "\0")
    assert_clean(read_table(tmp_path / "data.zip"))
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.writestr("test.csv", "")
    with pytest.raises(FileError, match=r"holds 2 files \(data/table.arff, test.csv\)"):
        read_table(tmp_path / "data.zip")


def test_unpacking_stops_at_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MAX_BYTES", 5_000_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(bytes(1_000_000)) * 2000)
    with pytest.raises(LimitError, match=r"unpacks to \d\.\d MB or more; the limit is 5 MB"):
        read_table(tmp_path / "a.csv.gz")


TYPED = pd.DataFrame(
    {
        "day": pd.to_datetime(["2024-02-01", None, "2024-03-01"]),
        "moment": pd.to_datetime(["2024-02-01 08:00"] * 3).tz_localize("Asia/Tokyo"),
        "took": pd.to_timedelta([1.5, 30, None], unit="h"),
        "grade": pd.Categorical([3, 1, 3]),
        "region": pd.Categorical(["NA", None, "Europe"]),
        "zip": ["00123", "null", None],
        "paid": pd.array([True, None, False]),
        "visits": pd.array([2**60 + 1, None, 3]),
        "size": [1.0, np.nan, 3.0],
    }
)


@pytest.mark.parametrize("name", ["a.parquet", "a.parquet.gzip", "a.gz.PARQUET", "a.feather"])
def test_columnar_files_keep_their_types_and_nulls(name, tmp_path):
    (TYPED.to_feather if "feather" in name else TYPED.to_parquet)(tmp_path / name)
    frame = read_table(tmp_path / name)
    pd.testing.assert_frame_equal(frame, TYPED)
    assert frame.attrs["not_missing"] == ["NA", "null"]


def test_options_apply_to_parquet(tmp_path):
    TYPED.to_parquet(tmp_path / "a.parquet")
    frame = read_table(tmp_path / "a.parquet", drop="moment", numeric="grade", missing="NA")
    assert list(frame) == [name for name in TYPED if name != "moment"]
    assert (frame["grade"].dtype, frame["region"].isna().sum()) == (np.int64, 2)


def test_parquet_from_a_database_or_in_parts(tmp_path):
    prices = [decimal.Decimal("1.500"), None]
    stored = pd.DataFrame({"price": prices, "day": [datetime.date(2024, 2, 1)] * 2})
    stored.set_index("day").to_parquet(tmp_path / "a.parquet")
    frame = read_table(tmp_path / "a.parquet")
    assert (list(frame), frame["price"][0]) == (["day", "price"], 1.5)
    assert frame["day"].dt.month.tolist() == [2, 2]
    CLEAN[::-1].to_parquet(tmp_path / "parts.parquet", partition_cols=["c"])
    assert_clean(read_table(tmp_path / "parts.parquet").sort_values("a"))


NUMBERS = np.random.default_rng(0).normal(size=(12, 3)) * [1500, 1e-120, 7]


@pytest.mark.parametrize("delimiter", ", \t;")
@pytest.mark.parametrize(
    "options",
    [
        {"header": "a{0}b{0}c"},
        {"header": "a, b, c"},
        {"header": "a b c", "footer": "the end"},
        {"header": 'Run 5, of the "second series\n\na{0}b{0}c\n1{0}2{0}3'},
        {"header": "a remark\n" * 300 + "a{0}b{0}c"},
        {"header": "a{0}b{0}c", "comments": "#"},
        {"header": "# one, two, three\na{0}b{0}c", "comments": ""},
    ],
    ids=lambda options: options["header"][:12],
)
def test_a_header_as_savetxt_writes_it(options, delimiter, tmp_path):
    options = options | {"header": options["header"].format(delimiter)}
    np.savetxt(tmp_path / "a.txt", NUMBERS, delimiter=delimiter, **options)
    frame = read_table(tmp_path / "a.txt")
    assert list(frame) == ["a", "b", "c"]
    np.testing.assert_array_equal(frame, NUMBERS)


@pytest.mark.parametrize("header", ["#,b,c", "# of rooms,b,c", "% fat,b,c", "# beds,# baths,c"])
def test_a_name_may_begin_like_a_comment(header, read):
    assert list(read("a.csv", f"{header}\n" + lines("{},{},{}"))) == header.split(",")


def test_comments_are_skipped_and_named(read):
    frame = read("a.csv", "# a title\n" + lines("{},{},{}").replace("\n", "\n# more\n", 1))
    assert frame.to_numpy().tolist() == ROWS
    assert "Skipped 2 comments beside the data: 1, 3." in frame.attrs["notices"]
    assert list(read("a.txt", "# b c\n" + lines("{i} {1} {2}"))) == ["#", "b", "c"]
    with pytest.raises(AmbiguityError, match="lines 1 and 2 both look like headers"):
        read("a.txt", "# a b c\n# m s kg\n" + lines("{0} {1} {1}"))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[(text, 1500) for text in ("1.5D+03", "0.15d4", "15D+02", "1500.d0", ".15Q+04")],
        ("-0.1500-101", -0.15e-101),
        *[(code, None) for code in ("3d6", "12D4", "2D-3", "1.5-100", "1.5D")],
    ],
)
def test_fortran_exponents(text, number):
    assert cells.to_number(text, ".") == cells.to_number(text.replace(".", ","), ",") == number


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


def test_a_duration_is_written_as_pandas_writes_it(workbook):
    took = datetime.timedelta(hours=8, minutes=30)
    text = workbook(
        lambda sheet: [sheet.cell(i + 2, 4, took if i >= 0 else "d") for i in range(-1, 12)]
    )["d"][0]
    assert (cells.is_duration(text), pd.Timedelta(text)) == (True, took)


QUIRKS = {
    "strict": (
        r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/",
        r"purl.oclc.org/ooxml/\1/",
    ),
    "an empty fill": ("<fill>.*?</fill>", "<fill/>"),
    "a font's family": ('family val="2"', 'family val="34"'),
    "a colour": ('<color theme="1" ?/>', '<color rgb="#F00"/>'),
    "a format's own attribute": ("<xf ", '<xf xxid="1" '),
    "a pane": ("<selection ", '<pane activePane="none"/><selection '),
    "a filter": ("</sheetData>", '</sheetData><autoFilter ref="all"/>'),
    "margins": ('left="0.75"', 'left="2cm"'),
    "a date of creation": (r">\d{4}-[^<]*</dcterms", ">today</dcterms"),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_what_bears_on_no_value_cannot_spoil_a_workbook(quirk, tmp_path):
    CLEAN.assign(day=pd.Timestamp("2024-02-01")).to_excel(tmp_path / "plain.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain:
        parts = {name: plain.read(name).decode() for name in plain.namelist()}
    changed = {name: re.sub(*QUIRKS[quirk], part) for name, part in parts.items()}
    assert changed != parts
    with zipfile.ZipFile(tmp_path / "odd.xlsx", "w") as odd:
        for name, part in changed.items():
            odd.writestr(name, part)
    frame = read_table(tmp_path / "odd.xlsx")
    assert set(frame.pop("day")) == {"2024-02-01 00:00:00"}
    assert_clean(frame)


def test_an_east_asian_date_format_is_a_date(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "day"], [0.5, 43831], [1.5, 43832]]:
        book.active.append(row)
    book.active["B2"].number_format = book.active["B3"].number_format = "mm-dd-yy"
    book.save(tmp_path / "us.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "us.xlsx") as us,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w") as new,
    ):
        for name in us.namelist():
            new.writestr(name, us.read(name).replace(b'numFmtId="14"', b'numFmtId="31"'))
    assert read_table(tmp_path / "a.xlsx")["day"][0] == "2020-01-01 00:00:00"


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[
            (t, -1234.5)
            for t in ("($1,234.50)", "$ (1,234.50)", "1,234.50-", "1234.5- €", "-$1234.5")
        ],
        ("(12.5%)", -0.125),
        *[(text, None) for text in ("(-5)", "-5-", "(5", "5-10", "()", "(a)")],
    ],
)
def test_negatives_as_accountants_write_them(text, number):
    assert cells.to_number(text, ".") == number


@pytest.mark.parametrize("mark", ".,")
def test_a_result_past_a_limit_counts_as_the_limit(mark, read):
    results = ["<0.05", "0.3", "< 0.1", "0.25", ">=9.5", "≤0.2", "1.5"]
    text = "".join(f"{cell};{i}\n" for i, cell in enumerate(results)).replace(".", mark)
    frame = read("a.csv", f"nitrate;well\n{text}")
    assert frame["nitrate"].tolist() == [0.05, 0.3, 0.1, 0.25, 9.5, 0.2, 1.5]
    assert "counts as its limit, in 4 rows" in frame.attrs["notices"][-1]


def test_bands_are_categories_and_no_limits(read):
    assert set(read("a.csv", "age,x\n" + "<30,1\n>30,2\n" * 5)["age"]) == {"<30", ">30"}


JOINED = ["Inlet temp", "Inlet flow", "Outlet temp", "Outlet flow", "Yield"]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Inlet,,Outlet,,Yield\ntemp,flow,temp,flow,", JOINED),
        ("Inlet,Inlet,Outlet,Outlet,\ntemp,flow,temp,flow,Yield", JOINED),
        ("Plant 2\n\nInlet,,Outlet,,\ntemp,flow,temp,flow,ph", [*JOINED[:4], "Outlet ph"]),
        ("Inlet,,Outlet,,Result\na,b,c,d,e", list("abcde")),
        ("a,b,c,d,e\n°C,l/s,°C,l/s,%", list("abcde")),
    ],
)
def test_two_rows_of_headers(header, names, read, tmp_path):
    frame = read("a.csv", f"{header}\n" + lines("{0},{1},{0},{1},{i}"))
    assert (list(frame), len(frame)) == (names, 12)
    again = read_cells(tmp_path / "a.csv", Reading(), [], known=names)
    assert (list(again), len(again)) == (names, 12)


def test_merged_cells_say_which_columns_a_group_has(tmp_path):
    book = openpyxl.Workbook()
    header = [["Inlet", None, "Outlet"], ["temp", "flow", "temp", "flow", "Yield"]]
    for row in [*header, *np.arange(50).reshape(10, 5).tolist()]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("C1:D1")
    book.save(tmp_path / "a.xlsx")
    assert list(read_table(tmp_path / "a.xlsx")) == JOINED


@pytest.mark.parametrize("name", ["t.parquet", "parts.parquet/part-0.parquet"])
def test_the_folders_around_a_parquet_file_change_no_cell(name, tmp_path):
    path = tmp_path / "c=green" / "seed=3" / name
    path.parent.mkdir(parents=True)
    CLEAN.to_parquet(path)
    assert_clean(read_table(path))
    assert_clean(read_table(tmp_path / "c=green" / "seed=3" / name.partition("/")[0]))


@pytest.mark.parametrize(
    ("first", "later"), [({}, [3, 4]), ({"z": [None, None]}, ["a", "b"]), ({"z": [1, 2]}, [1.5, 2])]
)
def test_a_folder_has_the_columns_of_all_its_parts(first, later, tmp_path):
    (folder := tmp_path / "parts.parquet").mkdir()
    pd.DataFrame({"x": [1.0, 2.0], **first}).to_parquet(folder / "part-0.parquet")
    pd.DataFrame({"x": [3.0, 4.0], "z": later}).to_parquet(folder / "part-1.parquet")
    assert read_table(folder)["z"].tolist()[2:] == later


def test_parts_may_store_the_column_that_their_folders_name(tmp_path):
    for year in (2020, 2021):
        (folder := tmp_path / "parts.parquet" / f"year={year}").mkdir(parents=True)
        pd.DataFrame({"year": [year], "x": [0.5]}).to_parquet(folder / "part-0.parquet")
    assert read_table(tmp_path / "parts.parquet")["year"].tolist() == [2020, 2021]


def test_a_long_text_that_a_workbook_repeats_counts_each_time(workbook, monkeypatch):
    monkeypatch.setattr("optuna_swarm.tabular.read.workbook.MAX_UNPACKED_BYTES", 200_000)
    monkeypatch.setattr("optuna_swarm.tabular.read.workbook.check_archive", lambda *_: None)
    with pytest.raises(LimitError, match="unpacks to"):
        workbook(lambda sheet: [sheet.cell(i, 4, "a" * 30_000) for i in range(1, 13)])


@pytest.mark.parametrize("form", ["text", "lists", "differences", "feather"])
def test_a_small_columnar_file_that_expands_is_refused_unread(form, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "check_bytes", partial(files.check_bytes, limit=2_000_000))
    text = pa.array(["a" * 10_000] * 2000)
    table = pa.table(
        {"note": pa.ListArray.from_arrays(range(2001), text) if form == "lists" else text}
    )
    path = tmp_path / ("a.feather" if form == "feather" else "a.parquet")
    if form == "feather":
        feather.write_feather(table, path, compression="zstd")
    elif form == "differences":
        parquet.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    else:
        parquet.write_table(table, path, store_schema=False)
    assert path.stat().st_size < 200_000
    monkeypatch.setattr(columnar, "_to_pandas", None)
    with pytest.raises(LimitError, match="the limit is 2 MB"):
        read_table(path)


@pytest.mark.parametrize("start", ["", "a,b\n1,2\n", HEAD], ids=len)
def test_a_line_of_millions_of_cells_is_refused_by_its_start(start, read):
    with pytest.raises(
        LimitError, match=f"line {start.count(chr(10)) + 1} has over 100,000 fields"
    ):
        read("a.txt", start + "1," * 2_000_000)


@pytest.mark.slow
def test_the_readers_import_no_scikit_learn():
    code = "import sys, optuna_swarm.tabular.read; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
