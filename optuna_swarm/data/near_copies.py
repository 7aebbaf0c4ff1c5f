"""Finds rows that are copies of each other but for a little noise, such as repeated measurements.

Among independent rows that fill D dimensions, doubling a small distance multiplies the pairs within
it by 2^D. Near copies give themselves away by a distance at which doubling adds almost no pairs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.data.dependence import Dependence, first_rows, row_ids

# On more rows, finding every row's neighbours could take longer than the search.
MAX_ROWS = 100_000
# The neighbours of this many rows tell whether there are near copies.
_PROBED = 500
# A cluster of more rows than this is a kind of case, and not copies of one.
_NEIGHBOURS = 30
# Near copies are closer than this share of the typical distance between rows. The steps of coarse
# columns lie further off.
_NEAR = 0.125
# Fewer rows than this can be close by chance.
_LEAST_ROWS = 20
# A smaller share of near copies misleads neither the search nor an estimate.
_LEAST_SHARE = 0.1
# At the gap, doubling the distance multiplies the pairs by less than this. Independent rows on a
# line have a factor of 2.
_MOST_GROWTH = 1.25
# If this share of the rows has near copies, they count whatever their targets are.
_MAJORITY = 2 / 3
# In every column, replicates differ by less than this share of its standard deviation.
_NOISE = 0.15


def near_copies(X: Floats, y: NDArray[Any] | None = None) -> Indices | None:
    """Return a number for each row that it shares with its near copies, or None if those are rare.

    X must be scaled. Equal rows share a number too, but are no evidence of near copies. With
    the targets y, as numbers, a minority of close rows counts only if their targets are close too:
    otherwise the small differences matter, as a few days do to the strength of young concrete.
    """
    if not _LEAST_ROWS <= len(X) <= MAX_ROWS:
        return None
    ids = row_ids(X)
    distinct = X[first_rows(ids)] - X.mean(axis=0)
    if len(distinct) < _LEAST_ROWS or (radius := _radius(distinct)) is None:
        return None
    links = NearestNeighbors(radius=radius).fit(distinct).radius_neighbors_graph()
    clusters: Indices = connected_components(links, directed=False)[1]
    sizes = np.bincount(clusters)
    if sizes.max() > len(distinct) / 5:  # a chain of neighbours
        return None
    if y is not None and np.mean(sizes[clusters] > 1) < _MAJORITY:
        targets = y[first_rows(ids), None].astype(float)
        if group_means(targets, clusters, np.ones(len(clusters))) is None:
            return None
    return clusters[ids]


def group_means(X: Floats, groups: Indices, weights: Floats) -> Floats | None:
    """Return each row as its group's mean, or None if that would lose more than noise."""
    totals = np.bincount(groups, weights)
    shares = csr_array((weights / totals[groups], (groups, np.arange(len(X)))))
    first = X[first_rows(groups)]  # Measured from it, equal cells keep their exact value.
    means: Floats = (first + shares @ (X - first[groups]))[groups]
    within = np.sum((X - means) ** 2, axis=0) / max(1, len(X) - len(totals))
    return means if (within <= _NOISE**2 * (X - X[0]).var(axis=0)).all() else None


def _radius(X: Floats) -> float | None:
    """Return a distance that parts near copies from other neighbours, if there is one."""
    probed = X[np.random.default_rng(0).permutation(len(X))[:_PROBED]]
    finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS + 1, len(X)), algorithm="brute")
    distances = finder.fit(X).kneighbors(probed)[0][:, 1:]
    pairs, nearest, furthest = (
        np.sort(part, axis=None) for part in (distances, distances[:, 0], distances[:, -1])
    )
    radii = pairs[pairs < _NEAR * np.sqrt(2 * X.var(axis=0).sum())]
    n_rows = nearest.searchsorted(radii, "right")
    growth = pairs.searchsorted(2 * radii, "right") / pairs.searchsorted(radii, "right")
    is_gap = (growth < _MOST_GROWTH) & (n_rows >= max(_LEAST_ROWS, _LEAST_SHARE * len(probed)))
    # Where a row's list of neighbours runs out, the count stops growing for that reason.
    is_gap &= furthest.searchsorted(2 * radii, "right") <= _LEAST_SHARE * n_rows
    return float(1.2 * radii[is_gap][growth[is_gap].argmin()]) if is_gap.any() else None


def find_dependence(
    X: Floats, y: NDArray[Any], groups: ArrayLike | None = None, times: ArrayLike | None = None
) -> Dependence:
    """Return the dependence of scaled rows. Without groups and times, near copies are groups."""
    is_unknown = groups is None and times is None
    return Dependence.of(X, near_copies(X, y) if is_unknown else groups, times)
