"""The cells of a column as numbers or as categories."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import Column, Notation
from optuna_swarm.tabular.messages import (
    AmbiguityError,
    CellError,
    Notice,
    Option,
    TableWarning,
    count,
    listing,
)

# The variance of larger numbers could overflow.
LARGEST_NUMBER = 1e100
# So many cells that have only one reading decide a column's decimal mark.
_VOTES = 25
_SAMPLE_ROWS = 1000
_POINT_NUMBER = re.compile(r"-?[0-9]+\.[0-9]+")


def distinct_texts(column: Column, missing: Iterable[str] = ()) -> tuple[Indices, list[str]]:
    """Return each row's code, and the distinct cells as text in the order of their first rows.

    A gap is "", and so is a cell that equals one of the marks in ``missing``.
    """
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # Lists and dicts cannot be hashed.
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    texts = [*map(cells.from_value, values.tolist()), ""]  # The code of a gap is -1.
    if marks := set(map(cells.key, missing)):
        texts = ["" if cells.key(text) in marks else text for text in texts]
    merged, distinct = pd.factorize(np.array(texts, dtype=object))
    codes, used = pd.factorize(merged[codes])
    return codes, distinct[used].tolist()


def text_counts(column: Column, notation: Notation) -> Counter[str]:
    """Return how many rows have each text that is no missing value."""
    codes, texts = distinct_texts(column, notation.missing)
    pairs = zip(texts, np.bincount(codes).tolist(), strict=True)
    return Counter({text: rows for text, rows in pairs if not _is_gap(text, notation)})


def _is_gap(text: str, notation: Notation) -> bool:
    return cells.is_missing(text) and text not in notation.not_missing


def plain_numbers(column: Column, notation: Notation) -> Floats | None:
    """Return the column as floats, if it is typed so or Python can read every cell."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
    elif column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        texts = column.to_numpy(object, na_value="").tolist()
        try:
            if "_" in "".join(texts):  # Python would read 1_000.
                return None
            values = np.array([text or "nan" for text in texts], dtype=float)
        except (TypeError, ValueError):
            return None
    else:
        return None
    marks = [cells.to_number(text, ".") for text in notation.missing]
    if codes := [mark for mark in marks if mark is not None]:
        return np.where(np.isin(values, codes), np.nan, values)
    return values


def to_numbers(
    column: Column, decimal: str, notation: Notation, notices: list[Notice], *, is_new: bool = False
) -> Floats:
    """Return the column as floats, with NaN for gaps. ``decimal`` is from `decimal_marks`."""
    is_typed = column.dtype.kind in "iuf"
    values = plain_numbers(column, notation) if is_typed or decimal != "," else None
    if values is None:
        values = _parse_numbers(column, decimal or ".", notation, notices, is_new)
    if (is_huge := np.abs(values) > LARGEST_NUMBER).any():
        position = is_huge.argmax()
        raise CellError(
            f"{notation.cell(column, position)} is infinite or too large: mend it, or pass ",
            Option("missing", cells.from_value(column.iloc[position])),
        )
    return values


def _parse_numbers(
    column: Column, decimal: str, notation: Notation, notices: list[Notice], is_new: bool
) -> Floats:
    codes, texts = distinct_texts(column, notation.missing)
    bare = [cells.without_limit_sign(text) for text in texts]
    values = [
        np.nan if cells.is_missing_number(text) else cells.to_number(number, decimal)
        for text, number in zip(texts, bare, strict=True)
    ]
    if None in values and all(value in (None, 0, 1, np.nan) for value in values):
        pairs = zip(texts, values, strict=True)
        # Truth values are numbers only in a column that has no others than 0 and 1.
        values = [cells.TRUTH_VALUES.get(text.casefold(), value) for text, value in pairs]

    if None in values:
        code = values.index(None)
        cell = notation.cell(column, np.argmax(codes == code))
        if cells.is_number(bare[code]):
            problem = f"{cell} does not fit the decimal mark {decimal!r}"
            raise CellError(f"{problem}: mend it, or pass the right ", Option("decimal"))
        remedies: list[str | Option] = [Option("missing", texts[code])]
        if not is_new:
            remedies += [", ", Option("categorical", column.name)]
            remedies += [" or ", Option("drop", column.name)]
        raise CellError(f"{cell} is not a number: mend it, or pass ", *remedies)

    if past_limit := [code for code, text in enumerate(texts) if text != bare[code]]:
        n_rows = int(np.isin(codes, past_limit).sum())
        notices.append(
            Notice(
                f"In column {column.name!r}, a result such as {texts[past_limit[0]]!r} counts as "
                f"its limit, in {count(n_rows, 'row')}."
            )
        )
    return np.array(values, dtype=float)[codes]


def decimal_marks(
    frame: pd.DataFrame, names: Iterable[str], notation: Notation, trained: Mapping[str, str]
) -> dict[str, str]:
    """Return the decimal mark of each named column, or "" for numbers as Python writes them.

    ``trained`` has the marks that a model stored. A cell such as 1,234 is then read by the stored
    mark or refused, so its value never depends on the other cells.
    """

    @cache
    def table_mark() -> str | None:
        sample = frame.head(_SAMPLE_ROWS).select_dtypes(exclude="number")
        marks = {_evident_mark(distinct_texts(column)[1]) for _, column in sample.items()} - {None}
        return marks.pop() if len(marks) == 1 else None

    marks = {}
    for name in names:
        if notation.decimal or frame[name].dtype.kind in "biuf":
            marks[name] = notation.decimal or notation.decimals.get(name, "")
        else:
            marks[name] = _decimal_mark(frame[name], notation, trained.get(name), table_mark)
    return marks


def _decimal_mark(
    column: Column, notation: Notation, trained: str | None, table_mark: Callable[[], str | None]
) -> str:
    # The first rows spare most columns a look at all their cells.
    codes, texts = distinct_texts(column.iloc[:_SAMPLE_ROWS])
    evident = _evident_mark(texts)
    if evident is None or (trained is not None and evident != (trained or ".")):
        codes, texts = distinct_texts(column)
        evident = _evident_mark(texts)
    unclear = next((k for k, text in enumerate(texts) if len(_possible_marks(text)) > 1), None)
    has_commas = any("," in text for text in texts)
    if unclear is None:
        return (evident or ".") if has_commas or evident == "," else ""

    evident = evident or table_mark()
    if trained:
        if evident in (None, trained):
            return trained
    elif evident == "." or (evident is None and not has_commas and notation.separator != ";"):
        return "." if has_commas else ""
    elif evident == "," and trained is None:
        return ","
    cell = notation.cell(column, np.argmax(codes == unclear))
    cause = ", and other cells are not written as in training" if evident else ""
    raise AmbiguityError(
        f"{cell} could have decimals or thousands{cause}: name the decimal mark with ",
        Option("decimal", "."),
        " or ",
        Option("decimal", ","),
    )


def _possible_marks(text: str) -> str:
    """Return the decimal marks with which a cell that has a point or a comma is a number."""
    if "." not in text and "," not in text:
        return ""
    if _POINT_NUMBER.fullmatch(text):  # This is several times quicker than the general case.
        return ".," if cells.TWO_READINGS.fullmatch(text) else "."
    number = cells.without_limit_sign(text)
    return "".join(mark for mark in ".," if cells.to_number(number, mark) is not None)


def _evident_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first few cells that can be read in one way only."""
    votes = list(islice((m for m in map(_possible_marks, texts) if len(m) == 1), _VOTES))
    return max(votes, key=votes.count, default=None)


class Categories(NamedTuple):
    """A column's cells under `cells.key`."""

    # Each row's key, or "" for a gap.
    keys: pd.Categorical
    # Each key's commonest spelling, on one line. The commonest key comes first.
    spellings: dict[str, str]
    # The words, such as "NA", that were taken for gaps.
    blanked: list[str]


def holds_letter_codes(texts: Iterable[str]) -> bool:
    """Tell whether the cells are codes such as EU and AS, among which NA is one more code."""
    known = [text for text in texts if not cells.is_missing(text)]
    return bool(known) and all(re.fullmatch("[A-Z]{2}", text) for text in known)


def to_categories(
    column: Column, notation: Notation, notices: list[Notice], *, na_is_code: bool | None = None
) -> Categories:
    """Return the column as categories, and say which spellings were taken as one."""
    codes, texts = distinct_texts(column, notation.missing)
    if na_is_code is None:
        na_is_code = holds_letter_codes(texts)
    keys = []
    for text in texts:
        is_gap = _is_gap(text, notation) and not (na_is_code and text == "NA")
        keys.append("" if is_gap else cells.key(text, keep_case=notation.keep_case))

    spellings: dict[str, list[str]] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
        spellings.setdefault(keys[code], []).append(texts[code])
    blanked = [text for text in spellings.pop("", []) if text]
    if merged := [" = ".join(map(repr, same[:4])) for same in spellings.values() if len(same) > 1]:
        parts: list[str | Option] = [
            f"In column {column.name!r}, taken as the same: {listing(merged, 3)}."
        ]
        if not notation.keep_case:
            parts += [" ", Option("keep_case", True), " tells letter cases apart."]
        # If one category is all that is left, as of the alleles AA, Aa and aa, the column is lost.
        notices.append(TableWarning(*parts) if len(spellings) == 1 else Notice(*parts))

    places, distinct = pd.factorize(np.array(keys, dtype=object))
    return Categories(
        pd.Categorical.from_codes(places[codes], pd.Index(distinct, dtype=object)),
        {key: " ".join(same[0].splitlines()) for key, same in spellings.items()},
        blanked,
    )


def holds_text(column: Column) -> bool:
    """Tell whether all cells but the gaps are strings."""
    values = column.cat.categories if column.dtype == "category" else column
    return pd.api.types.infer_dtype(values) == "string"


def clean_labels(y: Column) -> Column:
    """Give each text label the commonest spelling of its class."""
    if not holds_text(y) or y.isna().any():
        return y
    found = to_categories(y, Notation.of(y.attrs), [])
    return pd.Series(found.keys).astype(object).map(found.spellings).set_axis(y.index)


class Levels:
    """Finds keys among known ones. Another table may spell 1.50 as 1.5, and true as 1."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._places = {key: place for place, key in enumerate(keys)}

    def places(self, keys: Any) -> Indices:
        """Return the place of each key of a list or a categorical array, or -1."""
        if isinstance(keys, list):
            return np.array([self.place(key) for key in keys], dtype=np.intp)
        return np.asarray(self.places(keys.categories.tolist())[keys.codes])

    def place(self, key: str) -> int:
        """Return the place of one key, or -1."""
        if key in self._places:
            return self._places[key]
        value = _value(key)
        return -1 if value is None else self._places_by_value.get(value, -1)

    @cached_property
    def _places_by_value(self) -> dict[float | None, int]:
        # As floats, long identifiers would equal their neighbours.
        exact = {k: place for k, place in self._places.items() if not re.fullmatch(r"-?\d{16,}", k)}
        return {_value(key): place for key, place in exact.items()}


def _value(key: str) -> float | None:
    return cells.TRUTH_VALUES.get(key.casefold(), cells.to_number(key, "."))
