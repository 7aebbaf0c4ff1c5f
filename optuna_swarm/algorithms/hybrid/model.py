"""A model step of CLPSO-BFGS: which trials the surrogate is given, and what it is asked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Context, Observation, Proposal
from optuna_swarm.algorithms.gp.acquisition import (
    Acquisition,
    Constrained,
    ExpectedImprovement,
    HypervolumeImprovement,
    reference_point,
)
from optuna_swarm.algorithms.gp.candidates import optimize_acquisition
from optuna_swarm.algorithms.gp.surrogate import Surrogate, points, single_threaded
from optuna_swarm.algorithms.gp.targets import Targets
from optuna_swarm.algorithms.hybrid.schedule import State
from optuna_swarm.algorithms.notes import Note

_BEST, _OPTIMA, _MEMBERS = 80, 8, 70  # that the surrogate knows, beside the latest trials
_PARENTS = 5
_MOST_PENDING = 64
_GROWTH = 15  # a fit serves until the study has grown by one part in this many


def model_step(
    state: State, context: Context, optima: Sequence[Observation], *, cost_aware: bool
) -> Proposal:
    archive, rng, objectives = state.archive, context.rng, state.cube.objectives
    pending, parents = _pending(state, context), _PARENTS
    acquisition: Acquisition
    with single_threaded():
        if archive.members:
            members = archive.draw(rng, _MEMBERS)
            trials, parents = _behind_front(state, members), max(len(members), _PARENTS)
            reference = reference_point(archive, trials, rng)
            targets = Targets(trials, objectives, archive.unscale(reference), with_cost=cost_aware)
            surrogate = _surrogate(state, context, targets, pending)
            acquisition = HypervolumeImprovement(archive, targets, reference, rng)
        else:
            trials = _best_first(state, optima)
            best = trials[0] if trials[0].usable else None
            kept = [best.value] * objectives if best else None
            targets = Targets(trials, objectives, kept, with_cost=cost_aware, incumbent=best)
            surrogate = _surrogate(state, context, targets, pending)
            acquisition = ExpectedImprovement(surrogate)
        if "constraint" in targets.columns:
            acquisition = Constrained(acquisition, surrogate)
        resolution = state.pool.resolution()
        x = optimize_acquisition(surrogate, acquisition, context, pending, parents, resolution)

    note = Note("model", diversity=state.swarm.diversity_among(state.pool.latest))
    if surrogate.is_refitted:
        note.gp_hyperparameters = np.concatenate([*surrogate.hyperparameters.values()]).tolist()
    return Proposal(x, note, is_whole=True)


def _best_first(state: State, optima: Sequence[Observation]) -> list[Observation]:
    ledger = state.ledger
    good = (ledger.incumbent, *optima[:_OPTIMA], *state.pool.best[:_BEST])
    trials = state.pool.sample(seen for seen in good if seen and seen.informative)
    trials = [seen for seen in trials if not ledger.is_outdated(seen)] or trials
    trials.sort(key=lambda seen: (seen.rank[:-1], seen.at_its_place.rank))
    # The best trials out of range are no rivals, but their moves may land well.
    outside = [seen for seen in trials if seen.at_its_place.rank < min(seen.rank, trials[0].rank)]
    return list(dict.fromkeys([*trials[: _PARENTS - 2], *outside[:2], *trials]))


def _behind_front(state: State, members: Sequence[Observation]) -> list[Observation]:
    """Return some members of the front, and then other trials by how far they are behind it."""
    others = state.pool.sample(members)[len(members) :]
    lags = dict(zip(others, state.archive.lags(others), strict=True))
    return [*members, *sorted(others, key=lambda seen: (seen.violation, lags[seen], seen.number))]


def _pending(state: State, context: Context) -> Array:
    """Return where the trials are that live workers are running."""
    workers = state.ledger.workers
    live = [s for s in context.pending() if s.active.any() and not workers.has_lapsed(s.number)]
    return points(live[-_MOST_PENDING:]) if live else np.empty((0, state.cube.size))


def _surrogate(state: State, context: Context, targets: Targets, pending: Array) -> Surrogate:
    """Each fit starts from the last one. That would be hidden state, so a trial's note holds it."""
    running = ((n, note.gp_hyperparameters) for n, note in context.running.items())
    number, stored = max([state.pool.last_fit, *filter(lambda fit: fit[1], running)])
    newer = sum(seen.number >= number for seen in targets.trials)
    known = max(len(targets.trials), context.since(0))
    refit = max(newer, context.since(number)) > len(targets.columns) * known // _GROWTH
    return Surrogate(state.cube, targets, stored, refit=refit, others=pending)
