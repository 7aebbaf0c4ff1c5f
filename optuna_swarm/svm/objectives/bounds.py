"""Radius-margin bounds for one pair of classes, before division by the row count.

Source: S. Li and M. Tan, "Tuning SVM parameters by using a hybrid CLPSO-BFGS algorithm", 2010.

    K       the kernel matrix                x      alpha * y, the SVM's solution
    norm    |w|^2                            beta   the rows' weights in the smallest ball's centre
    radius  R^2, that ball's squared radius  xi     the slacks
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.kernels.base import OuterProducts
from optuna_swarm.svm.solvers import machines
from optuna_swarm.svm.solvers.systems import DenseSystem

_DELTA = 1.0
_NEGLIGIBLE = 1e-9  # A multiplier below this share of the largest is rounding error.


class PairBound(NamedTuple):
    """A bound and its derivatives."""

    value: float
    by_C: float
    by_K: OuterProducts  # Of x and beta.
    support: Floats  # How many of the equal rows behind each row are support vectors.


def _is_support(x: Floats) -> Floats:
    return np.where(np.abs(x) > _NEGLIGIBLE * np.abs(x).max(), 1.0, 0.0)


def squared_hinge_bound(
    K: Floats,
    signs: Floats,
    C: float,
    weights: Floats,
    counts: Floats,
    emphasis: Floats,
    start: Floats | None,
) -> PairBound:
    """Return Eq. 13, with Eqs. 21 and 22. ``start`` is x and beta at a nearby point.

    Equal rows share their multipliers evenly, so m of them act as one with 1/(m C) on the diagonal.
    ``emphasis`` is a further factor on C that the ball ignores: else the lightest row would set it.
    """
    own = 1 / (C * weights)
    system = DenseSystem(K, own / counts)
    margin = system if (emphasis == 1).all() else DenseSystem(K, system.ridge / emphasis)
    x = machines.squared_hinge(margin, signs, None if start is None else start[0]).x
    diagonal = own + (K.diagonal() - K[0, 0])  # A constant changes nothing but the rounding.
    beta = machines.ball_with_ridge(system, diagonal, None if start is None else start[1])

    # Both are stationary at the solution, so the solver's error enters only squared.
    slack = margin.ridge @ x**2
    norm = 2 * signs @ x - x @ system.times(x) - slack
    inflation = own @ beta - system.ridge @ beta**2
    radius = beta.sum() * (beta @ K.diagonal()) - beta @ system.times(beta) + inflation
    return PairBound(
        value=radius * norm,
        by_C=(radius * slack - norm * inflation) / C,
        by_K=OuterProducts(np.array([x, beta]), -np.array([radius, norm])),
        support=counts * _is_support(x),
    )


def hinge_bound(K: Floats, signs: Floats, C: float, weights: Floats, counts: Floats) -> PairBound:
    """Return Eq. 14, with Eqs. 19 and 20.

    Its solutions need not be unique, so it takes no start: the result must not depend on one.
    """
    x = machines.hinge(K, signs, C * weights * counts).x
    beta = machines.ball(K)

    norm = x @ K @ x
    twice_objective = 2 * signs @ x - norm
    slack = max(float(signs @ x - norm), 0.0) / C  # sum(xi), by strong duality
    radius = beta.sum() * (beta @ K.diagonal()) - beta @ K @ beta + _DELTA / C
    # Equal rows may share a multiplier in any way, so any count from the fewest that can carry it
    # to all of them is right. Take the middle.
    fewest = np.ceil(np.abs(x) / (C * weights) * (1 - _NEGLIGIBLE))
    return PairBound(
        value=radius * twice_objective,
        by_C=2 * radius * slack - twice_objective * _DELTA / C**2,
        by_K=OuterProducts(np.array([x, beta]), -np.array([radius, twice_objective])),
        support=(fewest + counts) / 2 * _is_support(x),
    )
