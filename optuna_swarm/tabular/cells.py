"""What the text of one cell means: a number, a date, a missing value or a name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

# Markers of a missing value, in lower case. The second set holds words that can be a category.
_MISSING = frozenset(
    ("", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#div/0!", "#value!")
) | {"#ref!", "#name?", "#num!", "#null!"}
_MISSING_NUMBER = _MISSING | {"none", "missing", ".", "..", "-", "--", "---", "\u2013", "\u2014"}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = {mark: re.compile(rf"-?[0-9]+(?:[{mark}][0-9]+)?") for mark in ".,"}
_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'", "$€£¥₹")
# Fortran writes 1.5D+03, and 0.1500+101 for lack of room. A bare 3d6 or 12D4 is a code.
_FORTRAN = re.compile(
    r"(?<=\d)[dDqQ](?=[-+]\d\d+$)|([.,]\d*)[dDqQ](?=[-+]?\d+$)|([.,]\d{4,})(?=[-+][1-3]\d\d$)"
)
_ACCOUNTING_NEGATIVE = re.compile(r"\(([^-+()]+)\)|([^-+()]+)-")  # (1,234.50) and 1,234.50-
_LIMIT_SIGN = re.compile(r"[<>]=?|[≤≥]")
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE)
_DECORATED = re.compile(r"[<>~≈≤≥=( ]*[-+]?[\d.,' ]*\d\D{0,12}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}"
    rf"|{_WEEKDAY}(?:\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}))"
    r"(?:[T ,]+\d\d?:\d\d.*)?"
    rf"|{_WEEKDAY}{_MONTH} +\d\d? \d\d:\d\d.* \d{{4}}"  # as the command `date` writes it
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
    rf"|{_YEAR}(?:[-/](?:0[1-9]|1[0-2])|[- ]?(?:Q[1-4]|W\d\d)|\d{{4}}[T ]\d\d:?\d\d.*)"
    rf"|(?:(?:0?[1-9]|1[0-2])[-/]|Q[1-4][- ]){_YEAR}|{_MONTH}[ -](?:{_YEAR}|\d\d)",
    re.IGNORECASE,
)
_DURATION = re.compile(
    r"-?\d+:\d\d(?::\d\d(?:\.\d+)?)?"
    r"|-?\d+ days?(?:,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?)?"
    r"|-?P(?=.*[DHMS])(?:\d+D)?T(?:\d+H)?(?:\d+M)?(?:[\d.]+S)?"
)
# 1.234 and 1,234 can each be a little over one, or over a thousand.
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

TRUTH_VALUES = {"false": 0.0, "true": 1.0}
LARGEST_EXACT_INTEGER = 2**53  # As floats, larger integers can equal their neighbours.


def clean(text: str) -> str:
    """Remove the padding and the single quotes around a cell."""
    text = text.strip().strip("\0\ufeff\u200b")
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == "'" else text


def key(text: str, *, keep_case: bool = False) -> str:
    """Return the form under which two spellings of a name, label or category are equal.

    Model files store categories in this form, so a change here is a change of their format.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = text if keep_case else text.casefold()
    if re.fullmatch(r"[-+]?\d{1,15}(?:[.,]0{0,2}|\.0{4,})?", text):  # 1, +1, 01 and 1.0
        return str(int(re.split(r"[.,]", text)[0]))
    return text.removesuffix(".") or text


def name_key(name: str) -> str:
    """Return the form under which two spellings of a column's name are equal."""
    return re.sub(r"^#(?=.)|[ _]", "", key(name))


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def is_missing_number(text: str) -> bool:
    return text.casefold() in _MISSING_NUMBER


def like_missing(texts: Iterable[str]) -> list[str]:
    """Return the distinct words, such as "NA", that would be taken for gaps."""
    return sorted({text for text in texts if text and is_missing(text)})


def is_duration(text: str) -> bool:
    """Whether it is a time of day, or a duration as pandas, Python or ISO 8601 write one."""
    return _DURATION.fullmatch(text) is not None


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def to_number(text: str, decimal: str) -> float | None:
    """Read a number with this decimal mark, or return None.

    It may have thousands marks, a currency, a percent sign, and an accountant's negative sign.
    """
    if _PLAIN[decimal].fullmatch(text):  # several times quicker than the general case
        return float(text.replace(",", "."))
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip()
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2]).strip()
    divisor = 100 if text.endswith("%") else 1
    text = _FORTRAN.sub(r"\1\2e", text.removesuffix("%").strip())
    if _NUMBER[decimal].fullmatch(text):
        thousands = "," if decimal == "." else "."
        return float(re.sub(f"[{thousands} ']", "", text).replace(decimal, ".")) / divisor
    return float(text) if _INFINITY.fullmatch(text) else None


def is_number(text: str) -> bool:
    return to_number(text, ".") is not None or to_number(text, ",") is not None


def without_limit_sign(text: str) -> str:
    """Return "0.05" for "<0.05", a result that is past what could be measured."""
    sign = _LIMIT_SIGN.match(text)
    return text[sign.end() :].strip() if sign else text


def resembles_number(text: str) -> bool:
    """Whether the text is a number, or one with something around it, like "<5" or "12 kg"."""
    return is_number(text) or _DECORATED.fullmatch(text) is not None


def as_texts(values: Iterable[object] | float | None) -> list[str]:
    """Return an option's value, or its values, as texts."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [from_value(values)]
    return list(map(from_value, values))


def from_value(value: object) -> str:
    """Write a typed cell as text that has one reading."""
    if isinstance(value, bytes):
        return clean(value.decode(errors="backslashreplace"))
    if not isinstance(value, float):
        return clean(str(value))
    text = "" if value != value else repr(float(value)).removesuffix(".0")
    return text + "0" if TWO_READINGS.fullmatch(text) else text
