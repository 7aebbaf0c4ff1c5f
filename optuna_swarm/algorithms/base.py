"""The vocabulary that every algorithm shares."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.algorithms.notes import Note, Source
from optuna_swarm.algorithms.simplex import Simplex

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Running = Mapping[int, Note]
"""The notes of unfinished trials, by trial number."""


@dataclass(frozen=True)
class Cube:
    """The kind of each coordinate of the unit cube."""

    continuous: Mask
    choices: NDArray[np.int64]
    """How many choices a categorical coordinate has, each owning an equal part of it; else 0."""
    snap: Callable[[Array], Array] = np.asarray
    """Moves each row to where a trial proposed there would be observed, up to rounding."""
    objectives: int = 1
    """How many values a point has."""
    known_constraints: Callable[[Array], Array] | None = None
    """Maps a point to values that must be at most 0 in every trial."""
    ranked: tuple[int, ...] = ()
    """The categorical coordinates whose choices are numbers, and lie in the order of their size.
    The numbers may be sizes or mere labels, so a model has to learn whether the order matters."""
    counts: tuple[float, ...] = ()
    """How many values each coordinate has, which is infinite for a float."""
    mixtures: tuple[Simplex, ...] = ()
    """The groups of coordinates whose amounts have a fixed sum in every trial."""
    box: tuple[Array, Array] | None = None
    """The lower and upper corner of the part in which most allowed points lie, if not all are."""

    @cached_property
    def size(self) -> int:
        return len(self.continuous)

    @cached_property
    def ordered(self) -> Mask:
        """The coordinates on which distance has a meaning."""
        return np.asarray(self.choices == 0)

    @cached_property
    def sortable(self) -> Mask:
        """The ordered coordinates, and the ranked ones."""
        return self.ordered | np.isin(np.arange(self.size), self.ranked)

    @cached_property
    def amounts(self) -> Mask:
        """The coordinates that are in a mixture."""
        return np.isin(np.arange(self.size), [i for m in self.mixtures for i in m.coordinates])

    @property
    def is_limited(self) -> bool:
        """Whether some points of the cube are not allowed."""
        return bool(self.known_constraints or self.mixtures)

    def floats(self, among: Mask) -> int:
        return int(np.count_nonzero(among & self.continuous))

    def allows(self, x: Array) -> bool:
        if self.mixtures and not self.is_balanced(x):
            return False
        return self.known_constraints is None or bool((self.known_constraints(x) <= 0).all())

    def is_balanced(self, x: Array) -> Mask:
        """Tell whether a point, or each row, meets the mixtures."""
        is_balanced = np.ones(x.shape[:-1], dtype=bool)
        for mixture in self.mixtures:
            is_balanced &= mixture.holds(x)
        return is_balanced

    def reach(self, coordinate: int) -> tuple[float, float]:
        """Return the part of a coordinate that its mixture allows, if it is in one."""
        owner = next((m for m in self.mixtures if coordinate in m.coordinates), None)
        return owner.reach(coordinate) if owner else (0.0, 1.0)

    def balanced(self, x: Array, held: Mask) -> Array:
        """Scale each row's amounts to meet the mixtures. For some rows that may fail."""
        for mixture in self.mixtures:
            x = mixture.balanced(x, held)
        return x

    def with_random_amounts(self, x: Array, held: Mask, rng: np.random.Generator) -> Array:
        """Draw each row's amounts evenly over the mixtures. For some rows that may fail."""
        for mixture in self.mixtures:
            x = mixture.drawn(x, held, rng)
        return x


class Status(Enum):
    """What became of a trial."""

    COMPLETE = auto()
    PRUNED = auto()  # after it had reported a finite value
    FAILED = auto()  # it raised an error, gave NaN or an infinity, or was pruned without a word
    DIVERGED = auto()  # its value is absurdly bad, as the 1e9 that stands for a crash is
    OUT_OF_RANGE = auto()  # of today's ranges, or of today's value of a fixed parameter


class Curve(NamedTuple):
    """What a trial reported on its way."""

    steps: Array
    values: Array
    """A row for each step, and a column for each objective, minimised."""


class Fit(NamedTuple):
    """The residuals of a trial."""

    residuals: Array
    jacobian: Array | None = None
    """One column for each coordinate, with NaN in those that were not reported."""


@dataclass(slots=True, eq=False)
class Observation:
    """A finished trial."""

    number: int
    x: Array
    active: Mask
    """The coordinates that the trial used. The others hold arbitrary positions."""
    value: float = math.inf
    """Infinite if the trial gave no usable value."""
    violation: float = math.inf
    """0 if feasible; infinite if the trial neither gave a usable value nor broke a constraint."""
    merit: float = math.inf
    """The quantity that ``gradient`` belongs to, which is usually ``value``."""
    gradient: Array | None = None
    """NaN where none was reported."""
    progress: tuple[float, float] = (math.inf, math.inf)
    """Orders pruned trials among themselves, the most promising first."""
    note: Note = field(default_factory=Note)
    values: Sequence[float] = ()
    """All objectives, each minimised. Empty if the trial gave no usable value."""
    gradients: Mapping[int, Array] = field(default_factory=dict)
    """Those of ``values`` that were reported, by their places, with NaN for what was left out."""
    constraints: Mapping[str, float] = field(default_factory=dict)
    """By name, whatever became of the trial; at most 0 is feasible."""
    constraint_gradients: Mapping[str, Array] = field(default_factory=dict)
    """Those that were reported, with NaN for the coordinates that were left out."""
    fit: Callable[[], Fit] | None = None
    """Reads the residuals, if the trial has any. They are too large to keep for every trial."""
    status: Status = Status.COMPLETE
    measured: Observation | None = None
    """If it diverged or is out of range, the trial as it was measured, maybe outside the cube."""
    curve: Callable[[], Curve | None] = lambda: None
    """Reads the learning curve, if the trial has one."""
    cost: float = math.nan
    """As reported, or else the seconds that the trial took. NaN if neither is known."""
    errors: Sequence[float] = ()
    """The standard errors of ``values``, if they were reported."""
    rank: tuple[float, float, tuple[float, float], int] = field(init=False)
    """Lower is better: feasible trials by value, infeasible by violation, pruned, failed."""

    def __post_init__(self) -> None:
        self.rank = (self.violation, self.value, self.progress, self.number)

    @property
    def usable(self) -> bool:
        return self.value < math.inf

    @property
    def pruned(self) -> bool:
        return self.status is Status.PRUNED

    @property
    def informative(self) -> bool:
        """Whether the trial can be ranked: by a value, a learning curve or a broken constraint."""
        return self.violation < math.inf or self.pruned

    def particle(self, population: int) -> int:
        """Return the particle that made the trial. Trials that none made are dealt out in turn."""
        return (self.number if self.note.particle is None else self.note.particle) % population

    @property
    def at_its_place(self) -> Observation:
        """The trial as a model takes it: one that is out of range still says what it measured."""
        return self.measured if self.measured and self.status is Status.OUT_OF_RANGE else self


@dataclass(slots=True)
class Proposal:
    """Where the next trial goes."""

    x: Array
    note: Note
    origin: Array | None = None
    """For a step of a local search, the point that it steps from. Such a step is taken as is."""
    unperturbed_from: Array | None = None
    """For a move that nothing random went into, its start. Another worker may make it too."""
    is_whole: bool = False
    """Whether categorical and conditional coordinates have been chosen with the others."""
    is_random: bool = False
    """Whether any random point would do. It is then drawn from all that is allowed."""


@dataclass(frozen=True, slots=True)
class Context:
    """What is known when a trial is asked for, beside the finished trials."""

    number: int
    rng: np.random.Generator
    """Seeded from the sampler's seed and the trial's number: the only source of randomness."""
    running: Running = field(default_factory=dict)
    movable: Mask | None = None
    """The coordinates that the user has not fixed; None if the trial must not be a local step."""
    pending: Callable[[], Sequence[Observation]] = tuple
    """Returns where the unfinished trials are, as far as they have been suggested."""
    fixed: Array | None = None
    """Where the user holds coordinates in this trial, with NaN for the free ones."""
    guess: Array | None = None
    """Where the user expects the optimum, with NaN for the coordinates left open."""
    wasted: Sequence[int] = ()
    """The numbers, in order, of the finished trials that are not informative."""

    def since(self, number: int) -> int:
        """Count the trials from ``number`` up to this one that have told something, or yet may.

        This is the searches' clock: a trial's own number says nothing of the evidence.
        """
        return self.number - number - len(self.wasted) + bisect.bisect_left(self.wasted, number)

    def back(self, trials: int) -> int:
        """Return the number from which ``since`` counts ``trials``, or 0 if there are fewer."""
        number = self.number - trials
        for wasted in reversed(self.wasted):
            if wasted < number:
                break
            number -= 1
        return max(number, 0)

    def differs_from(self, trial: Observation) -> bool:
        """Tell whether the user holds a coordinate at another place than a trial had."""
        if self.fixed is None:
            return False
        return bool((np.abs(self.held(trial.x) - trial.x)[trial.active] > 1e-9).any())

    def failing(self) -> int:
        """Count the trials in a row, just before this one, that have told nothing."""
        pairs = zip(reversed(self.wasted), range(self.number - 1, -1, -1), strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def running_from(self, source: Source) -> list[Note]:
        """Return the notes of the unfinished trials that a source has placed."""
        return [note for note in self.running.values() if note.source is source]

    def unfixed(self, cube: Cube) -> Mask:
        """Return the coordinates that the user does not hold."""
        return np.ones(cube.size, dtype=bool) if self.fixed is None else np.isnan(self.fixed)

    def held(self, x: Array) -> Array:
        """Return points with the fixed coordinates in their places."""
        return x if self.fixed is None else np.where(np.isnan(self.fixed), x, self.fixed)


class Algorithm(Protocol):
    """A fold over finished trials, whose result must not depend on the order of ``tell``."""

    def tell(self, observation: Observation) -> None: ...

    def ask(self, context: Context) -> Proposal: ...


class Elite:
    """The best few observations, best first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.members: list[Observation] = []

    def add(self, observation: Observation) -> None:
        bisect.insort(self.members, observation, key=rank_of)
        del self.members[self._size :]


def rank_of(observation: Observation) -> tuple[float, float, tuple[float, float], int]:
    return observation.rank


def positions(observations: Sequence[Observation]) -> Array:
    return np.array([observation.x for observation in observations])


def setting_of(x: Array, active: Mask) -> bytes:
    """Return a key that is the same for all trials of one setting."""
    return np.where(active, x, -1.0).tobytes()


def number_of(observation: Observation) -> int:
    return observation.number


def keep_inside(x: Array, origin: Array, rng: np.random.Generator) -> Array:
    """Land each coordinate that left the cube between ``origin`` and the wall that it crossed.

    Unlike clipping, this never sends two trials to the same corner.
    """
    wall = x.clip(0.0, 1.0)
    return np.where(wall == x, x, wall + rng.random(len(x)) ** 2 * (origin - wall))


def reflect(x: Array) -> Array:
    """Mirror each coordinate that left the cube in the wall that it crossed."""
    return np.asarray(np.abs((x + 1) % 2 - 1))


def rounded(values: Array) -> list[float]:
    """Return ``values`` in a form that is short as JSON."""
    return list(values.round(9).tolist())
