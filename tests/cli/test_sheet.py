"""Sheets as people save them: reading the experiments, and appending in the sheet's own form."""

import csv
import io
import os
from pathlib import Path

import openpyxl
import pytest

from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.problem_file import load_problem
from optuna_swarm.cli.sheet import Appender, Reading, as_csv, read_sheet
from optuna_swarm.tabular import TableError

PROBLEM = """maximize = "yield"
[parameters]
heat = { low = 20, high = 80 }
base = { choices = ["NaOH", "None", "café"] }
"""
PLAIN = "heat,base,yield\n20.5,NaOH,10.25\n30,None,failed\n40,café,\n"
EXPECTED = [
    ({"heat": 20.5, "base": "NaOH"}, {"yield": 10.25}, False),
    ({"heat": 30, "base": "None"}, None, True),
    ({"heat": 40, "base": "café"}, None, False),
]
NEW = [{"heat": 61.5, "base": "café"}]
# Each form of the same experiments, and the bytes that the new row is in it.
FORMS = {
    "plain": (PLAIN, "61.5,café,\n"),
    "BOM and CRLF": ("\ufeff" + PLAIN.replace("\n", "\r\n"), "61.5,café,\r\n"),
    "CR": (PLAIN.replace("\n", "\r"), "61.5,café,\r"),
    "no last newline": (PLAIN[:-1], "\n61.5,café,\n"),
    "empty rows": (PLAIN + ",,\n\n", "61.5,café,\n"),
    "titles": ("Plate 7\nby Ada,,\n\n" + PLAIN, "61.5,café,\n"),
    "tabs": (PLAIN.replace(",", "\t"), "61.5\tcafé\t\n"),
    "semicolons": (PLAIN.replace(",", ";"), "61.5;café;\n"),
    "decimal commas": (PLAIN.replace(",", ";").replace(".", ","), "61,5;café;\n"),
    "quoted commas": (
        'heat,base,yield\n"20,5",NaOH,"10,25"\n30,None,failed\n40,café,\n',
        '"61,5",café,\n',
    ),
    "other order, case and columns": (
        'No,YIELD ,Base,"my\nnotes",Heat\n1,10.25,naoh,"a, b",20.5\n'
        "2,Failed,none,,30\n3,n/a,CAFÉ,,40\n",
        ",,café,,61.5\n",
    ),
}


def problem(text=PROBLEM):
    Path("p.toml").write_text(text, "utf-8")
    return load_problem("p.toml")


def read(content=None, text=PROBLEM, name="s.csv", **reading):
    if content is not None:
        Path(name).write_bytes(content.encode(reading.get("encoding", "utf-8")))
    return read_sheet(name, problem(text), Reading(**reading))


def append(rows=NEW, text=PROBLEM, name="s.csv", **reading):
    appender = Appender(name, problem(text), Reading(**reading))
    appender.append(read(None, text, name, **reading), rows)
    return Path(name).read_bytes()


def content_of(sheet):
    return [(each.params, each.results, each.has_failed) for each in sheet.experiments]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_alike_and_appended_to_in_kind(form):
    content, addition = FORMS[form]
    assert content_of(read(content)) == EXPECTED
    assert append() == (content + addition).encode()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(encoding):
    assert content_of(read(PLAIN, encoding=encoding)) == EXPECTED
    assert append(encoding=encoding) == (PLAIN + "61.5,café,\n").encode(encoding)


@pytest.mark.parametrize(
    ("content", "addition"),
    [
        (None, "heat,base,yield\n61.5,café,\n"),
        ("", "heat,base,yield\n61.5,café,\n"),
        ("\ufeff", "heat,base,yield\n61.5,café,\n"),
        ("Yield,note,BASE,heat", "\n,,café,61.5\n"),
        ("Plate 7\r\nheat;base;yield\r\n;;\r\n", "61,5;café;\r\n"),
    ],
)
def test_a_sheet_without_rows(content, addition):
    assert not read(content).experiments
    assert append() == ((content or "") + addition).encode()


def test_a_workbook_is_read_and_never_rewritten():
    book = openpyxl.Workbook()
    for row in [["Plate 7"], ["Heat", "Base", "Yield"]]:
        book.active.append(row)
    book.save("s.xlsx")
    assert not read(name="s.xlsx").experiments
    for row in [[20.5, "NaOH", 10.25], [30, "None", "failed"], [40, "café"]]:
        book.active.append(row)
    book.save("s.xlsx")
    sheet = read(name="s.xlsx")
    assert content_of(sheet) == EXPECTED
    assert [each.row for each in sheet.experiments] == [3, 4, 5]
    for name in ("s.xlsx", "new.xlsx"):
        with pytest.raises(UserError, match="a workbook is never rewritten"):
            append(name=name)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN + "hot,NaOH,3\n", "row 5, column 'heat': 'hot' is not a number"),
        (PLAIN + "failed,NaOH,3\n", "row 5, column 'heat': 'failed' is not a number"),
        ("Title\n" + PLAIN + "50,NaOH,5 g\n", "row 6, column 'yield': '5 g' is not a number"),
        (PLAIN + "50,NaOH,(85)\n", "row 5, column 'yield': write .* without brackets"),
        (PLAIN + "50,NaOH,inf\n", "row 5, column 'yield'"),
        (PLAIN + ",NaOH,3\n", "row 5, column 'heat' is empty"),
        (PLAIN + "50,NaOH,45%\n", "row 2, column 'yield': 10.25 lacks the %"),
        (PLAIN.replace("yield", "yield (%)"), r"needs one column 'yield'.*'yield \(%\)'"),
        ("heat,solvent,yield\n", "needs one column 'base'"),
        ("heat,base,yield,yield\n20,NaOH,1,2\n", "two columns 'yield'"),
    ],
)
def test_what_cannot_be_read_is_named(content, words):
    with pytest.raises((UserError, TableError), match=words):
        read(content)


def test_rows_that_cannot_count_are_named_and_left_out():
    sheet = read(PLAIN + "50,KOH,3\n60,,\n")
    assert content_of(sheet) == EXPECTED
    assert "row 5, column 'base': 'KOH' is none of the choices" in sheet.notes[0]
    assert "row 6, column 'base' is empty" in sheet.notes[1]


def test_a_result_below_the_limit_of_detection_counts_as_that_limit():
    sheet = read(PLAIN + "50,NaOH,<5\n")
    assert sheet.experiments[-1].results == {"yield": 5}
    assert "'<5' counts as its limit" in sheet.notes[0]


def test_a_row_with_only_some_results_is_still_running():
    sheet = read("heat,base,yield,cost\n30,NaOH,4,\n", PROBLEM + "[limits]\ncost = { max = 1 }")
    assert content_of(sheet) == [({"heat": 30, "base": "NaOH"}, None, False)]
    assert "row 2, column 'cost' is empty" in sheet.notes[0]


def test_a_blank_ingredient_is_none_of_it_if_the_others_make_the_total():
    text = PROBLEM + "a = { low = 0, high = 1 }\nb = { low = 0, high = 1 }\n"
    text += '[[mixtures]]\nnames = ["a", "b"]'
    assert read("heat,base,a,b,yield\n30,NaOH,,1,5\n", text).experiments[0].params["a"] == 0
    with pytest.raises(UserError, match="column 'a' is empty"):
        read("heat,base,a,b,yield\n30,NaOH,,0.5,5\n", text)


ODD = """maximize = "=y"
[parameters]
x = { low = 0, high = 9 }
c = { choices = ["=1+1", "+", "-OMe", "@a", "-5", "007", "1.1", "1.10",
    "Co", "CO", 'a,"b;', 2.5, true] }
"""


@pytest.mark.parametrize("header", ["", "x;c;=y\n"])
def test_text_stays_text_and_comes_back(header):
    rows = [{"x": 1.125, "c": choice} for choice in problem(ODD).space["c"].choices]
    read(header, ODD)
    written = append(rows, ODD).decode()
    assert [each.params for each in read(None, ODD).experiments] == rows
    cells = [row[1] for row in csv.reader(io.StringIO(written), delimiter=";" if header else ",")]
    assert cells[1:9] == ["'=1+1", "'+", "'-OMe", "'@a", "-5", "007", "'1.1", "'1.10"]
    if not header:
        assert written == as_csv(problem(ODD), rows)
        assert written.startswith("x,c,'=y\n")


def test_choices_are_known_after_a_spreadsheet_has_saved_them():
    sheet = read("x;c;=y\n1;7;\n2;2,50;\n3;TRUE;\n4;-OMe;\n", ODD)
    assert [each.params["c"] for each in sheet.experiments] == ["007", 2.5, True, "-OMe"]


def test_links_and_permissions_stay():
    read(PLAIN, name="real.csv")
    os.chmod("real.csv", 0o640)
    os.link("real.csv", "hard.csv")
    os.symlink("real.csv", "s.csv")
    assert append() == Path("hard.csv").read_bytes() != PLAIN.encode()
    assert Path("s.csv").is_symlink()
    assert os.stat("real.csv").st_mode & 0o777 == 0o640


def test_a_read_only_sheet_is_refused():
    read(PLAIN)
    os.chmod("s.csv", 0o444)
    with pytest.raises(UserError, match="read-only"):
        append()


def test_rows_do_not_go_below_a_total():
    content = PLAIN + "Total,,10.25\n"
    assert content_of(read(content)) == EXPECTED
    with pytest.raises(UserError, match="would not be read as part of the table"):
        append()
    assert Path("s.csv").read_bytes() == content.encode()


def test_a_sheet_that_was_saved_in_the_meantime_is_left_alone():
    sheet, appender = read(PLAIN), Appender("s.csv", problem(), Reading())
    Path("s.csv").write_text("heat,base,yield\n")
    with pytest.raises(UserError, match="changed in the meantime"):
        appender.append(sheet, NEW)
    assert Path("s.csv").read_text() == "heat,base,yield\n"


def test_a_full_disk_leaves_the_sheet_as_it_was(monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    read(PLAIN)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UserError, match="No space left"):
        append()
    assert Path("s.csv").read_bytes() == PLAIN.encode()
