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
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution

from optuna_swarm.cli.errors import UserError, worded
from optuna_swarm.cli.problem_file import Params, Problem, spelled
from optuna_swarm.tabular import FileError, TableError, cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.readers import Reading, read_file
from optuna_swarm.tabular.table import find_column

__all__ = ["Appender", "Experiment", "Reading", "Sheet", "as_csv", "read_sheet"]

FAILED = "failed"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_MOST_TITLE_ROWS = 50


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
    try:
        table = replace(read_file(name, reading, names), unit="row")
    except FileError as error:
        if not str(error).endswith((" is empty", " no rows of data")):
            raise
        if str(error).endswith(" no rows of data") and path.suffix.lower() not in _WORKBOOKS:
            with suppress(UnicodeError):
                _find_header(name, path.read_text(reading.encoding), names, reading.separator)
        return Sheet()
    columns = _match_columns(name, names, table.columns)
    source = Columns(table, reading.decimal, reading.missing)
    texts, numbers = {}, {}
    for each, column in columns.items():
        codes, distinct = source.texts(column)
        texts[each] = [distinct[code] for code in codes]
        if not isinstance(problem.space.get(each), CategoricalDistribution):
            marks = [*reading.missing, FAILED] if each in problem.results else reading.missing
            numbers[each] = replace(source, missing=marks).numbers(column).tolist()

    def where(place: int, each: str) -> str:
        return table.where(place, columns[each])

    sheet = Sheet(notes=[worded(notice) for notice in table.notices])
    sheet.decimal = reading.decimal or _decimal_mark(t for n in numbers for t in texts[n])
    for each, column_numbers in numbers.items():
        if any(text.endswith("%") for text in texts[each]):  # 45% is 0.45, so 52 would win
            for place, (text, number) in enumerate(zip(texts[each], column_numbers, strict=True)):
                if abs(number) > 1 and not text.endswith("%"):
                    raise UserError(f"{where(place, each)}: {text} lacks the % of the other cells")
    for place, row in enumerate(table.index.tolist()):
        row_texts = {each: texts[each][place] for each in names}
        known = {each: v[place] for each, v in numbers.items() if not math.isnan(v[place])}
        params = _setting(problem, row_texts, known, sheet.decimal or ".")
        results = {each: known[each] for each in problem.results if each in known}
        has_failed = any(cells.key(row_texts[each]) == FAILED for each in problem.results)
        is_measured = len(results) == len(problem.results)
        lacking = next((each for each in problem.space if each not in params), None)
        if lacking is None:
            sheet.experiments.append(
                Experiment(row, params, results if is_measured else None, has_failed)
            )
            if results and not is_measured and not has_failed:
                empty = next(each for each in problem.results if each not in results)
                sheet.notes.append(f"{where(place, empty)} is empty, so the row is still running.")
        elif not cells.is_missing_number(text := row_texts[lacking]):
            note = f"{where(place, lacking)}: {text!r} is none of the choices"
            sheet.notes.append(f"{note}, so the row is left out.")
        elif params and is_measured:
            raise UserError(f"{where(place, lacking)} is empty, but the row has results")
        elif params or results:
            sheet.notes.append(f"{where(place, lacking)} is empty, so the row is left out.")
    return sheet


def _match_columns(source: str, names: Sequence[str], header: Sequence[str]) -> dict[str, str]:
    """Return the column of each parameter and result."""
    unclaimed = [column for column in header if column not in names]
    columns = {}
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


def _setting(
    problem: Problem, texts: dict[str, str], numbers: dict[str, float], decimal: str
) -> Params:
    """Return the parameters that a row has."""
    params: Params = {}
    for name, each in problem.space.items():
        if isinstance(each, CategoricalDistribution):
            if (choice := _choice(texts[name], each.choices, decimal)) is not None:
                params[name] = choice
        elif name in numbers:
            is_whole = isinstance(each, IntDistribution) and numbers[name].is_integer()
            params[name] = int(numbers[name]) if is_whole else numbers[name]
    for mixture in problem.mixtures:  # people leave an ingredient blank that they did not use
        if math.isclose(sum(params.get(n, 0) for n in mixture.names), mixture.total, rel_tol=1e-3):
            params = dict.fromkeys(mixture.names, 0) | params
    return params


def _choice(text: str, choices: Sequence[Any], decimal: str) -> Any:
    """Return the choice that a cell means, even after a spreadsheet has made 7 of 007, or None."""
    for form in (cells.clean, cells.key):
        spellings = {c: (spelled(c), _cell(c, choices, decimal)) for c in choices}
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
