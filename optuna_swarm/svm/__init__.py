"""Kernel machines that tune themselves, and objectives for tuning them in your own study."""

import sys

from optuna_swarm.data import dependence, near_copies, ranges
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.member import Member
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.identity import relevances_of
from optuna_swarm.svm.objectives.least_squares import Evidence, LeaveOneOutError
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
from optuna_swarm.svm.tuning import results
from optuna_swarm.svm.tuning.svc import SwarmSVC
from optuna_swarm.svm.tuning.svr import SwarmSVR

__all__ = [
    "CVAccuracy",
    "Evidence",
    "KernelSVC",
    "KernelSVR",
    "LeaveOneOutError",
    "Member",
    "RadiusMarginBound",
    "SwarmSVC",
    "SwarmSVR",
    "relevances_of",
]

# Where modules and classes were in earlier releases, as pickles and imports name them.
sys.modules[f"{__name__}.models.ranges"] = ranges
sys.modules[f"{__name__}.dependence"] = dependence
sys.modules[f"{__name__}.near_copies"] = near_copies
sys.modules[f"{__name__}.tuning.averaging.outcomes"] = results
