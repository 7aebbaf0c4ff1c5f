"""The sheet of ``suggest``: reading its experiments, and adding rows in the sheet's own form."""

from __future__ import annotations

import csv
import io
import math
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from optuna.distributions import CategoricalDistribution, IntDistribution

from optuna_swarm.cli.errors import UserError, worded
from optuna_swarm.cli.problem_file import Params, Problem, spelled
from optuna_swarm.tabular import FileError, Notice, TableError, cells
from optuna_swarm.tabular.columns import decimal_marks, distinct_texts, to_numbers
from optuna_swarm.tabular.frames import as_frame, find_column
from optuna_swarm.tabular.read import Reading, read_cells

__all__ = ["Appender", "Experiment", "Sheet", "as_csv", "read_sheet"]

FAILED = "failed"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_MOST_TITLE_ROWS = 50
# Rounded amounts may miss a mixture's total by this share, as three times 33.3 misses 100.
_ROUNDED_TOTAL = 2e-3


@dataclass(frozen=True)
class Experiment:
    row: int
    """Its number as a spreadsheet shows it."""
    params: Params
    results: dict[str, float] | None
    """None unless all have been measured."""
    has_failed: bool = False


@dataclass
class Sheet:
    experiments: list[Experiment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out, or is otherwise worth a word."""
    decimal: str | None = None
    """The decimal mark, if any cell shows it."""


def read_sheet(name: str, problem: Problem, reading: Reading) -> Sheet:
    """Return the experiments. A sheet that is absent, empty or only a header has none."""
    path, names = Path(name).expanduser(), [*problem.space, *problem.results]
    if not os.path.lexists(path):
        return Sheet(notes=[f"{name} does not exist yet."])
    notices: list[Notice] = []
    try:
        frame, notation = as_frame(read_cells(name, reading, notices, names))
    except FileError as error:
        if not str(error).endswith((" is empty", " no rows of data")):
            raise
        if str(error).endswith(" no rows of data") and path.suffix.lower() not in _WORKBOOKS:
            with suppress(UnicodeError):
                _find_header(name, path.read_text(reading.encoding), names, reading.separator)
        return Sheet()
    columns = _match_columns(name, names, list(frame.columns))
    notation = replace(notation, unit="row")
    texts, numbers = {}, {}
    for each, column in columns.items():
        codes, distinct = distinct_texts(frame[column], reading.missing)
        texts[each] = [distinct[code] for code in codes]
        if not isinstance(problem.space.get(each), CategoricalDistribution):
            marks = [*reading.missing, FAILED] if each in problem.results else reading.missing
            decimal = decimal_marks(frame, [column], notation, {})[column]
            own = replace(notation, missing=marks)
            numbers[each] = to_numbers(frame[column], decimal, own, notices, is_new=True).tolist()
    sheet = Sheet(notes=[worded(notice) for notice in notices])
    sheet.decimal = reading.decimal or _decimal_mark(t for each in numbers for t in texts[each])
    _add_rows(
        sheet, problem, _Cells(notation.source, frame.index.tolist(), columns, texts, numbers)
    )
    return sheet


class _Cells(NamedTuple):
    """What the readers give. The dicts are by the names of the parameters and results."""

    source: str
    rows: list[int]
    columns: dict[str, str]
    texts: dict[str, list[str]]
    numbers: dict[str, list[float]]
    """With NaN for a gap. The columns of choices have none."""

    def where(self, place: int, name: str) -> str:
        return f"{self.source}, row {self.rows[place]}, column {self.columns[name]!r}"


def _add_rows(sheet: Sheet, problem: Problem, read: _Cells) -> None:
    values = {name: _values(problem, read, name, sheet.decimal or ".") for name in read.columns}
    for place, row in enumerate(read.rows):
        filled = {name: each[place] for name, each in values.items() if each[place] is not None}
        for mixture in problem.mixtures:  # people leave an ingredient blank that they did not use
            total = sum(filled.get(name, 0) for name in mixture.names)
            if filled and math.isclose(total, mixture.total, rel_tol=_ROUNDED_TOTAL):
                filled = dict.fromkeys(mixture.names, 0) | filled
        params = {name: filled[name] for name in problem.space if name in filled}
        results = {name: filled[name] for name in problem.results if name in filled}
        has_failed = any(cells.key(read.texts[name][place]) == FAILED for name in problem.results)
        gap = next((name for name in values if name not in filled), None)
        if gap is None:
            sheet.experiments.append(Experiment(row, params, results))
            continue
        where, text = read.where(place, gap), read.texts[gap][place]
        if gap in problem.results:
            sheet.experiments.append(Experiment(row, params, None, has_failed))
            if results and not has_failed:
                sheet.notes.append(f"{where} is empty, so the row counts as still running.")
        elif not cells.is_missing_number(text):
            sheet.notes.append(f"{where}: {text!r} is none of the choices, so the row is left out.")
        elif params and results:
            raise UserError(f"{where} is empty, but the row has results")
        elif filled:
            sheet.notes.append(f"{where} is empty, so the row is left out.")


def _values(problem: Problem, read: _Cells, name: str, decimal: str) -> list[Any]:
    """Return a column's choices or numbers, with None for a cell that has neither."""
    texts, distribution = read.texts[name], problem.space.get(name)
    if isinstance(distribution, CategoricalDistribution):
        meanings = {text: _choice(text, distribution.choices, decimal) for text in set(texts)}
        return [meanings[text] for text in texts]
    has_percent = any(text.endswith("%") for text in texts)
    values: list[Any] = []
    for place, (text, number) in enumerate(zip(texts, read.numbers[name], strict=True)):
        if has_percent and abs(number) > 1 and not text.endswith("%"):  # 45% is 0.45
            raise UserError(f"{read.where(place, name)}: {text} lacks the % of the other cells")
        if text.startswith("("):  # to the readers a negative number, to a chemist an estimate
            raise UserError(f"{read.where(place, name)}: write {text} without brackets")
        if isinstance(distribution, IntDistribution) and number.is_integer():
            values.append(int(number))
        else:
            values.append(None if math.isnan(number) else number)
    return values


def _match_columns(source: str, names: Sequence[str], header: Sequence[str]) -> dict[str, str]:
    """Return the column of each parameter and result."""
    unclaimed = [column for column in header if column not in names]
    columns: dict[str, str] = {}
    for name in names:
        column = name if name in header else find_column(name, unclaimed)
        column = column or find_column(_as_text(name), unclaimed)
        if column is None or column in columns.values():
            found = ", ".join(map(repr, header[:20]))
            raise UserError(f"{source} needs one column {name!r}; its columns are {found}")
        if f"{column} (2)" in unclaimed or header.count(column) > 1:
            raise UserError(f"{source} has two columns {column!r}: rename the one to be ignored")
        columns[name] = column
    return columns


def _choice(text: str, choices: Sequence[Any], decimal: str) -> Any:
    """Return the choice that a cell means, even after a spreadsheet has made 7 of 007, or None."""
    spellings = {c: (spelled(c), _cell(c, choices, decimal)) for c in choices}
    for form in (cells.clean, cells.key):
        matches = [c for c in choices if form(text) in [form(cells.clean(s)) for s in spellings[c]]]
        if len(matches) == 1:
            return matches[0]
    numbers = (cells.to_number(text, mark) for mark in (decimal, ".", ","))
    number = next((each for each in numbers if each is not None), math.nan)
    matches = [c for c in choices if cells.to_number(spelled(c), ".") == number]
    return matches[0] if len(matches) == 1 else None


def _decimal_mark(texts: Iterable[str]) -> str | None:
    for text in texts:
        marks = [mark for mark in ".," if cells.to_number(text, mark) is not None]
        if len(marks) == 1:
            return marks[0]
    return None


def as_csv(problem: Problem, settings: Sequence[Params]) -> str:
    """Return a new sheet with these rows, whose results are empty."""
    names = [*problem.space, *problem.results]
    return _lines([[_as_text(name) for name in names], *_rows(problem, settings, names)])


class Appender:
    """Adds rows to a delimited sheet. It refuses one that cannot take them as soon as it can."""

    def __init__(self, name: str, problem: Problem, reading: Reading) -> None:
        self._name = name
        self._path = Path(name).expanduser()
        self._problem = problem
        self._reading = reading
        if self._path.suffix.lower() in _WORKBOOKS:
            raise self._refusal("a workbook is never rewritten")
        if self._path.exists() and not self._path.is_file():
            raise self._refusal("it is a folder or a device")
        try:
            self._content = self._path.read_bytes() if self._path.exists() else b""
        except OSError as error:
            raise self._refusal(error.strerror) from None
        if self._path.exists() and not self._path.stat().st_mode & 0o222:
            raise self._refusal("it is read-only")

    def append(self, sheet: Sheet, settings: Sequence[Params]) -> None:
        """Write the rows in place, so that links and permissions stay, or else write nothing."""
        addition = self._addition(sheet, settings)
        self._check_reading(sheet, settings, self._content + addition)
        try:
            with self._path.open("a+b", buffering=0) as file:
                file.seek(0)
                if file.read() != self._content:
                    raise self._refusal("it has changed in the meantime")
                try:
                    while addition:
                        addition = addition[file.write(addition) :]
                    os.fsync(file.fileno())
                except BaseException:
                    file.truncate(len(self._content))
                    raise
        except OSError as error:
            raise self._refusal(error.strerror) from None

    def _addition(self, sheet: Sheet, settings: Sequence[Params]) -> bytes:
        problem, encoding = self._problem, self._reading.encoding
        names = [*problem.space, *problem.results]
        try:
            text = self._content.decode(encoding)
        except UnicodeError:
            raise self._refusal("it is not delimited text") from None
        rows = []
        if text.strip("\ufeff \t\r\n"):
            separator, order = _find_header(self._name, text, names, self._reading.separator)
        else:
            separator = self._reading.separator or ("\t" if self._path.suffix == ".tsv" else ",")
            order = names
            rows.append([_as_text(name) for name in names])
        decimal = sheet.decimal or self._reading.decimal or ("," if separator == ";" else ".")
        rows += _rows(problem, settings, order, decimal, is_ambiguous=separator == ";")
        # A line break within a cell is LF even where rows end with CRLF.
        newline = "\r\n" if "\r\n" in text else "\r" if "\r" in text else "\n"
        start = newline if text.lstrip("\ufeff")[-1:] not in ("", "\r", "\n") else ""
        try:
            addition = (start + _lines(rows, separator, newline)).encode(encoding)
        except UnicodeError as error:
            raise self._refusal(error) from None
        return addition.removeprefix("".encode(encoding)) if self._content else addition  # a BOM

    def _check_reading(self, sheet: Sheet, settings: Sequence[Params], content: bytes) -> None:
        """Refuse rows that would not be read back as they are meant, as below a row of totals."""
        with tempfile.TemporaryDirectory() as folder, suppress(TableError, UserError):
            draft = Path(folder, self._path.name)
            draft.write_bytes(content)
            found = read_sheet(str(draft), self._problem, self._reading).experiments
            old, new = found[: len(sheet.experiments)], found[len(sheet.experiments) :]
            if old == sheet.experiments and [each.params for each in new] == list(settings):
                return
        raise self._refusal("rows at its end would not be read as part of the table")

    def _refusal(self, reason: object) -> UserError:
        return UserError(
            f"cannot append to {self._name}: {reason}. Without --append, the rows are only printed"
        )


def _find_header(
    source: str, text: str, names: Sequence[str], separator: str | None
) -> tuple[str, list[str]]:
    """Return the separator and, for each column, its parameter or result, or else ""."""
    rows = []
    for each in separator or ",;\t|":
        lines = io.StringIO(text.lstrip("\ufeff"), newline=None)
        reader = csv.reader(lines, delimiter=each, skipinitialspace=True)
        with suppress(csv.Error):
            for row in islice(filter(any, reader), _MOST_TITLE_ROWS):
                rows.append((each, [" ".join(cells.clean(cell).split()) for cell in row]))
    separator, header = max(
        rows,
        key=lambda row: (sum(bool(find_column(name, row[1])) for name in names), len(row[1])),
        default=(",", []),
    )
    meanings = {column: name for name, column in _match_columns(source, names, header).items()}
    return separator, [meanings.get(column, "") for column in header]


def _rows(
    problem: Problem,
    settings: Sequence[Params],
    order: Sequence[str],
    decimal: str = ".",
    *,
    is_ambiguous: bool = False,
) -> list[list[str]]:
    def cell(name: str, value: Any) -> str:
        text = _cell(value, getattr(problem.space[name], "choices", ()), decimal)
        is_unclear = isinstance(value, float) and cells.TWO_READINGS.fullmatch(text)
        return f"{text}0" if is_unclear and (is_ambiguous or decimal == ",") else text

    return [[cell(name, row[name]) if name in row else "" for name in order] for row in settings]


def _cell(value: Any, choices: Sequence[Any], decimal: str) -> str:
    if not isinstance(value, str):
        return spelled(value).removesuffix(".0").replace(".", decimal)
    number = cells.to_number(value, ".")
    # A spreadsheet would save both 1.1 and 1.10 as 1.1.
    twins = [c for c in choices if number is not None and cells.to_number(str(c), ".") == number]
    return f"'{value}" if len(twins) > 1 else _as_text(value)


def _as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not cells.is_number(text)
    return f"'{text}" if is_formula else text


def _lines(rows: Iterable[Sequence[str]], separator: str = ",", newline: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(rows)
    return text.getvalue()
