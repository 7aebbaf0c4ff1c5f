"""The aggregation pheromone sampler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.swarms.aps import APS, APSSettings
from optuna_swarm.samplers.base import SwarmSampler
from optuna_swarm.samplers.checks import (
    ConstraintsFunc,
    check_count,
    check_flag,
    check_population,
    check_real,
)
from optuna_swarm.samplers.known import KnownConstraintsFunc


class APSSampler(SwarmSampler):
    """Ant colony optimisation for continuous spaces: the aggregation pheromone system.

    Parameters
    ----------
    seed : int, optional
        With one worker, a seed fixes every trial, however often the study is stopped and resumed.
    population_size : int, optional
        The number of ants per cycle. By default it grows slowly with the number of parameters.
    budget : int, optional
        The expected number of trials. This sampler has no schedule, and ignores it.
    search_space : mapping of str to distribution, optional
        Not needed: the space is learnt from finished trials.
    constraints_func : callable, optional
        Returns the constraints of a finished trial, as for ``TPESampler``. At most 0 is feasible.
    known_constraints, guess, related
        See :class:`CLPSOBFGSSampler`. Here a guess is only tried first.
    alpha : float
        How strongly an ant's rank weights its pheromone.
    beta : float
        The width of an ant's pheromone, relative to the spread of its cycle.
    rho : float
        The share of the pheromone that outlasts a cycle.
    elitist : bool
        Whether the best trials so far join the ants of every cycle, and some ants run ahead in
        the direction in which the colony is moving.

    References
    ----------
    J. Blondin and A. Saad, "Metaheuristic techniques for support vector machine model selection".

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=APSSampler(seed=0))
    >>> study.optimize(lambda t: (t.suggest_float("x", -5, 5) - 2) ** 2, n_trials=150)
    >>> round(study.best_params["x"], 1)
    2.0
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        population_size: int | None = None,
        budget: int | None = None,
        search_space: Mapping[str, BaseDistribution] | None = None,
        constraints_func: ConstraintsFunc | None = None,
        known_constraints: KnownConstraintsFunc | None = None,
        guess: Mapping[str, Any] | None = None,
        related: Iterable[Study] = (),
        alpha: float = 6.0,
        beta: float = 0.8,
        rho: float = 0.2,
        elitist: bool = True,
    ) -> None:
        super().__init__(seed, search_space, constraints_func, known_constraints, guess, related)
        check_count("budget", budget)
        self._settings = APSSettings(
            population_size=check_population(population_size, 2),
            alpha=check_real("alpha", alpha, "(0, inf)"),
            beta=check_real("beta", beta, "(0, inf)"),
            rho=check_real("rho", rho, "[0, 1)"),
            elitist=check_flag("elitist", elitist),
        )

    @classmethod
    def paper(cls, seed: int | None = None, **overrides: Any) -> Self:
        """Return the sampler with Blondin and Saad's constants."""
        published: dict[str, Any] = {
            "population_size": 8,
            "alpha": 4.0,
            "beta": 0.6,
            "rho": 0.9,
            "elitist": False,
        }
        return cls(seed=seed, **published | overrides)

    def _start(self, cube: Cube) -> Algorithm:
        return APS(self._settings, cube)
