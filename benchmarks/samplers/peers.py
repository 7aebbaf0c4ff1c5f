"""The samplers that the benchmarks compare, by name, and how each is drawn.

Optuna's GP needs torch. Nevergrad runs as an Optuna sampler, so that it meets the same objectives.
Its version 1.0.12 needs a NumPy below 2.4.
"""

from __future__ import annotations

import gc
import importlib.util
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from optuna_swarm.samplers import make_sampler

OURS = "clpso-bfgs"
NEVERGRAD = {"ngopt": "NGOpt", "ngiohtuned": "NgIohTuned", "oneplusone": "OnePlusOne"}
"""Nevergrad's optimisers. The first two pick a method by the space and the budget."""
LOOKS = {
    OURS: ("CLPSOBFGSSampler", "tab:blue"),
    "tpe": ("TPE", "tab:orange"),
    "tpe-group": ("TPE, grouped", "gold"),
    "gp": ("Optuna's GP", "tab:green"),
    "ngopt": ("Nevergrad's NGOpt", "tab:red"),
    "ngiohtuned": ("Nevergrad's NgIohTuned", "tab:pink"),
    "oneplusone": ("Nevergrad's OnePlusOne", "darkred"),
    "cmaes": ("CMA-ES", "tab:purple"),
    "slsqp": ("SciPy's SLSQP, restarted", "tab:brown"),
    "nsga2": ("NSGA-II", "tab:purple"),
    "nsga3": ("NSGA-III", "tab:brown"),
    "random": ("random search", "tab:gray"),
    "pso": ("PSOSampler", "tab:cyan"),
    "aps": ("APSSampler", "tab:olive"),
    "clpso": ("CLPSOSampler", "navy"),
}
# Nevergrad's first step, as a share of each range. With its default, and its own kinds of
# parameter, it does worse than random search in tuning. The longer step on the unit cube was the
# best of seven settings on the tasks on which our own defaults are chosen.
_DEFAULT_STEP, _STEP_IN_MIXED_SPACES = 1 / 6, 1 / 3
_INFEASIBLE = 10  # added to the logarithm of the cost


def line_style(method: str) -> dict[str, Any]:
    """Return Matplotlib's arguments for a method's curve, which are the same in every picture."""
    label, colour = LOOKS[method]
    return {"label": label, "color": colour, "linewidth": 2.6 if method == OURS else 1.3}


def installed(methods: Iterable[str]) -> list[str]:
    """Return the methods that can run here."""
    return [method for method in methods if method != "gp" or importlib.util.find_spec("torch")]


def _value_at(u: float, distribution: BaseDistribution) -> Any:
    """Return the value at a place between 0 and 1. Each discrete value has an equal share."""
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        return choices[min(int(u * len(choices)), len(choices) - 1)]
    low, high, step = distribution.low, distribution.high, distribution.step or 0
    start, end = low - step / 2, high + step / 2
    value = start * (end / start) ** u if distribution.log else start + u * (end - start)
    if step:
        value = low + step * round((value - low) / step)
    return min(max(value, low), high)


def _penalised(value: float, limits: list[float]) -> float:
    """Return one loss for a positive cost under limits, or the value itself if there are none.

    On the designs on which our defaults are chosen, this did better than Nevergrad's own penalty.
    """
    if not limits:
        return value
    violation = sum(math.log1p(limit) for limit in limits if limit > 0)
    return math.log(value) + (_INFEASIBLE + violation if violation else 0)


class NevergradSampler(optuna.samplers.BaseSampler):
    """Minimises on the unit cube, with one worker. Unused conditional parameters are ignored."""

    def __init__(
        self, optimiser: str, space: dict[str, BaseDistribution], budget: int, seed: int
    ) -> None:
        import nevergrad as ng

        self._space = {name: each for name, each in space.items() if not each.single()}
        is_continuous = all(
            isinstance(each, FloatDistribution) and not each.step for each in self._space.values()
        )
        cube = ng.p.Array(init=np.full(len(self._space), 0.5), lower=0, upper=1)
        cube.set_mutation(sigma=_DEFAULT_STEP if is_continuous else _STEP_IN_MIXED_SPACES)
        cube.random_state = np.random.RandomState(seed)
        np.random.seed(seed)  # noqa: NPY002 - some of its methods draw from the global state
        self._search = ng.optimizers.registry[optimiser](cube, budget=budget)

    def infer_relative_search_space(self, study, trial):
        return self._space

    def sample_relative(self, study, trial, search_space):
        self._asked = self._search.ask()
        places = zip(self._space.items(), self._asked.value.tolist(), strict=True)
        return {name: _value_at(u, distribution) for (name, distribution), u in places}

    def sample_independent(self, study, trial, param_name, param_distribution):
        raise ValueError(f"Nevergrad's space lacks {param_name!r}, or has another range for it.")

    def after_trial(self, study, trial, state, values: Sequence[float] | None) -> None:
        if values is not None:
            self._search.tell(self._asked, _penalised(values[0], list(trial.constraints.values())))
        if self._search.num_ask == self._search.budget:
            # Some methods wait in a thread that ends only when the optimiser is collected.
            del self._search, self._asked
            gc.collect()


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
