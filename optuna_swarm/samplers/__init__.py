"""The algorithms as Optuna samplers, and what can be read from their studies."""

from optuna_swarm.samplers.inspection import Step, search_trace
from optuna_swarm.samplers.mixtures import Mixture
from optuna_swarm.samplers.reports.gradient import report_gradient
from optuna_swarm.samplers.reports.residuals import report_residuals
from optuna_swarm.samplers.samplers import (
    SAMPLER_NAMES,
    APSSampler,
    CLPSOBFGSSampler,
    CLPSOSampler,
    PSOSampler,
    make_sampler,
)

__all__ = [
    "SAMPLER_NAMES",
    "APSSampler",
    "CLPSOBFGSSampler",
    "CLPSOSampler",
    "Mixture",
    "PSOSampler",
    "Step",
    "make_sampler",
    "report_gradient",
    "report_residuals",
    "search_trace",
]
