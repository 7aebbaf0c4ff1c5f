"""The sources that learn about the objective itself: is it noisy, and which parameters matter?"""

from __future__ import annotations

import math
from dataclasses import dataclass

from optuna_swarm.algorithms.base import Context, Observation, Proposal
from optuna_swarm.algorithms.hybrid.repeats import LEADERS, Repeats, can_repeat, repeat
from optuna_swarm.algorithms.hybrid.state import FIRST_GAIN, Bid, State

# Under noise, this floor gives the leaders' repeats about a tenth of the trials.
_REPEAT_FLOOR = 0.15
# An idle test bids a little more than a search that is about to begin, whose probes it may save.
_IDLE_TEST_GAIN = 1.05 * FIRST_GAIN


@dataclass
class Confirmations:
    """Repeats of good settings, which tell if there is noise and then keep luck from leading."""

    state: State
    repeats: Repeats

    def bid(self, context: Context) -> Bid | None:
        state, best = self.state, self.state.ledger.incumbent
        if best is None:
            return None
        if self.repeats.is_test_due(context, best):
            return Bid(pace=math.inf, claim=1.0)
        is_noisy = state.is_noisy() or any(map(state.is_noisy, best.constraints))
        return Bid(floor=_REPEAT_FLOOR) if is_noisy and self._leaders(context) else None

    def propose(self, context: Context) -> Proposal:
        return repeat(self.repeats.leader(self._leaders(context), context))

    def _leaders(self, context: Context) -> list[Observation]:
        state, best = self.state, self.state.ledger.incumbent
        assert best is not None
        good = [best]
        if state.noise.kind() != "unknown":
            good += [t for t in state.pool.best[:LEADERS] if t.violation <= best.violation]
        return [trial for trial in good if can_repeat(trial, context, state.cube)]


@dataclass
class IdleTests:
    """Runs of the best trial with some parameters changed, to see whether they have any effect."""

    state: State

    def bid(self, context: Context) -> Bid | None:
        state, best = self.state, self.state.ledger.incumbent
        # Only an exact objective can tie. A fit needs all its parameters, for their errors.
        if not (best and best.usable and state.noise.kind() == "exact") or best.fit:
            return None
        if state.cube.is_limited or state.gains.is_level or context.differs_from(best):
            return None
        if state.idle.suspects(best, context) is None:
            return None
        if state.ledger.open or state.idle.is_news:
            return Bid(math.inf, claim=1.0)
        # A test gains nothing itself, so it waits until the model has stalled.
        return Bid(state.pace_of(_IDLE_TEST_GAIN, best), claim=1.0)

    def propose(self, context: Context) -> Proposal | None:
        idle, best = self.state.idle, self.state.ledger.incumbent
        if best is None or (suspects := idle.suspects(best, context)) is None:
            return None
        return idle.test(best, suspects, context)
