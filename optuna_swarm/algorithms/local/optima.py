"""Tells which ends of local searches are distinct optima."""

from __future__ import annotations

import math
from collections.abc import Sequence

from optuna_swarm.algorithms.base import Cube, Observation, rank_of
from optuna_swarm.algorithms.notes import StopReason

# Ends of searches that are this near on the unit cube are one optimum.
_SAME_OPTIMUM_DISTANCE = 0.01


def distinct_optima(
    observations: Sequence[Observation], cube: Cube, best: Observation
) -> list[tuple[Observation, bool]]:
    """Return ``best`` and then the other optima, each with whether a search converged there."""
    usable = {trial.number: trial for trial in observations if trial.usable}
    endings = [e for trial in observations if (e := trial.note.ended) and e.end in usable]
    ends = {usable[ending.end] for ending in endings if ending.outcome is StopReason.CONVERGED}
    flat = {usable[ending.end] for ending in endings if ending.outcome is StopReason.FLAT}

    # The best trial always counts. On a flat valley, it replaces the best converged end.
    if best.merit != best.value:  # descents aim at another quantity: only their ends are optima
        best = min(ends, key=rank_of, default=best)
    on_flat = any(_searched_together(best, end) or _same(best, end, cube) for end in flat)
    optima = [(best, on_flat or any(_same(best, end, cube) for end in ends))]
    if on_flat and ends:
        ends.remove(min(ends, key=rank_of))
    for end in sorted(ends, key=rank_of):
        if end.violation <= best.violation and not any(_same(end, o, cube) for o, _ in optima):
            optima.append((end, True))
    return optima


def _searched_together(a: Observation, b: Observation) -> bool:
    return bool(a.note.claim and b.note.claim and a.note.claim.plan == b.note.claim.plan)


def _same(a: Observation, b: Observation, cube: Cube) -> bool:
    """Compare floats and choices, unless idle. A descent holds integers, so they are left out."""
    compared = a.active.copy()
    for claim in filter(None, (a.note.claim, b.note.claim)):
        compared[[i for i in claim.plan.idle if i < cube.size]] = False
    if (a.active != b.active).any() or (a.x != b.x)[compared & ~cube.ordered].any():
        return False
    return math.hypot(*(a.x - b.x)[compared & cube.continuous]) < _SAME_OPTIMUM_DISTANCE
