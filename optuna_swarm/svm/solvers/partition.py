"""A balanced tree that cuts space into neighbourhoods with equally many rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices, blocks

_SAMPLE = 512  # rows, which give a node's direction well enough
_POWER_STEPS = 6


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
    """Node k has the children 2k + 1 and 2k + 2. A row goes to the second if it is past the cut."""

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
