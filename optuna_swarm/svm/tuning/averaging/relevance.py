"""How much each feature moves a regressor's predictions.

Widths would not tell: a feature with a large, straight effect needs only a very wide kernel.
"""

from __future__ import annotations

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm.models.regressor import KernelSVR

_ROWS = 256
_MOST_SHUFFLED = 32  # features. Each costs a prediction for those rows.


def sensitivities(model: KernelSVR, X: Floats, by_width: Floats) -> Floats:
    """Return the mean squared change of the predictions as each feature is shuffled.

    Of many features, only the most relevant ``by_width`` are. The others are put in proportion.
    """
    X = X[np.random.default_rng(0).permutation(len(X))[:_ROWS]]
    chosen = np.argsort(-by_width, kind="stable")[: min(_MOST_SHUFFLED, np.count_nonzero(by_width))]
    tables = np.tile(X, (1 + len(chosen), 1, 1))
    for table, k in zip(tables[1:], chosen, strict=True):
        table[:, k] = np.roll(X[:, k], 1)
    with already_checked():
        found = model.predict(np.vstack(list(tables))).reshape(len(tables), -1)
    changes = np.mean((found[1:] - found[0]) ** 2, axis=1)
    if not changes.any():
        return by_width
    result: Floats = by_width * np.median(changes / by_width[chosen])
    result[chosen] = changes
    return result
