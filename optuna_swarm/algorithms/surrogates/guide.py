"""Model steps: Gaussian processes of the whole space pick among the swarm's candidates."""

from __future__ import annotations

import bisect
import functools
import threading
from collections.abc import Iterable, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_swarm.algorithms.base import Array, Context, Cube, Observation, Proposal, positions
from optuna_swarm.algorithms.notes import Note
from optuna_swarm.algorithms.surrogates.acquisition import Worth
from optuna_swarm.algorithms.surrogates.branches import choose_branch
from optuna_swarm.algorithms.surrogates.conditions import Conditions
from optuna_swarm.algorithms.surrogates.forecast import Fits, Forecast
from optuna_swarm.algorithms.surrogates.gaussian_process import Inputs
from optuna_swarm.algorithms.swarms.candidates import Points, best_candidate

STARTUP = 6  # trials with a result, before which a model knows too little
_MODELLED, _MOST_PENDING = 150, 64  # trials; the bounds keep the cost per trial flat
_EXEMPLARS = 12
_BLAS_LOCK = threading.Lock()  # the limit on threads is the process's, so it must not be nested


class Guide:
    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._fits = Fits(cube)
        self.latest: list[Observation] = []
        """The last trials, oldest first."""
        self.informative = 0
        """How many trials have a value or were pruned."""

    def tell(self, observation: Observation) -> None:
        self._fits.tell(observation)
        self.informative += observation.usable or observation.pruned
        bisect.insort(self.latest, observation, key=lambda seen: seen.number)
        del self.latest[:-_MODELLED]

    def sample(self, good: Iterable[Observation]) -> list[Observation]:
        """Return the trials to model: ``good``, and then as many of the latest as fit."""
        return list(dict.fromkeys([*good, *reversed(self.latest)]))[:_MODELLED]

    def step(
        self, context: Context, trials: Sequence[Observation], worth: Worth, parents: int
    ) -> Proposal:
        """Propose a move of one of the first ``parents`` of ``trials``, which are best first."""
        # On matrices this small, BLAS threads only fight with the objective's for the cores.
        with _BLAS_LOCK, _thread_pools().limit(limits=1, user_api="blas"):
            return self._step(context, trials, worth, parents)

    def _step(
        self, context: Context, trials: Sequence[Observation], worth: Worth, parents: int
    ) -> Proposal:
        cube, n, note = self._cube, len(trials), Note("model")
        pending = [seen for seen in context.pending() if seen.active.any()][-_MOST_PENDING:]
        active = np.array([seen.active for seen in (*trials, *pending)])
        points = positions([*trials, *pending])
        x = np.where(active, points, np.nan)
        conditions = Conditions(cube, x[:n][[seen.usable or seen.pruned for seen in trials]])

        inputs, targets = Inputs(cube, x), worth.targets
        switches = conditions.dependants > 0
        thetas, is_new = self._fits.thetas(context, inputs, x[:n], targets, switches)
        if is_new:
            note.kernel = thetas.ravel().tolist()
        forecast = Forecast(inputs, thetas, x[:n], targets)
        if pending:
            assumed = zip(targets, worth.assume(forecast.predict(x[n:])), strict=True)
            forecast = Forecast(inputs, thetas, x, [np.concatenate(both) for both in assumed])

        branch = choose_branch(cube, conditions, x, worth.standing, context.rng)
        within = np.abs(x[:n, branch[0]] - branch[1]) < 1e-9 if branch else np.zeros(n, bool)
        among = np.flatnonzero(within) if within.any() else np.arange(n)
        visited = _checksums(np.nan_to_num(x, nan=-1.0))

        def judge(candidates: Points) -> tuple[Points, Array]:
            if branch:
                candidates.x[:, branch[0]] = branch[1]
            snapped = cube.snap(candidates.x)
            used = conditions.active(snapped, candidates.active)
            scores = worth.score(forecast.predict(np.where(used, snapped, np.nan)), among[0])
            sums = _checksums(np.where(used, snapped, -1.0))
            scores[(np.abs(sums[:, None] - visited) < 1e-10).any(axis=1)] = -np.inf
            return Points(snapped, used), scores

        # A parameter that a trial lacks takes its value from the best trial that has it.
        points = np.where(active, points, points[active.argmax(axis=0), np.arange(cube.size)])
        sources = Points(points, active).take(among[:parents])
        exemplars = points[among[: max(parents, _EXEMPLARS)]]
        best = best_candidate(cube, sources, exemplars, judge, context.rng)
        return Proposal(best, note, is_whole=True)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _checksums(x: Array) -> Array:
    """Return a number for each row, which differs if the rows do."""
    return np.asarray(x @ np.log(np.arange(x.shape[1]) + np.pi))
