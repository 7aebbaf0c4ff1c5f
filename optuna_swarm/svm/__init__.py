"""Objectives for tuning Gaussian-kernel SVMs, and a classifier that tunes itself."""

from optuna_swarm.svm.classifier import KernelSVC
from optuna_swarm.svm.cross_validation import CVAccuracy
from optuna_swarm.svm.estimator import SwarmSVC
from optuna_swarm.svm.radius_margin import RadiusMarginBound
from optuna_swarm.svm.stored import relevances_of

__all__ = ["CVAccuracy", "KernelSVC", "RadiusMarginBound", "SwarmSVC", "relevances_of"]
