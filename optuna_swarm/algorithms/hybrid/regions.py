"""Finds a start that is good, and yet far from where searches have been."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from optuna_swarm.algorithms.base import Mask, Observation, positions, rank_of
from optuna_swarm.algorithms.hybrid.schedule import State

REMEMBERED = 32
"""The searches whose territories are avoided. A bound keeps the cost per trial flat."""

_TERRITORY = 0.2  # of the diagonal: a start in a new region is this far from starts and ends


def new_region(
    state: State, good: Iterable[Observation], movable: Mask, busy: Sequence[Observation] = ()
) -> Observation | None:
    """Return the best of ``good`` that is far from ``busy``, and from searches that have ended."""
    ledger, cube = state.ledger, state.cube
    pool = [s for s in sorted(good, key=rank_of) if s not in busy and state.can_start(s, movable)]
    indices = range(ledger.last_ended, ledger.last_ended - REMEMBERED, -1)
    recent = [ledger.endings[index] for index in indices if index in ledger.endings]
    visited = [*busy, *(ledger.trials[n] for ending in recent for n in (ending.start, ending.end))]
    if not pool or not visited:
        return pool[0] if pool else None
    offsets = np.abs(positions(pool)[:, None] - positions(visited))
    offsets = np.where(cube.continuous, offsets, offsets > 0)
    offsets *= np.array([start.active for start in pool])[:, None]
    distances = np.sqrt((offsets**2).sum(axis=2)).min(axis=1)
    far = min(_TERRITORY * math.sqrt(cube.ordered.sum()), 0.8 * distances.max())
    return pool[int(np.argmax(distances >= far))]
