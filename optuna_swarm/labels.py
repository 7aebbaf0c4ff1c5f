"""Users' names, made to fit figures and optuna-dashboard's tables."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any

_BREAK = "\u200b "
_LONGEST_WORD = 60  # characters of JSON, which fill a column of the dashboard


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
    """Keep the name's ends, and the places where it parts from the others."""
    if re.search("[\u2e80-\ud7ff]", name):  # East Asian letters are twice as wide.
        length = 2 * length // 3
    if len(name) <= length:
        return name
    forks = sorted({len(commonprefix([name, other])) for other in others})[:3]  # noqa: RUF071
    reach = length // (2 + 2 * len(forks))
    kept = {*range(reach), *range(len(name) - reach + 1, len(name))}
    kept.update(i for fork in forks for i in range(fork - reach, fork + reach))
    return "".join(c if i in kept else "…" * (i - 1 in kept) for i, c in enumerate(name))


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
    text, run = "", 0
    for letter in value:
        size = len(json.dumps(letter)) - 2
        run = 0 if letter == " " else run + size
        if run > _LONGEST_WORD:
            text, run = text + _BREAK, size
        text += letter
    return text


def without_breaks(value: Any) -> Any:
    return json.loads(json.dumps(value, ensure_ascii=False).replace(_BREAK, ""))
