"""The values of a `Table`'s columns, as numbers or as categories."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import (
    AmbiguityError,
    CellError,
    Notice,
    Option,
    TableWarning,
    listing,
)
from optuna_swarm.tabular.table import Floats, Indices, Table, Text

TRUTHS = {"false": 0.0, "true": 1.0}  # A model may have learnt a column of these as numbers.
_LARGEST_NUMBER = 1e100  # so that a variance cannot overflow


class Categories(NamedTuple):
    """A column's cells under `cells.key`."""

    keys: pd.Categorical  # "" where missing
    spellings: dict[str, str]  # each key's commonest, on one line; the commonest key comes first
    blanked: list[str]  # the words that were taken for missing cells


@dataclass
class Columns:
    """Reads the columns of one table, and adds what the user should know to its notices."""

    table: Table
    decimal: str | None = None
    missing: Collection[str] = ()
    not_missing: Collection[str] = ()
    keep_case: bool = False

    def head(self, rows: int) -> Columns:
        """Return a reader of the first rows, whose notices go nowhere."""
        table = self.table.take(np.arange(min(rows, len(self.table))))
        return replace(self, table=replace(table, notices=[]))

    def texts(self, name: str) -> tuple[Indices, list[str]]:
        """Return each row's code and the distinct texts, with the marks of ``missing`` blanked."""
        column = self.table.cells[name]
        codes, texts = (column if isinstance(column, Text) else Text.of(column)).distinct()
        if marks := set(map(cells.key, self.missing)):
            blanked = ["" if cells.key(text) in marks else text for text in texts]
            merged, distinct = pd.factorize(np.array(blanked, dtype=object))
            return merged[codes], distinct.tolist()
        return codes, texts

    def counts(self, name: str) -> Counter[str]:
        """Return how many rows have each text that is no missing value."""
        codes, texts = self.texts(name)
        pairs = zip(texts, np.bincount(codes).tolist(), strict=True)
        return Counter({text: rows for text, rows in pairs if not self._is_missing(text)})

    def plain(self, name: str) -> Floats | None:
        """The quick way for the usual column: its floats, if Python can read every cell."""
        column = self.table.cells[name]
        values = column.plain if isinstance(column, Text) else column
        if values is None or not self.missing:
            return values
        marks = [cells.to_number(text, ".") for text in self.missing]
        return np.where(np.isin(values, [m for m in marks if m is not None]), np.nan, values)

    def numbers(self, name: str, *, may_retype: bool = False) -> Floats:
        """Return the column as floats, with NaN for missing cells."""
        values = self.plain(name) if self._has_points(name) else None
        if values is None:
            values = self._parse(name, may_retype)
        for i in np.flatnonzero(np.abs(values) > _LARGEST_NUMBER)[:1]:
            text = self.cell(i, name)
            raise CellError(
                f"{self.table.where(i, name)}: {text!r} is infinite or too large: "
                "mend it, or pass ",
                Option("missing", text),
            )
        return values

    def cell(self, position: int | np.intp, name: str) -> str:
        codes, texts = self.texts(name)
        return texts[int(codes[position])]

    def categories(self, name: str, *, quiet: bool = False) -> Categories:
        """Return the column as categories, and say which spellings were taken as one."""
        codes, texts = self.texts(name)
        # Among codes such as EU and AS, NA is one more code.
        known = [text for text in texts if not cells.is_missing(text)]
        na_is_code = bool(known) and all(re.fullmatch("[A-Z]{2}", text) for text in known)
        keys = [
            ""
            if self._is_missing(text) and not (text == "NA" and na_is_code)
            else cells.key(text, keep_case=self.keep_case)
            for text in texts
        ]
        spellings: dict[str, list[str]] = {}
        for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
            spellings.setdefault(keys[code], []).append(texts[code])
        blanked = [text for text in spellings.pop("", []) if text]
        merged = [" = ".join(map(repr, same[:4])) for same in spellings.values() if len(same) > 1]
        if merged and not quiet:
            hint = " ", Option("keep_case", True), " tells letter cases apart."
            kind = TableWarning if len(spellings) == 1 else Notice  # as of the alleles AA, Aa, aa
            message = f"In column {name!r}, taken as the same: {listing(merged, 3)}."
            self.table.notices.append(kind(message, *(() if self.keep_case else hint)))
        places, distinct = pd.factorize(np.array(keys, dtype=object))
        return Categories(
            pd.Categorical.from_codes(places[codes], pd.Index(distinct, dtype=object)),
            {key: " ".join(same[0].splitlines()) for key, same in spellings.items()},
            blanked,
        )

    def _is_missing(self, text: str) -> bool:
        return cells.is_missing(text) and text not in self.not_missing

    def _has_points(self, name: str) -> bool:
        """Whether it is plain at a glance that a point in this column is a decimal mark."""
        column = self.table.cells[name]
        if not isinstance(column, Text) or "." not in column:
            return True
        return (self.decimal or _evident_mark(column.sample())) == "."

    def _parse(self, name: str, may_retype: bool) -> Floats:
        codes, texts = self.texts(name)
        mark = self.decimal or self._decimal_mark(name, codes, texts)
        values = [np.nan if cells.is_missing_number(t) else cells.to_number(t, mark) for t in texts]
        if None in values and all(t.casefold() in TRUTHS or cells.is_missing(t) for t in texts):
            values = [TRUTHS.get(text.casefold(), np.nan) for text in texts]
        if None not in values:
            return np.array(values, dtype=float)[codes]
        code = values.index(None)
        text, where = texts[code], self.table.where(np.argmax(codes == code), name)
        if cells.is_number(text):
            raise CellError(
                f"{where}: {text!r} does not fit the decimal mark {mark!r}: mend it, "
                "or pass the right ",
                Option("decimal"),
            )
        if cells.is_number(size := text.removesuffix("-").strip("()")):  # as accountants write
            raise CellError(
                f"{where}: {text!r} is not a number: if it is negative, write -{size}; or pass ",
                Option("missing", text),
            )
        retype = [", ", Option("categorical", name), " or ", Option("drop", name)]
        raise CellError(
            f"{where}: {text!r} is not a number: mend it, or pass ",
            Option("missing", text),
            *retype * may_retype,
        )

    def _decimal_mark(self, name: str, codes: Indices, texts: list[str]) -> str:
        """Take the mark from the column's own cells, or else from those of the whole table."""
        if mark := _evident_mark(texts):
            return mark
        for text in filter(_has_mark, texts):
            if cells.to_number(text, ".") == cells.to_number(text, ","):
                continue
            if self._table_mark:
                return self._table_mark
            if "," not in text and self.table.separator != ";":
                break
            where = self.table.where(np.argmax(codes == texts.index(text)), name)
            raise AmbiguityError(
                f"{where}: {text!r} could have decimals or thousands: pass ",
                Option("decimal", "."),
                " or ",
                Option("decimal", ","),
                " to name the decimal mark",
            )
        return "."

    @cached_property
    def _table_mark(self) -> str | None:
        untyped = (column for column in self.table.cells.values() if isinstance(column, Text))
        marks = {_evident_mark(column.distinct()[1]) for column in untyped} - {None}
        return marks.pop() if len(marks) == 1 else None


def _has_mark(text: str) -> bool:
    return "." in text or "," in text


def _evident_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first few cells that can be read in one way only."""
    votes: Counter[str] = Counter()
    for text in filter(_has_mark, texts):
        marks = [mark for mark in ".," if cells.to_number(text, mark) is not None]
        votes.update(marks if len(marks) == 1 else ())
        if votes.total() == 25:
            break
    return votes.most_common(1)[0][0] if votes else None
