"""Errors and warnings that a caller may want to catch, mute or put in its own words."""

from __future__ import annotations

import inspect
import warnings

from optuna_swarm.data.messages import TableWarning


class OptionError(ValueError):
    """An option does not suit the data. The message is ``"<option>[=<value>] <reason>"``."""

    def __init__(self, option: str, value: object, reason: str) -> None:
        super().__init__(option, value, reason)
        self.option, self.value, self.reason = option, value, reason

    def __str__(self) -> str:
        setting = self.option if self.value is None else f"{self.option}={self.value!r}"
        return f"{setting} {self.reason}"


class StudyMismatchError(ValueError):
    """A stored study was made with other data, another objective or other settings."""


class SolverError(ValueError):
    """An SVM could not be solved at the given parameters."""


class SVMWarning(UserWarning):
    """The base of this package's warnings."""


class SubsampleWarning(SVMWarning):
    """The search used only some of the rows."""


class SmallClassWarning(SVMWarning):
    """A class has fewer rows than there are folds."""


class WildCellWarning(TableWarning, SVMWarning):
    """Some training cells look like typing errors or codes for a missing value."""


class NearCopyWarning(SVMWarning):
    """Many rows are nearly equal to others, and were taken for groups."""


class LeakWarning(SVMWarning):
    """The given folds let rows vouch for others that depend on them."""


class OutOfRangeWarning(TableWarning, SVMWarning):
    """A column of new rows is far outside what training saw."""


class ScreeningWarning(SVMWarning):
    """There were too many features to give each a width."""


class SolverWarning(SVMWarning):
    """A solver stopped short of its tolerance, at a solution that is still usable."""


def warn(message: str | Warning, category: type[Warning] | None = None) -> None:
    """Give a warning at the line that called into this package, however deep the call is now."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("optuna_swarm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
