"""Messages that recommend settings.

A message is a sequence of text and `Option`s. It reads as Python's keyword arguments, and a
program with other names for them, such as the command, spells the options its own way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Option:
    """A setting that a message recommends, with the value to give it if there is one."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


def as_argument_of_fit(option: Option) -> str:
    """Spell an option for the user of an estimator, which has no options about tables."""
    if option.name in ("groups", "times"):
        return str(option)
    if option.name == "drop" and option.value is not None:
        return f"X without {option.value!r}"
    if option.name in ("date_order", "first_year", "decimal") and option.value is not None:
        return f"X.attrs[{option.name!r}] = {option.value!r}"
    return f"TableEncoder({option}) in a pipeline"


class Message(Exception):
    """What errors and notices share. ``args`` holds the text and the options, in order."""

    _is_for_fit = False

    @property
    def options(self) -> list[Option]:
        """The settings that the message recommends."""
        return [part for part in self.args if isinstance(part, Option)]

    def worded(self, spell: Callable[[Option], str]) -> str:
        """Return the message, with each option as ``spell`` writes it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.args)

    def for_fit(self) -> Self:
        """Return a copy that reads as advice to the user of an estimator."""
        message = type(self)(*self.args)
        message._is_for_fit = True
        return message

    def __str__(self) -> str:
        return self.worded(as_argument_of_fit if self._is_for_fit else str)


class Notice(Message, UserWarning):
    """Something that was decided or done while reading a table."""


class TableWarning(Notice):
    """A notice of something that can make a model or its estimate wrong."""


def listing(items: Iterable[object], most: int = 8, total: int | None = None) -> str:
    """Join the first few items with commas, and count the others up to ``total``."""
    items = list(items)
    rest = (len(items) if total is None else total) - len(items[:most])
    return ", ".join(map(str, items[:most])) + (f" and {rest:,} more" if rest > 0 else "")
