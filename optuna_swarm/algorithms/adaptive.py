"""The default schedule of CLPSO-BFGS, which needs no budget."""

from optuna_swarm.algorithms.hybrid import Hybrid


class AdaptiveHybrid(Hybrid):
    def _choose_start(self, number, movable):
        due = self._settings.n_startup_trials or 2 * len(self._clpso.swarm.particles)
        if len(self._searches.trials) >= due and self._can_start(self._leader, movable):
            return self._leader
        return super()._choose_start(number, movable)
