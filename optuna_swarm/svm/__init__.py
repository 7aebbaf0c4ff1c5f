"""Objectives for tuning Gaussian-kernel SVMs, and a classifier that tunes itself."""

from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.objectives.cross_validation import CVAccuracy
from optuna_swarm.svm.objectives.identity import relevances_of
from optuna_swarm.svm.objectives.radius_margin import RadiusMarginBound
from optuna_swarm.svm.tuning.svc import SwarmSVC

__all__ = ["CVAccuracy", "KernelSVC", "RadiusMarginBound", "SwarmSVC", "relevances_of"]
