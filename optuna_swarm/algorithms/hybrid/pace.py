"""Whether the model and a local search are still gaining, so that neither wastes the trials."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

from optuna_swarm.algorithms.base import Observation, number_of
from optuna_swarm.algorithms.local.replay import Replay

_ROUNDING = 1e-12  # of the value: a smaller gain is none


class Records:
    """The feasible trials that were better than all before them, in order."""

    def __init__(self) -> None:
        self._trials: list[Observation] = []

    def tell(self, observation: Observation) -> None:
        trials, value = self._trials, observation.value
        at = bisect.bisect(trials, observation.number, key=number_of)
        if observation.violation == 0 and (at == 0 or value < trials[at - 1].value):
            trials[at:] = [observation, *(seen for seen in trials[at:] if seen.value < value)]

    def since(self, number: int) -> list[Observation]:
        return self._trials[bisect.bisect_left(self._trials, number, key=number_of) :]

    def pace(self, window: Sequence[Observation]) -> float:
        """Return what ``window``, the last trials outside of searches, gained for each trial."""
        gain = 0.0
        for at in range(len(self._trials) - 1, 0, -1):
            record = self._trials[at]
            if not window or record.number < window[0].number:
                break
            if not record.note.is_local:
                gain += self._trials[at - 1].value - record.value
        return gain / max(len(window), 1)


def is_gaining(replay: Replay, start: Observation, window: int) -> bool:
    """Tell whether a search's last ``window`` trials have done better than as many before them.

    A search that closes in on a constraint from outside gains by halving its violation.
    """
    slots = replay.search.slots
    if len(slots) < window:
        return True
    trials = [s for slot in range(len(slots) - 2 * window, len(slots)) if (s := slots.get(slot))]
    earlier, recent = [start, *trials[:-window]], trials[-window:]
    bar = min((seen.merit for seen in earlier if not seen.violation), default=math.inf)
    bar = min(bar * (1 - _ROUNDING), bar * (1 + _ROUNDING))
    before, now = (
        min((seen.violation for seen in part if seen.merit < bar), default=math.inf)
        for part in (earlier, recent)
    )
    return now < before / 2
