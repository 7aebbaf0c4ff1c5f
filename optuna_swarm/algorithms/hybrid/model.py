"""A model step of CLPSO-BFGS: which trials the surrogate is given, and what it is asked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Array, Context, Cube, Observation, Proposal
from optuna_swarm.algorithms.feasible import with_box
from optuna_swarm.algorithms.gp.acquisition import (
    Acquisition,
    Constrained,
    ExpectedImprovement,
    HypervolumeImprovement,
    reference_point,
)
from optuna_swarm.algorithms.gp.candidates import optimize_acquisition
from optuna_swarm.algorithms.gp.pool import TrialPool
from optuna_swarm.algorithms.gp.surrogate import Surrogate, points, single_threaded
from optuna_swarm.algorithms.gp.targets import Targets
from optuna_swarm.algorithms.local.replay import Ledger
from optuna_swarm.algorithms.notes import Note, Source

# With fewer trials than this, a model knows too little.
_STARTUP = 6
# Beside the latest trials, the surrogate is given this many best trials, optima or front members.
_BEST, _OPTIMA, _MEMBERS = 80, 8, 70
# The candidates are moves of this many best trials.
_PARENTS = 5
_MOST_PENDING = 64
# A fit of the hyperparameters serves until the study has grown by one part in this many.
_GROWTH = 15


class StudySurrogate:
    """Keeps the trials that the model learns from, and fits the surrogate to them."""

    def __init__(self, cube: Cube, ledger: Ledger, *, cost_aware: bool) -> None:
        self.pool = TrialPool()
        self._cube = cube
        self._ledger = ledger
        self._cost_aware = cost_aware

    def tell(self, trial: Observation) -> None:
        if not trial.note.is_local:
            self.pool.tell(trial)

    def is_ready(self) -> bool:
        """Tell whether enough is known for a surrogate. A failure tells half as much as a value."""
        latest = self.pool.latest
        is_misled = len(latest) < 3 * _STARTUP and len(self._without_misleading(latest)) < _STARTUP
        if len(latest) >= _STARTUP:
            return self._cube.size > 0 and not is_misled
        trials = self.pool.sample()
        informative = sum(trial.at_its_place.informative for trial in trials)
        return bool(self._cube.size and informative) and informative + len(trials) >= 2 * _STARTUP

    def improve(
        self, context: Context, optima: Sequence[Observation], *, is_noisy: bool
    ) -> Proposal:
        """Return the candidate of the highest expected improvement."""
        trials, objectives = self._best_first(optima), self._cube.objectives
        if not is_noisy:
            trials = _without_repeats(trials)
        best = trials[0] if trials[0].usable else None
        kept = [best.value] * objectives if best else None
        with single_threaded():
            targets = Targets(trials, objectives, kept, with_cost=self._cost_aware, incumbent=best)
            pending = self._pending(context)
            surrogate = self._surrogate(context, targets, pending)
            now = None
            if context.differs_from(trials[0]):
                now = np.where(np.isnan(surrogate.x), np.nan, context.held(surrogate.x))
            acquisition = ExpectedImprovement(surrogate, now)
            return self._step(context, surrogate, acquisition, pending, _PARENTS)

    def extend_front(self, context: Context, archive: Archive) -> Proposal:
        """Return the candidate that is expected to add most hypervolume."""
        members = archive.draw(context.rng, _MEMBERS)
        others = self.pool.sample(members)[len(members) :]
        lags = dict(zip(others, archive.lags(others), strict=True))
        trials = [*members, *sorted(others, key=lambda t: (t.violation, lags[t], t.number))]
        trials = _without_repeats(trials)
        with single_threaded():
            reference = reference_point(archive, trials, context.rng)
            kept = archive.unscale(reference)
            targets = Targets(trials, self._cube.objectives, kept, with_cost=self._cost_aware)
            pending = self._pending(context)
            surrogate = self._surrogate(context, targets, pending)
            acquisition = HypervolumeImprovement(archive, targets, reference, context.rng)
            return self._step(context, surrogate, acquisition, pending, max(len(members), _PARENTS))

    def _step(
        self,
        context: Context,
        surrogate: Surrogate,
        acquisition: Acquisition,
        pending: Array,
        parents: int,
    ) -> Proposal:
        if surrogate.targets.constraints:
            acquisition = Constrained(acquisition, surrogate)
        resolution = self.pool.resolution()
        x = optimize_acquisition(surrogate, acquisition, context, pending, parents, resolution)
        note = Note("model")
        if surrogate.is_refitted:
            note.gp_hyperparameters = np.concatenate([*surrogate.hyperparameters.values()]).tolist()
        return Proposal(x, note, is_whole=True)

    def _best_first(self, optima: Sequence[Observation]) -> list[Observation]:
        good = (self._ledger.incumbent, *optima[:_OPTIMA], *self.pool.best[:_BEST])
        trials = self.pool.sample(trial for trial in good if trial and trial.informative)
        trials = [trial for trial in trials if not self._ledger.is_outdated(trial)] or trials
        trials = self._without_misleading(trials)
        trials.sort(key=lambda trial: (trial.rank[:-1], trial.at_its_place.rank))
        # The best trials out of range are no rivals, but their moves may land well.
        outside = [t for t in trials if t.at_its_place.rank < min(t.rank, trials[0].rank)]
        return list(dict.fromkeys([*trials[: _PARENTS - 2], *outside[:2], *trials]))

    def _without_misleading(self, trials: list[Observation]) -> list[Observation]:
        """Leave out the suggestions that did worse than most of the first own trials.

        They were chosen for being extreme elsewhere, so they are no fair sample of a region.
        """
        own = (trial.rank for trial in self.pool.latest if trial.note.suggestion is None)
        if len(first := sorted(islice(own, _STARTUP))) < 2:
            return trials
        middle = first[len(first) // 2]
        return [t for t in trials if t.note.suggestion is None or not t.usable or t.rank < middle]

    def _pending(self, context: Context) -> Array:
        """Return where the trials are that live workers are running."""
        workers = self._ledger.workers
        live = [t for t in context.pending() if t.active.any() and not workers.has_lapsed(t.number)]
        return points(live[-_MOST_PENDING:]) if live else np.empty((0, self._cube.size))

    @cached_property
    def _boxed_cube(self) -> Cube:
        return with_box(self._cube)

    def _surrogate(self, context: Context, targets: Targets, pending: Array) -> Surrogate:
        """Fit from the last fit's hyperparameters, which the note of its trial holds."""
        running = ((n, note.gp_hyperparameters) for n, note in context.running.items())
        number, stored = max([self.pool.last_fit, *filter(lambda fit: fit[1], running)])
        newer = sum(trial.number >= number for trial in targets.trials)
        known = max(len(targets.trials), context.since(0))
        outputs = len(targets.columns) - max(len(targets.constraints) - 1, 0)
        refit = max(newer, context.since(number)) > outputs * known // _GROWTH
        return Surrogate(self._boxed_cube, targets, stored, refit=refit, others=pending)


def _without_repeats(trials: list[Observation]) -> list[Observation]:
    """A tie would rule out the noise term, which a model needs for an objective's roughness."""
    return [trial for trial in trials if trial.note.source is not Source.REPEAT] or trials
