"""The samplers of optuna-swarm, as an OptunaHub package."""

from optuna_swarm import (
    APSSampler,
    CLPSOBFGSSampler,
    CLPSOSampler,
    PSOSampler,
    local_optima,
    report_gradient,
    report_residuals,
)

__all__ = [
    "APSSampler",
    "CLPSOBFGSSampler",
    "CLPSOSampler",
    "PSOSampler",
    "local_optima",
    "report_gradient",
    "report_residuals",
]
