"""The comprehensive learning PSO sampler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.swarms.clpso import CLPSO, CLPSOSettings
from optuna_swarm.samplers.base import SwarmSampler
from optuna_swarm.samplers.checks import (
    ConstraintsFunc,
    check_count,
    check_flag,
    check_integer,
    check_population,
    check_real,
)
from optuna_swarm.samplers.known import KnownConstraintsFunc

PUBLISHED: dict[str, Any] = {
    "population_size": 10,
    "budget": 30_000,
    "inertia": (0.9, 0.4),
    "acceleration": 1.49445,
    "refresh_gap": 7,
    "max_velocity": 0.2,
    "fly_outside": True,
}


class CLPSOSampler(SwarmSampler):
    """Particle swarm optimisation in which each coordinate follows its own exemplar.

    It explores slowly, and suits cheap objectives with many optima and thousands of trials.

    Parameters
    ----------
    seed : int, optional
        With one worker, a seed fixes every trial, however often the study is stopped and resumed.
    population_size : int, optional
        The number of particles. By default it grows slowly with the number of parameters.
    budget : int, optional
        The expected number of trials, over which the inertia falls. It is never a limit.
    search_space : mapping of str to distribution, optional
        Not needed: the space is learnt from finished trials.
    constraints_func : callable, optional
        Returns the constraints of a finished trial, as for ``TPESampler``. At most 0 is feasible.
    known_constraints, guess, related
        See :class:`CLPSOBFGSSampler`. Here a guess is only tried first.
    inertia : (float, float)
        The share of its velocity that a particle keeps, at first and in the end.
    acceleration : float
        The pull toward the exemplars.
    refresh_gap : int
        After this many moves with no improvement, a particle draws new exemplars.
    max_velocity : float
        The longest move, as a share of a parameter's range.
    fly_outside : bool
        Whether a particle that leaves the box flies on, unevaluated, until it is back. Otherwise
        it lands short of the wall.

    References
    ----------
    J. J. Liang, A. K. Qin, P. N. Suganthan and S. Baskar, IEEE Transactions on Evolutionary
    Computation 10(3), 2006.

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=CLPSOSampler(seed=0))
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
        inertia: tuple[float, float] = (0.7, 0.3),
        acceleration: float = 1.49445,
        refresh_gap: int = 3,
        max_velocity: float = 0.3,
        fly_outside: bool = False,
    ) -> None:
        super().__init__(seed, search_space, constraints_func, known_constraints, guess, related)
        self._settings = swarm_settings(
            population_size, budget, inertia, acceleration, refresh_gap, max_velocity, fly_outside
        )

    @classmethod
    def paper(cls, seed: int | None = None, **overrides: Any) -> Self:
        """Return the sampler with the paper's constants for 10-D: 10 particles, 30,000 trials."""
        return cls(seed=seed, **PUBLISHED | overrides)

    def _start(self, cube: Cube) -> Algorithm:
        return CLPSO(self._settings, cube)


def swarm_settings(
    population_size: int | None,
    budget: int | None,
    inertia: tuple[float, float],
    acceleration: float,
    refresh_gap: int,
    max_velocity: float,
    fly_outside: bool,
) -> CLPSOSettings:
    if not isinstance(inertia, Sequence | np.ndarray) or np.shape(inertia) != (2,):
        raise TypeError(f"inertia must be a pair (first, final), got {inertia!r}.")
    first, final = (check_real("inertia", weight, "[0, inf)") for weight in inertia)
    return CLPSOSettings(
        population_size=check_population(population_size, 3),
        budget=check_count("budget", budget),
        inertia=(first, final),
        acceleration=check_real("acceleration", acceleration, "(0, inf)"),
        refresh_gap=check_integer("refresh_gap", refresh_gap, 1),
        max_velocity=check_real("max_velocity", max_velocity, "(0, 1]"),
        fly_outside=check_flag("fly_outside", fly_outside),
    )
