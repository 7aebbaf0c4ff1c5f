"""A search by the best particle (van den Bergh and Engelbrecht, IEEE SMC 2002).

The best particle samples around the best trial. Among numbers that is a (1+1) evolution strategy,
whose radius grows with each success and shrinks with each failure. Among choices it is a hill
climber, which changes one choice at a time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Context,
    Cube,
    Elite,
    Mask,
    Observation,
    Proposal,
    reflect,
    setting_of,
)
from optuna_swarm.algorithms.notes import Note, Source

_FIRST_RADIUS, _WIDEST, _NARROWEST = 0.1, 0.3, 1e-3
# The radius holds steady if one step in five succeeds: Rechenberg's rule.
_GROWTH = 1.15
_SHRINKAGE = _GROWTH**-0.25
# In many dimensions, a step in all numbers nearly always spoils some. So it moves between one
# and half of them, or this many. It is as long as if this share of them moved by the radius.
_FEW_MOVED, _MOVED_SHARE = 5, 0.2
# This share of the steps draw one number afresh, which can leave a valley that no short step can.
_JUMP_SHARE = 0.1
# Once no change of the best trial's choices is left, those of this many runners-up are tried.
_RUNNERS_UP = 16


class BestParticle:
    def __init__(self, cube: Cube, trials: Mapping[int, Observation]) -> None:
        """``trials`` holds the finished trials by number, and grows as they finish."""
        self._cube = cube
        self._trials = trials
        self._last_step: Observation | None = None
        self._flips = 0
        self._elite = Elite(_RUNNERS_UP)
        self._visited: set[bytes] = set()
        changes = [(i, shift) for i, n in enumerate(cube.choices.tolist()) for shift in range(1, n)]
        self._changes = np.random.default_rng(0).permutation(changes).tolist()

    def tell(self, trial: Observation) -> None:
        note, last = trial.note, self._last_step
        if note.source is Source.STEP and note.radius and (not last or last.number < trial.number):
            self._last_step = trial
        if self._changes:
            self._flips += note.source is Source.FLIP
            self._visited.add(_key(trial.x, trial.active))
            if trial.usable:
                self._elite.add(trial)

    def step(self, best: Observation, movable: Mask, context: Context) -> Proposal:
        """Move some of the numbers ``movable`` of the best trial."""
        rng, x = context.rng, best.x.copy()
        note = Note("particle", parent=best.number)
        numbers = rng.permutation(np.flatnonzero(movable))
        if rng.random() < _JUMP_SHARE:
            x[numbers[0]] = rng.random()
            return Proposal(x, note, is_whole=True)
        most = max(len(numbers) / 2, min(len(numbers), _FEW_MOVED))
        moved = numbers[: round(most ** rng.random())]
        radius = self._radius()
        stretch = math.sqrt(max(_MOVED_SHARE * len(numbers), 1) / len(moved))
        direction = stretch * rng.standard_normal(len(moved))
        note.radius = float(f"{radius:.3g}")
        # A step among whole numbers is lengthened until it is not rounded away.
        for length in radius * 2.0 ** np.arange(10):
            x[moved] = reflect(best.x[moved] + length * direction)
            if np.abs(self._cube.snap(x[None])[0] - best.x)[moved].max() > 1e-12:
                break
        return Proposal(x, note, is_whole=True)

    def flip(self, movable: Mask, context: Context) -> Proposal | None:
        """Change one choice of the best trial that has an untried change left, if any has.

        The changes come in a fixed cycle, so the one that was tried longest ago is next.
        """
        turn = self._flips + len(context.running_from(Source.FLIP))
        turn %= len(self._changes)
        pending = {_key(trial.x, trial.active) for trial in context.pending()}
        for parent in self._elite.members:
            for i, shift in self._changes[turn:] + self._changes[:turn]:
                x = parent.x.copy()
                x[i] = (x[i] + shift / self._cube.choices[i]) % 1
                key = _key(x, parent.active)
                is_new = key not in self._visited and key not in pending
                if is_new and parent.active[i] and movable[i]:
                    return Proposal(x, Note("particle", parent=parent.number), is_whole=True)
        return None

    def _radius(self) -> float:
        last = self._last_step
        parent = None if last is None else last.note.parent
        if last is None or parent is None or parent not in self._trials:
            return _FIRST_RADIUS
        # A tie counts as a success, since it takes a longer step to leave a plateau.
        has_succeeded = last.rank[:2] <= self._trials[parent].rank[:2]
        radius = last.note.radius * (_GROWTH if has_succeeded else _SHRINKAGE)
        return min(radius, _WIDEST) if radius > _NARROWEST else _FIRST_RADIUS


def _key(x: Array, active: Mask) -> bytes:
    """A flip's arithmetic can miss the middle of a choice's cell by a rounding error."""
    return setting_of(x.round(9), active)
