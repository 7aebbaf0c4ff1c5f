"""Users' names and numbers, written to fit figures, sentences and optuna-dashboard's tables."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any

PLAIN_DIGITS = 12
"""A number with at most this many digits before the point is written without an exponent."""

_ELLIPSIS = "…"
# A shortened name shows at most this many of the places where it differs from similar names.
_MOST_DIFFERENCES = 3
# The zero-width space tells an inserted space from one that the text had.
_BREAK = "\u200b "
# A word of this many characters of JSON fills a column of the dashboard.
_LONGEST_WORD = 60


def format_number(value: float, spec: str = ".6g") -> str:
    """Like ``format``, but write a large number out: ``"200000"`` and not ``"2e+05"``."""
    text = format(value, spec)
    if "e+" not in text or abs(value) >= 10**PLAIN_DIGITS:
        return text
    return format(float(text), ",.0f" if "," in spec else ".0f")


def shortened(texts: Iterable[object], length: int) -> list[str]:
    """Cut names to about ``length`` letters. Those that would look alike show where they differ."""
    names = [str(text) for text in texts]
    alike = defaultdict(set)
    for name in names:
        alike[_cut(name, length)].add(name)
    labels = [_cut(name, length, alike[_cut(name, length)] - {name}) for name in names]
    repeats = Counter(labels)
    return [f"{text} ({i})" if repeats[text] > 1 else text for i, text in enumerate(labels, 1)]


def _cut(name: str, length: int, others: Iterable[str] = ()) -> str:
    """Keep the name's ends, and the letters around its first difference from each of ``others``."""
    if re.search("[\u2e80-\ud7ff]", name):  # East Asian letters are twice as wide.
        length = 2 * length // 3
    if len(name) <= length:
        return name
    differences = sorted({len(commonprefix([name, other])) for other in others})  # noqa: RUF071
    differences = differences[:_MOST_DIFFERENCES]
    radius = length // (2 + 2 * len(differences))
    kept = {*range(radius), *range(len(name) - radius + 1, len(name))}
    for position in differences:
        kept.update(range(position - radius, position + radius))
    letters = []
    for position, letter in enumerate(name):
        if position in kept:
            letters.append(letter)
        elif position - 1 in kept:
            letters.append(_ELLIPSIS)
    return "".join(letters)


def with_breaks(value: Any) -> Any:
    """Return an attribute's value with places at which its long words may wrap.

    The dashboard shows a dict or a list as JSON, with six characters for each that is not ASCII,
    and widens its whole page for the longest word. `without_breaks` undoes this.
    """
    if isinstance(value, dict):
        return {with_breaks(key): with_breaks(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_breaks(item) for item in value]
    if not isinstance(value, str):
        return value
    text = ""
    word_length = 0
    for letter in value:
        size = len(json.dumps(letter)) - len('""')
        word_length = 0 if letter == " " else word_length + size
        if word_length > _LONGEST_WORD:
            text += _BREAK
            word_length = size
        text += letter
    return text


def without_breaks(value: Any) -> Any:
    """Return an attribute's value as it was before `with_breaks`."""
    return json.loads(json.dumps(value, ensure_ascii=False).replace(_BREAK, ""))
