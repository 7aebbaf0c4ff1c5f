"""What a column of a ``Table`` holds, and its values as numbers, categories or labels."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.cli import cells
from optuna_swarm.cli.errors import UserError, listing
from optuna_swarm.cli.table import Table

NUMERIC, CATEGORICAL = "numeric", "categorical"

_LARGEST_NUMBER = 1e100  # so that a variance cannot overflow
_SAMPLE = 500
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|index|row|no\.?|nr\.?|#)|.*[a-z]I[dD]")


@dataclass
class Columns:
    """Reads the columns of one table, and adds what the user should know to its notes."""

    table: Table
    decimal: str | None = None
    missing: Collection[str] = ()
    keep_case: bool = False

    def kind(self, name: str) -> str | None:
        """Return NUMERIC or CATEGORICAL, or None for a column that is no feature."""
        if name in self.table.nominal:
            return CATEGORICAL
        plain = self.table.frame[name] if self._is_typed(name) else _plain(self._texts(name))
        if plain is not None:
            empty = np.isnan(plain).all()
            return self._leave_out(name, "it is empty") if empty else self._numeric_kind(name)
        counts = Counter(text for text in self._texts(name) if not cells.is_missing(text))
        if not counts:
            return self._leave_out(name, "it is empty")
        sample = [text for text, _ in counts.most_common(_SAMPLE)]
        sample = [text for text in sample if not cells.is_missing_number(text)]

        def share(texts: Iterable[str]) -> tuple[float, float]:
            """Of the distinct values and of the cells."""
            hits = [counts[text] for text in texts]
            cell_count = sum(counts[text] for text in sample)
            return len(hits) / max(len(sample), 1), sum(hits) / max(cell_count, 1)

        numbers = share(filter(cells.is_number, sample))
        if min(numbers) == 1:
            return self._numeric_kind(name)
        if max(share(filter(cells.is_date, sample))) > 0.5:
            return self._leave_out(name, "it holds dates or times", "--categorical")
        if max(share(filter(cells.resembles_number, sample))) >= 0.5:
            if len(counts) > 12 or numbers[1] > 0.8 or 2 * len(counts) > counts.total():
                return NUMERIC  # so that reading it names the first cell that is no number
            self.table.notes.append(
                f"Column {name!r} mixes numbers and text ({listing(counts, 5)}): it is taken as "
                "categorical. --numeric with --missing would make it numeric."
            )
        elif len(set(map(cells.key, counts))) > max(0.8 * counts.total(), 4):
            return self._leave_out(name, "nearly every row has its own text", "--categorical")
        return CATEGORICAL

    def numbers(self, name: str, *, may_retype: bool = False) -> NDArray[np.float64]:
        """Return the column as floats, with NaN for missing cells."""
        if self._is_typed(name):
            marks = [cells.to_number(text, ".") for text in self.missing]
            column = self.table.frame[name]
            values = column.mask(column.isin([m for m in marks if m is not None])).to_numpy(float)
        else:
            values = self._parse(name, may_retype)
        for i in np.flatnonzero(np.abs(values) > _LARGEST_NUMBER)[:1]:
            text = self._texts(name)[i]
            raise UserError(
                f"{self._where(i, name)}: {text!r} is infinite or too large: mend it, "
                f"or pass --missing={shlex.quote(text)}"
            )
        return values

    def categories(self, name: str) -> list[str]:
        """Return each cell's key, which is "" for a missing cell."""
        texts = self._texts(name)
        counts = Counter(texts)
        # Among codes such as EU and AS, NA is one more code.
        codes = [text for text in counts if text != "NA" and not cells.is_missing(text)]
        na_is_code = all(re.fullmatch("[A-Z]{2}", text) for text in codes) and bool(codes)
        keys = {
            text: ""
            if cells.is_missing(text) and not (text == "NA" and na_is_code)
            else cells.key(text, keep_case=self.keep_case)
            for text in counts
        }
        spellings: dict[str, list[str]] = {}
        for text, _ in counts.most_common():
            spellings.setdefault(keys[text], []).append(repr(text))
        merged = [" = ".join(same[:4]) for key, same in spellings.items() if key and len(same) > 1]
        if merged:
            self.table.notes.append(
                f"In column {name!r}, taken as the same: {listing(merged, 3)}."
                + ("" if self.keep_case else " --keep-case tells letter cases apart.")
            )
        return [keys[text] for text in texts]

    def spellings(self, name: str, keys: Iterable[str]) -> dict[str, str]:
        """Return the commonest spelling, on one line, of each key from ``categories``."""
        pairs = Counter(zip(keys, self._texts(name), strict=True)).most_common()
        return {key: " ".join(text.splitlines()) for (key, text), _ in reversed(pairs) if key}

    def _is_typed(self, name: str) -> bool:
        return pd.api.types.is_float_dtype(self.table.frame[name])

    def _texts(self, name: str) -> list[str]:
        """Return the cells as text, with the marks of ``--missing`` blanked."""
        texts: list[str] = self.table.frame[name].tolist()
        if self._is_typed(name):
            texts = list(map(cells.from_value, texts))
        if marks := set(map(cells.key, self.missing)):
            blank = {text for text in set(texts) if cells.key(text) in marks}
            texts = ["" if text in blank else text for text in texts]
        return texts

    def _where(self, position: int | np.intp, name: str) -> str:
        return self.table.where(self.table.frame.index[int(position)], name)

    def _leave_out(self, name: str, reason: str, flag: str = "") -> str | None:
        remedy = f" {flag} {shlex.quote(name)} keeps it." if flag else ""
        self.table.notes.append(f"Left out column {name!r}: {reason}.{remedy}")
        return None

    def _numeric_kind(self, name: str) -> str | None:
        is_named = _IDENTIFIER.fullmatch(name) is not None
        start = [cells.key(cells.from_value(v)) for v in self.table.frame[name].iloc[:2].tolist()]
        if len(self.table.columns) > 2 and (is_named or start in (["0", "1"], ["1", "2"])):
            values = self.numbers(name, may_retype=True)
            is_counter = len(values) >= 10 and (np.diff(values) == 1).all()
            is_distinct = (values % 1 == 0).all() and len(set(values)) > 0.8 * len(values)
            if is_counter or (is_named and is_distinct):
                return self._leave_out(name, "it looks like a row identifier", "--numeric")
        return NUMERIC

    def _parse(self, name: str, may_retype: bool) -> NDArray[np.float64]:
        codes, texts = pd.factorize(np.array(self._texts(name), dtype=object))
        mark = self.decimal or self._decimal_mark(name, texts)
        if mark == "." and (plain := _plain(texts)) is not None:
            return plain[codes]
        values = [np.nan if cells.is_missing_number(t) else cells.to_number(t, mark) for t in texts]
        if None in values:
            code = values.index(None)
            text, column = texts[code], shlex.quote(name)
            where = self._where(np.argmax(codes == code), name)
            if cells.is_number(text):
                raise UserError(
                    f"{where}: {text!r} does not fit the decimal mark {mark!r}: mend it, "
                    "or pass the right --decimal"
                )
            retype = f", --categorical {column} or --drop {column}" if may_retype else ""
            raise UserError(
                f"{where}: {text!r} is not a number: mend it, "
                f"or pass --missing={shlex.quote(text)}{retype}"
            )
        return np.array(values, dtype=float)[codes]

    def _decimal_mark(self, name: str, texts: Collection[str]) -> str:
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
            raise UserError(
                f"{self._where(self._texts(name).index(text), name)}: {text!r} could have "
                "decimals or thousands: pass --decimal . or --decimal , to name the decimal mark"
            )
        return "."

    @cached_property
    def _table_mark(self) -> str | None:
        untyped = (name for name in self.table.columns if not self._is_typed(name))
        marks = {_evident_mark(self.table.frame[name].unique()) for name in untyped} - {None}
        return marks.pop() if len(marks) == 1 else None


def _plain(texts: Collection[str]) -> NDArray[np.float64] | None:
    """The quick way for the usual column: nothing but numbers as Python writes them, and gaps."""
    try:
        values = np.array([text or "nan" for text in texts], dtype=float)
    except ValueError:
        return None
    return None if "_" in "".join(texts) else values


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
