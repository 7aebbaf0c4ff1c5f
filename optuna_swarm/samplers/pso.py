"""The gbest PSO sampler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.swarms.pso import PSO, PSOSettings
from optuna_swarm.samplers.base import SwarmSampler
from optuna_swarm.samplers.checks import ConstraintsFunc, check_count, check_population, check_real
from optuna_swarm.samplers.known import KnownConstraintsFunc


class PSOSampler(SwarmSampler):
    """Particle swarm optimisation in which every particle follows the global best.

    Parameters
    ----------
    seed : int, optional
        With one worker, a seed fixes every trial, however often the study is stopped and resumed.
    population_size : int, optional
        The number of particles. By default it grows slowly with the number of parameters.
    budget : int, optional
        The expected number of trials. This sampler has no schedule, and ignores it.
    search_space : mapping of str to distribution, optional
        Not needed: the space is learnt from finished trials.
    constraints_func : callable, optional
        Returns the constraints of a finished trial, as for ``TPESampler``. At most 0 is feasible.
    known_constraints, guess, related
        See :class:`CLPSOBFGSSampler`. Here a guess is only tried first.
    inertia : float
        The share of its velocity that a particle keeps.
    cognitive, social : float
        The pull toward the particle's own best and toward the swarm's.
    max_velocity : float
        The longest move, as a share of a parameter's range.
    turbulence : float
        The size of a random push, relative to the spread of the personal bests.

    References
    ----------
    J. Blondin and A. Saad, "Metaheuristic techniques for support vector machine model selection".

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=PSOSampler(seed=0))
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
        inertia: float = 0.4,
        cognitive: float = 1.2,
        social: float = 1.6,
        max_velocity: float = 0.3,
        turbulence: float = 0.2,
    ) -> None:
        super().__init__(seed, search_space, constraints_func, known_constraints, guess, related)
        check_count("budget", budget)
        self._settings = PSOSettings(
            population_size=check_population(population_size, 2),
            inertia=check_real("inertia", inertia, "[0, inf)"),
            cognitive=check_real("cognitive", cognitive, "[0, inf)"),
            social=check_real("social", social, "[0, inf)"),
            max_velocity=check_real("max_velocity", max_velocity, "(0, 1]"),
            turbulence=check_real("turbulence", turbulence, "[0, inf)"),
        )

    @classmethod
    def paper(cls, seed: int | None = None, **overrides: Any) -> Self:
        """Return the sampler with Blondin and Saad's constants."""
        published: dict[str, Any] = {
            "population_size": 8,
            "inertia": 0.75,
            "cognitive": 1.8,
            "social": 2.0,
            "max_velocity": 0.5,
            "turbulence": 0.0,
        }
        return cls(seed=seed, **published | overrides)

    def _start(self, cube: Cube) -> Algorithm:
        return PSO(self._settings, cube)
