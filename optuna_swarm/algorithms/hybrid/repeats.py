"""Runs good settings again: once to find out if there is noise, and then to confirm the leaders."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from optuna_swarm.algorithms.base import Context, Cube, Observation, Proposal
from optuna_swarm.algorithms.noise import Noise
from optuna_swarm.algorithms.notes import Note, Source

# The first repeat comes after this many trials, so that it is of a good setting.
_FIRST_REPEAT = 14
# A study could try every setting of a grid this small, and a repeat would keep it from doing so.
_SMALL_GRID = 200
# Repeats that fail tell nothing. After this many, the noise stays unknown.
_MOST_ATTEMPTS = 3
# The repeats confirm this many of the best trials.
LEADERS = 8


class Repeats:
    def __init__(self, cube: Cube) -> None:
        self.noise = Noise()
        self._cube = cube
        self._attempts = 0
        self._sizes: dict[bytes, float] = {}  # how many settings each set of parameters has

    def tell(self, trial: Observation) -> None:
        self.noise.tell(trial)
        self._attempts += trial.note.source is Source.REPEAT
        if trial.usable and (shape := trial.active.tobytes()) not in self._sizes:
            counts = zip(self._cube.counts, trial.active, strict=False)
            self._sizes[shape] = math.prod(float(count) for count, is_used in counts if is_used)

    def is_test_due(self, context: Context, best: Observation) -> bool:
        """Tell whether this trial should repeat ``best``, to find out if there is noise."""
        if self._attempts >= _MOST_ATTEMPTS or context.since(0) < _FIRST_REPEAT:
            return False
        if self.noise.kind() != "unknown":
            return False
        if context.running_from(Source.REPEAT):
            return False
        is_small = sum(self._sizes.values()) <= _SMALL_GRID
        if is_small or context.failing() or not can_repeat(best, context, self._cube):
            return False
        # A running trial that was added by hand has no note to say that it is a repeat.
        added = (trial for trial in context.pending() if trial.note.is_external)
        return not any(map(self.noise.has_run, added))

    def leader(self, good: Sequence[Observation], context: Context) -> Observation:
        """Return the trial whose setting may well be the best, by its runs so far."""
        deviation = self.noise.deviation() or 0.0
        running = [note.parent for note in context.running_from(Source.REPEAT)]

        def hope(trial: Observation) -> float:
            runs = [run for run in self.noise.runs(trial) if run.usable]
            count = len(runs) + sum(run.number in running for run in runs)
            return statistics.fmean(run.value for run in runs) - deviation / math.sqrt(count)

        return min(good, key=hope)


def can_repeat(trial: Observation, context: Context, cube: Cube) -> bool:
    return trial.usable and not context.differs_from(trial) and cube.allows(trial.x)


def repeat(trial: Observation) -> Proposal:
    note = Note("repeat", source=Source.REPEAT, parent=trial.number)
    return Proposal(trial.x.copy(), note, is_whole=True)
