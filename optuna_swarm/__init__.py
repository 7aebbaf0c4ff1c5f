"""CLPSO-BFGS, PSO and APS samplers for Optuna. The SVM tools are in ``optuna_swarm.svm``."""

from optuna_swarm.samplers import (
    APSSampler,
    CLPSOBFGSSampler,
    CLPSOSampler,
    LocalOptimum,
    PSOSampler,
    local_optima,
    report_gradient,
    report_residuals,
)

__version__ = "0.1.0"

__all__ = [
    "APSSampler",
    "CLPSOBFGSSampler",
    "CLPSOSampler",
    "LocalOptimum",
    "PSOSampler",
    "local_optima",
    "report_gradient",
    "report_residuals",
]
