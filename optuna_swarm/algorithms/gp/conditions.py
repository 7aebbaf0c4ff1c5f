"""Infers from trials which parameter switches another on, so that candidates can be masked."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Cube, Mask


class _Rule(NamedTuple):
    """``children`` are active where ``parent`` is active and lies in one of the intervals."""

    children: Mask
    parent: int
    low: Array
    high: Array


class Conditions:
    """``x`` holds trials that ran to a result, with NaN for the parameters that they lack."""

    def __init__(self, cube: Cube, x: Array) -> None:
        active = ~np.isnan(x)
        self.always = active.all(axis=0)
        families: dict[bytes, list[int]] = {}  # parameters that always appear together
        for child in np.flatnonzero(active.any(axis=0) & ~self.always).tolist():
            families.setdefault(active[:, child].tobytes(), []).append(child)
        self._rules: list[_Rule] = []
        # A parent is active more often than its children, so its own rule comes first.
        for family in sorted(families.values(), key=lambda family: -active[:, family[0]].sum()):
            children = np.zeros(cube.size, dtype=bool)
            children[family] = True
            if rule := _find_rule(cube, x, children, active[:, family[0]]):
                self._rules.append(rule)
        self.dependants = np.zeros(cube.size, dtype=int)
        """How many parameters each one switches."""
        for rule in self._rules:
            self.dependants[rule.parent] += rule.children.sum()

    def active(self, x: Array, inherited: Mask) -> Mask:
        """Return the parameters that each point would have; ``inherited`` if no rule tells."""
        active = inherited | self.always
        for children, parent, low, high in self._rules:
            value = x[:, parent, None]
            is_on = active[:, parent] & ((value >= low) & (value < high)).any(axis=1)
            active[:, children] = is_on[:, None]
        return active


def _find_rule(cube: Cube, x: Array, children: Mask, is_on: Mask) -> _Rule | None:
    """Return the simplest parent whose value tells the trials ``is_on`` from the others."""
    on, off = x[is_on], x[~is_on]
    evidence = (~np.isnan(off)).sum(axis=0) * ~np.isnan(on).any(axis=0)
    # Categoricals are tried first, then integers, then floats.
    kind = np.where(cube.choices, 0, 1 + cube.continuous)
    for parent in sorted(np.flatnonzero(evidence).tolist(), key=lambda i: (kind[i], -evidence[i])):
        yes, no = set(on[:, parent].tolist()), off[~np.isnan(off[:, parent]), parent]
        if choices := cube.choices[parent]:
            if yes.isdisjoint(no.tolist()):
                middles = np.array(sorted(yes))
                return _Rule(children, parent, middles - 0.5 / choices, middles + 0.5 / choices)
        elif (first := min(yes)) > (last := no.max()):
            return _Rule(children, parent, np.array([(first + last) / 2]), np.array([np.inf]))
        elif (last := max(yes)) < (first := no.min()):
            return _Rule(children, parent, np.array([-np.inf]), np.array([(first + last) / 2]))
    return None
