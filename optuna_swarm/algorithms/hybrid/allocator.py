"""The default CLPSO-BFGS: each trial goes to whichever source is gaining.

Every source bids for the trial, and :func:`choose` decides. The bids depend only on the finished
trials and the notes of the running ones, so that resuming is exact and workers agree.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from optuna_swarm.algorithms.base import Context, Cube, Observation, Proposal
from optuna_swarm.algorithms.best_particle import BestParticle
from optuna_swarm.algorithms.gp.trend import Trend
from optuna_swarm.algorithms.hybrid.descents import Descents
from optuna_swarm.algorithms.hybrid.experiments import Confirmations, IdleTests
from optuna_swarm.algorithms.hybrid.explorers import ModelSteps, ParticleMoves, Scatter, TrendSteps
from optuna_swarm.algorithms.hybrid.gains import Gains
from optuna_swarm.algorithms.hybrid.idle import IdleParameters
from optuna_swarm.algorithms.hybrid.model import StudySurrogate
from optuna_swarm.algorithms.hybrid.repeats import Repeats
from optuna_swarm.algorithms.hybrid.state import Bid, Bidder, State
from optuna_swarm.algorithms.hybrid.trust_region import TrustRegion
from optuna_swarm.algorithms.local.base import LocalMethod
from optuna_swarm.algorithms.local.replay import Ledger
from optuna_swarm.algorithms.notes import Source


def choose(bids: Mapping[Source, Bid], rng: np.random.Generator) -> Source:
    """Decide which source gets a trial.

    The source with the highest pace takes the share of the trials that it claims, so that a fast
    descent is not interrupted. The other trials are drawn by lot. There a source weighs its floor,
    plus the square of its long-run rate over the highest one.
    """
    leader = max(bids, key=lambda source: bids[source].pace)
    claim = bids[leader].claim
    if len(bids) == 1 or (draw := rng.random()) < claim:
        return leader
    highest = max(bid.rate for bid in bids.values()) or 1.0
    weights = [bid.floor + (bid.rate / highest) ** 2 for bid in bids.values()]
    ends = list(itertools.accumulate(weights))
    place = bisect.bisect(ends, (draw - claim) / (1 - claim) * ends[-1])
    return list(bids)[min(place, len(bids) - 1)]


class Allocator:
    def __init__(
        self,
        cube: Cube,
        population: int,
        methods: Sequence[LocalMethod],
        n_startup_trials: int | None,
        *,
        cost_aware: bool,
    ) -> None:
        ledger, gains, trend, repeats = Ledger(), Gains(), Trend(cube), Repeats(cube)
        model = StudySurrogate(cube, ledger, cost_aware=cost_aware)
        idle = IdleParameters(cube, ledger, model.pool)
        particle = BestParticle(cube, ledger.trials)
        self._folds = ledger, gains, trend, repeats, model, idle, particle
        self._state = State(cube, population, ledger, model.pool, trend, gains, repeats.noise, idle)
        self._descents = Descents(self._state, methods, n_startup_trials)

        # Of two sources with the same pace, the earlier one leads. The last one always bids.
        state, optima = self._state, self._descents.optima
        self._sources: dict[Source, Bidder] = {
            Source.REPEAT: Confirmations(state, repeats),
            Source.IDLE_TEST: IdleTests(state),
            Source.SEARCH: self._descents,
            Source.TRUST_REGION: TrustRegion(state, is_enabled=not n_startup_trials),
            Source.MODEL: ModelSteps(state, model, optima),
            Source.TREND: TrendSteps(state, optima),
            Source.STEP: ParticleMoves(state, particle, Source.STEP),
            Source.FLIP: ParticleMoves(state, particle, Source.FLIP),
            Source.SCATTER: Scatter(state, model, cost_aware),
        }

    def tell(self, observation: Observation) -> None:
        for fold in self._folds:
            fold.tell(observation)

    def ask(self, context: Context) -> Proposal:
        bids = {name: bid for name, source in self._sources.items() if (bid := source.bid(context))}
        proposal = None
        while proposal is None:
            winner = choose(bids, context.rng)
            proposal = self._sources[winner].propose(context)
            del bids[winner]
        note = proposal.note
        note.source = winner
        if not note.claim:
            restarts = (other.restart for other in (note, *context.running.values()))
            note.restart = max(self._state.trend.restart, *restarts)
        self._descents.annotate(self._descents.current, note)
        self._state.idle.vary(proposal, context)
        return proposal
