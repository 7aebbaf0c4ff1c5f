"""The samplers that the benchmarks compare, by name, and how each is drawn.

Optuna's GP needs torch. Nevergrad runs as an Optuna sampler, so that it meets the same objectives.
"""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from optuna_swarm.samplers import make_sampler

OURS = "clpso-bfgs"
NEVERGRAD = {"ngopt": "NGOpt", "ngiohtuned": "NgIohTuned"}
"""Nevergrad's two general optimisers. Each picks a method by the space and the budget."""
LOOKS = {
    OURS: ("CLPSOBFGSSampler", "tab:blue"),
    "tpe": ("TPE", "tab:orange"),
    "tpe-group": ("TPE, grouped", "gold"),
    "gp": ("Optuna's GP", "tab:green"),
    "ngopt": ("Nevergrad's NGOpt", "tab:red"),
    "ngiohtuned": ("Nevergrad's NgIohTuned", "tab:pink"),
    "cmaes": ("CMA-ES", "tab:purple"),
    "slsqp": ("SciPy's SLSQP, restarted", "tab:brown"),
    "nsga2": ("NSGA-II", "tab:purple"),
    "nsga3": ("NSGA-III", "tab:brown"),
    "random": ("random search", "tab:gray"),
    "pso": ("PSOSampler", "tab:cyan"),
    "aps": ("APSSampler", "tab:olive"),
    "clpso": ("CLPSOSampler", "navy"),
}


def line_style(method: str) -> dict[str, Any]:
    """Return Matplotlib's arguments for a method's curve, which are the same in every picture."""
    label, colour = LOOKS[method]
    return {"label": label, "color": colour, "linewidth": 2.6 if method == OURS else 1.3}


def installed(methods: Iterable[str]) -> list[str]:
    """Return the methods that can run here."""
    return [method for method in methods if method != "gp" or importlib.util.find_spec("torch")]


def _nevergrad_parameter(distribution: BaseDistribution) -> Any:
    import nevergrad as ng

    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        if all(isinstance(choice, int | float) for choice in choices):
            return ng.p.TransitionChoice(sorted(choices))
        return ng.p.TransitionChoice(choices, ordered=False)
    if distribution.log:
        parameter = ng.p.Log(lower=distribution.low, upper=distribution.high)
        is_whole = isinstance(distribution, IntDistribution)
        return parameter.set_integer_casting() if is_whole else parameter
    if distribution.step:
        steps = round((distribution.high - distribution.low) / distribution.step)
        return ng.p.Scalar(lower=0, upper=steps).set_integer_casting()
    return ng.p.Scalar(lower=distribution.low, upper=distribution.high)


def _optuna_value(value: Any, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return value
    if distribution.step and not distribution.log:
        value = distribution.low + value * distribution.step
    return min(max(value, distribution.low), distribution.high)


class NevergradSampler(optuna.samplers.BaseSampler):
    """Minimises with one worker. Each proposal has all parameters, whether they are used or not."""

    def __init__(
        self, optimiser: str, space: dict[str, BaseDistribution], budget: int, seed: int
    ) -> None:
        import nevergrad as ng

        self._space = {name: each for name, each in space.items() if not each.single()}
        setting = ng.p.Dict(**{name: _nevergrad_parameter(d) for name, d in self._space.items()})
        setting.random_state = np.random.RandomState(seed)
        np.random.seed(seed)  # noqa: NPY002 - some of its methods draw from the global state
        self._search = ng.optimizers.registry[optimiser](setting, budget=budget)

    def infer_relative_search_space(self, study, trial):
        return self._space

    def sample_relative(self, study, trial, search_space):
        self._asked = self._search.ask()
        return {name: _optuna_value(self._asked.value[name], d) for name, d in self._space.items()}

    def sample_independent(self, study, trial, param_name, param_distribution):
        raise ValueError(f"Nevergrad's space lacks {param_name!r}, or has another range for it.")

    def after_trial(self, study, trial, state, values: Sequence[float] | None) -> None:
        if values is not None:
            limits = list(trial.constraints.values())
            self._search.tell(self._asked, values[0], constraint_violation=limits or None)


def sampler_of(
    method: str, seed: int, space: dict[str, BaseDistribution], budget: int
) -> optuna.samplers.BaseSampler:
    """Return a sampler. Only Nevergrad is told the space and the budget, since it needs them."""
    warnings.simplefilter("ignore")
    if method in NEVERGRAD:
        return NevergradSampler(NEVERGRAD[method], space, budget, seed)
    if method == "gp":
        # The GP leaves conditional parameters to a second sampler, by default a random one.
        conditional = optuna.samplers.TPESampler(seed=seed)
        return optuna.samplers.GPSampler(seed=seed, independent_sampler=conditional)
    if method == "tpe-group":
        return optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
    return make_sampler(method, seed=seed)
