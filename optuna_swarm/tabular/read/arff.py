"""Weka's ARFF, dense and sparse.

The rules are those of Weka's own tokeniser: commas and white space part the values, either quote
protects them, and % starts a comment. SciPy and liac-arff each refuse valid files, such as those
with dates, weights or a comment after a row.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import check_size, column_names
from optuna_swarm.tabular.messages import FileError, Notice
from optuna_swarm.tabular.read.files import Lines
from optuna_swarm.tabular.read.layout import batches, text_frame

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[{}'"]|[^\s,{}%]+""")
_SPECIAL = re.compile(r"""['"%{]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")
_JAVA_DATE = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d"}
_JAVA_DATE |= {"HH": "%H", "mm": "%M", "ss": "%S", "SSS": "%f", "M": "%m", "d": "%d", "'": ""}


class _Attribute(NamedTuple):
    name: str
    omitted: str  # what a sparse row means by leaving it out
    values: Sequence[str] = ()  # of a nominal attribute
    date_format: str | None = None


def read_arff(name: str, lines: Lines, notices: list[Notice]) -> pd.DataFrame:
    """Read an ARFF file. Nominal attributes stay categorical, and what they declare is no gap."""
    numbered = lines.numbered()
    attributes = _attributes(name, numbered)
    check_size(name, lines.count("\n{"), len(attributes))  # Sparse rows are short, however wide.
    weighted: list[int] = []
    rows = _rows(name, numbered, attributes, weighted)
    frame = text_frame(name, (batch for batch, _ in batches(rows)), len(attributes))
    frame = frame.astype({i: "category" for i, a in enumerate(attributes) if len(a.values) > 1})
    frame.columns = column_names(attribute.name for attribute in attributes)
    declared = (value for attribute in attributes for value in attribute.values)
    frame.attrs = {"unit": "line", "not_missing": cells.like_missing(declared)}
    if weighted:
        notices.append(Notice(f"The rows' weights, as on line {weighted[0]}, are not used."))
    return frame


def _tokens(where: str, line: str) -> list[str]:
    tokens = [token for token in _TOKEN.findall(line) if not token.startswith("%")]
    if "'" in tokens or '"' in tokens:
        raise FileError(f"{where} has an unclosed quote")
    return tokens


def _value(token: str) -> str:
    if token[0] not in "'\"":
        return "" if token == "?" else token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _attributes(name: str, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Read up to and including the line of @data."""
    found: list[_Attribute] = []
    for number, line in lines:
        where = f"{name} is not valid ARFF: line {number}"
        if line.lstrip().lower().startswith("@relation"):
            continue
        keyword, *rest = _tokens(where, line) or ["%"]
        if keyword.lower() == "@data" and found:
            return found
        if keyword.lower() != "@attribute":
            continue
        kind = rest[1].lower() if len(rest) > 1 else ""
        if kind == "{":
            while rest[-1] != "}" and (more := next(lines, None)):
                rest += _tokens(where, more[1])
            values = [*map(_value, rest[2:-1])]
            found.append(_Attribute(_value(rest[0]), "".join(values[:1]), values))
        elif kind.startswith(_NUMERIC) or kind == "string":
            found.append(_Attribute(_value(rest[0]), "" if kind == "string" else "0"))
        elif kind == "date":
            java = " ".join(map(_value, rest[2:]))
            pattern = re.sub("|".join(_JAVA_DATE), lambda match: _JAVA_DATE[match[0]], java)
            found.append(_Attribute(_value(rest[0]), "1970-01-01", date_format=pattern))
        elif kind == "relational":
            raise FileError(f"{name} has relational attributes, whose cells are tables themselves")
        else:
            raise FileError(f"{where} declares an attribute of the unknown type {kind!r}")
    raise FileError(f"{name} has no rows of data: ARFF needs @attribute lines, then @data")


def _rows(
    name: str, lines: Iterator[tuple[int, str]], attributes: list[_Attribute], weighted: list[int]
) -> Iterator[tuple[int, list[str]]]:
    omitted = [attribute.omitted for attribute in attributes]
    dates = {i: a.date_format for i, a in enumerate(attributes) if a.date_format}
    for number, line in lines:
        where = f"{name}, line {number}"
        row = line.rstrip().split(",")
        if len(row) != len(attributes) or _SPECIAL.search(line):
            if not (tokens := _tokens(where, line)):
                continue
            if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
                weighted.append(number)
                del tokens[-3:]
            row = _sparse(where, tokens, omitted) if tokens[0] == "{" else [*map(_value, tokens)]
        elif "?" in line:
            row = ["" if cell.strip() == "?" else cell for cell in row]
        if len(row) != len(attributes):
            raise FileError(f"{where} has {len(row)} values, not {len(attributes)}")
        for i, pattern in dates.items():
            with suppress(ValueError, re.error):  # a gap, or a format that only Java knows
                row[i] = str(datetime.strptime(row[i].strip(), pattern))
        yield number, row


def _sparse(where: str, tokens: list[str], omitted: list[str]) -> list[str]:
    row = omitted.copy()
    positions = tokens[1:-1:2]
    values = tokens[2:-1:2]
    if tokens[-1] != "}" or len(positions) != len(values):
        raise FileError(f"{where} is not a sparse row, such as {{0 1.5, 3 yes}}")
    for position, value in zip(positions, values, strict=True):
        if not (position.isdecimal() and int(position) < len(row)):
            raise FileError(f"{where} has the index {position}; the last one is {len(row) - 1}")
        row[int(position)] = _value(value)
    return row
