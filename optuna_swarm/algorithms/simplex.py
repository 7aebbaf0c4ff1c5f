"""The coordinates of a mixture: amounts that sum to a total, with a limited number in use.

Each amount is a coordinate of the cube, and a point is *balanced* if it meets the mixture. Any
move is made balanced by scaling the amounts, which keeps their ratios and leaves a 0 at 0.

x      points of the cube, one to a row
a      their amounts, counted from the lower ends, in the user's units
room   the most that each amount can be
held   marks the coordinates of the cube that must stay as they are
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

TOLERANCE = 1e-9
"""A sum may miss its total by this share of the mixture's size."""

# A sum that misses by less than this share is as exact as float64 makes it.
_ROUNDING = 1e-14
# In a random point, each amount is shared anew with another this many times.
_EXCHANGES = 8
# One random amount in twenty is more than this many times the mean.
_USUAL_MULTIPLE = 3
# Amounts with unequal steps are a knapsack problem, which is given up after this many nodes.
_MOST_NODES = 2000


@dataclass(frozen=True, eq=False)
class Simplex:
    coordinates: NDArray[np.intp]
    lowest: Array
    """Where each lower end lies on the cube. For a stepped amount, that is within its cell."""
    widths: Array
    """The amount that the whole length of each coordinate stands for."""
    room: Array
    steps: Array
    """0 for an amount without a step."""
    total: float
    at_most: int
    size: float
    """The magnitude of the user's numbers, on which rounding errors depend."""

    def amounts(self, x: Array) -> Array:
        """Return the amounts that trials proposed at ``x`` would have."""
        a = (x[..., self.coordinates] - self.lowest) * self.widths
        in_steps = (a / np.where(self.steps, self.steps, 1.0)).round() * self.steps
        return np.where(self.steps, in_steps, a).clip(0.0, self.room)

    def holds(self, x: Array, tolerance: float = TOLERANCE) -> Mask:
        a = self.amounts(x)
        is_whole = np.abs(a.sum(axis=-1) - self.total) <= tolerance * self.size
        return np.asarray(is_whole & (np.count_nonzero(a, axis=-1) <= self.at_most))

    def balanced(self, x: Array, held: Mask) -> Array:
        """Keep the largest amounts that may be in use, and scale them to the total.

        This is fast, but a row stays unbalanced if they lack the room, or have unequal steps that
        do not happen to add up.
        """
        a = self._filled(self.amounts(x), *self.left(x, held))
        return np.where(self.holds(x, _ROUNDING)[:, None], x, self._placed(x, a, held))

    def drawn(self, x: Array, held: Mask, rng: np.random.Generator) -> Array:
        """Draw the amounts afresh, evenly over the mixture. The limits of ``balanced`` apply."""
        room, total = self.left(x, held, rng.random((len(x), len(self.room))))
        a = _scaled(rng.exponential(np.minimum(room, self.total).clip(0.0)), room, total)
        # That is even, unless upper ends have cut it off. Then a Gibbs sampler evens it out.
        rows = np.arange(len(x))[:, None]
        for _ in range(_EXCHANGES):
            order = np.argsort(rng.random(a.shape) + (room == 0), axis=1)
            one, other = (rows, order[:, :-1:2]), (rows, order[:, 1::2])
            both = a[one] + a[other]
            least, most = np.maximum(both - room[other], 0.0), np.minimum(room[one], both)
            a[one] = np.minimum(least + rng.random(both.shape) * (most - least), most)
            a[other] = both - a[one]
        return self._placed(x, self._filled(a, room, total), held)

    def nearest(self, point: Array, held: Mask) -> Array | None:
        """Return a balanced point near to ``point``, or None if there is none."""
        x = self.balanced(point[None], held)[0]
        if self.holds(x):
            return np.asarray(x)
        if held[self.coordinates].all() or (a := self._solve(self.amounts(point), held)) is None:
            return None
        # The solver's tolerance is wider than ours, so the floats in use are scaled once more.
        is_settled = held.copy()
        is_settled[self.coordinates] |= (self.steps > 0) | (a == 0)
        x = self.balanced(self._placed(point, a, held)[None], is_settled)[0]
        return x if self.holds(x) else None

    def reach(self, coordinate: int) -> tuple[float, float]:
        """Return the part of a coordinate over which the other amounts can make up the total."""
        place = self.coordinates.tolist().index(coordinate)
        others = np.sort(np.delete(self.room, place))[::-1][: self.at_most].sum()
        ends = np.clip([self.total - others, self.total], 0.0, self.room[place])
        low, high = self.lowest[place] + ends / self.widths[place]
        return float(low), float(high)

    def usual_ends(self) -> Array:
        """Return, for each coordinate, a place that a random amount in use seldom exceeds."""
        usual = _USUAL_MULTIPLE * self.total / min(self.at_most, len(self.room))
        return np.minimum(2 * self.lowest + usual / self.widths, 1.0)

    def left(self, x: Array, held: Mask, priorities: Array | None = None) -> tuple[Array, Array]:
        """Return the room of the amounts that may change, and the total that is left for them.

        If not all may be in use, only the largest have room, or those of the highest priorities.
        """
        a, is_held = self.amounts(x), held[self.coordinates]
        kept = a * is_held
        places = self.at_most - np.count_nonzero(kept, axis=1, keepdims=True)
        order = np.where(is_held, np.inf, -(a if priorities is None else priorities))
        ranks = order.argsort(axis=1, kind="stable").argsort(axis=1)
        room = np.where((ranks < places) & ~is_held, self.room, 0.0)
        return room, self.total - kept.sum(axis=1, keepdims=True)

    def _filled(self, a: Array, room: Array, total: Array) -> Array:
        """Scale and round the amounts of the widest step, and then let the others make up."""
        filled = np.zeros(a.shape)
        for step in np.unique(self.steps)[::-1]:
            a = _scaled(a, room, total, _ROUNDING * self.size)
            is_due = self.steps == step
            part = a[:, is_due]
            if step:  # rounding the running sum keeps the total
                part = np.diff(np.floor(part.cumsum(axis=1) / step + 0.5), prepend=0.0) * step
            filled[:, is_due] = part
            total = total - part.sum(axis=1, keepdims=True)
            room = room * ~is_due
        return filled

    def _placed(self, x: Array, a: Array, held: Mask) -> Array:
        placed = x.copy()
        placed[..., self.coordinates] = (self.lowest + a / self.widths).clip(0.0, 1.0)
        return np.where(held, x, placed)

    def _solve(self, wanted: Array, held: Mask) -> Array | None:
        """Return the amounts that differ least from ``wanted``, by a mixed-integer programme.

        Each amount has three unknowns: its number of units, if it is in use, and its difference.
        """
        count, is_held = len(wanted), held[self.coordinates]
        units = np.where(self.steps, self.steps, self.room)
        most, aim = (self.room / units).round(), (wanted / units).round(9)
        one, ones, zeros = sparse.eye(count), np.ones(count), np.zeros(count)
        shares, total = units / self.size, self.total / self.size
        inequalities = [[one, -sparse.diags(most), None], [one, None, -one], [-one, None, -one]]
        found = milp(
            np.r_[zeros, zeros, shares],
            integrality=np.r_[self.steps > 0, ones, zeros],
            bounds=Bounds(
                np.r_[aim * is_held, zeros, zeros], np.r_[np.where(is_held, aim, most), ones, most]
            ),
            constraints=[
                LinearConstraint(np.r_[shares, zeros, zeros], total, total),
                LinearConstraint(np.r_[zeros, ones, zeros], ub=self.at_most),
                LinearConstraint(sparse.bmat(inequalities), ub=np.r_[zeros, aim, -aim]),
            ],
            options={"node_limit": _MOST_NODES, "mip_rel_gap": 0.3, "presolve": False},
        )
        if found.x is None:
            return None
        numbers, is_used, _ = np.split(found.x, 3)
        return np.asarray(np.where(self.steps, numbers.round(), numbers) * units * is_used.round())


def _scaled(a: Array, room: Array, total: Array, negligible: float = 0.0) -> Array:
    """Scale each row to its total. If the amounts in use are full, the others take the rest."""
    is_full = room == 0
    while True:
        rest = total - (room * is_full).sum(axis=1, keepdims=True)
        weights = a * ~is_full
        weights = np.where(weights.any(axis=1, keepdims=True), weights, room * ~is_full)
        shares = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
        scaled = np.where(is_full, room, shares * np.where(rest > negligible, rest, 0.0))
        if not (scaled > room).any():
            return scaled
        is_full = is_full | (scaled > room)
