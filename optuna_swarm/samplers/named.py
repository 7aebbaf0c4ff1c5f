"""Our samplers and their peers by name."""

from __future__ import annotations

from optuna.samplers import BaseSampler, CmaEsSampler, RandomSampler, TPESampler

from optuna_swarm.samplers.aps import APSSampler
from optuna_swarm.samplers.clpso import CLPSOSampler
from optuna_swarm.samplers.clpso_bfgs import CLPSOBFGSSampler
from optuna_swarm.samplers.pso import PSOSampler

_OURS: dict[str, type[CLPSOBFGSSampler | CLPSOSampler | PSOSampler | APSSampler]] = {
    "clpso-bfgs": CLPSOBFGSSampler,
    "clpso": CLPSOSampler,
    "pso": PSOSampler,
    "aps": APSSampler,
}
_PEERS: dict[str, type[TPESampler | CmaEsSampler | RandomSampler]] = {
    "tpe": TPESampler,
    "cmaes": CmaEsSampler,
    "random": RandomSampler,
}
SAMPLER_NAMES = (*_OURS, *_PEERS)


def make_sampler(name: str, *, seed: int | None = None, budget: int | None = None) -> BaseSampler:
    """Return the sampler of one of ``SAMPLER_NAMES``, with its default settings."""
    if name in _OURS:
        return _OURS[name](seed=seed, budget=budget)
    if name in _PEERS:
        return _PEERS[name](seed=seed)
    raise ValueError(f"Unknown sampler {name!r}. Choose from {', '.join(SAMPLER_NAMES)}.")
