"""Excel workbooks, as Excel shows them.

openpyxl streams the cells, so a stray one far from the table costs nothing. (calamine allocates
the whole rectangle up to it, and gives no number formats, which codes such as 007 need.) Neither
tells a streaming reader what is hidden or merged, so that comes from the sheet's own tags. openpyxl
refuses a whole workbook for one odd colour or filter, so it is given a copy that has only what
bears on the values.
"""

from __future__ import annotations

import io
import posixpath
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import pandas as pd
from openpyxl import load_workbook
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import check_size, find_column
from optuna_swarm.tabular.messages import (
    FileError,
    Notice,
    Option,
    TableError,
    TableWarning,
    count,
    first_line,
    listing,
)
from optuna_swarm.tabular.read.files import Reading, check_archive, check_bytes
from optuna_swarm.tabular.read.layout import find_table

MAX_UNPACKED_BYTES = 100_000_000  # openpyxl reads a few MB a second

CellGrid: TypeAlias = dict[int, dict[int, str]]
"""The cells that are not blank, by row and column, both from 1."""

_ELEMENT = rb"<((?:\w+:)?(?:%s))\b(?:[^>]*/>|(?s:.*?)</\1>)"
_ROOT = re.compile(
    rb"[^<]*(?:<[?!][^>]*>\s*)*<((?:\w+:)?(?:workbook|worksheet|styleSheet))\b[^>]*>"
)
_NEEDED = re.compile(_ELEMENT % b"workbookPr|sheets|numFmts|cellXfs|cols|sheetData|mergeCells")
_LOOKS = re.compile(_ELEMENT % b"rPr|phoneticPr|alignment|protection")
_CELL_FORMAT = re.compile(rb"(<(?:\w+:)?xf)\b(?:[^>]*?(\snumFmtId=.\d+.))?[^>]*?(/?>)")
_STRICT = re.compile(rb"purl\.oclc\.org/ooxml/(\w+)/")  # the namespaces of Strict Open XML
# These built-in formats are East Asian and Thai dates, which openpyxl takes for numbers.
_ASIAN_DATE = re.compile(rb"(<(?:\w+:)?xf numFmtId=.)(?:2[7-9]|3[0-6]|5[0-8]|7[1-9]|8[01])\b")
_HIDDEN = re.compile(r"<(?:\w+:)?(row|col)\s([^>]*\bhidden=.(?:1|true)[^>]*)>")
_MERGED = re.compile(r"<(?:\w+:)?mergeCell\s+ref=.([A-Z]+\d+:[A-Z]+\d+)")
_NO_VALUE = re.compile(
    r"<c r=.(\w+).(?![^>]*t=.str)[^>]*><f\b[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>"
)


def read_workbook(
    name: str, path: Path, reading: Reading, notices: list[Notice], known: Collection[str]
) -> pd.DataFrame:
    """Read the chosen sheet, or else the first visible one that holds a table."""
    check_archive(name, path, MAX_UNPACKED_BYTES)
    try:
        copy = _bare_copy(path)
        with (
            warnings.catch_warnings(action="ignore"),  # They are about styles, never about values.
            closing(load_workbook(copy, read_only=True, data_only=True)) as book,
        ):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            title, grid = _choose(name, sheets, reading.sheet)
        xml = _sheet_xml(copy, title)
    except (TableError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no exception of its own for a broken workbook.
        raise FileError(f"{name} is not a readable workbook: {first_line(error)}") from None
    source = f"{name} (sheet {title!r})" if len(sheets) > 1 else name
    if formula := _NO_VALUE.search(xml):
        raise FileError(
            f"{source}: cell {formula[1]} has a formula that was never calculated: "
            "open the workbook in a spreadsheet program, and save it"
        )
    merged = _spread_merged(grid, xml)
    hidden_rows, hidden_columns = ([], []) if reading.hidden else _remove_hidden(grid, xml, known)
    columns, aside = _table_columns(grid)
    check_size(source, len(grid), len(columns))
    rows = ((i, i, [row.get(j, "") for j in columns]) for i, row in grid.items())
    frame = find_table(source, rows, reading, notices, known)
    frame.attrs["read_from"] = source

    if merged:
        notices.append(Notice(f"A merged cell counts for each of its rows: {listing(merged, 3)}."))
    for hidden, noun in (hidden_rows, "hidden row"), (hidden_columns, "hidden column"):
        if hidden:
            text = f"Left out {count(len(hidden), noun)} ({listing(hidden, 5)}): "
            notices.append(TableWarning(text, Option("hidden", True), " reads what is hidden too."))
    if aside:
        letters = listing(map(get_column_letter, aside), 5)
        notices.append(Notice(f"Skipped the remarks beside the table, in column {letters}."))
    if len(sheets) > 1 and not reading.sheet:
        others = listing(other for other in sheets if other != title)
        notices.append(Notice(Option("sheet"), f" chooses another sheet: {others}."))
    return frame


def _bare_copy(path: Path) -> io.BytesIO:
    """Return the workbook in the usual namespaces, with no styles but its number formats."""
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as bare:
        for name in {name for name in source.namelist() if not name.startswith("docProps/")}:
            part = _STRICT.sub(rb"schemas.openxmlformats.org/\1/2006/", source.read(name))
            if root := _ROOT.match(part):
                needed = (element[0] for element in _NEEDED.finditer(part))
                part = b"".join([root[0], *needed, b"</%s>" % root[1]])
            part = _CELL_FORMAT.sub(rb"\1\2\3", _LOOKS.sub(b"", part))
            bare.writestr(name, _ASIAN_DATE.sub(rb"\g<1>22", part))
    return copy


def _sheet_xml(workbook: io.BytesIO, title: str) -> str:
    """Return a sheet's own part of the archive, which the workbook's relationships name."""
    with zipfile.ZipFile(workbook) as archive:

        def targets(part: str) -> dict[str, tuple[str, str]]:
            """Return the type and the path of each part that this one refers to, by its id."""
            folder, file = posixpath.split(part)
            links = ElementTree.fromstring(
                archive.read(posixpath.join(folder, f"_rels/{file}.rels"))
            )
            paths = (posixpath.join("/", folder, link.attrib["Target"]) for link in links)
            return {
                link.attrib["Id"]: (link.attrib["Type"], posixpath.normpath(path).lstrip("/"))
                for link, path in zip(links, paths, strict=True)
            }

        main = next(path for kind, path in targets("").values() if kind.endswith("officeDocument"))
        sheets = ElementTree.fromstring(archive.read(main)).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        return archive.read(targets(main)[link][1]).decode(errors="replace")


def _choose(name: str, sheets: dict[str, Any], wanted: str | None) -> tuple[str, CellGrid]:
    titles = [title for title in sheets if sheets[title].sheet_state == "visible"] or list(sheets)
    if wanted:
        if not (found := find_column(wanted, list(sheets))):
            raise FileError(f"{name} has no sheet {wanted!r}, only {listing(sheets)}")
        titles = [found]
    for title in titles:
        grid = _grid(name, sheets[title])
        if sum(len(row) > 1 for row in grid.values()) > 1 or len(titles) == 1:
            return title, grid
    return titles[0], _grid(name, sheets[titles[0]])


def _grid(name: str, sheet: Any) -> CellGrid:
    def shown(cell: Any) -> str:
        if isinstance(cell.value, timedelta):
            return str(pd.Timedelta(cell.value))
        text = cells.from_value(cell.value)
        if cell.data_type == "n" and not cell.number_format.strip("0") and text.isdecimal():
            return text.zfill(len(cell.number_format))  # a code such as 007
        if cell.data_type == "e":
            return ""
        return cells.clean(unescape(text)) if "_x" in text else text

    sheet.reset_dimensions()  # Some programs state a wrong size.
    grid: CellGrid = {}
    size = 0
    for cell in chain.from_iterable(sheet.iter_rows()):
        if cell.value is not None and (text := shown(cell)):
            grid.setdefault(cell.row, {})[cell.column] = text
            size += len(text)  # A text is stored once, however many cells have it.
            check_bytes(name, size, MAX_UNPACKED_BYTES)
    return grid


def _spread_merged(grid: CellGrid, xml: str) -> list[str]:
    """Give a cell that is merged over several rows of data to each of them.

    One that starts in the first row of names is a tall header, and stays single. One merged across
    columns is a title, unless it has others beside it and names below it: then it names a group.
    """
    width = max(map(len, grid.values()), default=0)
    first = next((i for i, row in grid.items() if 2 * len(row) > width), 0)
    spread = []
    for span in _MERGED.findall(xml):
        left, top, right, bottom = (bound or 0 for bound in range_boundaries(span))
        if not (text := grid.get(top, {}).get(left)):
            continue
        if left < right and top <= first and len(grid[top]) > 1:
            names = [grid.get(top + 1, {}).get(column) for column in range(left, right + 1)]
            if all(name and not cells.is_number(name) for name in names):
                grid[top].update(dict.fromkeys(range(left, right + 1), text))
        elif left == right:
            below = [grid[i] for i in range(top + 1, bottom + 1) if i in grid]
            is_header = top <= first and not any(map(cells.is_number, grid[top].values()))
            if below and not is_header:
                spread.append(span)
                for row in below:
                    row[left] = text
    return spread


def _remove_hidden(grid: CellGrid, xml: str, known: Collection[str]) -> tuple[list[int], list[str]]:
    """Remove hidden rows, and the hidden columns that a model does not ask for."""
    rows = []
    columns: set[int] = set()
    for tag, text in _HIDDEN.findall(xml):
        numbers = {key: int(value) for key, value in re.findall(r"\b(\w+)=.(\d+)", text)}
        if tag == "col":
            columns.update(range(numbers.get("min", 0), min(numbers.get("max", 0), 2**14) + 1))
        elif grid.pop(numbers.get("r", 0), None):
            rows.append(numbers["r"])
    columns &= {column for row in grid.values() for column in row}
    names = set(map(cells.name_key, known))
    columns -= {
        j for row in list(grid.values())[:50] for j in row if cells.name_key(row[j]) in names
    }
    for row in grid.values():
        for column in columns & row.keys():
            del row[column]
    return rows, [*map(get_column_letter, sorted(columns))]


def _table_columns(grid: CellGrid) -> tuple[list[int], list[int]]:
    """Return the table's columns, and those of a few cells that stand apart from it."""
    filled = Counter(column for row in grid.values() for column in row)
    most = max(filled.values(), default=0)
    main = {column for column, size in filled.items() if 2 * size >= most}
    names = next((row for row in grid.values() if 2 * len(main & row.keys()) > len(main)), {})
    kept = main | {column for column in names if filled[column] > 2}
    for step in (1, -1):
        for column in sorted(filled)[::step]:
            if column - step in kept:
                kept.add(column)
    return sorted(kept), sorted(filled.keys() - kept)
