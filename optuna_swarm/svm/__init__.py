"""Kernel machines that tune themselves, and objectives for tuning them in your own study."""

from optuna_swarm.svm.models.average import Member
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.regressor import KernelSVR
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.identity import relevances_of
from optuna_swarm.svm.objectives.least_squares import Evidence, LeaveOneOutError
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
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
