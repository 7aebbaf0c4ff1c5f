"""Errors and notices about tables, and the phrases that they are made of."""

from __future__ import annotations

from collections.abc import Iterable

from optuna_swarm.data.errors import warn
from optuna_swarm.data.messages import Message as Message
from optuna_swarm.data.messages import Notice as Notice
from optuna_swarm.data.messages import Option as Option
from optuna_swarm.data.messages import TableWarning as TableWarning
from optuna_swarm.data.messages import listing as listing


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


class DependentRowsWarning(TableWarning):
    """Rows seem to share a subject or follow each other in time, so they vouch for each other."""


def warn_of(notices: Iterable[Notice]) -> None:
    """Pass the warnings among the notices to Python's ``warnings``."""
    for notice in notices:
        if isinstance(notice, TableWarning):
            warn(notice)


def first_line(error: BaseException) -> str:
    """Return the gist of another library's message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def count(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith("s") else f"{number:,} {noun}s"
