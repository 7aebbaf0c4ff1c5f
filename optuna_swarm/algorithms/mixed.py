"""Gives any algorithm categorical and conditional coordinates, and avoids repeats and limits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import (
    Algorithm,
    Array,
    Context,
    Cube,
    Elite,
    Observation,
    Proposal,
    Status,
    keep_inside,
    setting_of,
)
from optuna_swarm.algorithms.feasible import FeasibleRegion
from optuna_swarm.algorithms.notes import Source

# Choices are copied from this many of the best trials.
_DONORS = 8
# In place of a repeat, this many random points nearby are tried. Then a discrete space is scanned.
_NEARBY_ATTEMPTS = 40
_SCANNED_PER_VISITED = 8
# Nearer than this to a corner, so few floats are left that trials meet by chance.
_CORNER_DISTANCE = 1e-10
# A shape is a set of active coordinates. Repeats are looked for in this many of the best shapes.
_MAX_SHAPES = 32


class Mixed:
    """Wraps an algorithm that treats every coordinate as continuous.

    ``snap`` returns the point at which a trial proposed at its argument would be observed.
    """

    def __init__(self, inner: Algorithm, cube: Cube, snap: Callable[[Array], Array]) -> None:
        self._inner = inner
        self._cube = cube
        self._snap = snap
        self._elite = Elite(_DONORS)
        self._archive = Archive()
        self._tried = {int(i): np.zeros(cube.choices[i]) for i in np.flatnonzero(cube.choices)}
        self._shapes: dict[bytes, Observation] = {}  # the best trial of each shape
        self._visited: set[bytes] = set()
        self._regions: dict[bytes, FeasibleRegion] = {}  # for the last fixed coordinates

    def tell(self, observation: Observation) -> None:
        self._inner.tell(observation)
        if observation.status is Status.OUT_OF_RANGE or not observation.active.any():
            return
        self._visited.add(setting_of(observation.x, observation.active))
        shape = observation.active.tobytes()
        if shape not in self._shapes or observation.rank < self._shapes[shape].rank:
            self._shapes[shape] = observation
            if len(self._shapes) > _MAX_SHAPES:
                del self._shapes[max(self._shapes, key=lambda key: self._shapes[key].rank)]
        if observation.note.claim:  # a local search repeats its start's choices
            return
        if observation.usable and self._tried:
            self._elite.add(observation)
            self._archive.tell(observation)
        for i, tried in self._tried.items():
            tried[int(observation.x[i] * len(tried))] += observation.active[i]

    def ask(self, context: Context) -> Proposal:
        rng = context.rng
        proposal = self._inner.ask(context)
        if proposal.note.source is Source.REPEAT:
            return proposal
        shapes = sorted(self._shapes.values(), key=lambda best: best.rank)
        if proposal.origin is not None:
            # Only a step to or from a wall can meet that of another trial in flight.
            at_wall = (np.abs(np.subtract([proposal.x, proposal.origin], 0.5)) == 0.5).any()
            if self._is_visited(proposal.x, shapes, context.pending() if at_wall else ()):
                proposal.x += rng.uniform(0.001, 0.01) * (proposal.origin - proposal.x)
            if not self._cube.allows(x := context.held(proposal.x)):
                x = self._allowed(x, context)
            proposal.x = x
            return proposal

        self._keep_apart(proposal, context)
        x = proposal.x
        if not proposal.is_whole:
            self._choose(x, rng)
            self._fill_inactive(x, shapes, rng)
        # Only where a trial can be all discrete can it meet one in flight.
        is_discrete = any(not (shape.active & self._cube.continuous).any() for shape in shapes)
        pending = context.pending() if is_discrete or not shapes else ()
        in_flight = [other for other in pending if other.active.any()]
        shapes = shapes or in_flight[:_MAX_SHAPES]
        if proposal.is_random and self._cube.is_limited:
            x = self._region(context).draw(context.held(x), rng)
        proposal.x = self._allowed(x, context)
        if self._is_visited(proposal.x, shapes, in_flight):
            others = self._alternatives(x, context)
            free = (other for other in others if not self._is_visited(other, shapes, in_flight))
            proposal.x = next(free, proposal.x)
        return proposal

    def _alternatives(self, x: Array, context: Context) -> Iterator[Array]:
        """Yield allowed points ever further from ``x``, and then those of the discrete space."""
        rng, cube = context.rng, self._cube
        nearby = (
            keep_inside(x + 0.01 * 1.15**attempt * rng.standard_normal(len(x)), x, rng)
            for attempt in range(_NEARBY_ATTEMPTS)
        )
        most = _SCANNED_PER_VISITED * (len(self._visited) + len(context.running) + 1)
        if not cube.mixtures:
            for other in itertools.chain(nearby, self._grid_points(x, most, context)):
                yield self._allowed(other, context)
            return
        # Next to no point of the grid meets a mixture, so random ones take their place.
        held = ~context.unfixed(cube)
        yield from filter(cube.allows, cube.balanced(context.held(np.array([*nearby])), held))
        anywhere = cube.with_random_amounts(context.held(rng.random((most, len(x)))), held, rng)
        distinct = np.unique(cube.snap(anywhere[cube.is_balanced(anywhere)]), axis=0)
        yield from filter(cube.allows, rng.permutation(distinct))

    def _grid_points(self, x: Array, most: int, context: Context) -> Iterator[Array]:
        """Yield the first points of the discrete space, in a random order of each coordinate."""
        rng, cube = context.rng, self._cube
        grid = cube.snap(context.held(np.tile(np.linspace(0, 1, 4 * most)[:, None], cube.size)))
        levels = [
            x[i : i + 1] if cube.continuous[i] else rng.permutation(np.unique(grid[:, i]))
            for i in range(cube.size)
        ]
        yield from map(np.array, itertools.islice(itertools.product(*levels), most))

    def _allowed(self, x: Array, context: Context) -> Array:
        """Return ``x`` with the fixed coordinates in place, inside the cube's limits."""
        x = context.held(x)
        if not self._cube.mixtures and self._cube.allows(x):
            return x
        return self._region(context).pull_in(x, context.rng)

    def _region(self, context: Context) -> FeasibleRegion:
        key = b"" if context.fixed is None else context.fixed.tobytes()
        self._regions = {key: self._regions.get(key) or FeasibleRegion(self._cube, context.fixed)}
        return self._regions[key]

    def _keep_apart(self, proposal: Proposal, context: Context) -> None:
        """Vary a move that a trial in flight may share, even one that has no parameters yet."""
        rng = context.rng
        x = proposal.x
        start = proposal.unperturbed_from
        to_wall = np.minimum(x, 1 - x)[self._cube.continuous]
        is_cornered = to_wall.size > 0 and to_wall.max() < _CORNER_DISTANCE
        if start is None and not is_cornered:
            return
        if all(other.number == context.number for other in context.pending()):
            return
        if is_cornered:
            proposal.x = x + rng.uniform(0.001, 0.01, len(x)) * (0.5 - x)
        elif start is not None:
            proposal.x = start + rng.uniform(0.5, 1.0) * (x - start)

    def _is_visited(
        self, x: Array, shapes: Sequence[Observation], in_flight: Sequence[Observation]
    ) -> bool:
        x = self._snap(x)
        keys = {setting_of(x, shape.active) for shape in shapes}
        taken = (setting_of(other.x, other.active) for other in in_flight)
        return not (self._visited.isdisjoint(keys) and keys.isdisjoint(taken))

    def _choose(self, x: Array, rng: np.random.Generator) -> None:
        """Take each choice from one of the best trials or, at times, try a neglected one."""
        good = self._archive.draw(rng, _DONORS) if self._archive.members else self._elite.members
        for i, tried in self._tried.items():
            donors = [member for member in good if member.active[i]]
            floor = 0.2 / math.sqrt(len(self._tried))
            exploration = max(floor, 1.5 * len(tried) / (1 + tried.sum()))
            if donors and rng.random() > exploration:
                x[i] = donors[int(len(donors) * rng.random() ** 2)].x[i]
            else:
                x[i] = (np.argmin(tried + 1.5 * rng.random(len(tried))) + 0.5) / len(tried)

    def _fill_inactive(
        self, x: Array, shapes: Sequence[Observation], rng: np.random.Generator
    ) -> None:
        """Sample the coordinates that the best trial lacks around the best trial that has them.

        The inner algorithm follows the best trials, which say nothing about those.
        """
        if len(shapes) < 2:
            return
        inactive = ~shapes[0].active & self._cube.ordered
        for donor in shapes[1:]:
            given = inactive & donor.active
            if donor.usable and given.any():
                reach = 10 ** rng.uniform(-1.5, -0.3)
                near = donor.x[given] + reach * rng.standard_normal(given.sum())
                x[given] = keep_inside(near, donor.x[given], rng)
                inactive &= ~given
