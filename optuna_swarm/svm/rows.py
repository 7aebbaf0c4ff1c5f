"""Training rows as the solvers take them: by class for an SVM, and merged for least squares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.dependence import Dependence, first_rows, row_ids

# The limit on rows times classes. That is 0.4 GB, of which a fit holds several copies.
_MOST_OUTPUTS = 50_000_000
# In a shuffle, the rows of a unit stay together in runs of this many.
_RUN_ROWS = 25


class Pair(NamedTuple):
    """Two classes, as ranges of the arranged rows. The first has the sign +1."""

    first: int
    second: int
    parts: tuple[slice, slice]
    rows: Indices
    signs: Floats

    def block(self, matrix: Floats) -> Floats:
        """Return the pair's rows and columns of a matrix."""
        if len(self.rows) == len(matrix):
            return matrix
        n, (a, b) = self.parts[0].stop - self.parts[0].start, self.parts
        block = np.empty((len(self.rows), len(self.rows)))
        block[:n, :n], block[:n, n:] = matrix[a, a], matrix[a, b]
        block[n:, :n], block[n:, n:] = matrix[b, a], matrix[b, b]
        return block


@dataclass(frozen=True)
class RowsByClass:
    """Training rows sorted by class. Each stands for ``counts`` independent rows of one weight."""

    X: Floats
    codes: Indices
    counts: Floats
    weights: Floats
    place: Indices  # Where each given row went.

    @classmethod
    def arrange(
        cls, X: Floats, codes: Indices, weights: Floats | None = None, *, merge: bool
    ) -> RowsByClass:
        """Sort by class. With ``merge``, keep one of each set of equal rows of the same class."""
        ids = row_ids(np.column_stack([X, codes])) if merge else np.arange(len(X))
        kept = first_rows(ids)
        order = np.argsort(codes[kept], kind="stable")
        place = np.argsort(order)[ids]
        counts = np.bincount(place).astype(float)
        means = np.bincount(place, weights) / counts
        return cls(X[kept[order]], codes[kept[order]], counts, means, place)

    def as_copies(self) -> RowsByClass:
        """Count each set of equal rows as one, with a weight for its size. The mean weight is 1."""
        totals = self.counts * self.weights
        return replace(self, counts=np.ones(len(totals)), weights=totals / totals.mean())

    @property
    def n_classes(self) -> int:
        return int(self.codes[-1]) + 1

    def pairs(self) -> Iterator[Pair]:
        """Yield every pair of classes, in LIBSVM's order."""
        edges = np.searchsorted(self.codes, np.arange(self.n_classes + 1)).tolist()
        for a, b in combinations(range(self.n_classes), 2):
            parts = slice(edges[a], edges[a + 1]), slice(edges[b], edges[b + 1])
            rows = np.concatenate([np.arange(part.start, part.stop) for part in parts])
            yield Pair(a, b, parts, rows, np.where(self.codes[rows] == a, 1.0, -1.0))


def one_hot(codes: Indices, n_classes: int) -> Floats:
    """Return a column of 0 and 1 for each class."""
    if len(codes) * n_classes > _MOST_OUTPUTS:
        raise ValueError(
            f"There are {len(codes):,} rows and {n_classes} classes, and their product may be at "
            f"most {_MOST_OUTPUTS:,}. Use fewer rows or classes, or gradient boosting."
        )
    return np.eye(n_classes)[codes]


@dataclass(frozen=True, eq=False)
class MergedRows:
    """Distinct rows, each with the mean target and the total weight of its copies."""

    X: Floats
    Y: Floats  # A column for each output.
    weights: Floats
    units: Indices | None = None  # Rows of one unit are left out together. None: each on its own.

    @classmethod
    def merge(
        cls, X: Floats, Y: Floats, weights: Floats, dependence: Dependence
    ) -> tuple[Self, Indices]:
        """Merge equal rows, and sort them so that their given order is of no consequence.

        Also return where each row went.
        """
        copies, kept = dependence.copies, first_rows(dependence.copies)
        totals = np.bincount(copies, weights).astype(float)
        means = np.column_stack([np.bincount(copies, weights * y) / totals for y in Y.T])
        # Rows are sorted along a direction on which distinct ones are most unlikely to tie.
        along = np.einsum("ij,j->i", X, np.sqrt(np.pi + np.arange(X.shape[1])))
        order = np.argsort(along[kept], kind="stable")
        kept = kept[order]
        units = dependence.units[kept] if dependence.has_groups_or_times else None
        return cls(X[kept], means[order], totals[order], units), np.argsort(order)[copies]

    def __getitem__(self, rows: Indices) -> Self:
        units = None if self.units is None else self.units[rows]
        return type(self)(self.X[rows], self.Y[rows], self.weights[rows], units)

    def __len__(self) -> int:
        return len(self.X)

    @property
    def n_units(self) -> int:
        return len(self) if self.units is None else len(np.unique(self.units))

    def with_inputs(self, X: Floats) -> Self:
        """Return the same targets for other features."""
        return replace(self, X=X)

    def shuffled(self) -> Indices:
        """Return the rows in a random order, which is always the same.

        A small unit stays together, so that a run of rows has as many replicates as all rows have.
        """
        rng = np.random.default_rng(0)
        order = rng.permutation(len(self))
        if self.units is None:
            return order
        order = order[np.argsort(self.units[order], kind="stable")]
        rank = np.arange(len(order)) - np.searchsorted(self.units[order], self.units[order])
        runs = np.cumsum(rank % _RUN_ROWS == 0) - 1
        return order[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]

    def blocks(self, least: int) -> list[Indices]:
        """Deal the rows at random into equal blocks with at least so many each, or into one."""
        return np.array_split(self.shuffled(), max(1, len(self) // least))
