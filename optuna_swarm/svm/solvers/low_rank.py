"""The least-squares SVM on any number of rows, in time and memory that are linear in them.

The kernel is exact inside each leaf of a `Partition`, and of low rank between leaves. Few rows make
one leaf and need no centres, and then the solution is exact. `leaves` has the algebra.

Source: the "partially independent conditional" approximation of E. Snelson and Z. Ghahramani,
"Local and global sparse Gaussian process approximations", 2007.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from optuna_swarm.data.arrays import Floats, Indices, blocks
from optuna_swarm.svm.kernels import Kernel
from optuna_swarm.svm.rows import MergedRows
from optuna_swarm.svm.solvers.leaves import LeafSystem, Progress

# Up to about this many rows, one leaf costs no more than centres and several leaves.
EXACT_ROWS = 4096
# The number of centres by the number of rows, interpolated between these. Their cost is quadratic,
# so more of them pay again only where the leaves have had to shrink.
_CENTRES = {20_000: 1000, 40_000: 2000, 400_000: 2000, 1_000_000: 3000}
# The limit on a leaf's rows falls from the second number to the first as memory requires.
_LEAF_ROWS = 256, 1400
# All leaves' triangular factors may take this many cells, and so may their weights on the centres.
# Each is 0.5 GB.
_FACTOR_CELLS = 2**27
_COEFFICIENT_CELLS = 2**26
# A centre is dropped if the others leave less than this share of the ridge unexplained in it.
_NEGLIGIBLE = 1e-3
# A smaller pivot is rounding error.
_LEAST_PIVOT = 1e-11
# The direction of a cut comes from this many steps of the power method, on this many rows.
_POWER_STEPS = 6
_SAMPLE = 512


def _widest_direction(X: Floats) -> Floats:
    """Return about the first principal axis. No tie is likely along it, unlike along a feature."""
    centred = X - X.mean(axis=0)
    direction = generic = np.cos(np.arange(1, X.shape[1] + 1))
    for _ in range(_POWER_STEPS):
        direction = centred.T @ (centred @ direction)
        direction /= np.linalg.norm(direction) or 1.0
    return np.asarray(direction + 1e-3 * generic)


@dataclass(frozen=True, eq=False)
class Partition:
    """A balanced tree that cuts space into neighbourhoods with equally many rows.

    Node k has the children 2k + 1 and 2k + 2. A row goes to the second if it is past the cut.
    """

    directions: Floats
    cuts: Floats

    @classmethod
    def grow(cls, X: Floats, scales: Floats, most: int) -> tuple[Self, list[Indices]]:
        """Halve the rows until no leaf has more than ``most``. Also return the leaves' rows.

        Distances count ``scales`` times in each feature.
        """
        leaves, directions, cuts = [np.arange(len(X))], [], []
        while len(leaves[-1]) > most:  # The last is the largest.
            parents, leaves = leaves, []
            for rows in parents:
                sample = X[rows[:: 1 + len(rows) // _SAMPLE]]
                directions.append(scales * _widest_direction(sample * scales))
                along, half = X[rows] @ directions[-1], len(rows) // 2
                order = np.argpartition(along, [half - 1, half])
                cuts.append(along[order[half - 1 : half + 1]].mean())
                leaves += [np.sort(rows[order[:half]]), np.sort(rows[order[half:]])]
        return cls(np.reshape(directions, (-1, X.shape[1])), np.array(cuts, dtype=float)), leaves

    def leaves_of(self, X: Floats) -> Indices:
        """Return the number of each row's leaf."""
        nodes = np.zeros(len(X), dtype=np.intp)
        for rows in blocks(*X.shape):
            for _ in range(len(self.cuts).bit_length()):
                along = np.einsum("ij,ij->i", X[rows], self.directions[nodes[rows]])
                nodes[rows] = 2 * nodes[rows] + 1 + (along > self.cuts[nodes[rows]])
        return nodes - len(self.cuts)


@dataclass(frozen=True, eq=False)
class Expansion:
    """A fitted machine: a bias, and in each leaf a sum over its own rows and over the centres."""

    partition: Partition
    rows: Floats  # Sorted by leaf.
    edges: Indices  # Where each leaf's rows begin, and where the last one's end.
    alphas: Floats
    centres: Floats
    coefficients: Floats  # The centres' weights, by leaf, centre and output.
    bias: Floats

    def predict(self, kernel: Kernel, X: Floats) -> Floats:
        """Return the outputs for each row."""
        leaves, outputs = self.partition.leaves_of(X), np.empty((len(X), len(self.bias)))
        order = np.argsort(leaves, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            leaf = leaves[rows[0]]
            own = slice(*self.edges[leaf : leaf + 2])
            outputs[rows] = kernel.times(X[rows], self.rows[own], self.alphas[own])
            if len(self.centres):
                outputs[rows] += kernel.times(X[rows], self.centres, self.coefficients[leaf])
        return outputs + self.bias


def neighbourhoods(kernel: Kernel, X: Floats, most: int) -> tuple[Partition, list[Indices]]:
    """Cut the rows into leaves of at most so many, by the kernel's own distances."""
    return Partition.grow(X, np.sqrt(kernel.gamma) * np.ones(X.shape[1]), most)


def solve(
    kernel: Kernel,
    C: float,
    targets: MergedRows,
    validated: Indices,
    *,
    n_jobs: int = 1,
    progress: Progress = lambda rows: None,
) -> tuple[Expansion, Floats]:
    """Return the machine, and the leave-one-out residuals of the validated rows.

    ``progress`` is told how many more rows are done.
    """
    n, n_outputs = targets.Y.shape
    most = n if n <= EXACT_ROWS else int(np.clip(2 * _FACTOR_CELLS // n, *_LEAF_ROWS))
    partition, leaves = neighbourhoods(kernel, targets.X, most)
    order = np.concatenate(leaves)
    edges = np.cumsum([0, *map(len, leaves)])
    ridge = 1 / (C * targets.weights[order])
    mean = targets.Y.mean(axis=0)
    spread = targets.Y.std() or 1.0  # Single precision could not hold the square of any target.
    X, Y = targets.X[order], (targets.Y[order] - mean) / spread

    centres, W = X[:0], np.empty((0, 0))
    if len(leaves) > 1:
        room = 1 + _COEFFICIENT_CELLS // (len(leaves) * n_outputs)
        wanted = min(int(np.interp(n, list(_CENTRES), list(_CENTRES.values()))), room)
        centres, W = _centres(kernel, X, wanted, _NEGLIGIBLE * float(np.median(ridge)))
    system = LeafSystem(kernel, X, Y, ridge, edges, centres, W, n_jobs)
    alphas, coefficients, bias, residuals = system.solve(np.isin(order, validated), progress)
    alphas *= spread
    coefficients *= spread
    expansion = Expansion(partition, X, edges, alphas, centres, coefficients, mean + spread * bias)
    return expansion, spread * residuals[np.argsort(order)[validated]]


def _centres(kernel: Kernel, X: Floats, wanted: int, tolerance: float) -> tuple[Floats, Floats]:
    """Return the centres, and an upper triangle W with W W' = K(centres)^-1.

    X is sorted by leaf, so evenly spaced rows cover it well.
    """
    candidates = X[np.unique(np.linspace(0, len(X) - 1, wanted).astype(int))]
    tolerance = float(np.clip(tolerance, _LEAST_PIVOT, 0.5))
    factor, pivots, rank, _ = lapack.dpstrf(kernel.matrix(candidates), tol=tolerance)
    return candidates[pivots[:rank] - 1], lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
