"""Finds the parameters that have no effect, and keeps them varying.

A *suspect* is a parameter that the model gives little weight, or whose probe or reported slope
showed no change. An *idle test* runs the best trial again with the suspects drawn afresh. If the
result is exactly the same, they are idle, though only between the values that were tried and only
beside the same choices. Searches then spend no probes on them. And since every trial draws them
afresh, the best trials do not agree in them, which Optuna's importances would take for an effect.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from optuna_swarm.algorithms.base import (
    Array,
    Context,
    Cube,
    Mask,
    Observation,
    Proposal,
    number_of,
)
from optuna_swarm.algorithms.gp.pool import TrialPool
from optuna_swarm.algorithms.gp.surrogate import relevances
from optuna_swarm.algorithms.local.base import ROUNDING
from optuna_swarm.algorithms.local.replay import Ledger
from optuna_swarm.algorithms.noise import is_tie
from optuna_swarm.algorithms.notes import Note, Source

# A test is due after this many trials, and again whenever the study has doubled.
_FIRST_TEST = 20
# A suspect has less than this share of the weight of the parameter that matters most.
_SLIGHT_WEIGHT = 0.05
# A test moves each suspect to the farthest of this many random values.
_DRAWS = 8
# A search's first round of probes is over within this many trials more than it has coordinates.
_FIRST_ROUND_SLACK = 4
# These sources place the idle coordinates themselves, or measure distances in all coordinates.
_UNVARIED = (Source.IDLE_TEST, Source.REPEAT, Source.TRUST_REGION)


@dataclass
class _Findings:
    """What the tests so far have shown."""

    tied: Array
    """Rows of values that have given the same result, with NaN where nothing was changed."""
    at: Observation | None = None
    """The trial that the last tie was found at."""
    failed: list[Mask] = field(default_factory=list)
    """Sets of coordinates, of each of which at least one has an effect."""
    last: int = -1
    """The number of the last test."""
    is_news: bool = False
    """Whether that test found new idle coordinates. The next one then follows at once."""

    @cached_property
    def idle(self) -> Mask:
        return np.asarray(~np.isnan(self.tied).all(axis=0))

    def after(self, test: Observation, parent: Observation) -> _Findings:
        moved = (test.x != parent.x) & test.active & parent.active
        new = moved & ~self.idle
        if not test.informative or test.pruned:
            return replace(self, last=test.number, is_news=False)
        if _has_tied(test, parent):
            tied = np.vstack([self.tied, np.where(moved, [test.x, parent.x], np.nan)])
            return _Findings(tied, parent, self.failed, test.number, bool(new.any()))
        if new.any():
            return replace(self, failed=[*self.failed, new], last=test.number, is_news=False)
        # A coordinate that was idle elsewhere has an effect here.
        return _Findings(self.tied[:0], None, [*self.failed, moved], test.number)


class IdleParameters:
    def __init__(self, cube: Cube, ledger: Ledger, pool: TrialPool) -> None:
        self._cube = cube
        self._ledger = ledger
        self._pool = pool
        self._tests: list[Observation] = []
        self._cached: _Findings | None = None
        self._none = np.zeros(cube.size, dtype=bool)

    def tell(self, trial: Observation) -> None:
        if trial.note.source is Source.IDLE_TEST:
            bisect.insort(self._tests, trial, key=number_of)
            self._cached = None
        elif self._tests and trial.number < self._tests[-1].number:  # it may be a test's parent
            self._cached = None

    @property
    def is_news(self) -> bool:
        """Whether the last test found new idle coordinates."""
        return self._findings().is_news

    def mask(self, trial: Observation) -> Mask:
        """Return the coordinates that are idle in a trial."""
        return self._idle_at(trial.x) & trial.active

    def vary(self, proposal: Proposal, context: Context) -> None:
        """Draw the idle coordinates of a proposal afresh, among the values that have tied."""
        cube, findings, note = self._cube, self._findings(), proposal.note
        if findings.at is None or note.source in _UNVARIED:
            return
        if note.claim:
            idle = np.isin(np.arange(cube.size), note.claim.plan.idle) & findings.idle
        else:
            idle = self._idle_at(cube.snap(proposal.x[None])[0])
        for i in np.flatnonzero(idle & context.unfixed(cube)):
            tied = findings.tied[~np.isnan(findings.tied[:, i]), i]
            if cube.ordered[i]:
                proposal.x[i] = context.rng.uniform(tied.min(), tied.max())
            else:
                proposal.x[i] = context.rng.choice(tied)

    def suspects(self, best: Observation, context: Context) -> Mask | None:
        """Return the coordinates to test in this trial, if a test is due."""
        findings = self._findings()
        is_due = findings.is_news or context.number >= max(2 * findings.last, _FIRST_TEST)
        flat = self._flat(findings.last)
        if not (is_due or flat.any()):
            return None
        if context.running_from(Source.IDLE_TEST):
            return None
        movable = best.active & context.unfixed(self._cube)
        idle = self.mask(best) & movable
        if (flat & movable & ~idle).any():
            return (flat & movable) | idle
        if not is_due:
            return None
        if idle.any() and not findings.is_news:
            return idle  # the best trial has moved since they tied
        weights = relevances(self._cube, self._pool.last_fit[1], best.active)
        order = [i for i in np.argsort(weights, kind="stable") if movable[i] and not idle[i]]
        order = [i for i in order if weights[i] < _SLIGHT_WEIGHT]
        for failed in findings.failed:  # of a set that is known to matter, try the slighter half
            if len(among := [i for i in order if failed[i]]) == failed.sum():
                order = [i for i in order if i not in among[len(among) // 2 :]]
        suspects = idle | np.isin(np.arange(len(idle)), order)
        return suspects if suspects.any() else None

    def test(self, best: Observation, suspects: Mask, context: Context) -> Proposal:
        """Move each suspect far from its value in ``best``, and from those that have tied."""
        cube = self._cube
        drawn = cube.snap(context.rng.random((_DRAWS, cube.size)))
        gaps = np.abs(drawn[:, None] - np.vstack([best.x, self._findings().tied]))
        gaps = np.nanmin(np.where(cube.ordered, gaps, np.ceil(gaps)), axis=1)
        gaps[drawn == best.x] = -1
        x = np.where(suspects, drawn[gaps.argmax(axis=0), np.arange(cube.size)], best.x)
        return Proposal(x, Note("model", parent=best.number), is_whole=True)

    def _idle_at(self, x: Array) -> Mask:
        findings = self._findings()
        if findings.at is None:
            return self._none
        deciding = findings.at.active & ~self._cube.ordered & ~findings.idle
        is_alike = (np.abs(x - findings.at.x)[deciding] < 1e-9).all()
        return findings.idle if is_alike else self._none

    def _flat(self, last_test: int) -> Mask:
        """Return the coordinates in which a search, begun since the last test, found no slope."""
        search = self._ledger.current
        start = self._ledger.trials.get(search.plan.start) if search else None
        if not (search and start):
            return self._none
        skipped = list(search.plan.idle)
        probes = self._cube.floats(start.active) - len(skipped)
        if not probes < len(search.slots) <= probes + _FIRST_ROUND_SLACK:
            return self._none
        if last_test > min(map(number_of, search.slots.values())):
            return self._none
        flat = self._none if start.gradient is None else start.gradient == 0
        for probe in search.slots.values():
            moved = (np.abs(probe.x - start.x) > ROUNDING) & start.active
            moved[skipped] = False
            is_same = probe.value == start.value and probe.constraints == start.constraints
            if is_same and moved.sum() == 1:
                flat = flat | moved
        return flat

    def _findings(self) -> _Findings:
        if self._cached is None:
            self._cached = _Findings(np.empty((0, self._cube.size)))
            for test in self._tests:
                parent = self._ledger.trials.get(test.note.parent or 0)
                if parent and parent.usable:
                    self._cached = self._cached.after(test, parent)
                else:
                    self._cached = replace(self._cached, last=test.number, is_news=False)
        return self._cached


def _has_tied(test: Observation, parent: Observation) -> bool:
    if not (test.usable and (test.active == parent.active).all()):
        return False
    return is_tie(test.value, parent.value) and test.constraints == parent.constraints
