"""What each of a table's columns does to a model's outputs. A column may have several inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices

Outputs: TypeAlias = Callable[[Floats], Floats]  # From rows of inputs to rows of outputs.

# Relevances are measured on this many rows.
_SHUFFLED_ROWS = 256
# At most this many columns are shuffled: the larger number if some have several inputs.
_MOST_SHUFFLED = 32
_MOST_SHUFFLED_IF_ENCODED = 96
# An explanation is relative to this many typical rows, chosen among this many.
_BACKGROUND_ROWS = 16
_CANDIDATES = 2000
# An explanation predicts batches of this many cells, which bounds the memory.
_BATCH_CELLS = 2**22


def sensitivities(outputs: Outputs, X: Floats, columns: Indices, guess: Floats) -> Floats:
    """Return each input's part of the mean squared change in the outputs as its column is shuffled.

    ``columns`` has the column of each input. Each column costs a prediction, so of many only the
    most relevant by ``guess`` are shuffled. The others are put in proportion.
    """
    X = X[np.random.default_rng(0).permutation(len(X))[:_SHUFFLED_ROWS]]
    sizes = np.bincount(columns)
    by_column = np.bincount(columns, guess)
    most = _MOST_SHUFFLED_IF_ENCODED if sizes.max() > 1 else _MOST_SHUFFLED
    chosen = np.argsort(-by_column, kind="stable")[: min(most, np.count_nonzero(by_column))]
    usual = outputs(X)
    shuffled = (np.where(columns == k, np.roll(X, 1, axis=0), X) for k in chosen)
    changes = np.array([np.mean((outputs(table) - usual) ** 2) for table in shuffled])
    if not changes.any():
        return guess
    result = by_column * np.median(changes / by_column[chosen])
    result[chosen] = changes
    return np.asarray((result / sizes)[columns])


def typical_rows(X: Floats) -> Floats:
    """Return a few rows whose mean is close to that of all, by herding (M. Welling, 2009)."""
    X = X[np.random.default_rng(0).permutation(len(X))[:_CANDIDATES]]
    centred, chosen = X - X.mean(axis=0), [0]
    while len(chosen) < min(_BACKGROUND_ROWS, len(X)):
        misses = np.sum((centred + centred[chosen].sum(axis=0)) ** 2, axis=1)
        misses[chosen] = np.inf
        chosen.append(int(misses.argmin()))
    return X[chosen]


def shapley_values(
    outputs: Outputs, X: Floats, explained: Indices, background: Floats, columns: Indices
) -> tuple[Floats, Floats]:
    """Return each row's baseline and its columns' contributions, which sum to one of its outputs.

    From each background row, the columns turn into the row's one at a time, in a random order and
    in its reverse. That is exact where at most two columns act together (E. Strumbelj and
    I. Kononenko, "An efficient explanation of individual classifications using game theory", 2010).
    """
    n_columns, rng = columns.max() + 1, np.random.default_rng(0)
    turns = rng.permuted(np.tile(np.arange(n_columns), (len(background), 1)), axis=1)
    turns, background = np.vstack([turns, n_columns - 1 - turns]), np.tile(background, (2, 1))
    steps = np.arange(n_columns + 1)[:, None]
    size = max(1, _BATCH_CELLS // (len(steps) * X.shape[1]))
    found = np.empty((len(X), len(turns), len(steps)))
    for start in range(0, len(turns), size):
        part = slice(start, start + size)
        is_turned = turns[part][:, None, columns] < steps
        for k, (row, output) in enumerate(zip(X, explained, strict=True)):
            mixed = np.where(is_turned, row, background[part, None]).reshape(-1, X.shape[1])
            found[k, part] = outputs(mixed)[:, output].reshape(-1, len(steps))
    gains = np.take_along_axis(np.diff(found), turns[None], axis=2)
    return found[:, :, 0].mean(axis=1), gains.mean(axis=1)
