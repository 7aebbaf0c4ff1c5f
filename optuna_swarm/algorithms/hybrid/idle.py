"""Finds the parameters that have no effect, and keeps them varying.

A *suspect* is a parameter that the model gives little weight, or whose probe or reported slope
showed no change. An *idle test* runs the best trial again with the suspects drawn afresh. If the
result is exactly the same, they are idle, though only between the values that were tried and only
beside the same choices. Searches then spend no probes on them. And since every trial draws them
afresh, the best trials do not agree in them, which Optuna's importances would take for an effect.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass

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
from optuna_swarm.algorithms.local.replay import Ledger
from optuna_swarm.algorithms.noise import is_tie
from optuna_swarm.algorithms.notes import Note, Source

# The first round of tests comes after this many trials, and the next when the study has doubled.
_FIRST_ROUND = 18
# A suspect has less than this share of the weight of the parameter that matters most.
_SLIGHT_WEIGHT = 0.05
# A round ends at this many failed tests. Each failure halves the suspects.
_MOST_FAILURES = 2
# A round goes on until this many tests have tied, since each widens the ranges that are known idle.
_TIES = 2


@dataclass
class _Findings:
    """What the tests so far have shown."""

    low: Array
    high: Array
    """Where each idle coordinate has been tried. For the others, ``low`` is above ``high``."""
    tied: list[Array]
    """The points that were compared in the tests that tied."""
    at: Observation | None = None
    """The trial that the last tie was found at."""
    round_start: int = 0
    ties: int = 0
    failures: int = 0
    """Of the last round."""
    failed: Mask | None = None
    """The coordinates that were not yet known as idle, in the last test, if that one failed."""
    last: int = -1

    @property
    def idle(self) -> Mask:
        return np.asarray(self.low < self.high)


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

    def mask(self, trial: Observation) -> Mask:
        """Return the coordinates that are idle in a trial."""
        return self._idle_at(trial.x) & trial.active

    def vary(self, proposal: Proposal, context: Context) -> None:
        """Draw the idle coordinates of a proposal afresh."""
        if proposal.note.source in (Source.IDLE_TEST, Source.REPEAT) or not self._findings().at:
            return
        cube, findings = self._cube, self._findings()
        idle = self._idle_at(cube.snap(proposal.x[None])[0]) & _unfixed(context, cube)
        if claim := proposal.note.claim:
            idle = np.isin(np.arange(cube.size), claim.plan.idle)
        elif not proposal.is_whole:
            return
        tied = np.array(findings.tied)
        choices = tied[context.rng.integers(len(tied), size=cube.size), np.arange(cube.size)]
        numbers = findings.low + context.rng.random(cube.size) * (findings.high - findings.low)
        proposal.x = np.where(
            idle & findings.idle, np.where(cube.ordered, numbers, choices), proposal.x
        )

    def suspects(self, best: Observation, context: Context) -> Mask | None:
        """Return the coordinates to test in this trial, if a test is due."""
        findings = self._findings()
        is_new_round = context.number >= max(2 * findings.round_start, _FIRST_ROUND)
        is_going_on = (
            findings.last >= 0 and findings.failures < _MOST_FAILURES and findings.ties < _TIES
        )
        flat = self._flat(best, findings.last)
        if not (is_new_round or is_going_on or flat.any()):
            return None
        if any(note.source is Source.IDLE_TEST for note in context.running.values()):
            return None
        movable = best.active & _unfixed(context, self._cube)
        idle = self.mask(best) & movable
        if (flat & movable & ~idle).any():
            return (flat & movable) | idle
        if not (is_new_round or is_going_on):
            return None
        weights = relevances(self._cube, self._pool.last_fit[1], best.active)
        new = movable & ~idle & (weights < _SLIGHT_WEIGHT)
        if findings.failed is not None and not is_new_round:
            order = np.flatnonzero(findings.failed & movable)
            order = order[np.argsort(weights[order], kind="stable")]
            new = np.isin(np.arange(len(new)), order[: len(order) // 2])
            return new | idle if new.any() else None
        if idle.any() and is_new_round and findings.at is not best:
            return idle  # they must be idle here too
        return new | idle if (new | idle).any() else None

    def test(self, best: Observation, suspects: Mask, context: Context) -> Proposal:
        """Move each suspect far from the values that it is known to be idle at."""
        cube, findings = self._cube, self._findings()
        known = np.array([best.x, *findings.tied])
        drawn = cube.snap(context.rng.random((8, cube.size)))
        gaps = np.abs(drawn[:, None] - known)
        gaps = np.where(cube.ordered, gaps, gaps > 1e-9)
        gaps = np.where(findings.idle, gaps.min(axis=1), gaps[:, 0])
        x = np.where(suspects, drawn[gaps.argmax(axis=0), np.arange(cube.size)], best.x)
        return Proposal(x, Note("model", parent=best.number), is_whole=True)

    def _idle_at(self, x: Array) -> Mask:
        findings = self._findings()
        if findings.at is None:
            return self._none
        deciding = findings.at.active & ~self._cube.ordered & ~findings.idle
        is_alike = (np.abs(x - findings.at.x)[deciding] < 1e-9).all()
        return findings.idle if is_alike else self._none

    def _flat(self, best: Observation, after: int) -> Mask:
        """Return the coordinates whose probes tied, in a search's first round since ``after``."""
        search, trials = self._ledger.current, self._ledger.trials
        if search is None or search.plan.start not in trials:
            return self._none
        start = trials[search.plan.start]
        probes = self._cube.floats(start.active) - len(search.plan.idle)
        if not probes < len(search.slots) <= probes + 4:
            return self._none
        if after > min(trial.number for trial in search.slots.values()):
            return self._none
        flat = self._none if start.gradient is None else start.gradient == 0
        for probe in search.slots.values():
            moved = (np.abs(probe.x - start.x) > 1e-13) & start.active
            moved[list(search.plan.idle)] = False
            if (
                moved.sum() == 1
                and probe.value == start.value
                and probe.constraints == start.constraints
            ):
                flat = flat | moved
        return flat

    def _findings(self) -> _Findings:
        if self._cached is None:
            size = self._cube.size
            self._cached = findings = _Findings(np.ones(size), np.zeros(size), [])
            for test in self._tests:
                if (parent := self._ledger.trials.get(test.note.parent or 0)) and parent.usable:
                    self._add(findings, test, parent)
        return self._cached

    def _add(self, findings: _Findings, test: Observation, parent: Observation) -> None:
        if test.number >= 2 * findings.round_start:
            findings.round_start, findings.ties, findings.failures = test.number, 0, 0
        findings.last = test.number
        moved = (test.x != parent.x) & test.active & parent.active
        known = findings.idle
        if _has_tied(test, parent):
            ends = np.array([test.x, parent.x])
            findings.low = np.where(moved, np.minimum(findings.low, ends.min(axis=0)), findings.low)
            findings.high = np.where(
                moved, np.maximum(findings.high, ends.max(axis=0)), findings.high
            )
            findings.tied = [np.where(moved & ~known, parent.x, x) for x in findings.tied] + [*ends]
            findings.at, findings.failed = parent, None
            findings.ties += 1
            return
        findings.failures += 1
        findings.failed = moved & ~known
        if not findings.failed.any():  # so one that was taken for idle is not
            findings.failed = moved
            findings.low, findings.high = np.ones(len(moved)), np.zeros(len(moved))
            findings.at, findings.tied = None, []


def _has_tied(test: Observation, parent: Observation) -> bool:
    if not (test.usable and (test.active == parent.active).all()):
        return False
    return is_tie(test.value, parent.value) and test.constraints == parent.constraints


def _unfixed(context: Context, cube: Cube) -> Mask:
    return np.ones(cube.size, dtype=bool) if context.fixed is None else np.isnan(context.fixed)
