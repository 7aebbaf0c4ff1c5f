"""Errors and warnings that a caller may want to catch, mute or put in its own words."""

from __future__ import annotations


class OptionError(ValueError):
    """An option does not suit the data. The message is ``"<option>=<value> <reason>"``."""

    def __init__(self, option: str, value: object, reason: str) -> None:
        super().__init__(option, value, reason)
        self.option, self.value, self.reason = option, value, reason

    def __str__(self) -> str:
        return f"{self.option}={self.value!r} {self.reason}"


class StudyMismatchError(ValueError):
    """A stored study was made with other data, another objective or other settings."""


class SVMWarning(UserWarning):
    """The base of this package's warnings."""


class SubsampleWarning(SVMWarning):
    """The search used only some of the rows."""


class SmallClassWarning(SVMWarning):
    """A class has fewer rows than there are folds."""
