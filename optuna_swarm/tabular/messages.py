"""Errors and notices about tables.

A message is a sequence of text and `Option`s. It reads as Python's keyword arguments, and a
program with other names for them, such as the command, spells the options its own way.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """A setting that a message recommends, with the value to give it if there is one."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Message(Exception):
    """What errors and notices share. ``args`` holds the text and the options, in order."""

    @property
    def options(self) -> list[Option]:
        """The settings that the message recommends."""
        return [part for part in self.args if isinstance(part, Option)]

    def worded(self, spell: Callable[[Option], str]) -> str:
        """Return the message, with each option as ``spell`` writes it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.args)

    def __str__(self) -> str:
        return self.worded(str)


class TableError(Message, ValueError):
    """A table or a model file cannot be used. The message names the cause and the remedy."""


class FileError(TableError):
    """The file cannot be opened or written, or is not valid in its format."""


class AmbiguityError(TableError):
    """The file can be read in two ways, and an option must say which is right."""


class CellError(TableError):
    """A cell does not fit its column."""


class ColumnError(TableError):
    """A column is absent, or cannot serve as it is asked to."""


class LimitError(TableError):
    """The table is larger than a stated limit."""

    @classmethod
    def of_rows(cls, source: str, size: str, limit: int) -> LimitError:
        return cls(
            f"{source} has {size}; the limit for learning is {limit:,} rows, so use a part of it"
        )


class ModelFileError(FileError):
    """The file is no model, a damaged one, or one of a newer format."""


class Notice(Message, UserWarning):
    """Something that was decided or done while reading."""


class TableWarning(Notice):
    """A notice of something that can make a model or its estimate wrong."""


class DependentRowsWarning(TableWarning):
    """Rows seem to share a subject or follow each other in time, so they vouch for each other."""


def warn_of(notices: Iterable[Notice], stacklevel: int = 3) -> None:
    """Pass the warnings among the notices to Python's ``warnings``, for the caller's caller."""
    for notice in notices:
        if isinstance(notice, TableWarning):
            warnings.warn(notice, stacklevel=stacklevel)


def first_line(error: BaseException) -> str:
    """Return the gist of another library's message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def count(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listing(items: Iterable[object], most: int = 8, total: int | None = None) -> str:
    """Join the first few items with commas, and count the others up to ``total``."""
    items = list(items)
    rest = (len(items) if total is None else total) - len(items[:most])
    return ", ".join(map(str, items[:most])) + (f" and {rest:,} more" if rest > 0 else "")
