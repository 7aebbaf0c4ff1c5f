"""The one call of scikit-learn's private binding of LIBSVM.

``SVC`` reports a reached iteration limit by a warning, which threads cannot silence safely, and on
small problems its checks take longer than the solver. So this is the call beneath it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.svm import _libsvm

from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.solvers.qp import Solution


def solve(data: Floats, labels: Floats, **options: Any) -> tuple[Solution, bool]:
    """Run LIBSVM, by default on a kernel matrix, and say whether it converged."""
    _libsvm.set_verbosity_wrap(0)
    fitted = _libsvm.fit(data, labels, **{"kernel": "precomputed", "cache_size": 200, **options})
    # Before scikit-learn 1.11, two arrays for probabilities stand between these two ends.
    support, _, _, coefficients, intercept, *_, status, _ = fitted
    x = np.zeros(len(labels))
    x[support] = coefficients[0]
    return Solution(x, float(intercept[0])), status == 0
