"""Figures of labelled paragraphs, and their division into pages that fit a phone.

Of Plotly's traces only a table wraps its text to the width that it is given. It does so in the
browser, so the heights here are estimates, which err on the tall side.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go

NO_BREAK = "\xa0"
"""A space at which a line breaks only if the words around it fit no line together."""

# All sizes are in pixels. A panel of the dashboard is 450 high. It is 317 wide on a phone, and 567
# in a window of 1280; the margins and the cells' padding take some of that.
_PANEL_HEIGHT = 450
_PHONE_WIDTH = 280
_DESKTOP_WIDTH = 530
_FONT_SIZE = 12
_LINE_HEIGHT = 1.3 * _FONT_SIZE
_PARAGRAPH_GAP = 16
_TOP_MARGIN = 32
_PAGE_HEIGHT = _PANEL_HEIGHT - _TOP_MARGIN - style.STAMP_HEIGHT - _PARAGRAPH_GAP
# These letters are narrow or wide in Verdana and DejaVu Sans, the widest fonts that Plotly may use.
_NARROW = f"fijlrtI.,:;'!|()[]/- {NO_BREAK}"
_WIDE = "mwMW%=#±@&<>+^~…"
# Bold text is wider by this factor.
_BOLD_FACTOR = 1.15


class Paragraph(NamedTuple):
    label: str
    text: str


def text_figure(title: str, paragraphs: Iterable[Paragraph]) -> go.Figure:
    """Return a figure of the paragraphs. It is taller than a panel only if they need that."""
    paragraphs = list(map(_breakable, paragraphs))
    cells = [f"<b>{style.escaped(label)}</b>: {style.escaped(text)}" for label, text in paragraphs]
    blank = {"fill_color": "white", "line_width": 0}
    figure = style.new_figure(title, {"visible": False}, {"visible": False})
    figure.add_table(
        header=blank | {"height": 0},
        cells=blank | {"values": [cells], "align": "left", "font_size": _FONT_SIZE, "height": 20},
    )
    figure.update_layout(margin={"l": 0, "r": 10, "t": _TOP_MARGIN, "b": 0})
    if (excess := _height(paragraphs, _DESKTOP_WIDTH) - _PAGE_HEIGHT) > 0:
        figure.layout.height = _PANEL_HEIGHT + round(excess)
    return figure


def pages(paragraphs: Iterable[Paragraph]) -> list[list[Paragraph]]:
    """Divide paragraphs, in their order, into pages that each fit a panel on a phone."""
    found: list[list[Paragraph]] = [[]]
    for paragraph in paragraphs:
        for part in _page_sized(_breakable(paragraph)):
            if found[-1] and _height([*found[-1], part], _PHONE_WIDTH) > _PAGE_HEIGHT:
                found.append([])
            found[-1].append(part)
    return found


def _page_sized(paragraph: Paragraph) -> Iterator[Paragraph]:
    """Yield a paragraph whole or, if it is taller than a page, in parts."""
    label = paragraph.label
    most_lines = int((_PAGE_HEIGHT - _PARAGRAPH_GAP) / _LINE_HEIGHT)
    words = paragraph.text.split(" ")
    while len(starts := _line_starts(label, words, _PHONE_WIDTH)) > most_lines:
        yield Paragraph(label, " ".join(words[: starts[most_lines]]))
        label = f"{paragraph.label}, continued"
        words = words[starts[most_lines] :]
    yield Paragraph(label, " ".join(words))


def _height(paragraphs: Sequence[Paragraph], width: float) -> float:
    """Return the height of some paragraphs, when they are wrapped to a width."""
    n_lines = sum(len(_line_starts(label, text.split(" "), width)) for label, text in paragraphs)
    return n_lines * _LINE_HEIGHT + len(paragraphs) * _PARAGRAPH_GAP


def _line_starts(label: str, words: Sequence[str], width: float) -> list[int]:
    """Return the index of each line's first word, when the words are wrapped after a label."""
    starts = [0]
    used = _BOLD_FACTOR * _width(f"{label}:")
    for index, word in enumerate(words):
        used += _width(f" {word}")
        if used > width:
            starts.append(index)
            used = _width(word)
    return starts


def _breakable(paragraph: Paragraph) -> Paragraph:
    """Return the paragraph with spaces in those of its words that are wider than a phone's line."""
    words = []
    for phrase in paragraph.text.replace("\n", " ").split(" "):
        if _width(phrase) <= _PHONE_WIDTH:
            words.append(phrase)
            continue
        for word in phrase.split(NO_BREAK):
            words += _line_sized(word)
    return Paragraph(paragraph.label, " ".join(words))


def _line_sized(word: str) -> list[str]:
    """Cut a word into parts that each fit a phone's line."""
    parts = [""]
    for letter in word:
        if _width(parts[-1] + letter) > _PHONE_WIDTH:
            parts.append("")
        parts[-1] += letter
    return parts


def _width(text: str) -> float:
    return _FONT_SIZE * sum(map(_ems, text))


def _ems(letter: str) -> float:
    """Return about how wide a letter is, as a multiple of the font's size."""
    if letter in _NARROW:
        return 0.38
    if letter in _WIDE:
        return 0.95
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.2
    return 0.64 if letter.isascii() and not letter.isupper() else 0.76
