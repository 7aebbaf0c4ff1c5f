"""CLPSO-BFGS, PSO and APS samplers for Optuna. The SVM tools are in ``optuna_swarm.svm``."""

from optuna_swarm.advice.findings import Advice, advise
from optuna_swarm.advice.model import Effect, StudyModel
from optuna_swarm.advice.optima import LocalOptimum, local_optima
from optuna_swarm.advice.pruner import SwarmPruner, should_prune
from optuna_swarm.advice.recommendation import recommend
from optuna_swarm.advice.result import Recommendation
from optuna_swarm.advice.stopping import StopWhenDone
from optuna_swarm.samplers import (
    APSSampler,
    CLPSOBFGSSampler,
    CLPSOSampler,
    Mixture,
    PSOSampler,
    report_gradient,
    report_residuals,
)
from optuna_swarm.samplers.reports.cost import report_cost
from optuna_swarm.samplers.reports.error import report_standard_error
from optuna_swarm.samplers.reports.steps import report_step

__version__ = "0.2.0"

__all__ = [
    "APSSampler",
    "Advice",
    "CLPSOBFGSSampler",
    "CLPSOSampler",
    "Effect",
    "LocalOptimum",
    "Mixture",
    "PSOSampler",
    "Recommendation",
    "StopWhenDone",
    "StudyModel",
    "SwarmPruner",
    "advise",
    "local_optima",
    "recommend",
    "report_cost",
    "report_gradient",
    "report_residuals",
    "report_standard_error",
    "report_step",
    "should_prune",
]
