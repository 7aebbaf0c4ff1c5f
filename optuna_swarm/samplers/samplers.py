"""The public samplers: their arguments, their published settings, and their names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, CmaEsSampler, RandomSampler, TPESampler

from optuna_swarm.algorithms.aps import APS, APSSettings
from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.clpso import CLPSO, CLPSOSettings
from optuna_swarm.algorithms.hybrid.allocator import Allocator
from optuna_swarm.algorithms.hybrid.front import TOLERANCE, FrontHybrid
from optuna_swarm.algorithms.hybrid.paper import PublishedHybrid
from optuna_swarm.algorithms.local.base import LocalMethod
from optuna_swarm.algorithms.local.bfgs import BFGS
from optuna_swarm.algorithms.local.least_squares import LevenbergMarquardt
from optuna_swarm.algorithms.local.sqp import SQP
from optuna_swarm.algorithms.pso import PSO, PSOSettings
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
from optuna_swarm.samplers.mixtures import Mixture

# The settings of Liang et al. for CLPSO in 10-D.
_PUBLISHED_CLPSO: dict[str, Any] = {
    "population_size": 10,
    "budget": 30_000,
    "inertia": (0.9, 0.4),
    "acceleration": 1.49445,
    "refresh_gap": 7,
    "max_velocity": 0.2,
    "fly_outside": True,
}


class CLPSOBFGSSampler(SwarmSampler):
    """The sampler to start with, which combines a model, a particle swarm and local searches.

    It gives each trial to whichever of them is making progress. It needs no options, and takes
    mixed and conditional spaces, pruners and several objectives.
    BFGS uses the gradient from :func:`report_gradient`, or finite differences, each of which is a
    trial. With constraints, SQP descends in its place; with :func:`report_residuals`,
    Levenberg-Marquardt does. :func:`local_optima` lists where the searches ended. It runs one
    good setting again to find out whether the objective is noisy, unless
    :func:`report_standard_error` has told it.

    Parameters
    ----------
    seed : int, optional
        With one worker, a seed fixes every trial, however often the study is stopped and resumed.
    population_size : int, optional
        The number of particles. By default it is 5 + √D, for D parameters.
    budget : int, optional
        The expected number of trials, which is never a limit. It matters only with
        ``adaptive=False`` or several objectives, where the schedules follow it.
    search_space : mapping of str to distribution, optional
        The ranges of some or all parameters, which it pins. Only ``mixtures`` and
        ``known_constraints`` need it, since the space is learnt from the trials.
    constraints_func : callable, optional
        Returns the constraints of a finished trial, as for ``TPESampler``. At most 0 is feasible.
    mixtures : list of Mixture, optional
        Parameters that sum to a total in every trial. ``search_space`` must have their ranges.
    known_constraints : callable, optional
        Takes a dict of parameters, and returns numbers that must be at most 0. No trial breaks
        them. It must be cheap, and it needs ``search_space``.
    guess : mapping of str to value, optional
        Where you expect the optimum, for some or all parameters. It is tried first, and the first
        random trials are drawn toward it. After that, only the trials' values count.
    related : list of Study, optional
        Studies of the same model on other data, whose best settings (up to 8) are tried first. They
        may come from any sampler, and their spaces need only overlap with this one. They must have
        the same directions, and are only read.
    cost_aware : bool
        Whether to seek the best result for the cost spent: that of :func:`report_cost`, or else
        the trials' durations. With durations, a seed no longer fixes the trials.
    n_startup_trials : int, optional
        How many trials finish before the first local search starts from the best of them.
    tolerance : float
        A local search has converged when it expects to gain less than this share of the value.
    initial_step : float
        The length of a local search's first step, as a share of the ranges.
    diversity_threshold : float
        With ``adaptive=False``, a local search starts when the local diversity index falls below
        this (the paper's L0).
    adaptive : bool
        Whether trials go to whatever is making progress. Otherwise the paper's schedule holds.
    inertia, acceleration, refresh_gap, max_velocity, fly_outside
        The constants of the swarm that flies with ``adaptive=False``, or in a long study of
        several objectives: see :class:`CLPSOSampler`.

    References
    ----------
    S. Li and M. Tan, "Tuning SVM parameters by using a hybrid CLPSO-BFGS algorithm",
    Neurocomputing, 2010. doi:10.1016/j.neucom.2010.02.013

    Examples
    --------
    >>> import optuna
    >>> study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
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
        mixtures: Iterable[Mixture] = (),
        constraints_func: ConstraintsFunc | None = None,
        known_constraints: KnownConstraintsFunc | None = None,
        guess: Mapping[str, Any] | None = None,
        related: Iterable[Study] = (),
        cost_aware: bool = False,
        n_startup_trials: int | None = None,
        tolerance: float = 1e-12,
        initial_step: float = 0.1,
        diversity_threshold: float = 0.05,
        adaptive: bool = True,
        inertia: tuple[float, float] = (0.7, 0.3),
        acceleration: float = 1.49445,
        refresh_gap: int = 3,
        max_velocity: float = 0.3,
        fly_outside: bool = False,
    ) -> None:
        super().__init__(
            seed, search_space, constraints_func, known_constraints, guess, related, mixtures
        )
        self._adaptive = check_flag("adaptive", adaptive)
        self._cost_aware = check_flag("cost_aware", cost_aware)
        if cost_aware and not adaptive:
            raise ValueError("cost_aware needs adaptive=True: the paper's schedule has no model.")
        self._swarm = swarm_settings(
            population_size, budget, inertia, acceleration, refresh_gap, max_velocity, fly_outside
        )
        self._bfgs = BFGS(
            tolerance=check_real("tolerance", tolerance, "[0, 1)"),
            initial_step=check_real("initial_step", initial_step, "(0, 1]"),
            renews=bool(adaptive),
        )
        self._threshold = check_real("diversity_threshold", diversity_threshold, "[0, 1]")
        self._n_startup_trials = check_count("n_startup_trials", n_startup_trials)

    @classmethod
    def paper(cls, seed: int | None = None, **overrides: Any) -> Self:
        """Return Li and Tan's published method. Any argument can be overridden.

        It has ``adaptive=False``, ``population_size=5``, ``budget=150`` and ``tolerance=1e-4``.
        The swarm's other constants are those of :meth:`CLPSOSampler.paper`.
        """
        published: dict[str, Any] = _PUBLISHED_CLPSO | {
            "population_size": 5,
            "budget": 150,
            "tolerance": 1e-4,
            "diversity_threshold": 0.05,
            "adaptive": False,
        }
        return cls(seed=seed, **published | overrides)

    def _start(self, cube: Cube) -> Algorithm:
        clpso, bfgs, startup = CLPSO(self._swarm, cube), self._bfgs, self._n_startup_trials
        if cube.objectives > 1:
            sqp = SQP(max(bfgs.tolerance, TOLERANCE), bfgs.initial_step)
            options = {"guided": self._adaptive, "cost_aware": self._cost_aware}
            return FrontHybrid(cube, clpso, [sqp, bfgs], startup, **options)
        if not self._adaptive:
            return PublishedHybrid(cube, clpso, bfgs, self._threshold, self._swarm.budget, startup)
        # The methods that make use of more of a trial come first.
        methods: list[LocalMethod] = [
            LevenbergMarquardt(bfgs.tolerance, bfgs.initial_step, fallback=bfgs),
            SQP(bfgs.tolerance, bfgs.initial_step),
            bfgs,
        ]
        population = len(clpso.swarm.particles)
        return Allocator(cube, population, methods, startup, cost_aware=self._cost_aware)

    def _models_values(self) -> bool:
        return self._adaptive


class CLPSOSampler(SwarmSampler):
    """Particle swarm optimisation in which each coordinate follows its own exemplar.

    It explores slowly, and suits cheap objectives with many optima and thousands of trials.

    Parameters
    ----------
    population_size : int, optional
        The number of particles. By default it is 5 + √D, for D parameters.
    budget : int, optional
        The expected number of trials, over which the inertia falls. It is never a limit.
    seed, search_space, mixtures, constraints_func, known_constraints, guess, related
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
        mixtures: Iterable[Mixture] = (),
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
        super().__init__(
            seed, search_space, constraints_func, known_constraints, guess, related, mixtures
        )
        self._settings = swarm_settings(
            population_size, budget, inertia, acceleration, refresh_gap, max_velocity, fly_outside
        )

    @classmethod
    def paper(cls, seed: int | None = None, **overrides: Any) -> Self:
        """Return the sampler with the paper's constants for 10 parameters, or your overrides.

        They are ``population_size=10``, ``budget=30_000``, ``inertia=(0.9, 0.4)``,
        ``refresh_gap=7``, ``max_velocity=0.2`` and ``fly_outside=True``.
        """
        return cls(seed=seed, **_PUBLISHED_CLPSO | overrides)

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


class PSOSampler(SwarmSampler):
    """Particle swarm optimisation in which every particle follows the global best.

    Parameters
    ----------
    population_size : int, optional
        The number of particles. By default it is 6 + √D, for D parameters.
    budget : int, optional
        The expected number of trials. This sampler has no schedule, and ignores it.
    seed, search_space, mixtures, constraints_func, known_constraints, guess, related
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
        mixtures: Iterable[Mixture] = (),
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
        super().__init__(
            seed, search_space, constraints_func, known_constraints, guess, related, mixtures
        )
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
        """Return the sampler with Blondin and Saad's constants, or your overrides.

        They are ``population_size=8``, ``inertia=0.75``, ``cognitive=1.8``, ``social=2``,
        ``max_velocity=0.5`` and ``turbulence=0``.
        """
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


class APSSampler(SwarmSampler):
    """Ant colony optimisation for continuous spaces: the aggregation pheromone system.

    Parameters
    ----------
    population_size : int, optional
        The number of ants per cycle. By default it is 6 + 2√D, for D parameters.
    budget : int, optional
        The expected number of trials. This sampler has no schedule, and ignores it.
    seed, search_space, mixtures, constraints_func, known_constraints, guess, related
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
        mixtures: Iterable[Mixture] = (),
        constraints_func: ConstraintsFunc | None = None,
        known_constraints: KnownConstraintsFunc | None = None,
        guess: Mapping[str, Any] | None = None,
        related: Iterable[Study] = (),
        alpha: float = 6.0,
        beta: float = 0.8,
        rho: float = 0.2,
        elitist: bool = True,
    ) -> None:
        super().__init__(
            seed, search_space, constraints_func, known_constraints, guess, related, mixtures
        )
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
        """Return the sampler with Blondin and Saad's constants, or your overrides.

        They are ``population_size=8``, ``alpha=4``, ``beta=0.6``, ``rho=0.9`` and
        ``elitist=False``.
        """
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
    """Return a sampler by its name, with its default options.

    Parameters
    ----------
    name : {"clpso-bfgs", "clpso", "pso", "aps", "tpe", "cmaes", "random"}
        The last three are Optuna's own.
    seed : int, optional
        The sampler's seed.
    budget : int, optional
        The expected number of trials, for the samplers that take it.
    """
    if name in _OURS:
        return _OURS[name](seed=seed, budget=budget)
    if name in _PEERS:
        return _PEERS[name](seed=seed)
    raise ValueError(f"Unknown sampler {name!r}. Choose from {', '.join(SAMPLER_NAMES)}.")
