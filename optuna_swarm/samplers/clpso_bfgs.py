"""The CLPSO-BFGS sampler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_swarm.algorithms.base import Algorithm, Cube
from optuna_swarm.algorithms.hybrid.adaptive import AdaptiveSchedule
from optuna_swarm.algorithms.hybrid.allocator import Allocator
from optuna_swarm.algorithms.hybrid.front import TOLERANCE, FrontSchedule
from optuna_swarm.algorithms.hybrid.paper import PaperSchedule
from optuna_swarm.algorithms.hybrid.swarm import RepulsedSwarm
from optuna_swarm.algorithms.local.bfgs.method import BFGS
from optuna_swarm.algorithms.local.gauss_newton.method import LevenbergMarquardt
from optuna_swarm.algorithms.local.method import LocalMethod
from optuna_swarm.algorithms.local.sqp.method import SQP
from optuna_swarm.algorithms.swarms.clpso import CLPSO
from optuna_swarm.samplers.base import SwarmSampler
from optuna_swarm.samplers.checks import ConstraintsFunc, check_count, check_flag, check_real
from optuna_swarm.samplers.clpso import PUBLISHED, swarm_settings
from optuna_swarm.samplers.known import KnownConstraintsFunc


class CLPSOBFGSSampler(SwarmSampler):
    """A model picks trials among a swarm's moves, and local searches descend from the best.

    It takes mixed and conditional spaces, pruners and several objectives, with no setting.
    BFGS uses the gradient from :func:`report_gradient`, or finite differences, each of which is a
    trial. With constraints, SQP descends in its place; with :func:`report_residuals`,
    Levenberg-Marquardt does. :func:`local_optima` lists where the searches ended.

    Parameters
    ----------
    seed : int, optional
        With one worker, a seed fixes every trial, however often the study is stopped and resumed.
    population_size : int, optional
        The number of particles. By default it grows slowly with the number of parameters.
    budget : int, optional
        The expected number of trials, a hint for schedules. It is never a limit.
    search_space : mapping of str to distribution, optional
        Not needed: the space is learnt from finished trials.
    constraints_func : callable, optional
        Returns the constraints of a finished trial, as for ``TPESampler``. At most 0 is feasible.
    known_constraints : callable, optional
        Takes a dict of parameters, and returns numbers that must be at most 0. No trial breaks
        them. It must be cheap, and it needs ``search_space``.
    guess : mapping of str to value, optional
        Where you expect the optimum, for some or all parameters. A wrong guess fades.
    related : list of Study, optional
        Studies of the same model on other data. Their best settings are tried first.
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
        A local search starts when the local diversity index falls below this (the paper's L0).
    adaptive : bool
        Whether a model picks the swarm's trials, and local searches start when they pay and keep
        away from known optima. Otherwise the paper's schedule is followed.
    inertia, acceleration, refresh_gap, max_velocity, fly_outside
        The swarm's constants: see :class:`CLPSOSampler`.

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
        super().__init__(seed, search_space, constraints_func, known_constraints, guess, related)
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
        """Return Li and Tan's method: 5 particles, L0 = 0.05, tolerance 1e-4 and 150 trials."""
        published: dict[str, Any] = PUBLISHED | {
            "population_size": 5,
            "budget": 150,
            "tolerance": 1e-4,
            "diversity_threshold": 0.05,
            "adaptive": False,
        }
        return cls(seed=seed, **published | overrides)

    def _start(self, cube: Cube) -> Algorithm:
        clpso, timing = CLPSO(self._swarm, cube), (self._swarm.budget, self._n_startup_trials)
        swarm = RepulsedSwarm(clpso, cube, self._threshold, forgetful=self._adaptive)
        if cube.objectives > 1:
            front = FrontSchedule(self._n_startup_trials, guided=self._adaptive)
            sqp = SQP(max(self._bfgs.tolerance, TOLERANCE), self._bfgs.initial_step)
            return Allocator(cube, swarm, front, [sqp, self._bfgs], cost_aware=self._cost_aware)
        if not self._adaptive:
            return Allocator(cube, swarm, PaperSchedule(*timing), [self._bfgs])
        schedule, methods = AdaptiveSchedule(*timing), self._methods()
        return Allocator(cube, swarm, schedule, methods, parallel=True, cost_aware=self._cost_aware)

    def _models_values(self) -> bool:
        return self._adaptive

    def _methods(self) -> list[LocalMethod]:
        """Return the local methods, those that make use of more of a trial first."""
        settings = self._bfgs.tolerance, self._bfgs.initial_step
        return [LevenbergMarquardt(*settings, fallback=self._bfgs), SQP(*settings), self._bfgs]
