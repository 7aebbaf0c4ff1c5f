"""The errors and warnings of the estimators and their objectives."""

from optuna_swarm.data.errors import (
    LeakWarning,
    NearCopyWarning,
    OptionError,
    OutOfRangeWarning,
    ScreeningWarning,
    SmallClassWarning,
    SolverError,
    SolverWarning,
    StudyMismatchError,
    SubsampleWarning,
    SVMWarning,
    WildCellWarning,
)

__all__ = [
    "LeakWarning",
    "NearCopyWarning",
    "OptionError",
    "OutOfRangeWarning",
    "SVMWarning",
    "ScreeningWarning",
    "SmallClassWarning",
    "SolverError",
    "SolverWarning",
    "StudyMismatchError",
    "SubsampleWarning",
    "WildCellWarning",
]
