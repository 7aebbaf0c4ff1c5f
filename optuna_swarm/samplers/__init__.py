"""The algorithms as Optuna samplers, and what can be read from their studies."""

from optuna_swarm.samplers.aps import APSSampler
from optuna_swarm.samplers.clpso import CLPSOSampler
from optuna_swarm.samplers.clpso_bfgs import CLPSOBFGSSampler
from optuna_swarm.samplers.inspection import LocalOptimum, Step, local_optima, search_trace
from optuna_swarm.samplers.named import SAMPLER_NAMES, make_sampler
from optuna_swarm.samplers.pso import PSOSampler
from optuna_swarm.samplers.reports.gradient import report_gradient
from optuna_swarm.samplers.reports.residuals import report_residuals

__all__ = [
    "SAMPLER_NAMES",
    "APSSampler",
    "CLPSOBFGSSampler",
    "CLPSOSampler",
    "LocalOptimum",
    "PSOSampler",
    "Step",
    "local_optima",
    "make_sampler",
    "report_gradient",
    "report_residuals",
    "search_trace",
]
