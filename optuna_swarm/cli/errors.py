"""The error that is shown as one line, and text that is safe to show on a terminal."""

from __future__ import annotations

import re
import shlex
import sys
from typing import TextIO

from optuna_swarm.tabular.messages import Message, Option

_RENAMED = {"cv": "folds", "max_samples": "max_rows", "groups": "group", "times": "time"}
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


def worded(message: Warning | BaseException | str) -> str:
    """Return an error or a warning on one line, with the library's options spelled as flags."""
    if isinstance(message, Message):
        return message.worded(flag)
    return str(message) if isinstance(message, UserError) else " ".join(str(message).split())


def flag(option: Option) -> str:
    """Spell an option of the library as it is typed."""
    name, value = _RENAMED.get(option.name, option.name).replace("_", "-"), option.value
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    joint = "=" if name == "missing" or str(value).startswith("-") else " "
    return f"--{name}{joint}{shlex.quote(str(value))}"
