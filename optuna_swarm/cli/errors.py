"""The error that is shown as one line, and text that is safe to show on a terminal."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import TextIO

_URL_PASSWORD = re.compile(r"(://?[^:/\s]*:)(?!\*\*\*@).*@")
_QUERY_PASSWORD = re.compile(r"([?&;]\w*(?:password|passwd|pwd)\d?=)[^&\s]*", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class UserError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""


def origin(error: BaseException | None, *kinds: type[BaseException]) -> BaseException | None:
    """Return the error of these kinds during whose handling ``error`` arose, or itself.

    An interrupt or a lost connection while Optuna stores a result comes out as another error.
    """
    while error is not None and not isinstance(error, kinds):
        error = error.__context__
    return error


def hide_passwords(text: str) -> str:
    """Replace the password of a database URL in ``text`` with ``***``."""
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def visible(text: str) -> str:
    """Spell out control characters, so that a user's text is one line and moves no cursor."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print each line, to standard error unless ``file`` is given."""
    for line in lines:
        print(visible(line), file=file or sys.stderr, flush=True)


def first_line(error: BaseException | Warning) -> str:
    """Return the gist of another library's message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def count(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items with commas and count the others."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
